"""Prefect flows: `gate` for one batch, `monitor` for every model, and the stewards' `digest`.

Nothing that they send to Prefect holds a record's values or a password.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regcheck.settings import silence_prefect_telemetry

if TYPE_CHECKING:
    from regcheck.flows.gating import gate
    from regcheck.flows.monitoring import digest, monitor

__all__ = ["digest", "gate", "monitor"]

silence_prefect_telemetry()


def __getattr__(name: str) -> Any:
    """Prefect reads its settings on import, so that waits until a flow is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'regcheck.flows' has no attribute {name!r}")
    return getattr(
        import_module(f"regcheck.flows.{'gating' if name == 'gate' else 'monitoring'}"), name
    )
