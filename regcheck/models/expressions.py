"""The expressions that a formula may hold, such as ``log(price / 100)``.

They are interpreted here and never given to ``eval``: what this module cannot compute,
a formula cannot say.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from regcheck.errors import ConfigurationError, did_you_mean
from regcheck.stats.arrays import Vector

State = dict[str, dict[str, Any]]

_ELEMENTWISE: dict[str, Callable[[Any], Any]] = {
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
_STATEFUL: dict[str, Callable[..., Any]] = {
    "bs": partial(TRANSFORMS["bs"], extrapolation="extend"),  # A batch may pass the old range.
    "center": TRANSFORMS["center"],
    "cr": TRANSFORMS["cr"],
    "poly": TRANSFORMS["poly"],
    "scale": TRANSFORMS["scale"],
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
FUNCTIONS = sorted([*_ELEMENTWISE, *_STATEFUL, "C"], key=str.casefold)
_MOST_BASIS_COLUMNS = 100  # For a polynomial or a spline; far above real use.


@dataclass(frozen=True, eq=False)
class Expression:
    """One factor of a formula.

    Attributes
    ----------
    columns : tuple of str
        The table's columns that it reads.
    categorical : bool
        Whether it was wrapped in ``C()``; `base` is then the level asked for as the base.
    """

    text: str
    tree: ast.expr
    columns: tuple[str, ...]
    categorical: bool = False
    base: object = None

    @classmethod
    def of_column(cls, name: str) -> Expression:
        return cls(name, ast.Name(name), (name,))

    @property
    def bare_column(self) -> str | None:
        """The column's name, if the expression applies nothing to it."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def function_of_column(self) -> str | None:
        """The function's name, if the expression is one function of one bare column."""
        match self.tree:
            case ast.Call(func=ast.Name(id=name), args=[ast.Name()]) if name in _ELEMENTWISE:
                return name
        return None

    @property
    def outer_function(self) -> str | None:
        match self.tree:
            case ast.Call(func=ast.Name(id=name)):
                return name
        return None

    def evaluate(self, numbers: Mapping[str, Vector], state: State) -> dict[str, Vector]:
        """The expression's columns by name; NaN or infinite where it has no value.

        A transform such as ``scale`` learns its entry of `state` on first use, then keeps it.
        """
        with np.errstate(all="ignore"):
            result = _evaluate(self.tree, numbers, state)
        if isinstance(result, dict):
            return {f"{self.text}[{field}]": column for field, column in result.items()}
        return {self.text: result}


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Parse a function call or arithmetic, and refuse whatever is not on the allow-list.

    >>> parse_expression("log(`net cost` / units)").columns
    ('net cost', 'units')
    """
    plain, quoted = unquote(text)
    try:
        tree = ast.parse(plain.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise ConfigurationError(f"Cannot read {text!r} in the formula.") from None
    categorical, base = False, None
    match tree:
        case ast.Call(func=ast.Name(id="C"), args=[inner, *contrast], keywords=keywords):
            base = _base_level([*contrast, *(option.value for option in keywords)], text)
            categorical, tree = True, inner
    columns: list[str] = []
    _check(tree, quoted, columns, text, outermost=not categorical)
    if not columns:
        raise ConfigurationError(f"{text!r} in the formula uses no column.")
    return Expression(text, tree, tuple(dict.fromkeys(columns)), categorical, base)


def unquote(text: str) -> tuple[str, dict[str, str]]:
    """Put a plain name in place of each one in backticks, and say what each stands for."""
    stand_ins: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        name = match[1]
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return name
        return stand_ins.setdefault(name, f"_quoted_{len(stand_ins)}_")

    plain = re.sub(r"`([^`]+)`", stand_in, text)
    return plain, {plain_name: name for name, plain_name in stand_ins.items()}


def _base_level(options: list[ast.expr], text: str) -> object:
    match options:
        case []:
            return None
        case [ast.Call(func=func, args=args, keywords=keywords)] if ast.unparse(func) in (
            "contr.treatment",
            "Treatment",
        ):
            match [*args, *(option.value for option in keywords)]:
                case [ast.Constant(value=level)]:
                    return level
    raise ConfigurationError(
        f"{text!r} is not allowed in a formula. Write C(column), or "
        "C(column, contr.treatment('level')) to choose the base level."
    )


def _check(
    node: ast.expr, quoted: dict[str, str], columns: list[str], text: str, outermost: bool = False
) -> None:
    """Walk the tree, collecting its columns and putting their real names back."""
    children: list[ast.expr] = []
    match node:
        case ast.Name():
            node.id = quoted.get(node.id, node.id)
            columns.append(node.id)
        case ast.Constant(value=int() | float()):
            pass
        case ast.BinOp(op=ast.BitXor()):
            raise ConfigurationError(f"In {text!r}, write a power as ** and not as ^.")
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            children = [left, right]
        case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in _OPERATORS:
            children = [left, right]
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            children = [operand]
        case ast.Call(args=[argument, *_]):
            _check_call(node, text, outermost)
            children = [argument]
        case _:
            raise ConfigurationError(
                f"{text!r} is not allowed in a formula, which may hold only columns, numbers, "
                f"arithmetic and the functions {', '.join(FUNCTIONS)}."
            )
    for child in children:
        _check(child, quoted, columns, text)


def _check_call(call: ast.Call, text: str, outermost: bool) -> None:
    name = re.sub(r"^(np|numpy)\.", "", ast.unparse(call.func))
    if name not in FUNCTIONS:
        raise ConfigurationError(
            f"The function {name!r} is not allowed in a formula.{did_you_mean(name, FUNCTIONS)} "
            f"The allowed functions are {', '.join(FUNCTIONS)}."
        )
    call.func = ast.Name(name)
    if name in ("C", "bs", "cr", "poly") and not outermost:
        raise ConfigurationError(f"In {text!r}, {name}() cannot stand inside another expression.")
    arguments, keywords = _options(call)
    if name in _ELEMENTWISE and (arguments or keywords):
        raise ConfigurationError(f"In {text!r}, {name}() takes one argument.")
    sizes = [*arguments[:1], *arguments[2:3], keywords.get("df"), keywords.get("degree")]
    if name != "scale" and any(isinstance(n, int) and n > _MOST_BASIS_COLUMNS for n in sizes):
        raise ConfigurationError(f"{text!r} asks for more than {_MOST_BASIS_COLUMNS} columns.")


def _options(call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    """A call's arguments after the first, which must be plain values."""
    try:
        arguments = [ast.literal_eval(argument) for argument in call.args[1:]]
        keywords = {option.arg or "_": ast.literal_eval(option.value) for option in call.keywords}
        if not any(name.startswith("_") for name in keywords):
            return arguments, keywords
    except (ValueError, TypeError):
        pass
    raise ConfigurationError(
        f"In {ast.unparse(call)!r}, only plain values may follow the first argument."
    )


