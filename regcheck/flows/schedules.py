"""Serve each registered model's schedule, and keep the outbox moving."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron

from regcheck.alerts.delivery import deliver_due
from regcheck.errors import StoreError
from regcheck.flows.monitoring import digest, monitor
from regcheck.pipeline.models import Model
from regcheck.pipeline.registration import Schedule
from regcheck.store.database import Store

DIGEST_CRON = "0 7 * * *"
_LOOK_EVERY = 20  # Seconds between looks at the registry and the outbox.
_RUNS_AT_ONCE = 4


def scheduled_models(store: Store) -> dict[str, Schedule]:
    schedules = {model.name: model.registration.schedule for model in Model.every(store)}
    return {name: schedule for name, schedule in schedules.items() if schedule}


def deployment_of(name: str, schedule: Schedule | None) -> RunnerDeployment:
    """The monitor for one model. It is found by its module, so it runs from any folder."""
    return RunnerDeployment.from_flow(
        monitor,
        name,
        schedules=[Cron(schedule.cron, timezone=schedule.timezone)] if schedule else [],
        parameters={"models": [name]},
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def serve(store: Store, say: Callable[[str], None]) -> None:
    """Run until interrupted. A model that is registered or changed meanwhile is picked up."""
    asyncio.run(_serve(store, say))


async def _serve(store: Store, say: Callable[[str], None]) -> None:
    runner = Runner(name="regcheck", limit=_RUNS_AT_ONCE, query_seconds=5, pause_on_shutdown=True)
    await runner.aadd_deployment(
        await digest.ato_deployment(
            "daily", schedule=Cron(DIGEST_CRON), entrypoint_type=EntrypointType.MODULE_PATH
        )
    )
    served: dict[str, Schedule] = {}
    await _follow_registry(runner, store, served, say)
    running = asyncio.create_task(runner.start())
    while not (await asyncio.wait([running], timeout=_LOOK_EVERY))[0]:
        try:
            await _follow_registry(runner, store, served, say)
            await asyncio.to_thread(deliver_due, store)
        except StoreError as error:
            say(f"{error} Trying again shortly.")
    await running


async def _follow_registry(
    runner: Runner, store: Store, served: dict[str, Schedule], say: Callable[[str], None]
) -> None:
    wanted = await asyncio.to_thread(scheduled_models, store)
    for name in sorted(name for name in {*wanted, *served} if wanted.get(name) != served.get(name)):
        schedule = wanted.get(name)
        await runner.aadd_deployment(deployment_of(name, schedule))
        say(
            f"Serving {name} at '{schedule.cron}' ({schedule.timezone})."
            if schedule
            else f"No longer serving {name}."
        )
    served.clear()
    served.update(wanted)
