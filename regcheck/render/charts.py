"""The plots that an analyst would draw. Each function draws one of them on the axes given."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from regcheck.checks.features import FITTED
from regcheck.errors import ConfigurationError
from regcheck.render import marks
from regcheck.render.marks import BLUE, CLOUD, DASHES, GREY, INK, SERIES
from regcheck.render.scene import Scene
from regcheck.stats.arrays import Vector

_BASELINE: dict[str, Any] = {
    "color": INK,
    "linestyle": "--",
    "linewidth": 1.3,
    "band": False,
    "zorder": 2.5,
}


def residuals(ax: Axes, scene: Scene, name: str = FITTED) -> None:
    """Against a number, with a smooth; by level for a category; actual over expected for a GLM."""
    if scene.glm is not None:
        _actual_over_expected(ax, scene, name)
    elif scene.is_numeric(name):
        marks.frame(
            ax,
            f"Residuals against {scene.title_of(name)}",
            scene.title_of(name),
            _residual_label(scene),
        )
        _trend(
            ax,
            scene,
            scene.numbers(name),
            scene.residuals,
            scene.usual,
            logged=scene.is_logged(name),
        )
    else:
        marks.frame(ax, f"Residuals by {name}", name, _residual_label(scene))
        _boxes(ax, scene, name)


def spread(ax: Axes, scene: Scene, name: str = FITTED) -> None:
    if scene.glm is None and not scene.is_numeric(name):
        residuals(ax, scene, name)
        return
    search = scene.analysis.sorted.search
    sizes, usual = np.abs(scene.change), np.sqrt(2 / np.pi / search.residuals.weights)
    label = "distance from the model"
    if scene.glm is not None:
        sizes, usual = (
            scene.glm.observed.sizes(scene.glm.means, scene.glm.dispersion),
            np.full(len(sizes), 0.8),
        )
        label, name = "size of quantile residual", name if scene.is_numeric(name) else FITTED
    marks.frame(ax, f"Spread against {scene.title_of(name)}", scene.title_of(name), label)
    shown = usual if scene.monitoring or scene.glm else None
    _trend(ax, scene, scene.numbers(name), sizes, shown, logged=scene.is_logged(name))


def interaction(ax: Axes, scene: Scene, first: str, second: str) -> None:
    """The mean residual for each combination. Lines that are not parallel are the interaction."""
    if scene.is_numeric(second) and not scene.is_numeric(first):
        first, second = second, first
    title = f"Residuals by {first} and {second}"
    values, weights, label = (
        scene.change,
        None,
        "mean departure from the baseline" if scene.monitoring else "mean residual",
    )
    if scene.glm is not None:
        values, weights, label = (
            scene.observed / scene.fitted,
            scene.glm.observed.weights * scene.fitted,
            "actual / expected",
        )
    marks.frame(ax, title, first, label)
    marks.level_line(ax, scene.glm is not None)
    lines, names = scene.levels(second, most=5)
    for j, name in enumerate(names):
        rows = scene.ordinary & (lines == j)
        own = None if weights is None else weights[rows]
        style: dict[str, Any] = {
            "color": SERIES[j],
            "linestyle": DASHES[j],
            "label": name if scene.is_numeric(second) else f"{second} {name}",
        }
        if scene.is_numeric(first):
            marks.smooth(ax, scene.numbers(first)[rows], values[rows], most=5, weights=own, **style)
        elif rows.any():
            codes, labels = scene.levels(first, most=8)
            means, errors = marks.means_by(codes[rows], values[rows], own)
            places = np.arange(len(means)) + 0.06 * (j - len(names) / 2)
            ax.errorbar(
                places, means, 2 * errors, marker="osD^v"[j], markersize=4, linewidth=1.4, **style
            )
            marks.level_ticks(ax, labels)
    if scene.is_numeric(first) and scene.is_logged(first):
        marks.log_x(ax)


def bands(ax: Axes, scene: Scene, name: str | None = None) -> None:
    """The residuals' distribution, coloured by the group if one explains its bands."""
    title = "Distribution of the residuals" + f", by {name}" * bool(name)
    marks.frame(ax, title, _residual_label(scene), "rows")
    values = scene.residuals[scene.ordinary]
    edges = np.linspace(*marks.limits(values), int(np.clip(np.sqrt(len(values)) * 1.5, 12, 60)))
    codes, labels = (
        scene.levels(name, most=3) if name else (np.zeros(len(scene.ordinary), int), [""])
    )
    for j, label in enumerate(labels):
        counts, _ = np.histogram(values[codes[scene.ordinary] == j], edges)
        ax.stairs(counts, edges, fill=True, color=SERIES[j], alpha=0.25 if name else 0.5)
        ax.stairs(
            counts,
            edges,
            color=SERIES[j],
            linestyle=DASHES[j],
            linewidth=1.4,
            label=label or None,
        )
    ax.axvline(0, color=GREY, linewidth=0.7)


