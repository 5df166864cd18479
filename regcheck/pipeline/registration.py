"""What a site says about a model, in a ``*.model.yaml`` file or on the command line."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from regcheck.checks.policy import Policy
from regcheck.checks.results import Severity
from regcheck.credentials import Reference
from regcheck.errors import ConfigurationError, did_you_mean
from regcheck.intake.options import ReadOptions
from regcheck.intake.yaml_text import load_mapping, read_text

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_A_DAY_AND_A_BIT = timedelta(hours=26)


def _duration(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", value) if isinstance(value, str) else None
    return timedelta(**{_UNITS[match[2]]: float(match[1])}) if match else value


def _without_credentials(location: str) -> str:
    if re.search(r"://[^/]*:[^/]*@|://.*\?.*=", location):
        raise ValueError(
            "it seems to hold a password or a token; give fsspec those through its environment"
        )
    return location


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Location = Annotated[str, AfterValidator(_without_credentials)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]


class _Strict(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                raise ValueError(f"{key!r} is not a setting.{did_you_mean(key, known)}")
        return data


class Query(_Strict):
    database: Reference
    query: str


class Source(_Strict):
    """Where new batches come from: files that match a `glob`, or a `query`'s new rows.

    Attributes
    ----------
    watermark : str
        A column of the query whose values only ever rise.
    start : str, optional
        The watermark after which checking begins.
    split : bool
        Whether each value of the watermark is a batch of its own.
    settle : timedelta
        A file that changed more recently may still be being written.
    expect_every : timedelta, optional
        Longer than this without a batch raises an alert.
    """

    glob: Location | None = None
    database: Reference | None = None
    query: str | None = None
    watermark: str | None = None
    start: str | None = None
    split: bool = False
    settle: Duration = timedelta(seconds=30)
    expect_every: Duration | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        parts = [self.database, self.query, self.watermark]
        if any(parts) if self.glob else not all(parts):
            raise ValueError("give either `glob`, or `database`, `query` and `watermark`")
        return self


class Schedule(_Strict):
    cron: str
    timezone: str = "UTC"

    @model_validator(mode="after")
    def _valid(self) -> Self:
        try:
            self.longest_gap()
        except (CronSimError, StopIteration):
            raise ValueError(
                f"{self.cron!r} is not a cron expression such as '0 6 * * *'"
            ) from None
        except (ZoneInfoNotFoundError, ValueError):
            raise ValueError(f"{self.timezone!r} is not a time zone such as Europe/Oslo") from None
        return self

    def longest_gap(self) -> timedelta:
        ticks = CronSim(self.cron, datetime(2024, 1, 1, tzinfo=ZoneInfo(self.timezone)))
        times = [next(ticks) for _ in range(15)]
        return max(b - a for a, b in pairwise(times))


class Channel(_Strict):
    """Gets a model's alerts of at least this `severity`. The digest has severity info."""

    url: Reference
    severity: Severity = Severity.INFO


class Registration(_Strict):
    """The keywords of `fit_baseline`, and how the model is run."""

    name: str
    reference: Location | Query
    formula: str
    key: Names = ()
    weights: str | None = None
    variance: str | None = None
    justification: str | None = None
    watch: Names | None = None
    period: str | None = None
    family: Literal["gaussian", "poisson", "gamma", "binomial", "tweedie"] = "gaussian"
    exposure: str | None = None
    power: float | None = None
    predictions: str | None = None
    estimator: str | None = None
    trusted: Names = ()
    schema_file: str | None = Field(default=None, alias="schema")
    policy: Policy = Policy()
    read: ReadOptions = ReadOptions()
    source: Source | None = None
    schedule: Schedule | None = None
    owners: Names = ()
    channels: tuple[
        Annotated[Channel, BeforeValidator(lambda v: {"url": v} if isinstance(v, str) else v)], ...
    ] = ()

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            raise ValueError("use up to 64 letters, digits, dots, dashes and underscores")
        return name

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.schedule and not self.source:
            raise ValueError("a `schedule` needs a `source` to take batches from")
        if "?" in (self.variance or "") and not (self.justification or "").strip():
            raise ValueError(
                "weights that are estimated from the residuals need a written `justification`"
            )
        return self

    @classmethod
    def parse(cls, data: dict[str, Any], folder: Path, source: str) -> Registration:
        """Relative paths start from `folder`."""
        try:
            given = cls.model_validate(data)
        except ValidationError as error:
            raise ConfigurationError(explain(error, source)) from None
        changes: dict[str, Any] = {}
        if isinstance(given.reference, str):
            changes["reference"] = _anchored(given.reference, folder)
        for name in ("schema_file", "estimator"):
            if getattr(given, name):
                changes[name] = _anchored(getattr(given, name), folder)
        if given.source and given.source.glob:
            changes["source"] = given.source.model_copy(
                update={"glob": _anchored(given.source.glob, folder)}
            )
        return given.model_copy(update=changes)

    @classmethod
    def load(cls, path: Path) -> Registration:
        data = load_mapping(read_text(path), path.name)
        return cls.parse(
            {"name": path.name.partition(".model.")[0], **data}, path.parent, path.name
        )

    def learnt_from(self) -> dict[str, Any]:
        """The settings that shape a baseline, as opposed to how it is run."""
        run = {
            "name",
            "reference",
            "schema_file",
            "estimator",
            "justification",
            "source",
            "schedule",
            "owners",
            "channels",
        }
        return self.model_dump(mode="json", exclude=run)

    def patience(self) -> timedelta:
        """How long the source may stay silent."""
        if self.source and self.source.expect_every:
            return self.source.expect_every
        return max(
            _A_DAY_AND_A_BIT, 1.5 * self.schedule.longest_gap() if self.schedule else timedelta()
        )


def explain(error: ValidationError, source: str) -> str:
    """pydantic's own text quotes the input, which may be a secret."""
    first = error.errors(include_input=False)[0]
    place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    message = (
        first["msg"]
        .removeprefix("Value error, ")
        .replace("Extra inputs are not permitted", "there is no such setting")
    )
    ending = "" if message.endswith((".", "?")) else "."
    return f"{', '.join(filter(None, [source, place]))}: {message}{ending}"


def _anchored(location: str, folder: Path) -> str:
    return location if "://" in location else str((folder / Path(location).expanduser()).resolve())
