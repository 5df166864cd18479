"""A model's coefficients from batch to batch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from regcheck.checks.results import Result
from regcheck.render import marks
from regcheck.render.figures import Image, draw_image

MOST_COEFFICIENTS = 8


def coefficient_images(batches: Sequence[tuple[str, Result]]) -> list[Image]:
    """From (name, result) pairs, the oldest first. Plain terms come before levels."""
    fitted = [(name, result) for name, result in batches if result.fit.coefficients]
    names = sorted(fitted[-1][1].fit.coefficients, key=lambda name: "[" in name) if fitted else []
    return [
        draw_image(partial(_draw, name, fitted), (5.6, 3.1)) for name in names[:MOST_COEFFICIENTS]
    ]


def _draw(name: str, batches: Sequence[tuple[str, Result]], ax: Axes) -> None:
    fits = [result.fit_without_cases or result.fit for _, result in batches]
    values = np.array([fit.coefficients.get(name, np.nan) for fit in fits])
    errors = np.array([fit.standard_errors.get(name, np.nan) for fit in fits])
    usual = [
        r.baseline_fit.coefficients.get(name, np.nan) if r.baseline_fit else np.nan
        for _, r in batches
    ]
    held, places = (
        np.array([not result.verdict.loads for _, result in batches]),
        np.arange(len(batches)),
    )

    marks.frame(ax, name, "", "coefficient")
    ax.stairs(
        usual,
        np.arange(len(batches) + 1) - 0.5,
        baseline=None,
        color=marks.INK,
        linestyle="--",
        label="baseline",
    )
    for rows, marker, colour, label in (
        (~held, "o", marks.BLUE, "loaded"),
        (held, "D", marks.VERMILION, "held"),
    ):
        if rows.any():
            ax.errorbar(
                places[rows],
                values[rows],
                2 * errors[rows],
                fmt=marker,
                color=colour,
                label=label,
                markersize=4,
                linewidth=1,
            )
    shown = np.unique(np.linspace(0, len(batches) - 1, 4).round().astype(int))
    ax.set_xticks(shown, [batches[j][0].partition(".")[0][-16:] for j in shown], parse_math=False)
    marks.legend(ax)
