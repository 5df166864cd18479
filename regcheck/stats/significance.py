"""Logarithms of p-values, which still rank two patterns when both p-values underflow."""

import math

from scipy import special

_UNDERFLOW = 1e-280


def log_p_chi_squared(statistic: float, df: float) -> float:
    """
    >>> round(log_p_chi_squared(2000, 2))
    -1000
    """
    p_value = float(special.chdtrc(df, max(statistic, 0.0)))
    if p_value > _UNDERFLOW:
        return math.log(p_value)
    half, shape = statistic / 2, df / 2
    return (shape - 1) * math.log(half) - half - math.lgamma(shape) - math.log1p((1 - shape) / half)


def as_chi_squared(statistic: float, df: float, df_noise: float) -> float:
    """Bartlett's likelihood-ratio form of ``df * F``, which allows for an estimated variance."""
    return max(df_noise + df / 2 - 1, 0.5) * math.log1p(statistic / df_noise)


def log_p_student(deviate: float, df: float) -> float:
    """Upper tail."""
    return math.log(max(float(special.stdtr(df, -deviate)), _UNDERFLOW))
