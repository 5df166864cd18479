"""The gate in front of a load."""

from __future__ import annotations

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State
from prefect.utilities.annotations import quote

from regcheck.errors import StoreError
from regcheck.flows.discretion import DiscreetFlow, discreet_errors
from regcheck.flows.publishing import deliver_alerts, publish
from regcheck.pipeline.run import Checked, check_batch
from regcheck.store.database import Store

RETRY_DELAYS: list[float] = [1, 5, 20]
_STATE_NAMES = {"pass": "Passed", "warn": "Warned", "hold": "Held", "unchecked": "Unchecked"}


def _store_was_down(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.result(raise_on_failure=False), StoreError)


@task(
    name="check batch",
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=RETRY_DELAYS,
    retry_condition_fn=_store_was_down,
)
def _check(model: str, source: Any) -> Any:
    with discreet_errors():
        return quote(check_batch(Store(), model, source))  # Or Prefect would walk every case.


def _gate(model: str, source: Any) -> State[Any]:
    """Check a file or a DataFrame against a registered model.

    Ends as Passed, Warned or Released, and returns the outcome, whose `rows()` are what may load.
    A batch that may not load ends it as Held or Unchecked. These are failed states, which raise
    in the caller, so that the load does not start.
    """
    checked: Checked = _check(model, quote(source)).unquote()
    publish(checked)
    deliver_alerts(
        return_state=True
    )  # A failure to alert is retried later, and changes no verdict.
    name = "Released" if checked.release else _STATE_NAMES[checked.result.verdict]
    outcome = "released by a steward." if checked.release else checked.result.brief
    message = f"Run {checked.run.id}: {outcome}"
    if checked.release or checked.may_load:
        return Completed(name=name, message=message, data=checked)
    return Failed(name=name, message=message)


gate = DiscreetFlow(_gate, name="regcheck-gate", persist_result=False, validate_parameters=False)
