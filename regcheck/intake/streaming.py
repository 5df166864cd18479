"""A file that is validated piece by piece, and then waits on disk as typed blocks."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from regcheck.intake.cells import first_few, readings_shown
from regcheck.intake.clues import Clues
from regcheck.intake.files import Cut
from regcheck.intake.parquet import exact_frame
from regcheck.intake.repeats import save_hashes, sharing_a_hash
from regcheck.intake.schema import Schema
from regcheck.intake.scratch import Folder, Spool, writing_in
from regcheck.intake.stacks import typed_rows
from regcheck.intake.table import Table
from regcheck.intake.validation import UniqueRule, Validated, Violation, repeated, unique_rules
from regcheck.intake.workers import Workers
from regcheck.stats.arrays import NO_ROWS, Positions, found_in, merged

T = TypeVar("T")
Reader = Callable[[BinaryIO], Iterator[Table]]


@dataclass(frozen=True)
class Rules:
    """`validate` applies the `schema` and the `key` to any table."""

    validate: Callable[[Table], Validated]
    schema: Schema
    key: tuple[str, ...]

    def unique(self, validated: Validated) -> list[UniqueRule]:
        return list(unique_rules(validated.columns, validated.keys, self.schema, self.key))

    def witnesses(self, validated: Validated) -> Positions:
        """Rows that stand for all the others under a rule on a column's set of values."""
        rows = []
        for name, values in validated.columns.items():
            for check in getattr(self.schema.rules.columns.get(name), "checks", ()):
                if check.name == "unique_values_eq":
                    most = len(check.statistics["values"]) + 2
                    rows.append(np.flatnonzero(~values.duplicated() & values.notna())[:most])
        return merged(rows)


class FileStack:
    """A `Stack` whose blocks are files in the scratch folder, where any worker can reach them.

    Of the rows that repeat a unique value, at least the `most_repeats` are found.
    """

    def __init__(self, cut: Cut, rules: Rules, workers: Workers, most_repeats: int) -> None:
        spool = cut.plain.data
        assert isinstance(spool, Spool)
        assert spool.scratch is not None
        self._cut, self._rules, self._workers = cut, rules, workers
        self._source, self._folder = spool.path(), Folder(spool.scratch)
        self._readings: dict[str, str] = {}
        self._blocks: list[_Block] = []
        self._read()
        self._find_repeats(most_repeats)

    @cached_property
    def head(self) -> Validated:
        return self.select(NO_ROWS)

    @property
    def n_rows(self) -> int:
        return self._blocks[-1].stop

    def each(self, work: Callable[[Validated], T]) -> Iterator[T]:
        return self._workers.run([partial(block.apply, work) for block in self._blocks])

    def select(self, positions: Positions) -> Validated:
        """The rows are read and validated again.

        A repeated value is seen only if all the rows that share it are selected.
        """
        rows = merged([positions, self._witnesses])
        jobs = []
        for piece, blocks in groupby(self._blocks, lambda block: block.piece):
            own = list(blocks)
            first, last = np.searchsorted(rows, [own[0].start, own[-1].stop])
            if last > first:
                reader = self._cut.pieces.readers[piece]
                jobs.append(
                    partial(_rows_of, self._source, reader, rows[first:last] - own[0].start)
                )
        table = Table.joined([self._empty, *chain.from_iterable(self._workers.run(jobs))])
        validated = self._rules.validate(replace(table, positions=rows, readings=self._readings))
        validated = replace(validated, respelt=self._respelt)
        return (
            validated if len(rows) == len(positions) else validated.take(found_in(rows, positions))
        )

    def _read(self) -> None:
        """Read each piece on its own, and again if the whole file shows that it was misread."""
        readers = self._cut.pieces.readers

        def read(pieces: Sequence[int]) -> dict[int, list[_Seen]]:
            job = partial(_save, self._source, self._folder.path, self._rules, self._readings)
            results = self._workers.run([partial(job, j, readers[j]) for j in pieces])
            return dict(zip(pieces, results, strict=True))

        seen = read(range(len(readers)))
        self._empty = seen[0][0].empty
        clues: dict[str, Clues] = {}
        for part in chain.from_iterable(seen.values()):
            clues |= {n: clues[n] + own if n in clues else own for n, own in part.clues.items()}
        self._readings = readings_shown(
            clues, self._rules.schema.kinds, self._empty.options, refuse=True
        )

        def misread(part: _Seen) -> bool:
            return any(
                reading != self._readings[name] and not part.clues[name].indifferent
                for name, reading in part.readings.items()
            )

        seen |= read([piece for piece, parts in seen.items() if any(map(misread, parts))])
        respelt: dict[str, dict[str, str]] = {}
        witnesses, start = [], 0
        for part in chain.from_iterable(seen.values()):
            self._blocks.append(replace(part.block, start=start))
            witnesses.append(part.witnesses + start)
            start += part.block.n_rows
            for name, spellings in part.respelt.items():
                respelt[name] = first_few(respelt.get(name, {}) | spellings)
        self._respelt, self._witnesses = respelt, np.concatenate(witnesses)

    def _find_repeats(self, most: int) -> None:
        """A block sees only its own repeats, so those across blocks are added."""
        for number, rule in enumerate(self._rules.unique(self.head)):
            files = [(block.hashes(number), block.start) for block in self._blocks]
            rows = sharing_a_hash(files, self.n_rows, self._workers, most)
            if 0 < len(rows) <= most:  # Different values can share a hash.
                rows = rows[repeated(self._rules.unique(typed_rows(self, rows))[number].values)]
            found = Violation(rule.columns, rule.wording, rows)
            self._blocks = [block.with_violation(found) for block in self._blocks]


