"""Files at any fsspec location, fetched as bytes and then read as tables."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from hashlib import sha256
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import fsspec
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from regcheck.errors import DataError, RegcheckError
from regcheck.intake.delimited import Layout, not_text
from regcheck.intake.options import ReadOptions
from regcheck.intake.parquet import parquet_pieces, write_parquet
from regcheck.intake.scratch import Spool
from regcheck.intake.table import Pieces, Table, require_width
from regcheck.intake.workbooks import read_workbook

LARGEST_UNPACKED = 8 * 2**30  # Or, if that is more, this many times the packed size:
_BEST_PACKING = 100
_AT_ONCE = 2**23


class Format(StrEnum):
    TEXT = "text"
    PARQUET = "parquet"
    WORKBOOK = "workbook"
    JSON_LINES = "json lines"


_FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], Format.PARQUET),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], Format.WORKBOOK),
    **dict.fromkeys([".jsonl", ".ndjson"], Format.JSON_LINES),
}


@dataclass(frozen=True, eq=False)
class Delivery:
    """A batch's original bytes. The ending of its `name` tells their format."""

    name: str
    data: bytes | Spool

    @cached_property
    def sha256(self) -> str:
        return self.data.sha256 if isinstance(self.data, Spool) else sha256(self.data).hexdigest()

    @property
    def size(self) -> int:
        return self.data.size if isinstance(self.data, Spool) else len(self.data)

    @property
    def scratch(self) -> Path | None:
        """Where whatever is made from the bytes may go if it is large."""
        return self.data.scratch if isinstance(self.data, Spool) else None

    @property
    def content(self) -> bytes:
        """All the bytes at once."""
        with self.open() as stream:
            return stream.read()

    def open(self) -> BinaryIO:
        return self.data.open() if isinstance(self.data, Spool) else io.BytesIO(self.data)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name.lower().removesuffix(".gz")).suffix

    @property
    def format(self) -> Format:
        return _FORMATS.get(self.suffix, Format.TEXT)

    @property
    def gzipped(self) -> bool:
        return self.name.lower().endswith(".gz")

    @classmethod
    def of_parts(cls, name: str, parts: Iterable[bytes], scratch: Path | None) -> Delivery:
        spool = Spool(scratch)
        spool.writelines(parts)
        return cls(name, spool)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, name: str, scratch: Path | None = None) -> Delivery:
        columns = [
            arrow_column(cells.where(cells.notna(), None).tolist())
            if cells.dtype == object
            else pa.array(cells)
            for _, cells in frame.items()
        ]
        table = pa.table(columns, [str(column) for column in frame.columns])
        return cls.of_arrow(table.schema, [table], name, scratch)

    @classmethod
    def of_arrow(
        cls, schema: pa.Schema, tables: Iterable[pa.Table], name: str, scratch: Path | None = None
    ) -> Delivery:
        spool = Spool(scratch)
        write_parquet(spool, schema.remove_metadata(), tables)
        return cls(f"{name.removesuffix('.parquet')}.parquet", spool)

    def read(self, wanted: Collection[str], options: ReadOptions | None = None) -> Table:
        """The table, whose header is found from the `wanted` column names."""
        return self.cut(wanted, options or ReadOptions()).whole()

    def cut(self, wanted: Collection[str], options: ReadOptions) -> Cut:
        """Workbooks and JSON Lines stay in one piece."""
        plain = self.plain(options)
        with plain.open() as stream:
            match self.format:
                case Format.PARQUET:
                    return Cut(plain, parquet_pieces(stream, options))
                case Format.TEXT:
                    return Cut(plain, Layout.of(stream, wanted, options).pieces())
                case Format.WORKBOOK:
                    table = read_workbook(stream.read(), wanted, options)
                case Format.JSON_LINES:
                    table = Table(_read_json_lines(stream.read(), options), options, typed=False)
        return Cut(plain, Pieces([lambda _: iter([table])]))

    def unpacked(self) -> Delivery:
        if not self.gzipped:
            return self
        return self.of_parts(self.name[: -len(".gz")], _unpacked(self), self.scratch)

    def plain(self, options: ReadOptions) -> Delivery:
        """Unpacked and, if it is delimited text, in UTF-8."""
        unpacked = self.unpacked()
        if self.format is not Format.TEXT or options.encoding == "utf-8":
            return unpacked
        return self.of_parts(unpacked.name, _as_utf8(unpacked, options.encoding), self.scratch)

    def parts(self) -> Iterator[bytes]:
        with self.open() as stream:
            yield from iter(partial(stream.read, _AT_ONCE), b"")