def order(ax: Axes, scene: Scene) -> None:
    values = scene.change if scene.glm is None else _quantile_residuals(scene)
    marks.frame(ax, "Residuals in the order of the rows", "row", _residual_label(scene))
    _trend(ax, scene, scene.analysis.batch.encoded.places + 1.0, values, None, most=40)


def qq(ax: Axes, scene: Scene) -> None:
    scores = scene.analysis.sorted.scores if scene.glm is None else _quantile_residuals(scene)
    scores = np.nan_to_num(scores, posinf=1e100, neginf=-1e100)
    marks.frame(
        ax,
        "Residuals against a normal distribution",
        "normal quantile",
        "quantile residual" if scene.glm else "standardised residual",
    )
    ranked, quantiles = np.argsort(scores), np.empty(len(scores))
    quantiles[ranked] = special.ndtri((np.arange(len(scores)) + 0.5) / len(scores))
    rows = ranked[scene.ordinary[ranked]]
    if len(rows) > 150:  # Evenly along the axis, which keeps every row in the tails.
        rows = rows[
            np.unique(
                np.searchsorted(
                    quantiles[rows], np.linspace(quantiles[rows[0]], quantiles[rows[-1]], 150)
                )
            )
        ]
    ax.plot(quantiles[rows], scores[rows], ".", color=BLUE, markersize=4)
    ax.set(
        xlim=marks.limits(quantiles[ranked[[0, -1]]]),
        ylim=marks.limits(scores[rows], scores[~scene.ordinary]),
    )
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--", label="normal")
    marks.mark_queued(ax, quantiles, scores, scene.marked)