def _evaluate(node: ast.expr, numbers: Mapping[str, Vector], state: State) -> Any:
    value = partial(_evaluate, numbers=numbers, state=state)
    match node:
        case ast.Name(id=column):
            return numbers[column]
        case ast.Constant(value=int() | float() as constant):
            return np.float64(constant)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](value(left), value(right))
        case ast.UnaryOp(op=sign, operand=operand):
            return _OPERATORS[type(sign)](value(operand))
        case ast.Compare(left=left, ops=[test], comparators=[right]):
            a, b = value(left), value(right)
            return np.where(np.isnan(a - b), np.nan, _OPERATORS[type(test)](a, b))
        case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _ELEMENTWISE:
            return _ELEMENTWISE[name](value(argument))
        case ast.Call(func=ast.Name(id=name), args=[argument, *_]):
            return _transform(name, node, value(argument), state)
    raise AssertionError(f"parse_expression let {ast.dump(node)} through")


def _transform(name: str, call: ast.Call, values: Vector, state: State) -> Any:
    """Apply one of formulaic's transforms to the finite values alone, as one NaN spoils them."""
    text, finite = ast.unparse(call), np.isfinite(values)
    arguments, keywords = _options(call)
    learnt = _thawed(state.get(text, {}))
    try:
        inputs = values[finite] if finite.any() else np.zeros(1)
        result = _STATEFUL[name](inputs, *arguments, **keywords, _state=learnt)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"Cannot compute {text} in the formula: {error}") from None
    state.setdefault(text, _frozen(learnt))

    def restored(column: Vector) -> Vector:
        out = np.full(len(values), np.nan)
        out[finite] = column[: np.count_nonzero(finite)]
        return out

    plain = getattr(result, "__wrapped__", result)
    if isinstance(plain, dict):
        return {field: restored(column) for field, column in plain.items()}
    if plain.ndim == 2:
        first = 0 if plain is result else 1  # formulaic numbers only raw powers from 0.
        return {j: restored(column) for j, column in enumerate(plain.T, first)}
    return restored(plain)


def _frozen(state: dict[str, Any]) -> dict[str, Any]:
    """A transform's state as JSON can hold it: ``poly`` numbers its entries with integers."""
    return {
        name: {str(k): float(v) for k, v in entry.items()}
        if isinstance(entry, dict)
        else np.asarray(entry).tolist()
        for name, entry in state.items()
    }


def _thawed(state: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {int(k): v for k, v in entry.items()} if isinstance(entry, dict) else entry
        for name, entry in state.items()
    }