@dataclass(frozen=True, eq=False)
class Cut:
    """A delivery's `plain` bytes, and their pieces."""

    plain: Delivery
    pieces: Pieces

    @cached_property
    def first(self) -> Table:
        """The header, with the first rows."""
        return next(self.tables())

    def tables(self) -> Iterator[Table]:
        with self.plain.open() as stream:
            for reader in self.pieces.readers:
                yield from reader(stream)

    def whole(self) -> Table:
        return Table.joined(list(self.tables()))


def arrow_column(cells: Sequence[object]) -> pa.Array:
    """A column of mixed types becomes text for the cell parser to judge."""
    try:
        array = pa.array(cells)
        if not isinstance(array.type, pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return as_text(cells)


def as_text(cells: Sequence[object]) -> pa.Array:
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def fetch(location: str | PathLike[str], scratch: Path | None = None) -> Delivery:
    """Copy a file's bytes, so that those checked are those stored, whatever happens to the file.

    A folder of Parquet files becomes one Parquet file.
    """
    name = name_of(location)
    try:
        # Not `fsspec.open`, which would take the brackets in a file's name for a pattern.
        filesystem, path = fsspec.url_to_fs(str(location))
        if filesystem.isdir(path):
            return _of_folder(filesystem, path, name, scratch)
        spool = Spool(scratch)
        with filesystem.open(path, "rb") as stream:
            shutil.copyfileobj(stream, spool, _AT_ONCE)
        return Delivery(name, spool)
    except FileNotFoundError:
        raise DataError(f"There is no file {without_secrets(str(location))}.") from None
    except RegcheckError:
        raise
    except pa.ArrowException:
        raise DataError(f"{name} is a folder, but not of Parquet files alone.") from None
    except (OSError, ImportError, ValueError) as error:
        reason = getattr(error, "strerror", None) or (
            error if isinstance(error, ImportError) else type(error).__name__
        )
        raise DataError(f"{without_secrets(str(location))} cannot be read: {reason}.") from None


def _of_folder(filesystem: Any, path: str, name: str, scratch: Path | None) -> Delivery:
    folder = parquet.ParquetDataset(
        path, filesystem=filesystem, pre_buffer=False, buffer_size=2**20
    )
    if not len(folder.schema):
        raise DataError(f"{name} is a folder with no Parquet files in it.")
    blocks = (
        pa.table(block)
        for file in folder.fragments
        for block in file.to_batches(folder.schema, batch_readahead=1)
    )
    return Delivery.of_arrow(folder.schema, blocks, name, scratch)


def name_of(location: object) -> str:
    return PurePosixPath(without_secrets(str(location))).name


def without_secrets(location: str) -> str:
    """A location without the parts of a URL that can hold credentials.

    >>> without_secrets("sftp://ann:secret@host/in/a.csv?token=x")
    'sftp://host/in/a.csv'
    """
    scheme, found, rest = location.rpartition("://")
    if not found:
        return location
    host, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def _unpacked(packed: Delivery) -> Iterator[bytes]:
    limit = max(LARGEST_UNPACKED, _BEST_PACKING * packed.size)
    try:
        with packed.open() as file, gzip.open(file) as stream:
            while part := stream.read(_AT_ONCE):
                if stream.tell() > limit:
                    raise DataError(f"The file unpacks to over {limit >> 30} GB.")
                yield part
    except (OSError, EOFError, zlib.error):
        raise DataError("The gzip file is damaged or cut short.") from None


def _as_utf8(source: Delivery, encoding: str) -> Iterator[bytes]:
    decoder, position = codecs.getincrementaldecoder(encoding)(), 0
    try:
        for part in source.parts():
            yield decoder.decode(part, position + len(part) == source.size).encode()
            position += len(part)
    except UnicodeError as error:
        raise not_text(encoding, position + getattr(error, "start", 0)) from None


def _read_json_lines(content: bytes, options: ReadOptions) -> pd.DataFrame:
    try:
        text = content.decode(options.encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise DataError(f"The file is not {options.encoding} text. Set `encoding`.") from None
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(f"Line {number:,} is not one JSON object.")
        records.append(record)
    require_width(len({name for record in records for name in record}))
    return pd.DataFrame(records, dtype=object)
