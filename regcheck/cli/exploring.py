"""Commands that try other models on a run's rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import App, Parameter

from regcheck.cli.conventions import NO_RECORD, Json, RecordOptions, open_store, print_json, show
from regcheck.cli.modelling import show_registered
from regcheck.errors import ConfigurationError

if TYPE_CHECKING:
    from regcheck.checks.follow_ups import FollowUp
    from regcheck.checks.report import Report


@Parameter(name="*", group="Adopting a change as a new version")
@dataclass(frozen=True, kw_only=True)
class Adoption:
    by: str = ""
    "Your name, which goes on record."
    justification: str | None = None
    "Needed for weights that were estimated from the residuals."


_NOBODY = Adoption()


def add_commands(app: App) -> None:
    app.command(follow_up, group="Models", sort_key=10)
    app.command(compare, group="Models", sort_key=11)


def follow_up(
    run: str,
    /,
    *,
    json: Json = False,
    adopt: int | None = None,
    adoption: Adoption = _NOBODY,
    record: RecordOptions = NO_RECORD,
) -> None:
    """Try the responses that suit a run's findings. Nothing is applied unless you adopt one.

    Parameters
    ----------
    adopt
        The number of the follow-up to make a new version of.
    """
    from regcheck.render import text

    with text.progress("Trying follow-ups"):
        report = _report_of(run)
        tried = report.follow_ups()
    if adopt is not None:
        if not 1 <= adopt <= len(tried) or tried[adopt - 1].judgement == "for information":
            raise ConfigurationError(f"Run {run} has no follow-up {adopt} that changes the model.")
        _adopt(report, tried[adopt - 1], adoption, record)
    elif json:
        print_json(tried.to_dict())
    else:
        show(text.hanging("", text.plain(tried.answer, "bold")))
        for number, entry in enumerate(tried, 1):
            show("", text.follow_up_lines(entry, f"{number:>2}."))
        if any(entry.recommended for entry in tried):
            show("", f"To adopt one: regcheck follow-up {run} --adopt NUMBER --by NAME")


def compare(
    run: str,
    /,
    *,
    formula: str,
    variance: str | None = None,
    against: str | None = None,
    json: Json = False,
    adopt: bool = False,
    adoption: Adoption = _NOBODY,
    record: RecordOptions = NO_RECORD,
) -> None:
    """Judge a formula of your own against a run's, on rows that neither was fitted to.

    Parameters
    ----------
    run
        A run; or with --against, a file.
    formula
        Your formula.
    variance
        Your variance model, such as "x^2".
    against
        For a file, the formula to compare with.
    adopt
        Make a new version of it.
    """
    from regcheck.intake.options import ReadOptions
    from regcheck.render import text

    if adopt and against:
        raise ConfigurationError(
            "Only a registered model can adopt a formula. Name one of its runs."
        )
    with text.progress("Comparing"):
        from regcheck.pipeline.standalone import diagnose_file

        report = diagnose_file(run, against, ReadOptions()) if against else _report_of(run)
        compared = report.compare(formula, variance=variance)
    if adopt:
        _adopt(report, compared, adoption, record)
    elif json:
        print_json(compared.to_dict())
    else:
        show(text.follow_up_lines(compared, ""))


def _report_of(run_id: str) -> Report:
    from regcheck.pipeline.run import full_report
    from regcheck.store.runs import get_run

    store = open_store()
    with store.reading() as connection:
        run = get_run(connection, run_id)
    return full_report(store, run)


def _adopt(report: Report, chosen: FollowUp, adoption: Adoption, record: RecordOptions) -> None:
    from regcheck.pipeline.register import adopt

    model, version = report.about["model"], int(report.about["version"])
    show_registered(
        adopt(
            open_store(),
            model,
            version,
            chosen,
            adoption.by,
            record.record(chosen.record),
            adoption.justification,
        )
    )
    if report.baseline_fit:
        show(
            "It was learnt from the same reference, so a change since then will still alert. If "
            f"that change is here to stay: regcheck rebaseline {model}"
        )
