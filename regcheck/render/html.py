"""The report as one self-contained page. The stewards' pages use the same templates."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from regcheck.checks.units import count, exact, number
from regcheck.render import words

if TYPE_CHECKING:
    from regcheck.checks.report import Report
    from regcheck.render.figures import Image

MOST_CASES = 100
_BUDGET = 420_000  # Bytes of images, after which the plots of no finding are left out.


@dataclass(frozen=True)
class Pictures:
    """Those of each finding, by its position, and the usual ones that are not among them."""

    of_findings: dict[int, list[Image]] = field(default_factory=dict)
    usual: list[Image] = field(default_factory=list)


def environment(*packages: str) -> jinja2.Environment:
    """Every value is escaped."""
    loaders = [jinja2.PackageLoader(package) for package in (*packages, "regcheck.render")]
    env = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    env.filters.update(number=number, exact=exact, count=count, p_value=_p_value)
    env.globals.update(words=words, isnan=math.isnan, nan=math.nan)
    return env


def pictures_of(report: Report) -> Pictures:
    from regcheck.render.figures import charts_of, image_of, usual_charts
    from regcheck.render.scene import Scene

    if report.workings.analysis is None:
        return Pictures()
    scene, drawn, pictures = Scene.of(report), {}, Pictures()
    for position, finding in enumerate(report.findings):
        for chart in charts_of(finding, scene):
            if chart not in drawn:
                drawn[chart] = image_of(chart, scene)
            pictures.of_findings.setdefault(position, []).append(drawn[chart])
    for chart in usual_charts(scene):
        if chart not in drawn and sum(len(image.source) for image in drawn.values()) < _BUDGET:
            drawn[chart] = image_of(chart, scene)
            pictures.usual.append(drawn[chart])
    return pictures


def report_page(report: Report) -> str:
    about: dict[str, Any] = dict(report.about)
    if "sha256" not in about and (batch := report.workings.batch) is not None:
        about["sha256"] = batch.whole().table.sha256()
    return _report_template().render(
        result=report,
        about=about,
        pictures=pictures_of(report),
        gating=report.baseline_fit is not None or "run" in about,
        most_cases=MOST_CASES,
    )


@cache
def _report_template() -> jinja2.Template:
    return environment().get_template("report.html")


def _p_value(value: float) -> str:
    return "n/a" if math.isnan(value) else "< 1e-300" if value < 1e-300 else f"{value:.2g}"
