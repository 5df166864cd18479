"""The marks that the charts are made of.

The colours are Okabe and Ito's, safe for colour-blind readers.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.interpolate import PchipInterpolator

from regcheck.checks.units import number
from regcheck.stats.arrays import Mask, Positions, Vector

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#e69f00",
    "#cc79a7",
    "#56b4e9",
)
INK, GREY, CLOUD = "#1f2933", "#6b7785", "#9fb3c8"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, GREY)
DASHES = ("-", "--", "-.", ":", "-", "--")
_MOST_POINTS = 1_500  # With more rows, a density is drawn.
_MOST_LABELS = 6
_DENSITY = LinearSegmentedColormap.from_list("density", ["#e8eef4", "#7b93ab"])
_LABEL_PLACES = [(dx, dy) for dy in (0.02, -0.07, 0.08, -0.13, 0.14, -0.19) for dx in (1, -1)]


def frame(ax: Axes, title: str, x: str, y: str) -> None:
    """Users' text is never read as mathematics."""
    ax.set_title(
        _short(title, 62),
        loc="left",
        fontsize=10.5,
        fontweight="bold",
        color=INK,
        parse_math=False,
        pad=10,
    )
    ax.set_xlabel(_short(x, 60), fontsize=9, color=INK, parse_math=False)
    ax.set_ylabel(_short(y, 40), fontsize=9, color=INK, parse_math=False)
    ax.tick_params(labelsize=8, colors=GREY, labelcolor=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(CLOUD)


def legend(ax: Axes) -> None:
    """Below the axes, where it covers nothing."""
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        box = ax.legend(
            handles,
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.2),
            ncols=3,
            fontsize=8,
            frameon=False,
        )
        for text in box.get_texts():
            text.set_parse_math(False)


def level_line(ax: Axes, at: float = 0.0) -> None:
    ax.axhline(at, color=GREY, linewidth=0.7, zorder=1.5)


def level_ticks(ax: Axes, labels: list[str]) -> None:
    tilted = sum(map(len, labels)) > 50
    ax.set_xticks(
        range(len(labels)),
        labels,
        parse_math=False,
        rotation=25 * tilted,
        ha="right" if tilted else "center",
    )
    ax.set_xlim(-0.6, len(labels) - 0.4)


def log_x(ax: Axes) -> None:
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    ax.xaxis.set_minor_formatter(NullFormatter())


def limits(
    values: Vector, marked: Vector | None = None, *, margin: float = 0.06
) -> tuple[float, float]:
    """Around the ordinary rows, and any marked ones that are not so far off as to flatten them."""
    values = values[np.isfinite(values)]
    low, high = (
        np.quantile(values, [0.0005, 0.9995])
        if len(values) > 2000
        else (values.min(), values.max())
    )
    span = (high - low) or abs(high) or 1.0
    if marked is not None and len(marked):
        near = marked[(marked > low - span / 2) & (marked < high + span / 2)]
        low = min([low - 0.15 * span * np.any(marked < low), *near[:1000]])
        high = max([high + 0.15 * span * np.any(marked > high), *near[:1000]])
    return float(low - margin * span), float(high + margin * span)


def cloud(
    ax: Axes, x: Vector, y: Vector, ordinary: Mask, *, logged: bool = False, whole: bool = False
) -> None:
    """The ordinary rows, as points or as a density. The axes hold them, or the `whole` batch."""
    place = np.log10(x) if logged else x
    shown = ordinary & np.isfinite(place) & np.isfinite(y)
    across, up = limits(place[shown], place[~ordinary], margin=0.03), limits(y[shown], y[~ordinary])
    if whole:
        across, up = (limits(np.array([values.min(), values.max()])) for values in (place, y))
    ax.set(xlim=10 ** np.array(across) if logged else across, ylim=up)
    if logged:
        log_x(ax)
    n_rows = np.count_nonzero(shown)
    if n_rows <= _MOST_POINTS:
        size, alpha = (24, 0.9) if n_rows < 60 else (7, 0.55)
        ax.scatter(
            x[shown],
            y[shown],
            s=size,
            color="#7b93ab",
            alpha=alpha,
            linewidths=0,
            rasterized=n_rows > 100,
        )
        return
    counts, *_ = np.histogram2d(y[shown], place[shown], bins=(44, 72), range=(up, across))
    # In the axes' own coordinates, as an image cannot follow a log scale.
    options: dict[str, Any] = {
        "origin": "lower",
        "aspect": "auto",
        "interpolation": "none",
        "extent": (0, 1, 0, 1),
    }
    view = ax.get_xlim(), ax.get_ylim()
    ax.set_autoscale_on(False)
    ax.imshow(
        np.ma.masked_equal(counts, 0),
        cmap=_DENSITY,
        norm=PowerNorm(0.5),
        transform=ax.transAxes,
        **options,
    )
    ax.set(xlim=view[0], ylim=view[1])


