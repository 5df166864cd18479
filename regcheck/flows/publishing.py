"""An artifact and an event for each run, and the delivery of its alerts."""

import re

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event

from regcheck.alerts.delivery import deliver_due
from regcheck.alerts.messages import run_link
from regcheck.flows.discretion import discreet_errors
from regcheck.pipeline.run import Checked
from regcheck.render.words import counts_text
from regcheck.store.database import Store


def publish(checked: Checked) -> None:
    run, result = checked.run, checked.result
    link = run_link(checked.model.store.settings.base_url, run.id)
    lines = [
        f"# {_escaped(run.model)}: {result.verdict}",
        f"{_escaped(run.batch_name)}, against version {run.version}. {counts_text(result.counts)}",
        "\n".join(f"- **{f.kind}** ({f.severity}): {_escaped(f.brief)}" for f in result.findings)
        or result.brief,
        f"[Run {run.id}]({link})",
    ]
    key = "regcheck-" + re.sub(r"[^a-z0-9]+", "-", run.model.lower())
    create_markdown_artifact("\n\n".join(lines), key=key, description=f"regcheck run {run.id}")
    emit_event(
        f"regcheck.batch.{'released' if checked.release else result.verdict}",
        resource={
            "prefect.resource.id": f"regcheck.model.{run.model}",
            "prefect.resource.name": run.model,
        },
        payload={
            "run": run.id,
            "version": run.version,
            "verdict": str(result.verdict),
            "received": result.counts.received,
            "queued": result.counts.queued,
            "findings": [
                {"kind": str(f.kind), "columns": list(f.columns), "severity": str(f.severity)}
                for f in result.findings
            ],
        },
    )
    get_run_logger().info("%s, run %s: %s. %s", run.model, run.id, result.verdict, result.brief)


@task(name="deliver alerts", cache_policy=NO_CACHE, persist_result=False)
def deliver_alerts() -> None:
    with discreet_errors():
        _, waiting = deliver_due(Store())
    if waiting:
        get_run_logger().warning("%d alert deliveries will be tried again.", waiting)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#|!&])", r"\\\1", " ".join(text.split()))
