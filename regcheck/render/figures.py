"""Which charts a report gets, and how they become figures and images."""

from __future__ import annotations

import base64
import io
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from regcheck.checks.report import Report
from regcheck.checks.results import Finding, FindingKind
from regcheck.errors import ConfigurationError
from regcheck.render import charts, marks
from regcheck.render.scene import Scene

SIZE = (5.6, 3.5)
_KINDS: dict[str, tuple[Callable[..., None], range]] = {  # With how many columns each takes.
    "residuals": (charts.residuals, range(2)),
    "interaction": (charts.interaction, range(2, 3)),
    "bands": (charts.bands, range(2)),
    "spread": (charts.spread, range(2)),
    "order": (charts.order, range(1)),
    "qq": (charts.qq, range(1)),
    "leverage": (charts.leverage, range(1)),
    "added_variable": (charts.added_variable, range(1, 2)),
    "partial_residual": (charts.partial_residual, range(1, 2)),
}
_SVG: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "regcheck",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
}
_MOST_PREDICTORS = 8
_CORRELATED = 2.5  # A variance inflation factor.
_DRAWING = threading.Lock()  # matplotlib's settings are shared by all threads.


@dataclass(frozen=True)
class Chart:
    kind: str
    columns: tuple[str, ...] = ()

    def draw(self, ax: Axes, scene: Scene) -> None:
        _KINDS[self.kind][0](ax, scene, *self.columns)
        marks.legend(ax)


@dataclass(frozen=True)
class Image:
    """Pages show it only as an image, so nothing in a chart can act on them."""

    svg: bytes
    title: str

    @property
    def source(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


def charts_of(finding: Finding, scene: Scene) -> list[Chart]:
    columns = tuple(name for name in finding.columns if name in scene.view.features.columns)
    match finding.kind:
        case FindingKind.SHIFT | FindingKind.SLOPE | FindingKind.CURVATURE | FindingKind.OMITTED:
            return [Chart("residuals", columns)]
        case FindingKind.GROUP:
            return [Chart("residuals", columns), *[Chart("bands", columns)] * (scene.glm is None)]
        case FindingKind.BANDS:
            return [Chart("residuals"), Chart("bands")]
        case FindingKind.INTERACTION:
            return [Chart("interaction", columns[:2])]
        case FindingKind.SPREAD:
            return [Chart("spread", columns)]
        case FindingKind.ORDER:
            return [Chart("order")]
        case FindingKind.RECORDS if scene.marked:
            return [Chart("qq" if scene.glm else "residuals"), Chart("leverage")]
    return []


def usual_charts(scene: Scene) -> list[Chart]:
    """Those that every report gets, whatever it found."""
    features = scene.view.features
    predictors = [name for name in features.predictors if name in features.columns]
    vif = scene.report.fit.vif
    correlated = [
        name
        for name, (term, _) in charts.own_columns(scene).items()
        if vif.get(term, 0) > _CORRELATED
    ]
    return [
        *(Chart("residuals", (name,)) for name in predictors[:_MOST_PREDICTORS]),
        *(Chart(kind) for kind in ("residuals", "spread", "qq", "leverage")),
        *(
            Chart(kind, (name,))
            for name in correlated[-2:][::-1]
            for kind in ("added_variable", "partial_residual")
        ),
    ]


def plot(report: Report, kind: str | None, columns: Sequence[str], ax: Any) -> Figure:
    scene = Scene.of(report)
    if kind is None:
        own = [chart for finding in report.findings for chart in charts_of(finding, scene)]
        wanted = list(dict.fromkeys(own + usual_charts(scene)))
    elif kind in _KINDS and len(columns) in _KINDS[kind][1]:
        wanted = [Chart(kind, tuple(columns))]
    else:
        raise ConfigurationError(
            f"There is no plot {kind!r} of {len(columns)} columns. The kinds are "
            f"{', '.join(_KINDS)}."
        )
    if ax is None:
        from matplotlib import pyplot

        across = min(len(wanted), 3)
        down = math.ceil(len(wanted) / across)
        figure = pyplot.figure(figsize=(SIZE[0] * across, SIZE[1] * down), layout="constrained")
        ax = [figure.add_subplot(down, across, j + 1) for j in range(len(wanted))]
    axes = np.ravel(ax).tolist()
    for chart, own_axes in zip(wanted, axes, strict=False):
        chart.draw(own_axes, scene)
    return axes[0].get_figure(root=True)


def image_of(chart: Chart, scene: Scene) -> Image:
    return draw_image(lambda ax: chart.draw(ax, scene))


def draw_image(draw: Callable[[Axes], None], size: tuple[float, float] = SIZE) -> Image:
    out = io.BytesIO()
    with _DRAWING, matplotlib.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph"
        )  # The browser draws the text, with its own fonts.
        figure = Figure(figsize=size)
        ax = figure.add_axes((0.13, 0.27, 0.85, 0.64))
        draw(ax)
        blank = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        figure.savefig(out, format="svg", dpi=110, metadata=blank)
    return Image(out.getvalue(), ax.get_title("left"))