def bins_of(x: Vector, most: int = 14) -> Positions:
    """Runs of about equal count, in which equal values stay together."""
    count = int(np.clip(np.sqrt(len(x)) / 2, min(len(x), 5), most))
    edges = np.unique(
        np.quantile(x[:: max(len(x) // 50_000, 1)], np.linspace(0, 1, count + 1)[:-1])
    )
    return np.unique(np.searchsorted(edges, x, side="right"), return_inverse=True)[1]


def means_by(
    codes: Positions, values: Vector, weights: Vector | None = None
) -> tuple[Vector, Vector]:
    """Each code's weighted mean and its standard error; NaN where it has no rows."""
    weights = np.ones(len(values)) if weights is None else weights
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = np.bincount(codes, weights)
        means = np.bincount(codes, weights * values) / totals
        return means, np.sqrt(np.bincount(codes, (weights * (values - means[codes])) ** 2)) / totals


def smooth(
    ax: Axes,
    x: Vector,
    y: Vector,
    *,
    band: bool = True,
    most: int = 14,
    weights: Vector | None = None,
    **style: Any,
) -> None:
    """A curve through the means of runs of x, with a band of two standard errors."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y, weights = x[known], y[known], None if weights is None else weights[known]
    if len(x) < 2:
        return
    codes = bins_of(x, most)
    centres, (means, errors) = means_by(codes, x)[0], means_by(codes, y, weights)
    style = {"color": BLUE, "linewidth": 2, "zorder": 3, **style}
    if len(centres) < 2:
        return
    grid = np.unique(np.linspace(centres[:-1], centres[1:], 5))
    low, middle, high = PchipInterpolator(centres, means + np.outer([-2, 0, 2], errors), axis=1)(
        grid
    )
    ax.plot(grid, middle, **style)
    if band:
        ax.fill_between(grid, low, high, color=style["color"], alpha=0.2, linewidth=0, zorder=2)


def mark_queued(
    ax: Axes, x: Vector, y: Vector, marked: Mapping[int, str], *, only_first: bool = False
) -> None:
    """Every queued record, on top. One that is off the scale is a triangle at the edge."""
    rows = [row for row in marked if np.isfinite(x[row]) and not np.isnan(y[row])]
    if not rows:
        return
    ax.set_autoscale_on(False)
    points = np.column_stack([x[rows], np.clip(y[rows], -1e100, 1e100)])
    true = (ax.transData + ax.transAxes.inverted()).transform(points)
    places = np.clip(true, 0.02, 0.975)
    sides = np.select(
        [true[:, 1] > 1, true[:, 1] < 0, true[:, 0] > 1, true[:, 0] < 0], ["^", "v", ">", "<"], "o"
    )
    for side in np.unique(sides):
        own = places[sides == side]
        ax.scatter(
            own[:, 0],
            own[:, 1],
            marker=side,
            s=34 if len(rows) < 50 else 14,
            color=VERMILION,
            edgecolors="white",
            linewidths=0.5,
            zorder=5,
            transform=ax.transAxes,
            rasterized=len(own) > 60,
            label="queued"
            if side == "o"
            else "queued, off the scale"
            if side == max(sides[sides != "o"])
            else None,
        )
    if only_first:
        ax.scatter(
            places[0, 0],
            places[0, 1],
            s=170,
            facecolors="none",
            edgecolors=INK,
            zorder=6,
            transform=ax.transAxes,
            clip_on=False,
        )
    _label(ax, places, [marked[row] for row in rows[: 1 if only_first else _MOST_LABELS]])


def _label(ax: Axes, places: Vector, keys: list[str]) -> None:
    """Each label takes the first free place beside its point, or is left out."""
    width = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi * 72
    height = 13 / (ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi * 72)
    taken = [(x - 0.012, y - 0.02, x + 0.012, y + 0.02) for x, y in places[:_MOST_LABELS]]
    for (x, y), key in zip(places, keys, strict=False):
        text = _short(key, 16)
        length = (5.4 * len(text) + 4) / width
        for side, rise in _LABEL_PLACES:
            left = x + 0.022 if side > 0 else x - 0.022 - length
            box = (left, y + rise, left + length, y + rise + height)
            inside = box[0] >= 0 and box[2] <= 1 and box[1] >= 0 and box[3] <= 1
            if inside and not any(
                box[0] < t[2] and t[0] < box[2] and box[1] < t[3] and t[1] < box[3] for t in taken
            ):
                taken.append(box)
                ax.text(
                    x + 0.022 * side,
                    y + rise,
                    text,
                    ha="left" if side > 0 else "right",
                    transform=ax.transAxes,
                    fontsize=8,
                    color="#8a3c00",
                    va="bottom",
                    parse_math=False,
                    zorder=6,
                    gid="key",
                )
                if abs(rise) > 0.075:
                    ax.plot(
                        [x, x + 0.022 * side],
                        [y, y + rise + height / 2],
                        color=VERMILION,
                        linewidth=0.5,
                        transform=ax.transAxes,
                    )
                break


def _short(text: str, most: int) -> str:
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= most else text[: most - 1] + "\u2026"
