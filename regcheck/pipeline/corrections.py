"""Corrected values: checked against the schema when they are entered, and spelt to fit the file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from regcheck.checks.batch import Batch, check_cells
from regcheck.checks.cases import Cause, obstacle_flags, rule_flags
from regcheck.errors import DataError, DecisionError, did_you_mean
from regcheck.intake.cells import Kind, parse_columns
from regcheck.intake.files import Delivery
from regcheck.intake.numbers import uses_decimal_comma
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import Table
from regcheck.intake.writing import Edits, NewValue
from regcheck.models.levels import label
from regcheck.pipeline.models import Model
from regcheck.store import queue, runs
from regcheck.store.database import Store
from regcheck.store.queue import Entry, Status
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
    def table(self) -> Table:
        return self.model.read(self.delivery, ReadOptions(**self.run.options))

    def position(self, column: str) -> int:
        position = self.table.locate([column]).get(column)
        if position is None:
            hint = did_you_mean(column, self.table.frame.columns)
            raise DecisionError(f"The batch has no column {column!r}.{hint}")
        return position

    def name(self, column: str) -> str:
        """The model's name for a column, however its header is spelt."""
        names = {j: name for name, j in self._positions.items()}
        return names.get(
            self.position(column), str(self.table.frame.columns[self.position(column)])
        )

    def cell(self, row: int, position: int) -> str:
        cell = self.table.frame.iat[row, position]
        return (
            ""
            if cell is None or (np.isscalar(cell) and pd.isna(cell)) or cell is pd.NA
            else label(cell)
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
        return self.table.locate(self.model.baseline.setup.columns)

    @cached_property
    def _decimal_comma(self) -> bool:
        kinds = self.model.baseline.setup.schema.kinds
        numeric = [
            self.table.frame.iloc[:1000, j]
            for n, j in self._positions.items()
            if kinds.get(n) is Kind.NUMBER
        ]
        text = [
            pa.chunked_array(pa.array(c, pa.string()))
            for c in numeric
            if isinstance(c.dtype, pd.StringDtype)
        ]
        return uses_decimal_comma(text, self.table.options)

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
        changes, dropped = decided(connection, original.run.id)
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
    table, positions = _edited(original.table, original.edits(changes, dropped))

    baseline = original.model.baseline
    validated = check_cells(table, baseline.setup, baseline.levels)
    flags = list(rule_flags(validated))
    if not set(validated.absent) & set(baseline.setup.required):
        unscored = obstacle_flags(Batch.of(validated, baseline.setup, baseline.encoder))
        flags += [flag for flag in unscored if "a level" not in flag.ground]  # It may be a new one.
    for flag in flags:
        for row, reason in zip(positions[flag.rows].tolist(), flag.reasons, strict=True):
            if row in rows and (
                flag.cause is not Cause.SOFT_RULE or set(flag.columns) & set(changes[row])
            ):
                raise DecisionError(f"Case {rows[row].id} would still break a rule: {reason}")
    return plain


def decided(
    connection: queue.Connection, run_id: str
) -> tuple[dict[int, dict[str, str]], frozenset[int]]:
    """The corrections and exclusions that stand, by the position of their row."""
    decisions = queue.decisions_in(connection, run_id)
    corrected, excluded = (
        queue.list_cases(connection, queue.Filter(run=run_id, status=status))
        for status in (Status.CORRECTED, Status.EXCLUDED)
    )
    changes = {
        entry.case.row - 1: decisions[entry.id][-1].changes
        for entry in corrected
        if entry.id in decisions
    }
    return changes, frozenset(entry.case.row - 1 for entry in excluded)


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


def _edited(table: Table, edits: Edits) -> tuple[Table, np.ndarray]:
    """The table with the edits, and the original position of each of its rows."""
    frame = table.frame.copy(deep=False)
    for j in {j for cells in edits.cells.values() for j in cells}:
        textual = isinstance(frame.dtypes.iloc[j], pd.StringDtype)
        new = {
            row: cells[j].text if textual else cells[j].value
            for row, cells in edits.cells.items()
            if j in cells
        }
        column = frame.iloc[:, j].astype("str" if textual else object)
        column.iloc[list(new)] = list(new.values())
        frame.isetitem(j, column)
    positions = np.setdiff1d(np.arange(len(frame)), list(edits.dropped))
    totals = {
        int(np.searchsorted(positions, row)): line
        for row, line in table.totals.items()
        if row not in edits.dropped
    }
    return replace(table, frame=frame.take(positions), totals=totals), positions