def leverage(ax: Axes, scene: Scene) -> None:
    """Of the refit on all the rows.

    Beyond a contour, one row moves the fit by that Cook's distance.
    """
    fit = scene.refit.fit
    hats = np.clip(fit.leverage, 1e-9, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = np.nan_to_num(
            fit.weighted_residuals / fit.solution.sigma / np.sqrt(1 - hats), posinf=0, neginf=0
        )
    marks.frame(ax, "Leverage and influence in the refit", "leverage", "standardised residual")
    marks.cloud(ax, hats, scaled, scene.ordinary, logged=True, whole=True)
    grid = np.geomspace(ax.get_xlim()[0], min(ax.get_xlim()[1], 0.999), 40)
    for distance, dash in ((0.5, ":"), (1, "--")):
        contour = np.sqrt(distance * fit.solution.rank * (1 - grid) / grid)
        ax.plot(
            [*grid, np.nan, *grid],
            [*contour, np.nan, *-contour],
            dash,
            color=GREY,
            linewidth=1,
            label=f"Cook's distance {distance}",
        )
    marks.level_line(ax)
    marks.mark_queued(ax, hats, scaled, scene.marked)


def added_variable(ax: Axes, scene: Scene, name: str) -> None:
    """What is left of the response and of one predictor once the others are allowed for."""
    fit = scene.refit.without(scene.analysis.sorted.suspects)
    j, whitener = _own_column(scene, name), fit.solution.whitener
    inverse = whitener @ whitener[j]
    left = fit.design.times(inverse / inverse[j])
    marks.frame(
        ax,
        f"Added-variable plot of {name}",
        f"{name}, given the other predictors",
        f"{scene.response}, given the others",
    )
    _trend(ax, scene, left, fit.residuals + fit.solution.coefficients[j] * left, None, level=False)
    ax.axline(
        (0, 0),
        slope=fit.solution.coefficients[j],
        color=INK,
        linestyle="--",
        linewidth=1.2,
        label="its coefficient",
    )


def partial_residual(ax: Axes, scene: Scene, name: str) -> None:
    """One predictor's own term plus the residuals, which shows the shape that the term
    should have.
    """
    fit, j = scene.refit.without(scene.analysis.sorted.suspects), _own_column(scene, name)
    column = fit.design.dense[j - fit.design.n_sparse]
    term = fit.solution.coefficients[j] * (column - column[scene.ordinary].mean())
    marks.frame(ax, f"Partial residuals of {name}", name, "its term plus the residual")
    _trend(
        ax,
        scene,
        scene.numbers(name),
        fit.residuals + term,
        term,
        logged=scene.is_logged(name),
        behind="its term",
        level=False,
    )


def own_columns(scene: Scene) -> dict[str, tuple[str, int]]:
    """For each predictor that is one estimable numeric column of the design: its term and
    position.
    """
    encoded, aliased = scene.refit.encoded, scene.refit.fit.solution.aliased
    features = scene.view.features
    return {
        term.columns[0]: (term.name, term.positions[0])
        for term in reversed(encoded.terms)
        if len(term.columns) == len(term.positions) == 1
        and term.positions[0] >= encoded.design.n_sparse
        and not aliased[term.positions[0]]
        and term.columns[0] in features.columns
        and features.is_numeric(term.columns[0])
    }


def _own_column(scene: Scene, name: str) -> int:
    if name not in own_columns(scene):
        raise ConfigurationError(
            f"This plot needs a numeric predictor with a term of its own, which {name!r} is not."
        )
    return own_columns(scene)[name][1]


def _residual_label(scene: Scene) -> str:
    return "quantile residual" if scene.glm else f"{scene.response} above the model"


def _trend(
    ax: Axes,
    scene: Scene,
    x: Vector,
    y: Vector,
    usual: Vector | None,
    *,
    logged: bool = False,
    most: int = 14,
    behind: str = "in the baseline",
    level: bool = True,
) -> None:
    rows = scene.ordinary
    marks.cloud(ax, x, y, rows, logged=logged)
    if level:
        marks.level_line(ax)
    if usual is not None:
        marks.smooth(ax, x[rows], usual[rows], most=most, label=behind, **_BASELINE)
    marks.smooth(
        ax,
        x[rows],
        y[rows],
        most=most,
        label="average in this batch" if scene.monitoring else "average",
    )
    marks.mark_queued(ax, x, y, scene.marked, only_first=scene.focus is not None)


def _boxes(ax: Axes, scene: Scene, name: str) -> None:
    codes, labels = scene.levels(name)
    rows = scene.ordinary
    ends: list[float] = []
    for j in np.unique(codes[rows]):
        own = rows & (codes == j)
        low, lower, middle, upper, high = np.quantile(
            scene.residuals[own], [0.025, 0.25, 0.5, 0.75, 0.975]
        )
        first = not ends
        ends += [low, high]
        ax.plot(
            [j, j],
            [low, high],
            color=CLOUD,
            linewidth=1.5,
            label="95% of the rows" if first else None,
        )
        ax.bar(
            j,
            upper - lower,
            0.5,
            lower,
            color="#cfe3f1",
            edgecolor=BLUE,
            zorder=2,
            label="the middle half" if first else None,
        )
        ax.plot([j - 0.25, j + 0.25], [middle, middle], color=BLUE, linewidth=2, zorder=3)
        if scene.usual is not None:
            usual = float(np.median(scene.usual[own]))
            ax.plot(
                [j - 0.38, j + 0.38],
                [usual, usual],
                "--",
                color=INK,
                linewidth=1.3,
                zorder=4,
                label="in the baseline" if first else None,
            )
    marks.level_line(ax)
    marks.level_ticks(ax, labels)
    ax.set_ylim(marks.limits(np.array([*ends, 0.0]), scene.residuals[~rows]))
    marks.mark_queued(
        ax,
        codes.astype(np.float64),
        scene.residuals,
        scene.marked,
        only_first=scene.focus is not None,
    )


def _actual_over_expected(ax: Axes, scene: Scene, name: str) -> None:
    """Single counts say little, so rows are pooled: by level, or in runs of a number."""
    assert scene.glm is not None
    rows, numeric = scene.ordinary, scene.is_numeric(name)
    marks.frame(
        ax,
        f"Actual against expected, by {scene.title_of(name)}",
        scene.title_of(name),
        f"actual / expected {scene.response}",
    )
    if numeric:
        rows = rows & np.isfinite(scene.numbers(name))
        codes = marks.bins_of(scene.numbers(name)[rows], 10)
        places = marks.means_by(codes, scene.numbers(name)[rows])[0]
    else:
        every, labels = scene.levels(name)
        codes, places = every[rows], np.arange(every[rows].max() + 1.0)
        marks.level_ticks(ax, labels)
    expected = scene.fitted[rows]
    ratios, errors = marks.means_by(
        codes, scene.observed[rows] / expected, scene.glm.observed.weights[rows] * expected
    )
    marks.level_line(ax, 1.0)
    ax.errorbar(
        places,
        ratios,
        2 * errors,
        fmt="o-" if numeric else "o",
        color=BLUE,
        markersize=5,
        capsize=3,
        label="with two standard errors",
    )


def _quantile_residuals(scene: Scene) -> Vector:
    """A count spans a range of quantiles, so a point in it is drawn, from a fixed seed."""
    assert scene.glm is not None
    below, upto = scene.glm.observed.quantile_range(scene.glm.means, scene.glm.dispersion)
    return special.ndtri(
        below + np.random.default_rng(0).random(len(below)) * np.maximum(upto - below, 0)
    )
