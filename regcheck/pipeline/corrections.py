"""Corrected values: checked against the schema when they are entered, and spelt to fit the file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from regcheck.checks.batch import Batch, check_cells
from regcheck.checks.cases import Cause, obstacle_flags, rule_flags
from regcheck.errors import DataError, DecisionError, did_you_mean
from regcheck.intake.cells import Kind, parse_columns
from regcheck.intake.files import Cut, Delivery
from regcheck.intake.numbers import uses_decimal_comma
from regcheck.intake.options import ReadOptions
from regcheck.intake.stacks import Stack, rows_sharing
from regcheck.intake.table import Table
from regcheck.intake.validation import Validated
from regcheck.intake.writing import Edits, NewValue
from regcheck.models.encoding import Obstacle
from regcheck.models.levels import label
from regcheck.pipeline.models import Model
from regcheck.store import queue, runs
from regcheck.store.database import Store
from regcheck.store.queue import Decision, Entry, Status
from regcheck.store.runs import Run


@dataclass(frozen=True, eq=False)
class Original:
    """A run's batch as it arrived, from the store's own copy."""

    model: Model
    run: Run

    @classmethod
    def of(cls, store: Store, run: Run) -> Original:
        return cls(Model.of_run(store, run), run)

    @cached_property
    def delivery(self) -> Delivery:
        return self.model.stored(self.run.batch_name, self.run.batch_sha256)

    @cached_property
    def cut(self) -> Cut:
        return self.delivery.cut(self.model.baseline.setup.columns, ReadOptions(**self.run.options))

    @property
    def header(self) -> Table:
        """With the first rows."""
        return self.cut.first

    @cached_property
    def n_rows(self) -> int:
        """A run that could not read its batch has not counted them."""
        return self.run.n_rows or sum(map(len, self.cut.tables()))

    def rows(self, positions: Iterable[int]) -> Table:
        """A table that holds at least these rows."""
        wanted = np.array(sorted(positions), dtype=np.intp)
        if not len(wanted):
            return self.header
        return self._whole if self._stack is None else self._stack.select(wanted).table

    def clashing(self, edited: Validated) -> list[int]:
        """Rows that `rows` may leave out, and that share a unique value with an edited one."""
        setup = self.model.baseline.setup
        return (
            []
            if self._stack is None
            else rows_sharing(self._stack, edited, setup.schema, setup.key).tolist()
        )

    @cached_property
    def _stack(self) -> Stack | None:
        return self.model.stack(self.cut)

    @cached_property
    def _whole(self) -> Table:
        return self.cut.whole()

    def position(self, column: str) -> int:
        position = self.header.locate([column]).get(column)
        if position is None:
            hint = did_you_mean(column, self.header.frame.columns)
            raise DecisionError(f"The batch has no column {column!r}.{hint}")
        return position

    def name(self, column: str) -> str:
        """The model's name for a column, however its header is spelt."""
        names = {j: name for name, j in self._positions.items()}
        return names.get(
            self.position(column), str(self.header.frame.columns[self.position(column)])
        )

    def edits(
        self, changes: Mapping[int, Mapping[str, str]], dropped: frozenset[int] = frozenset()
    ) -> Edits:
        """From rows' positions and their vetted values."""
        cells = {
            row: {self.position(name): self._new_value(name, text) for name, text in values.items()}
            for row, values in changes.items()
        }
        return Edits(cells, dropped)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return self.header.locate(self.model.baseline.setup.columns)

    @cached_property
    def _decimal_comma(self) -> bool:
        kinds = self.model.baseline.setup.schema.kinds
        numeric = [
            self.header.frame.iloc[:1000, j]
            for n, j in self._positions.items()
            if kinds.get(n) is Kind.NUMBER
        ]
        text = [
            pa.chunked_array(pa.array(c, pa.string()))
            for c in numeric
            if isinstance(c.dtype, pd.StringDtype)
        ]
        return uses_decimal_comma(text, self.header.options)

    def _new_value(self, column: str, text: str) -> NewValue:
        kind = self.model.baseline.setup.schema.kinds.get(column, Kind.TEXT)
        if not text:
            return NewValue("", None)
        if kind in (Kind.NUMBER, Kind.INTEGER):
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            return NewValue(text.replace(".", ",") if self._decimal_comma else text, number)
        return NewValue(text, text == "True" if kind is Kind.BOOLEAN else text)


