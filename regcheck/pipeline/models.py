"""A registered version, loaded and ready to check batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from regcheck.checks.results import Case, Severity
from regcheck.errors import DataError
from regcheck.pipeline.registration import Registration
from regcheck.store import content, queue, registry
from regcheck.store.database import Store
from regcheck.store.registry import Version
from regcheck.store.runs import Release, Run

if TYPE_CHECKING:
    from regcheck.checks.assembly import Memory
    from regcheck.checks.baseline import Baseline
    from regcheck.checks.report import Report
    from regcheck.intake.files import Cut, Delivery
    from regcheck.intake.options import ReadOptions
    from regcheck.intake.stacks import Stack
    from regcheck.intake.table import Table

SITE_CHANNEL = "env:REGCHECK_ALERT_URL"
_MOST_BYTES_AT_ONCE = 200_000_000  # Reading and checking at once takes about six times this.


@dataclass(frozen=True, eq=False)
class Model:
    store: Store
    version: Version

    @classmethod
    def load(cls, store: Store, name: str, number: int | None = None) -> Model:
        """By default the newest version."""
        with store.reading() as connection:
            return cls(store, registry.get_version(connection, name, number))

    @classmethod
    def of_run(cls, store: Store, run: Run) -> Model:
        return cls.load(store, run.model, run.version)

    @classmethod
    def every(cls, store: Store) -> list[Model]:
        """The newest version of each."""
        with store.reading() as connection:
            names = registry.model_names(connection)
            return [cls(store, registry.get_version(connection, name)) for name in names]

    @property
    def name(self) -> str:
        return self.version.model

    @cached_property
    def registration(self) -> Registration:
        return Registration.model_validate(self.version.registration)

    @cached_property
    def baseline(self) -> Baseline:
        with self.store.reading() as connection:
            return _parsed(registry.baseline_json(connection, self.version))

    @property
    def scratch(self) -> Path:
        return self.store.settings.scratch_root

    def channels(self, severity: str) -> list[str]:
        """The references of those that get an alert of this severity."""
        own = self.registration.channels
        if not own:
            return [SITE_CHANNEL] if self.store.settings.alert_url else []
        return [channel.url for channel in own if channel.severity.rank <= Severity(severity).rank]

    def read(self, delivery: Delivery, options: ReadOptions) -> Table:
        return delivery.read(self.baseline.setup.columns, options)

    def stack(self, cut: Cut) -> Stack | None:
        """A file in validated blocks, if it is too large to be read at once."""
        from regcheck.checks import extraction, sampling
        from regcheck.intake.streaming import FileStack, Rules
        from regcheck.intake.workers import Workers

        pieces, plain = cut.pieces, cut.plain
        long = pieces.most_rows > sampling.rows_at_once(pieces.width)
        if not plain.scratch or not (
            long or (pieces.most_rows and plain.size > _MOST_BYTES_AT_ONCE)
        ):
            return None
        setup, workers = self.baseline.setup, Workers(self.store.settings.dask_address)
        rules = Rules(self.baseline.validate, setup.schema, setup.key)
        return FileStack(cut, rules, workers, most_repeats=extraction.MOST_CASES)

    def check(
        self, delivery: Delivery, options: ReadOptions, memory: Memory | None = None
    ) -> Report:
        """Bytes that cannot be read give an `unchecked` report."""
        from regcheck.checks.assembly import unreadable
        from regcheck.intake.table import Table

        try:
            cut = delivery.cut(self.baseline.setup.columns, options)
            batch = self.stack(cut) or cut.whole()
        except DataError as error:
            return unreadable(str(error), self.registration.formula, self.registration.policy)
        if isinstance(batch, Table):
            return self.baseline.check(batch, memory=memory)
        return self.baseline.check_stack(batch, memory=memory)

    def kept_before(self, cases: Sequence[Case]) -> list[Case]:
        """Those that a steward has already decided to keep.

        Without a key, nothing is recognised.
        """
        if not self.registration.key:
            return []
        with self.store.reading() as connection:
            return queue.kept_among(connection, self.name, cases)

    def reference(self) -> Delivery:
        return self.stored(self.version.reference_name, self.version.reference_sha256)

    def released(self, release: Release) -> Cut:
        from regcheck.intake.options import ReadOptions

        options = ReadOptions(**release.manifest["released"]["read"])
        return self.stored(release.name, release.sha256).cut(self.baseline.setup.columns, options)

    def stored(self, name: str, sha256: str) -> Delivery:
        with self.store.reading() as connection:
            return content.recall(connection, name, sha256, self.scratch)


@lru_cache(maxsize=16)
def _parsed(text: str) -> Baseline:
    from regcheck.checks.baseline import Baseline

    return Baseline.from_json(text)
