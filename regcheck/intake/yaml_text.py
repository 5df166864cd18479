"""YAML as its writer means it: NO is a country, 007 is a code, and no key may repeat."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from regcheck.errors import ConfigurationError

_TAG = "tag:yaml.org,2002:"
_PLAIN_VALUES = {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "null": r"~|null|",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]?\.inf",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + tag, re.compile(rf"(?:{form})\Z")) for tag, form in _PLAIN_VALUES.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_mapping(text: str, source: str) -> dict[str, Any]:
    """Parse YAML that must hold a mapping.

    >>> load_mapping("isin: [NO, 007, 7, 1e3, true]", "example")
    {'isin': ['NO', '007', 7, 1000.0, True]}
    """
    try:
        loaded = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise ConfigurationError(f"{source}{where}: {getattr(error, 'problem', error)}.") from None
    if not isinstance(loaded, dict):
        raise ConfigurationError(f"{source} must hold `name: value` pairs.")
    return loaded


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either this module or an ordinary YAML reader would take for more."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        **yaml.SafeDumper.yaml_implicit_resolvers,
        **_Loader.yaml_implicit_resolvers,
    }


def dump_mapping(mapping: dict[str, Any]) -> str:
    return yaml.dump(mapping, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise ConfigurationError(f"Cannot read {path}: {reason}.") from None
