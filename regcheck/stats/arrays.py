"""Array types, and the blocks of rows in which they are processed."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

# The annotations let a frozen result that holds arrays be stored as plain JSON.
Vector = Annotated[
    NDArray[np.floating[Any]],
    PlainValidator(lambda values: np.asarray(values, dtype=np.float64)),
    PlainSerializer(lambda array: array.tolist()),
]
Matrix = Vector
Mask = Annotated[
    NDArray[np.bool_],
    PlainValidator(lambda values: np.asarray(values, dtype=np.bool_)),
    PlainSerializer(lambda array: array.tolist()),
]
Positions = NDArray[np.intp]
Rows = slice | Positions

NO_ROWS: Positions = np.zeros(0, np.intp)
EPSILON = float(np.finfo(np.float64).eps)
_BLOCK_CELLS = 2**18  # 2 MB of doubles: few enough for the cache, and enough for threads to gain.


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Consecutive runs of rows, each small enough to stay in the cache at this width."""
    size = max(_BLOCK_CELLS // max(width, 1), 4 * width, 1024)
    for start in range(0, n_rows, size):
        yield slice(start, min(start + size, n_rows))


def sample_of(rows: Positions, size: int) -> Positions:
    """At most `size` of the rows, in their order, and the same ones on every call."""
    if len(rows) <= size:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), size, replace=False))]


def merged(parts: Iterable[Positions]) -> Positions:
    """Each position once, in rising order. `np.unique` hashes them, which is 100 times as slow.

    >>> merged([np.array([1, 5]), np.array([0, 5])])
    array([0, 1, 5])
    """
    rows = np.sort(np.concatenate([NO_ROWS, *parts]), kind="stable")
    return rows[np.diff(rows, prepend=-1) > 0]


def found_in(rows: Positions, wanted: Positions) -> Positions:
    """The places among the rows of those that are wanted. Both must be in rising order.

    >>> found_in(np.array([10, 11, 14]), np.array([2, 11, 12, 14, 20]))
    array([1, 2])
    """
    if not len(rows):
        return rows
    first, last = np.searchsorted(wanted, [rows[0], rows[-1] + 1])
    places = np.searchsorted(rows, wanted[first:last])
    return places[rows[places] == wanted[first:last]]
