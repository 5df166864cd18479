"""A formula's terms, parsed by formulaic."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token

from regcheck.errors import ConfigurationError
from regcheck.models.expressions import Expression, parse_expression, unquote

MOST_TERMS = 800


@dataclass(frozen=True)
class Product:
    """Factors multiplied together, each with whether its base level is left out."""

    term: str
    factors: tuple[tuple[str, bool], ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """A checked formula. `terms` holds the texts of each term's factors; () is the intercept."""

    text: str
    response: Expression | None
    factors: dict[str, Expression]
    terms: tuple[tuple[str, ...], ...]

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The table's columns on the right-hand side."""
        return tuple(dict.fromkeys(c for factor in self.factors.values() for c in factor.columns))

    @property
    def responses(self) -> tuple[str, ...]:
        """The table's columns on the left-hand side."""
        return self.response.columns if self.response else ()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.responses + self.predictors))

    @cached_property
    def computed_columns(self) -> frozenset[str]:
        """Columns that must hold numbers, because the formula computes with them."""
        computed = [factor for factor in self.factors.values() if not factor.bare_column]
        return frozenset([*self.responses, *(c for factor in computed for c in factor.columns)])

    @cached_property
    def declared_categorical(self) -> frozenset[str]:
        """Columns that the formula uses only as ``C(column)``."""
        factors = self.factors.values()
        wrapped = {f.bare_column for f in factors if f.categorical and f.bare_column}
        plain = {f.bare_column for f in factors if not f.categorical}
        return frozenset(wrapped - plain - self.computed_columns)

    def scale_of(self, column: str) -> str | None:
        """The one function, such as ``log``, through which the formula always sees a column."""
        uses = [*self.factors.values(), *([self.response] if self.response else [])]
        functions = {use.function_of_column for use in uses if use.columns == (column,)}
        return functions.pop() if len(functions) == 1 else None


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    """Parse a formula without running any of it.

    >>> parse_formula("log(price) ~ log(carat) * cut").terms
    ((), ('log(carat)',), ('cut',), ('log(carat)', 'cut'))
    """
    plain, quoted = unquote(text)  # formulaic stumbles over some names in backticks.
    try:
        _screen(list(tokenize(plain)), quoted)
        if _most_terms(DefaultFormulaParser().get_ast(plain)) > 10 * MOST_TERMS:
            raise ConfigurationError(f"A formula may have at most {MOST_TERMS} terms.")
        parsed = formulaic.Formula(plain)
    except RecursionError:
        raise ConfigurationError(f"A formula may have at most {MOST_TERMS} terms.") from None
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ConfigurationError(f"Cannot read the formula {text!r}: {reason}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not all(isinstance(side, formulaic.SimpleFormula | None) for side in (left, right)):
        raise ConfigurationError(f"The formula {text!r} must have one part on each side of ~.")
    if not 0 < len(right) <= MOST_TERMS:
        raise ConfigurationError(f"A formula needs 1 to {MOST_TERMS} terms; this has {len(right)}.")

    terms = [
        [_expression(f, quoted) for f in term.factors] if term != "1" else [] for term in right
    ]
    formula = Formula(
        text,
        _response(left, text, quoted),
        {factor.text: factor for term in terms for factor in term},
        tuple(tuple(factor.text for factor in term) for term in terms),
    )
    if formula.response and formula.response.text in formula.factors:
        raise ConfigurationError(f"{formula.response.text} is on both sides of the formula.")
    return formula


def _screen(tokens: list[Token], quoted: dict[str, str]) -> None:
    """Refuse code, and the operators that formulaic reads otherwise than users mean them."""
    for i, token in enumerate(tokens):
        if token.kind is Token.Kind.PYTHON:
            parse_expression(_requote(token.token, quoted))
        elif token.token == ".":
            raise ConfigurationError("Name the predictors: '.' would change with each batch.")
        elif token.token in ("**", "^") and i and tokens[i - 1].token != ")":
            name = _requote(tokens[i - 1].token, quoted)
            raise ConfigurationError(
                f"In a formula, {name}{token.token}2 means just {name}. "
                f"For a power, write I({name}**2)."
            )


def _most_terms(node: ASTNode | Token | None) -> int:
    """A bound on the work of expanding a formula, which can be exponential in its length."""
    if not isinstance(node, ASTNode):
        return 1
    sizes, symbol = list(map(_most_terms, node.args)), node.operator.symbol
    if symbol in ("**", "^"):
        power = str(getattr(node.args[1], "token", ""))
        return sizes[0] ** min(int(power), 64) if power.isdigit() else sizes[0]
    return sum(sizes) + math.prod(sizes) * (symbol in ("*", ":", "/", "in"))


def _requote(text: str, quoted: dict[str, str]) -> str:
    return re.sub(
        r"\w+", lambda word: f"`{quoted[word[0]]}`" if word[0] in quoted else word[0], text
    )


def _expression(factor: Factor, quoted: dict[str, str]) -> Expression:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return Expression.of_column(quoted.get(factor.expr, factor.expr))
    return parse_expression(_requote(factor.expr, quoted))


def _response(
    left: formulaic.SimpleFormula | None, text: str, quoted: dict[str, str]
) -> Expression | None:
    if left is None or not len(left):
        return None
    factors = [_expression(factor, quoted) for term in left for factor in term.factors]
    if len(factors) != 1 or factors[0].categorical:
        raise ConfigurationError(
            f"The left side of {text!r} must be one numeric response. Wrap arithmetic in I(), "
            "and put a name with spaces or signs in `backticks`."
        )
    return factors[0]


@lru_cache(maxsize=256)
def products_of(formula: Formula, categorical: frozenset[str]) -> tuple[Product, ...]:
    """Ask formulaic which base levels to leave out, so that no column is redundant by design.

    That depends only on which factors are categorical, so a two-row stand-in is enough.
    """
    stand_ins = {text: f"f{j}" for j, text in enumerate(formula.factors)}
    texts = {name: text for text, name in stand_ins.items()}
    table = pd.DataFrame(
        {
            name: ["a", "b"] if text in categorical else [1.0, 2.0]
            for text, name in stand_ins.items()
        },
        index=range(2),
    )
    terms = [
        Term([Factor(stand_ins[text], eval_method="lookup") for text in term])
        if term
        else Term([Factor("1", eval_method="literal")])
        for term in formula.terms
    ]
    matrix = formulaic.Formula(terms, _ordering="none").get_model_matrix(table, output="numpy")
    return tuple(
        Product(":".join(term), tuple((texts[f.factor.expr], f.reduced) for f in scoped.factors))
        for term, encoded in zip(formula.terms, matrix.model_spec.structure, strict=True)
        for scoped in encoded.scoped_terms
    )