@dataclass(frozen=True, eq=False)
class _Block:
    """An Arrow file of typed columns, then the key's parts, then a mask for each violation.

    `violations` describes those masks. `repeats` were found later, and hold their own rows.
    """

    path: Path
    piece: int
    n_rows: int
    names: tuple[str, ...]
    violations: tuple[Violation, ...]
    repeats: tuple[Violation, ...] = ()
    start: int = 0

    @classmethod
    def save(cls, validated: Validated, rules: Rules, folder: Path, piece: int) -> _Block:
        """Each attempt gets a name of its own, so one that is cut short harms no other."""
        n_rows = len(validated.table)
        violations = tuple(replace(violation, rows=NO_ROWS) for violation in validated.violations)
        block = cls(folder / uuid.uuid4().hex, piece, n_rows, tuple(validated.columns), violations)
        arrays = [
            pa.array(column.to_numpy() if column.dtype == "float64" else column)
            for column in (*validated.columns.values(), *validated.keys.parts)
        ]
        for violation in validated.violations:
            arrays.append(pa.array(np.bincount(violation.rows, minlength=n_rows) > 0))
        table = pa.table(arrays, [str(j) for j in range(len(arrays))])
        with writing_in(folder.parent):
            with pa.ipc.new_file(os.fspath(block.path), table.schema) as file:
                file.write_table(table.combine_chunks())
            for number, rule in enumerate(rules.unique(validated)):
                save_hashes(rule.values, block.hashes(number))
        return block

    @property
    def stop(self) -> int:
        return self.start + self.n_rows

    def hashes(self, number: int) -> Path:
        return self.path.with_suffix(f".{number}")

    def with_violation(self, violation: Violation) -> _Block:
        first, last = np.searchsorted(violation.rows, [self.start, self.stop])
        own = replace(violation, rows=violation.rows[first:last] - self.start)
        return replace(self, repeats=(*self.repeats, own))

    def apply(self, work: Callable[[Validated], T]) -> T:
        table = pa.ipc.open_file(pa.memory_map(os.fspath(self.path))).read_all()
        arrays = [cells for _, cells in exact_frame(table).items()]
        n_named, n_typed = len(self.names), len(arrays) - len(self.violations)
        violations = [
            replace(violation, rows=np.flatnonzero(mask))
            for violation, mask in zip(self.violations, arrays[n_typed:], strict=True)
        ]
        columns = dict(zip(self.names, arrays, strict=False))
        positions = np.arange(self.start, self.stop)
        parts = arrays[n_named:n_typed]
        return work(Validated.bare(positions, columns, parts, [*violations, *self.repeats]))


@dataclass(frozen=True, eq=False)
class _Seen:
    """A block, with what it adds to the findings about the whole file."""

    block: _Block
    empty: Table
    clues: dict[str, Clues]
    readings: dict[str, str]
    respelt: dict[str, dict[str, str]]
    witnesses: Positions


def _save(
    source: Path, folder: Path, rules: Rules, readings: dict[str, str], piece: int, reader: Reader
) -> list[_Seen]:
    seen = []
    with source.open("rb") as stream:
        for table in reader(stream):
            validated = rules.validate(replace(table, readings=readings))
            block = _Block.save(validated, rules, folder, piece)
            empty, witnesses = table.take(NO_ROWS), rules.witnesses(validated)
            seen.append(
                _Seen(
                    block, empty, validated.clues, validated.readings, validated.respelt, witnesses
                )
            )
    return seen


def _rows_of(source: Path, reader: Reader, rows: Positions) -> list[Table]:
    tables, start = [], 0
    with source.open("rb") as stream:
        for table in reader(stream):
            tables.append(table.take(found_in(np.arange(start, start + len(table)), rows)))
            start += len(table)
            if start > rows[-1]:
                break
    return tables
