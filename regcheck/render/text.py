"""Results for a terminal. Everything goes through `plain`, so a cell's text is never markup."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from regcheck.checks.results import Case, Finding, Result
from regcheck.checks.units import count, exact, number
from regcheck.progress import listening
from regcheck.render import words

if TYPE_CHECKING:
    from regcheck.checks.follow_ups import FollowUp

COLOURS = {
    "pass": "green",
    "warn": "yellow",
    "hold": "red",
    "unchecked": "magenta",
    "info": "cyan",
    "warning": "yellow",
    "critical": "red",
}
CASE_HEADERS = ("Key", "Field", "Seen", "Expected", "Lead")
_TOP_CASES = 10
_TOP_COEFFICIENTS = 12
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def console(stream: TextIO | None = None) -> Console:
    stream = stream or sys.stdout
    out = Console(file=stream, highlight=False, markup=False, emoji=False)
    out.width = min(out.width, 120) if stream.isatty() else 100
    return out


def plain(text: object, style: str = "") -> Text:
    """Control characters could repaint the screen, so they are shown as escapes."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def coloured(word: str) -> Text:
    """A verdict or a severity."""
    return plain(word, f"bold {COLOURS.get(word, '')}")


def heading(text: str) -> Text:
    return plain(f"\n{text}", "bold")


def hanging(label: Text | str, *lines: Text | str, width: int | None = None) -> Table:
    """A label with lines that wrap beside it."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(width=width, no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(label, Group(*(plain(line) if isinstance(line, str) else line for line in lines)))
    return grid


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    out = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        header_style="dim",
        padding=(0, 1, 0, 0),
    )
    for header in headers:
        out.add_column(header, overflow="fold", no_wrap=header in ("Case", "Run", "Verdict"))
    for row in rows:
        out.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return out


def indented(lines: RenderableType, by: int = 1) -> RenderableType:
    return Padding(lines, (0, 0, 0, by), expand=False)


@contextmanager
def progress(doing: str, *, always: bool = False) -> Iterator[None]:
    """A spinner on a terminal, which counts a large batch's blocks.

    Elsewhere nothing, or with `always` one line."""
    errors = console(sys.stderr)
    if errors.is_terminal:
        with errors.status(plain(doing)) as status:
            passes = 0

            def show(done: int, total: int) -> None:
                nonlocal passes
                passes += done == 1
                status.update(plain(f"{doing}: step {passes}, block {done:,} of {total:,}"))

            with listening(show):
                yield
        return
    if always:
        errors.print(plain(f"   {doing}..."))
    yield


def case_cells(case: Case) -> list[str]:
    suspect = case.suspect
    field, seen = (suspect.column, exact(suspect.observed)) if suspect else ("", "")
    return [case.key[:60], field, seen[:40], words.expected_text(suspect), words.lead_text(case)]


def verdict_lines(result: Result, *, gating: bool = True) -> RenderableType:
    meaning = (words.MEANINGS if gating else words.DIAGNOSES)[result.verdict]
    return hanging(coloured(result.verdict) + ":", plain(meaning, "bold"), result.reason)


def findings_lines(findings: Sequence[Finding], *, advice: bool = True) -> Iterator[RenderableType]:
    for position, finding in enumerate(findings, 1):
        lines = [
            plain(finding.title, "bold") + " (" + coloured(finding.severity) + ")",
            plain(finding.summary),
        ]
        if advice and finding.alerts:
            lines += [
                plain(f"Try: {finding.follow_up}", "dim"),
                plain(f"Note: {finding.do_not_assume}", "dim"),
            ]
        yield hanging(f"{position:>2}.", *lines)


def follow_up_lines(tried: FollowUp, label: str) -> RenderableType:
    colour = {"recommended": "green", "not recommended": "yellow"}.get(tried.judgement, "cyan")
    weights = (
        f", with variance {tried.variance}" + " (a trial)" * tried.trial_weights
        if tried.variance
        else ""
    )
    shown = list((tried.multipliers or tried.coefficients).items())
    values = ", ".join(
        f"{name} {'x ' * bool(tried.multipliers)}{number(value, 5)}" for name, value in shown[:8]
    )
    return hanging(
        label,
        plain(tried.title, "bold") + " (" + plain(tried.judgement, f"bold {colour}") + ")",
        plain(tried.formula + weights, "cyan"),
        plain(tried.summary),
        plain(
            f"{'Multipliers' if tried.multipliers else 'Coefficients'}: "
            f"{values}{', ...' * (len(shown) > 8)}",
            "dim",
        ),
        plain(f"Evidence: {tried.record.evidence}", "dim"),
        plain(f"Uncertain: {tried.record.uncertainty}", "dim"),
    )


def report_lines(result: Result, *, gating: bool = True) -> Iterator[RenderableType]:
    """The verdict first, then the findings, then the top cases."""
    yield verdict_lines(result, gating=gating)
    yield plain(f"\n{words.counts_text(result.counts)}")
    if result.findings:
        yield heading("Findings")
        yield from findings_lines(result.findings)
    if result.cases:
        shown = result.cases[:_TOP_CASES]
        yield heading(
            "Cases"
            + f" (the first {len(shown)} of {result.counts.queued:,})"
            * (len(shown) < result.counts.queued)
        )
        yield indented(table(CASE_HEADERS, map(case_cells, shown)))
        groups = [group for group in dict.fromkeys(case.group for case in result.cases) if group]
        yield from (hanging(" Group:", group) for group in groups[:5])
    yield from _coefficient_lines(result, gating)
    if result.not_checked:
        yield heading("Not checked")
        for item in result.not_checked:
            yield hanging(" -", f"{item.what}: {item.because.rstrip('.')}.")
    yield Text()
    quiet = (
        result.sensitivity
        if not any(f.alerts and f.kind != "records" for f in result.findings)
        else None
    )
    yield from (plain(note, "dim") for note in (*result.notes, *([quiet.summary] if quiet else [])))
    yield plain(f"Policy: {words.policy_text(result.policy)}", "dim")


def _coefficient_lines(result: Result, gating: bool) -> Iterator[RenderableType]:
    fits = {
        "Refit": result.fit,
        "Without cases": result.fit_without_cases,
        "Baseline": result.baseline_fit,
    }
    names = list(result.fit.coefficients)
    if not names or (gating and not any(finding.alerts for finding in result.findings)):
        return
    shown = {title: fit for title, fit in fits.items() if fit}
    rows = [
        [
            name,
            *(number(fit.coefficients.get(name, float("nan")), 4) for fit in shown.values()),
            number(result.fit.standard_errors[name], 2),
        ]
        for name in names[:_TOP_COEFFICIENTS]
    ]
    yield heading(f"Fit of {result.formula}")
    yield indented(table(["Coefficient", *shown, "Standard error"], rows))
    if len(names) > _TOP_COEFFICIENTS:
        yield plain(
            f" and {count(len(names) - _TOP_COEFFICIENTS, 'more coefficient')}, in --json", "dim"
        )
