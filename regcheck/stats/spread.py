"""A model of how the residuals' size varies: ``log E|e| = B c``."""

import numpy as np

from regcheck.stats.arrays import Vector
from regcheck.stats.design import Design
from regcheck.stats.fit import Fit
from regcheck.stats.patterns import evidence_for

_PRIOR_ROWS = 5.0  # A level's spread is pulled to the common one as by this many rows.
_STEPS = 8
_LARGEST_RATIO = 6.0  # Keeps one wild row from throwing a scoring step.


def fit_log_spread(basis: Design, level: Fit) -> Vector:
    """The coefficients c, by Fisher scoring for a gamma model.

    `level` fits a constant to the sizes, with weight 1 for the rows that count. That constant
    stays free, and is not among the coefficients.
    """
    sizes, counted = level.response, level.weigh(np.ones(basis.n_rows))
    evidence = evidence_for(level, basis)
    inverse = np.linalg.inv(evidence.gram + _PRIOR_ROWS * np.eye(basis.width))
    coefficients = np.zeros(basis.width)
    for _ in range(_STEPS):
        ratios = sizes * np.exp(-np.clip(basis.times(coefficients), -30, 30)) * counted
        ratios = np.minimum(ratios * (evidence.mass / ratios.sum()), _LARGEST_RATIO)
        excess = ratios - counted * (ratios.sum() / evidence.mass)
        step = inverse @ (basis.totals(excess) - _PRIOR_ROWS * coefficients)
        coefficients += step
        if step @ evidence.gram @ step < 1e-5 * evidence.mass:
            break
    return coefficients
