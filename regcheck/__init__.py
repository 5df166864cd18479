"""Check each batch of data against a registered regression model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regcheck.errors import ConfigurationError, DataError, RegcheckError

if TYPE_CHECKING:
    from regcheck.checks.baseline import Baseline, fit_baseline
    from regcheck.checks.diagnosis import diagnose
    from regcheck.checks.policy import Policy
    from regcheck.checks.report import Report
    from regcheck.checks.results import Case, Finding, Verdict
    from regcheck.models.linear_model import LinearModel
    from regcheck.models.row_diagnostics import RowDiagnostics

__all__ = [
    "Baseline",
    "Case",
    "ConfigurationError",
    "DataError",
    "Finding",
    "LinearModel",
    "Policy",
    "RegcheckError",
    "Report",
    "RowDiagnostics",
    "Verdict",
    "diagnose",
    "fit_baseline",
]

# Loaded on first use, so that `regcheck --help` does not wait for the numerical libraries.
_HOMES = {
    "Baseline": "checks.baseline",
    "fit_baseline": "checks.baseline",
    "diagnose": "checks.diagnosis",
    "Policy": "checks.policy",
    "Report": "checks.report",
    "Case": "checks.results",
    "Finding": "checks.results",
    "Verdict": "checks.results",
    "LinearModel": "models.linear_model",
    "RowDiagnostics": "models.row_diagnostics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regcheck' has no attribute {name!r}")
    return getattr(import_module(f"regcheck.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
