"""pandera schemas: loaded strictly, completed from the data, and saved only if nothing is lost."""

from __future__ import annotations

import copy
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa
from pandera import dtypes, extensions
from pandera.errors import BaseStrategyOnlyError, SchemaDefinitionError, SchemaInitError
from pandera.io.pandas_io import deserialize_schema, serialize_schema

from regcheck.errors import ConfigurationError, did_you_mean
from regcheck.intake.cells import Kind
from regcheck.intake.yaml_text import dump_mapping, load_mapping, read_text
from regcheck.models.levels import label

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_VALUE_CHECKS = (
    *("equal_to", "not_equal_to", "isin", "notin", "in_range", "between", "eq", "ne"),
    *("greater_than", "greater_than_or_equal_to", "less_than", "less_than_or_equal_to"),
    *("gt", "ge", "lt", "le", "unique_values_eq"),
    *("str_matches", "str_contains", "str_startswith", "str_endswith", "str_length"),
)
_CHECK_OPTIONS = (
    *("check_name", "name", "error", "title", "description"),
    *("raise_warning", "ignore_na", "n_failure_cases"),
)
_COLUMN_KEYS = (
    *("dtype", "nullable", "unique", "required", "checks", "coerce", "regex", "default"),
    *("name", "title", "description", "report_duplicates", "drop_invalid_rows"),
)
_SCHEMA_KEYS = (
    *("schema_type", "version", "api", "name", "title", "description", "metadata"),
    *("columns", "checks", "index", "dtype", "coerce", "strict", "ordered", "unique"),
    *("report_duplicates", "unique_column_names", "add_missing_columns", "drop_invalid_rows"),
)
_SWITCHES = ("nullable", "unique", "required")


if "compare_columns" not in pa.Check.REGISTERED_CUSTOM_CHECKS:

    @extensions.register_check_method(statistics=["left", "op", "right"])
    def compare_columns(frame: pd.DataFrame, *, left: str, op: str, right: str) -> pd.Series:
        """A rule across a row that YAML can hold. An empty cell is left to `nullable`."""
        known = frame[[left, right]].dropna()
        return COMPARISONS[op](known[left], known[right]).reindex(frame.index, fill_value=True)


