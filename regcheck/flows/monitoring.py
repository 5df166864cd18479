"""The scheduled flows."""

from __future__ import annotations

import time
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from regcheck.errors import ConfigurationError, DataError, RegcheckError, StoreError
from regcheck.flows import gating
from regcheck.flows.discretion import discreet_errors
from regcheck.flows.publishing import deliver_alerts, publish
from regcheck.pipeline.models import Model
from regcheck.pipeline.monitor import check_new, lateness, set_problem
from regcheck.pipeline.overview import write_digests
from regcheck.store import registry
from regcheck.store.database import Store


@task(
    name="check new batches",
    task_run_name="check {name}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def _check_model(name: str) -> list[str]:
    """Returns the new batches' verdicts. Stewards hear of a failure only once retries are spent."""
    verdicts: list[str] = []
    for delay in (*gating.RETRY_DELAYS, None):
        model = None
        try:
            with discreet_errors():
                model = Model.load(Store(), name)
                for checked in check_new(model):
                    publish(checked)
                    verdicts.append(str(checked.result.verdict))
                set_problem(model, "source unreadable", None)
                set_problem(model, "check failed", None)
                set_problem(
                    model, "source late", lateness(model) if model.registration.source else None
                )
            break
        except RegcheckError as error:
            if delay is not None and isinstance(error, DataError | StoreError):
                get_run_logger().warning("%s Trying again in %g s.", error, delay)
                time.sleep(delay)
                continue
            if model is not None and not isinstance(error, StoreError):
                at_source = isinstance(error, DataError | ConfigurationError)
                set_problem(model, "source unreadable" if at_source else "check failed", str(error))
            raise
    return verdicts


@flow(name="regcheck-monitor", persist_result=False)
def monitor(models: list[str] | None = None) -> State[Any]:
    """Check and refit each registered model on the batches that its source has gained.

    A held batch is a verdict, not a failure. If a model cannot be run, the others still are,
    and the flow then ends as Incomplete. It returns the new verdicts by model.
    """
    with Store().reading() as connection:
        names = registry.model_names(connection) if models is None else models
    states = {name: _check_model(name, return_state=True) for name in names}
    deliver_alerts(return_state=True)
    if failed := [name for name, state in states.items() if not state.is_completed()]:
        return Failed(
            name="Incomplete", message=f"These models could not be run: {', '.join(failed)}."
        )
    verdicts = {name: state.result() for name, state in states.items()}
    return Completed(
        message=f"Checked {sum(map(len, verdicts.values()))} new batches.", data=verdicts
    )


@flow(name="regcheck-digest", persist_result=False)
def digest() -> int:
    """Tell stewards, once a day for each model, what is waiting for them."""
    with discreet_errors():
        written = write_digests(Store())
    deliver_alerts()
    return len(written)
