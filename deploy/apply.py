"""Make the work pool, apply prefect.yaml, and give each scheduled model a deployment of its own."""

import subprocess
from contextlib import suppress

from regcheck.flows import monitor  # Before Prefect, so that its telemetry is off.

# isort: split
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

from regcheck.flows.schedules import deployment_of, scheduled_models
from regcheck.store.database import Store

POOL = "regcheck"

if __name__ == "__main__":
    # `prefect work-pool create` would fetch a list of worker types from the internet.
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=POOL, type="process", base_job_template=template)
        )
    command = ["prefect", "--no-prompt", "deploy", "--all", "--prefect-file", "deploy/prefect.yaml"]
    subprocess.run(command, check=True)
    for name, schedule in scheduled_models(Store()).items():
        deployment_of(name, schedule).apply(work_pool_name=POOL)
        print(f"Deployed {monitor.name}/{name} at '{schedule.cron}' ({schedule.timezone}).")