def vetted(
    store: Store, corrections: Sequence[tuple[Entry, Mapping[str, str]]]
) -> list[dict[str, str]]:
    """Each correction in plain spelling, once its row has passed every rule with it.

    The cases must be of one run. Its other decisions count, as a key must stay unique after them.
    """
    with store.reading() as connection:
        original = Original.of(store, runs.get_run(connection, corrections[0][0].run))
        history = queue.decisions_in(connection, original.run.id)
        entries = [
            entry
            for status in (Status.CORRECTED, Status.EXCLUDED)
            for entry in queue.list_cases(
                connection, queue.Filter(run=original.run.id, status=status)
            )
        ]
    changes, dropped = decided(entries, history)
    plain = [
        {
            original.name(column): _plain(original, original.name(column), text)
            for column, text in given.items()
        }
        for _, given in corrections
    ]
    if not all(plain):
        raise DecisionError("A correction needs at least one new value.")
    rows = {entry.case.row - 1: entry for entry, _ in corrections}
    changes |= dict(zip(rows, plain, strict=True))
    edits, baseline = original.edits(changes, dropped), original.model.baseline
    validated = check_cells(_edited(original.rows(changes), edits), baseline.setup, baseline.levels)
    if others := set(original.clashing(validated)) - changes.keys():
        table = _edited(original.rows([*changes, *others]), edits)
        validated = check_cells(table, baseline.setup, baseline.levels)
    flags = list(rule_flags(validated))
    if not baseline.setup.lacks(validated):
        unscored = obstacle_flags(Batch.of(validated, baseline.setup, baseline.encoder))
        # A level that the reference never had may be right.
        flags += [flag for flag in unscored if flag.obstacle is not Obstacle.UNSEEN_LEVEL]
    for flag in flags:
        for row, reason in zip(
            validated.table.in_batch(flag.rows).tolist(), flag.reasons, strict=True
        ):
            if row in rows and (
                flag.cause is not Cause.SOFT_RULE or set(flag.columns) & set(changes[row])
            ):
                raise DecisionError(f"Case {rows[row].id} would still break a rule: {reason}")
    return plain


def decided(
    entries: Sequence[Entry], history: Mapping[int, Sequence[Decision]]
) -> tuple[dict[int, dict[str, str]], frozenset[int]]:
    """The corrections and exclusions that stand, by the position of their row."""
    changes = {
        entry.case.row - 1: history[entry.id][-1].changes
        for entry in entries
        if entry.status is Status.CORRECTED and entry.id in history
    }
    return changes, frozenset(e.case.row - 1 for e in entries if e.status is Status.EXCLUDED)


def _plain(original: Original, column: str, text: str) -> str:
    """With a decimal point and no thousands marks, as True or False, or as an ISO date."""
    kind = original.model.baseline.setup.schema.kinds.get(column, Kind.TEXT)
    if kind is Kind.TEXT or not text.strip():
        return text.strip()
    try:
        parsed = parse_columns(
            {column: pd.Series([text], dtype="str")}, {column: kind}, ReadOptions(), {}
        )[column]
    except DataError:
        raise DecisionError(
            f"{text!r} can be read in two ways. Write it as 1234.5 or 2024-01-31."
        ) from None
    value = parsed.values.iloc[0]
    if pd.isna(value):
        raise DecisionError(
            f"{text!r} is not a valid value for {column}, which holds {kind.name.lower()}s."
        )
    if text.strip().lstrip("-").isdigit() and kind in (Kind.NUMBER, Kind.INTEGER):
        return str(int(text))
    return label(bool(value) if kind is Kind.BOOLEAN else value)


def _edited(table: Table, edits: Edits) -> Table:
    """The table must hold every row that is corrected."""
    frame = table.frame.copy(deep=False)
    for j in {j for cells in edits.cells.values() for j in cells}:
        textual = isinstance(frame.dtypes.iloc[j], pd.StringDtype)
        new = {
            row: cells[j].text if textual else cells[j].value
            for row, cells in edits.cells.items()
            if j in cells
        }
        column = frame.iloc[:, j].astype("str" if textual else object)
        column.iloc[table.rows_at(new)] = list(new.values())
        frame.isetitem(j, column)
    dropped = np.isin(table.in_batch(np.arange(len(table))), list(edits.dropped))
    return replace(table, frame=frame).take(np.flatnonzero(~dropped))
