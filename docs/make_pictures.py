"""Draw the picture for each kind of finding, from the flights sample with one fault planted.

python docs/make_pictures.py [FOLDER] [--html]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import regcheck
from regcheck.demo.story import flights

FORMULA = "air_time ~ distance + hour + origin"


def planted(batch, rng):
    """For each kind of finding, a batch that has it."""
    far = (batch["distance"].rank(pct=True) - 0.5) * 3.5
    late = (batch["hour"].rank(pct=True) - 0.5) * 3.5
    noise = rng.normal(size=len(batch))
    changes = {
        "shift": 12,
        "slope": 0.012 * (batch["distance"] - batch["distance"].mean()),
        "curvature": 8 * (late**2 - 1),
        "group": 25 * (batch["carrier"] == "B6"),
        "bands": 28 * np.sign(noise),
        "interaction": 8 * far * late,
        "omitted": 0.8 * batch["headwind"],
        "spread": 9 * noise * np.clip(late + 0.5, 0, None),
        "order": 18 * (np.arange(len(batch)) > 0.6 * len(batch)),
        "records": batch["air_time"] * 9 * np.isin(np.arange(len(batch)), [40, 700, 1100]),
    }
    return {
        kind: batch.assign(air_time=batch["air_time"] + change) for kind, change in changes.items()
    }


def reports():
    rng = np.random.default_rng(0)
    table = (
        flights()
        .dropna()
        .drop(columns="date")
        .astype({"air_time": float})
        .sample(21_400, random_state=rng)
    )
    table["headwind"] = rng.normal(
        0, 10, len(table)
    ).round()  # Made up, to have a numeric column to watch.
    baseline = regcheck.fit_baseline(table[:20_000], FORMULA, key="flight_id")
    return {kind: baseline.check(batch) for kind, batch in planted(table[20_000:], rng).items()}


def main(folder, html=False):
    folder.mkdir(exist_ok=True)
    for kind, report in reports().items():
        if report.findings[0].kind != kind:
            raise SystemExit(f"The batch planted with {kind} gave {report.findings[0].title}.")
        figure = Figure(
            figsize=(11, 3.6) if kind in ("group", "bands", "records") else (6, 3.6),
            layout="constrained",
        )
        report.plot(ax=figure.subplots(1, 1 + (figure.get_figwidth() > 6)))
        figure.savefig(folder / f"{kind}.png", dpi=90, metadata={"Software": None})
        print(f"{kind}: {report.findings[0].summary}")
        if html:
            report.to_html(folder / f"{kind}.html")


if __name__ == "__main__":
    folders = [Path(argument) for argument in sys.argv[1:] if argument != "--html"]
    main(folders[0] if folders else Path(__file__).parent / "findings", "--html" in sys.argv)
