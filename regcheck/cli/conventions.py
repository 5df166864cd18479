"""What the commands share: exit statuses, options, and ways to print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from regcheck.errors import ConfigurationError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from regcheck.checks.results import FourPartRecord, Result
    from regcheck.store.database import Store

FAILURE = 1
WRONG_CALL = 2
EXIT_STATUSES = {"pass": 0, "warn": 0, "hold": 3, "unchecked": 4}

Json = Annotated[bool, Parameter(name="--json", help="Print only JSON.")]
Html = Annotated[Path | None, Parameter(help="Also write the report as one HTML file.")]
By = Annotated[str, Parameter(help="Your name, which goes on record.")]


@dataclass(frozen=True, kw_only=True)
class Given:
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions(Given):
    key: list[str] | None = None
    "The column that identifies a record; repeat it for several. By default the row number."
    weights: str | None = None
    "The column of precision weights."
    variance: str | None = None
    "In place of weights: a column of variances, 'x^2', 'mean^2' or 'site: a=9, b=1'."
    watch: list[str] | None = None
    "A column outside the formula to search; repeat it. By default every usable one."
    schema: str | None = None
    "A pandera schema, as YAML. By default it is inferred."
    family: Literal["gaussian", "poisson", "gamma", "binomial", "tweedie"] | None = None
    "For a generalised linear model."
    exposure: str | None = None
    "The column of exposures."
    power: float | None = None
    "Tweedie's power, between 1 and 2."
    predictions: str | None = None
    "The column of a deployed model's predictions."


@Parameter(name="*", group="Reading a file that is ambiguous")
@dataclass(frozen=True, kw_only=True)
class Reading(Given):
    encoding: str | None = None
    "Such as cp1252. By default utf-8."
    separator: str | None = None
    "By default it is found from the header."
    decimal: Annotated[str | None, Parameter(help="The decimal mark: a point or a comma.")] = None
    date_order: Literal["dmy", "mdy"] | None = None
    "Whether the day or the month comes first."
    sheet: str | None = None
    "The workbook's sheet."


@Parameter(name="*", group="The record of a change")
@dataclass(frozen=True, kw_only=True)
class RecordOptions(Given):
    evidence: str | None = None
    "What was seen."
    change: str | None = None
    "What was done about it."
    interpretation: str | None = None
    "What it is taken to mean."
    uncertainty: str | None = None
    "What remains uncertain."

    def record(self, draft: FourPartRecord | None = None) -> FourPartRecord:
        from regcheck.checks.results import FourPartRecord

        parts = asdict(draft) if draft else dict.fromkeys(asdict(self), "")
        return FourPartRecord(**parts | self.given())


NO_MODEL_OPTIONS, NO_READING, NO_RECORD = ModelOptions(), Reading(), RecordOptions()


def add_in_order(
    app: App, commands: Iterable[Callable[..., object]], group: str | None = None, first: int = 0
) -> None:
    for order, command in enumerate(commands, first):
        app.command(command, group=group, sort_key=order)


def open_store() -> Store:
    from regcheck.store.database import Store

    return Store()


def show(*lines: RenderableType) -> None:
    """A plain string is printed as it is, on one line, so that a command in it can be copied."""
    from regcheck.render import text

    out = text.console()
    for line in lines:
        out.print(
            text.plain(line) if isinstance(line, str) else line, soft_wrap=isinstance(line, str)
        )


def print_json(value: object) -> None:
    from regcheck.pipeline.export import as_json

    sys.stdout.write(as_json(value))


def print_result(result: Result, **about: object) -> None:
    """As JSON. Cases may be very many, so each is written as it is made, on a line of its own."""
    from regcheck.checks.results import to_json
    from regcheck.pipeline.export import as_json

    rest = replace(result, cases=()).to_dict() | about
    before, opening, after = as_json(rest).partition('\n  "cases": [')
    sys.stdout.write(before + opening)
    for j, case in enumerate(result.cases):
        sys.stdout.write(f"{',' * bool(j)}\n    {to_json(case)}")
    sys.stdout.write("\n  " * bool(result.cases) + after)


def require_writable(path: Path | None, *inputs: str) -> None:
    """Find out before the work, and never write a report over its own data."""
    if path is None:
        return
    if not path.parent.is_dir() or path.is_dir():
        raise ConfigurationError(
            f"Cannot write {path}: its folder must exist, and it must be a file."
        )
    if any(path.resolve() == Path(name).resolve() for name in inputs):
        raise ConfigurationError(f"{path} is the batch itself. Choose another name for the report.")
