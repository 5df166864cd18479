"""Factorisations of small matrices that notice dependent columns.

Each returns a *whitener* W, with one row per column and one column per independent
direction, such that ``W' G W`` is the identity. A dependent column has a row of zeros.
"""

import numpy as np
from scipy.linalg import lapack

from regcheck.stats.arrays import Matrix, Vector

# A Gram matrix squares the rounding error, so this share of a column's squared length is noise.
_GRAM_NOISE = 1e-11


def whiten_in_order(gram: Matrix) -> Matrix:
    """Whiten a Gram matrix, dropping the later of any dependent columns, as R does."""
    kept = np.flatnonzero(gram.diagonal() > 0)
    while len(kept):
        upper, failed_at = lapack.dpotrf(gram[np.ix_(kept, kept)])
        done = failed_at - 1 if failed_at else len(kept)
        floor = _GRAM_NOISE * gram.diagonal()[kept]
        weak = np.flatnonzero(upper.diagonal()[:done] ** 2 <= floor[:done])
        first = weak[0] if len(weak) else done
        if first == len(kept):
            return _embed_inverse(upper, kept, len(gram))
        # Drop at once every later column that the columns before `first` already span.
        inverse = _embed_inverse(upper[:first, :first], kept[:first], len(gram))
        left = gram.diagonal()[kept] - ((inverse.T @ gram[:, kept]) ** 2).sum(axis=0)
        spanned = (left <= floor) & (np.arange(len(kept)) > first)
        spanned[first] = True
        kept = kept[~spanned]
    return np.zeros((len(gram), 0))


def whiten_any_order(gram: Matrix, lengths: Vector) -> Matrix:
    """Whiten what is left of some columns after others were projected out of them.

    `lengths` holds their squared lengths before that, which set the size of rounding noise.
    """
    scale = 1 / np.sqrt(np.where(lengths > 0, lengths, np.inf))
    scaled = gram * scale * scale[:, None]
    tolerance = 100 * _GRAM_NOISE
    if not len(gram) or scaled.diagonal().max() <= tolerance:
        return np.zeros((len(gram), 0))
    upper, pivots, rank, _ = lapack.dpstrf(scaled, tol=tolerance)
    return (
        _embed_inverse(np.triu(upper[:rank, :rank]), pivots[:rank] - 1, len(gram)) * scale[:, None]
    )


def triangle(matrix: Matrix) -> Matrix:
    """R of the QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def whiten_triangle(upper: Matrix, noise: Vector) -> Matrix:
    """Whiten from a QR factor, dropping each column that adds no more length than its `noise`."""
    kept: list[int] = []
    basis = np.zeros((len(upper), 0))
    for j, column in enumerate(upper.T):
        for _ in range(2):  # The second sweep removes the first one's rounding error.
            column = column - basis @ (basis.T @ column)
        length = np.linalg.norm(column)
        if length > noise[j]:
            kept.append(j)
            basis = np.column_stack([basis, column / length])
    reduced = triangle(upper[:, kept])
    return _embed_inverse(reduced, np.array(kept, dtype=np.intp), upper.shape[1])


def _embed_inverse(upper: Matrix, kept: np.ndarray, width: int) -> Matrix:
    whitener = np.zeros((width, len(kept)))
    if len(kept):
        whitener[kept] = lapack.dtrtri(upper)[0]
    return whitener
