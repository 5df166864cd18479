"""Settings that resolve what a file leaves ambiguous. None of them is needed otherwise."""

import codecs
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class ReadOptions(BaseModel):
    """How to read a file.

    Attributes
    ----------
    encoding : str
        Of a text file. A UTF-8 byte-order mark is always accepted.
    separator : str, optional
        Found from the header by default.
    decimal : {".", ","}, optional
        Needed only where no cell shows it, as in a column of values such as ``1,234``.
    date_order : {"dmy", "mdy"}, optional
        Needed only where no cell shows it, as in a column of values such as ``01/02/2024``.
    sheet : str, optional
        Needed only where two sheets of a workbook hold the columns.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: str = "utf-8"
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(
                f"{encoding!r} is not an encoding; try utf-8, cp1252 or utf-16"
            ) from None
