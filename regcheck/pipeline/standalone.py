"""Diagnose a file on its own, with no model registered."""

from dataclasses import replace
from typing import Any

from regcheck.checks.assembly import unreadable
from regcheck.checks.batch import as_names
from regcheck.checks.diagnosis import diagnose
from regcheck.checks.policy import Policy
from regcheck.checks.report import Report
from regcheck.errors import DataError
from regcheck.intake.files import fetch, name_of
from regcheck.intake.options import ReadOptions
from regcheck.models.formula import parse_formula


def diagnose_file(location: str, formula: str, options: ReadOptions, **settings: Any) -> Report:
    """A file that cannot be read or used gives an `unchecked` report."""
    wanted = [*parse_formula(formula).columns, *as_names(settings.get("key"))]
    try:
        delivery = fetch(location)
        report = diagnose(delivery.read(wanted, options), formula, **settings)
    except DataError as error:
        return replace(
            unreadable(str(error), formula, Policy()), about={"batch": name_of(location)}
        )
    return replace(report, about={"batch": delivery.name, "sha256": delivery.sha256})
