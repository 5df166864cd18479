"""Files at any fsspec location, fetched as bytes and then read as tables."""

import gzip
import io
import json
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from hashlib import sha256
from os import PathLike
from pathlib import PurePosixPath

import fsspec
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from regcheck.errors import DataError
from regcheck.intake.delimited import read_delimited
from regcheck.intake.options import ReadOptions
from regcheck.intake.table import Table, require_width
from regcheck.intake.workbooks import read_workbook

LARGEST_UNPACKED = 8 * 2**30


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
    content: bytes

    @cached_property
    def sha256(self) -> str:
        return sha256(self.content).hexdigest()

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
    def of_frame(cls, frame: pd.DataFrame, name: str) -> "Delivery":
        columns = [
            arrow_column(cells.where(cells.notna(), None).tolist())
            if cells.dtype == object
            else pa.array(cells)
            for _, cells in frame.items()
        ]
        return cls.of_arrow(pa.table(columns, [str(column) for column in frame.columns]), name)

    @classmethod
    def of_arrow(cls, table: pa.Table, name: str) -> "Delivery":
        stream = io.BytesIO()
        parquet.write_table(table.replace_schema_metadata(), stream)
        return cls(f"{name.removesuffix('.parquet')}.parquet", stream.getvalue())

    def read(self, wanted: Collection[str], options: ReadOptions | None = None) -> Table:
        """The table, whose header is found from the `wanted` column names."""
        options = options or ReadOptions()
        content = self.unpacked()
        match self.format:
            case Format.PARQUET:
                return Table(_read_parquet(content), options)
            case Format.WORKBOOK:
                return read_workbook(content, wanted, options)
            case Format.JSON_LINES:
                return Table(_read_json_lines(content, options), options, typed=False)
        return read_delimited(content, wanted, options)

    def unpacked(self) -> bytes:
        return _unpacked(self.content) if self.gzipped else self.content


def arrow_column(cells: Sequence[object]) -> pa.Array:
    """A column of mixed types becomes text for the cell parser to judge."""
    try:
        array = pa.array(cells)
        if not isinstance(array.type, pa.BaseExtensionType):
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def fetch(location: str | PathLike[str]) -> Delivery:
    """Read a file's bytes. A folder of Parquet files becomes one Parquet file."""
    name = name_of(location)
    try:
        # Not `fsspec.open`, which would take the brackets in a file's name for a pattern.
        filesystem, path = fsspec.url_to_fs(str(location))
        if filesystem.isdir(path):
            table = parquet.read_table(path, filesystem=filesystem)
            if not table.num_columns:
                raise DataError(f"{name} is a folder with no Parquet files in it.")
            return Delivery.of_arrow(table, name)
        with filesystem.open(path, "rb") as stream:
            return Delivery(name, stream.read())
    except FileNotFoundError:
        raise DataError(f"There is no file {without_secrets(str(location))}.") from None
    except DataError:
        raise
    except pa.ArrowException:
        raise DataError(f"{name} is a folder, but not of Parquet files alone.") from None
    except (OSError, ImportError, ValueError) as error:
        reason = getattr(error, "strerror", None) or (
            error if isinstance(error, ImportError) else type(error).__name__
        )
        raise DataError(f"{without_secrets(str(location))} cannot be read: {reason}.") from None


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


def _unpacked(content: bytes) -> bytes:
    out = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while part := stream.read(2**24):
                out.write(part)
                if out.tell() > LARGEST_UNPACKED:
                    raise DataError(f"The file unpacks to over {LARGEST_UNPACKED >> 30} GB.")
    except (OSError, EOFError, zlib.error):
        raise DataError("The gzip file is damaged or cut short.") from None
    return out.getvalue()


def parquet_table(content: bytes) -> pa.Table:
    """pandas saves a named index of consecutive numbers as metadata only; it becomes a column."""
    try:
        file = parquet.ParquetFile(pa.py_buffer(content))
        require_width(len(file.schema_arrow))
        table = file.read()
    except (pa.ArrowException, OSError):
        raise DataError("The Parquet file is damaged or cut short.") from None
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == len(table):
                table = table.add_column(0, str(index["name"]), pa.array(numbers, pa.int64()))
                table = table.replace_schema_metadata()
    return table


def _read_parquet(content: bytes) -> pd.DataFrame:
    table = parquet_table(content)
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])

    def exact(kind: pa.DataType) -> pd.ArrowDtype | None:
        """pandas would turn integers with gaps into floats, which changes long keys."""
        return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None

    return table.to_pandas(ignore_metadata=True, types_mapper=exact, split_blocks=True)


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
