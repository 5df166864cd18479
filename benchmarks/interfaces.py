"""Time each feature as users call it, beside R where R has the same job.

python benchmarks/interfaces.py --rscript DIR/bin/Rscript [glm command wide features desk flow]
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measuring import REGCHECK, best, process, show
from speed import formula_of, make_table

import regcheck
from regcheck.cli import main
from regcheck.flows.server import local_server
from regcheck.pipeline.run import check_batch
from regcheck.store import queue, runs
from regcheck.store.database import Store

R_SCRIPT = Path(__file__).with_suffix(".R")


def save(table, path):
    pyarrow.csv.write_csv(pa.Table.from_pandas(table.round(4), preserve_index=False), path)
    return path


def glm(rscript):
    table = make_table(500_000, 10, (6, 12), seed=0)
    table["y"] = np.random.default_rng(0).poisson(np.exp(table["x0"] / 50 - table["x1"] / 40))
    formula = formula_of(table)
    ours = best(lambda: regcheck.RowDiagnostics(formula, family="poisson").fit_transform(table))
    peer = float(subprocess.check_output([rscript, R_SCRIPT, "glm", save(table, "t.csv"), formula]))
    show("Poisson fit and row measures, 500,000 rows", ours, f"{peer / ours:.1f} x R")


def command(rscript):
    reference = make_table(50_000, 20, (), 1)
    formula = formula_of(reference)
    options = ["--reference", save(reference, "reference.csv"), "--formula", formula]
    process(*REGCHECK, "register", "model", *options)
    for rows in (2_000, 1_000_000):
        trials = []
        for seed in (2, 3, 4):  # A file that was checked before would only be looked up.
            path = save(make_table(rows, 20, (), seed), "t.csv")
            own = process(*REGCHECK, "check", "model", path)[:2]
            trials.append((*own, process(rscript, R_SCRIPT, "check", path, formula)[0]))
        ours, peak, peer = np.median(trials, axis=0)
        show(f"regcheck check, {rows:,} rows by 20", ours, f"{peer / ours:.1f} x R, {peak:.1f} GB")


def wide(rscript):
    """A dense design of the last table would take 16 GB."""
    for name, shape in (
        ("200 predictors, 100,000 rows", (100_000, 200, ())),
        ("200 predictors, 1,000,000 rows", (1_000_000, 200, ())),
        ("2,000 levels, 1,000,000 rows", (1_000_000, 3, (2000,))),
    ):
        reference = make_table(100_000, *shape[1:], seed=1)
        reference.to_parquet("r.parquet")
        make_table(*shape, seed=0).to_parquet("t.parquet", row_group_size=100_000)
        formula, model = ("--formula", formula_of(reference)), f"wide{sum(shape[:2])}"
        process(*REGCHECK, "register", model, "--reference", "r.parquet", *formula)
        for words in (("diagnose", "t.parquet", *formula), ("check", model, "t.parquet")):
            seconds, peak, _ = process(*REGCHECK, *words)
            show(f"regcheck {words[0]}, {name}", seconds, f"{peak:.1f} GB")


def features(rscript):
    reference, table = (make_table(100_000, 5, (8,), seed) for seed in (1, 0))
    formula, days = formula_of(table), reference.assign(day=reference.index % 365)
    baseline = regcheck.fit_baseline(reference, formula)
    bent = baseline.check(table.assign(y=table["y"] + (table["x0"] - 50) ** 2 / 10))
    broken = table.assign(x0=table["x0"].astype(str).mask(table.index % 10 < 3, "unknown"))
    for name, work in {
        "fit_baseline, 365 periods": lambda: regcheck.fit_baseline(days, formula, period="day"),
        "check, 30% of a column broken": lambda: baseline.check(broken),
        "follow-ups of a bend": bent.follow_ups,
        "HTML report": bent.to_html,
    }.items():
        show(f"{name}, 100,000 rows", best(work, 1))


def desk(rscript):
    """Commands in this process, so without the imports."""

    def timed(name, *arguments):
        with redirect_stdout(io.StringIO()):
            start, status = time.perf_counter(), main(list(arguments))
        if status not in (0, 3):
            raise SystemExit(f"{name} ended with status {status}.")
        show(name, time.perf_counter() - start)

    reference, table = (make_table(300_000, 5, (8,), seed).rename_axis("id") for seed in (1, 0))
    reference, table = reference.reset_index(), table.reset_index()
    model = ["--formula", formula_of(table.drop(columns="id")), "--key", "id"]
    timed(
        "register, 300,000 rows",
        "register",
        "desk",
        "--reference",
        save(reference, "r.csv"),
        *model,
    )
    table[:50_000].to_excel("t.xlsx", index=False)
    timed("check of an Excel file, 50,000 rows", "check", "desk", "t.xlsx")
    broken = table["x0"].round(4).astype(str).mask(table.index % 3 == 0, "unknown")
    timed(
        "check that stores 100,000 cases", "check", "desk", save(table.assign(x0=broken), "t.csv")
    )
    table.loc[7, "y"] *= 1000
    timed("check that resends them corrected", "check", "desk", save(table, "t.csv"))
    with Store().reading() as connection:
        run = runs.list_runs(connection, "desk", limit=1)[0].run.id
        case = queue.list_cases(connection, queue.Filter(run=run), limit=1)[0].id
    signed = ("--by", "steward")
    timed("a correction in it", "queue", "correct", str(case), "y=250", "--source", "log", *signed)
    timed("its release", "release", run, "--out", "out.csv", "--reason", "timing", *signed)


def flow(rscript):
    """The gate beside the same check without Prefect, on a server of its own."""
    reference, store = make_table(20_000, 5, (8,), seed=1), Store()
    options = ["--reference", save(reference, "r.csv"), "--formula", formula_of(reference)]
    process(*REGCHECK, "register", "flow", *options)
    files = (save(make_table(2_000, 5, (8,), seed), f"{seed}.csv") for seed in range(2, 99))
    plain = best(lambda: check_batch(store, "flow", next(files)), 5)
    with local_server(store.settings):
        from regcheck.flows import gate  # Prefect reads its settings on import.

        gated = best(lambda: gate("flow", next(files)), 5)
        script = f"from regcheck.flows import gate; gate('flow', '{next(files)}')"
        fresh, peak, _ = process(sys.executable, "-c", script)
    show("check_batch of a CSV file, 2,000 rows", plain)
    show("the same through the Prefect gate", gated)
    show("the same in a new process, as on a worker", fresh, f"{peak:.1f} GB")


WORKS = {work.__name__: work for work in (glm, command, wide, features, desk, flow)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("works", nargs="*", default=list(WORKS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["REGCHECK_HOME"] = folder
        os.environ.pop("REGCHECK_DATABASE_URL", None)
        for name in args.works:
            WORKS[name](args.rscript)