@dataclass(frozen=True, eq=False)
class Schema:
    """The rules for a batch's cells."""

    rules: pa.DataFrameSchema

    @classmethod
    def of(cls, source: object) -> Schema:
        """From a pandera schema or model, the path of its YAML, or None for no rules yet."""
        if source is None:
            return cls(pa.DataFrameSchema())
        if isinstance(source, Schema):
            return source
        if isinstance(source, str | PathLike):
            return cls.from_yaml(read_text(Path(source)), Path(source).name)
        if isinstance(source, type) and issubclass(source, pa.DataFrameModel):
            source = source.to_schema()
        if not isinstance(source, pa.DataFrameSchema):
            raise ConfigurationError("schema must be a pandera schema or the path of its YAML.")
        _require_supported(source)
        return cls(source)

    @classmethod
    def from_yaml(cls, text: str, source: str = "The schema") -> Schema:
        mapping = load_mapping(text, source)
        _require_known_keys(mapping, source)
        try:
            return cls.of(deserialize_schema(mapping))
        except ConfigurationError:
            raise
        except (
            TypeError,
            ValueError,
            AttributeError,
            SchemaDefinitionError,
            SchemaInitError,
            BaseStrategyOnlyError,
        ) as error:
            raise ConfigurationError(f"{source}: {error}") from None

    def to_yaml(self) -> str:
        """Refuses a rule written as Python code, which pandera would drop with only a warning."""
        for where, check in self._checks():
            if not check.statistics:
                raise ConfigurationError(
                    f"The rule {check.name!r} on {where} is Python code, so it cannot be stored. "
                    "Use pandera's built-in checks, or compare_columns for a rule across a row."
                )
        return dump_mapping(serialize_schema(copy.deepcopy(self.rules), minimal=True))

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Of the columns that declare a type."""
        declared = {name: column.dtype for name, column in self.rules.columns.items()}
        return {name: _kind(dtype) for name, dtype in declared.items() if dtype is not None}

    @property
    def columns(self) -> list[str]:
        return list(self.rules.columns)

    @property
    def required(self) -> list[str]:
        return [name for name, column in self.rules.columns.items() if column.required]

    def completed(self, kinds: Mapping[str, Kind], required: Collection[str]) -> Schema:
        """Add the columns and types that the rules leave open.

        Nothing is added that a new sample could break by chance: no ranges, no lists of levels,
        and empty cells are allowed.
        """
        rules = copy.copy(self.rules)
        rules.columns = dict(rules.columns)
        for name, kind in kinds.items():
            if name not in rules.columns:
                rules.columns[name] = pa.Column(
                    kind.value, nullable=True, required=name in required, name=name
                )
            elif name not in self.kinds:
                rules.columns[name] = copy.deepcopy(rules.columns[name])
                rules.columns[name].dtype = kind.value
        return Schema(rules)

    def _checks(self) -> list[tuple[str, pa.Check]]:
        owners = {repr(name): column for name, column in self.rules.columns.items()}
        owners["the whole table"] = self.rules
        return [(where, check) for where, owner in owners.items() for check in owner.checks]


def _kind(dtype: Any) -> Kind:
    if dtypes.is_bool(dtype):
        return Kind.BOOLEAN
    if dtypes.is_int(dtype):
        return Kind.INTEGER
    if dtypes.is_float(dtype) or isinstance(dtype, dtypes.Decimal):
        return Kind.NUMBER
    return Kind.DATE if isinstance(dtype, dtypes.Date) else Kind.TEXT


def _require_supported(rules: pa.DataFrameSchema) -> None:
    """Refuse the settings that would change or drop records, or that would go unchecked."""
    used = {
        "add_missing_columns": rules.add_missing_columns,
        "strict: filter": rules.strict == "filter",
        "index": rules.index is not None,
        "ordered": rules.ordered,
        "a dtype for the whole table": rules.dtype is not None,
    }
    for owner in (rules, *rules.columns.values()):
        used["drop_invalid_rows"] = used.get("drop_invalid_rows") or owner.drop_invalid_rows
        used["parsers"] = used.get("parsers") or bool(owner.parsers)
    used["default"] = any(column.default is not None for column in rules.columns.values())
    used["regex"] = any(column.regex for column in rules.columns.values())
    for setting, in_use in used.items():
        if in_use:
            raise ConfigurationError(
                f"The schema uses `{setting}`. regcheck checks named columns in any order, and "
                "never changes or drops a record by itself, so remove that setting."
            )
    named = list(rules.unique or [])
    for check in rules.checks:
        if check.name == "compare_columns":
            _require_among(check.statistics["op"], COMPARISONS, "compare_columns has no op")
            named += [check.statistics["left"], check.statistics["right"]]
    for name in named:
        for part in [name] if isinstance(name, str) else name:
            _require_among(part, rules.columns, "A rule names a column that the schema lacks:")


def _require_known_keys(mapping: dict[str, Any], source: str) -> None:
    """pandera ignores a misspelt key, and with it the rule."""
    for key in mapping:
        _require_among(key, _SCHEMA_KEYS, f"{source} has an unknown key")
    columns = mapping.get("columns")
    if not isinstance(columns, dict) or not columns:
        raise ConfigurationError(f"{source} must list its columns under `columns:`.")
    mapping["columns"] = {str(name): column or {} for name, column in columns.items()}
    for name, column in mapping["columns"].items():
        where = f"{source}, column {name!r},"
        if not isinstance(column, dict):
            raise ConfigurationError(f"{where} must hold pairs such as `dtype: float64`.")
        for key, value in column.items():
            _require_among(key, (*_COLUMN_KEYS, *_VALUE_CHECKS), f"{where} has an unknown key")
            if key in _SWITCHES and not isinstance(value, bool):
                raise ConfigurationError(f"{where} needs true or false for `{key}`.")
        if column.get("checks") is not None and column.keys() & set(_VALUE_CHECKS):
            raise ConfigurationError(f"{where} has rules both inside and outside `checks:`.")
        _require_known_checks(column.get("checks"), _VALUE_CHECKS, where)
        if column.get("dtype") in ("str", "string", "string[pyarrow]", "category", "object"):
            for key in column.keys() & {"isin", "notin"}:
                if isinstance(column[key], list):
                    column[key] = [label(level) for level in column[key]]
    _require_known_checks(mapping.get("checks"), (*_VALUE_CHECKS, "compare_columns"), source)


def _require_known_checks(checks: object, known: Collection[str], where: str) -> None:
    entries = checks.items() if isinstance(checks, dict) else []
    if isinstance(checks, list):
        if not all(isinstance(check, dict) and "options" in check for check in checks):
            raise ConfigurationError(f"{where} needs `options: {{check_name: ...}}` in each check.")
        entries = [(check["options"].get("check_name"), check) for check in checks]
    for name, check in entries:
        _require_among(name, known, f"{where} has an unknown check")
        for option in check.get("options", {}) if isinstance(check, dict) else ():
            _require_among(option, _CHECK_OPTIONS, f"{where} has an unknown option")


def _require_among(word: object, known: Collection[str], complaint: str) -> None:
    if word not in known:
        raise ConfigurationError(f"{complaint} {word!r}.{did_you_mean(word, known)}")
