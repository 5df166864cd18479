"""Time and peak memory of `regcheck check` at 1, 10 and 100 times a usual batch.

Each report is compared with that of the same rows searched all at once in memory, which for the
largest takes about 12 GB. The files take about 25 GB of disk.

    python benchmarks/large.py [--rows 200000 2000000] [parquet csv sql dask]
"""

import argparse
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
from measuring import REGCHECK, process, show
from pyarrow import csv, parquet
from speed import formula_of, make_table

from regcheck.checks import sampling
from regcheck.pipeline.models import Model
from regcheck.store.database import Store

PART = 200_000


def parts(n_rows):
    """20 predictors and a key. A slope has moved, and one row in 100,000 has a slip."""
    for start in range(0, n_rows, PART):
        table = make_table(min(PART, n_rows - start), 20, (), seed=start + 1)
        table["y"] += 0.7 * (table["x3"] - 50)
        table.loc[::100_000, "y"] *= 10
        yield table.round(4).assign(id=start + table.index)


def write_file(writer_of, path, n_rows):
    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts(n_rows))
    first = next(tables)
    with writer_of(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


@contextmanager
def as_parquet(n_rows):
    write_file(parquet.ParquetWriter, "run/batch.parquet", n_rows)
    yield ["run/batch.parquet"]


@contextmanager
def as_csv(n_rows):
    write_file(csv.CSVWriter, "run/batch.csv", n_rows)
    yield ["run/batch.csv"]


@contextmanager
def as_sql(n_rows):
    with closing(sqlite3.connect("run/source.db")) as database:
        for part in parts(n_rows):
            part.to_sql("batch", database, if_exists="append", index=False)
    with patch.dict(os.environ, SOURCE="sqlite:///run/source.db"):
        yield ["env:SOURCE", "--query", "SELECT * FROM batch"]


@contextmanager
def as_dask(n_rows):
    """CSV, on two workers of this machine. The peak is that of the command alone."""
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        as_csv(n_rows) as arguments,
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        patch.dict(os.environ, REGCHECK_DASK_ADDRESS=cluster.scheduler_address),
    ):
        yield arguments


def all_at_once(n_rows):
    baseline = Model.load(Store(), "model").baseline
    with patch.multiple(sampling, MOST_ROWS=n_rows, MOST_CELLS=100 * n_rows):
        return baseline.check(pd.concat(parts(n_rows), ignore_index=True)).to_dict()


def agreement(found, expected):
    same = {
        "verdict": lambda result: result["verdict"],
        "findings": lambda result: [(f["kind"], f["columns"]) for f in result["findings"]],
        "cases": lambda result: {case["key"] for case in result["cases"]},
    }
    different = [name for name, part in same.items() if part(found) != part(expected)]
    ours, theirs = (list(r["fit"]["coefficients"].values()) for r in (found, expected))
    return (
        f"{found['verdict']}, {len(found['cases'])} cases; "
        f"differs in: {', '.join(different) or 'nothing'}; "
        f"coefficients within {np.abs(np.subtract(ours, theirs)).max():.0e}"
    )


SOURCES = {"parquet": as_parquet, "csv": as_csv, "sql": as_sql, "dask": as_dask}


def timed(source, n_rows):
    """In a store of its own, where the batch is new."""
    shutil.copytree("registered", "run")
    try:
        with SOURCES[source](n_rows) as batch, patch.dict(os.environ, REGCHECK_HOME="run"):
            os.sync()
            return process(*REGCHECK, "check", "model", *batch, "--json")
    finally:
        shutil.rmtree("run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="*", default=list(SOURCES))
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000, 20_000_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["REGCHECK_HOME"] = str(Path("registered").absolute())
        os.environ.pop("REGCHECK_DATABASE_URL", None)
        reference = make_table(200_000, 20, (), seed=0)
        reference.assign(id=reference.index).to_parquet("reference.parquet")
        model = ("--reference", "reference.parquet", "--formula", formula_of(reference))
        process(*REGCHECK, "register", "model", *model, "--key", "id")
        for rows in args.rows:
            runs = {name: timed(name, rows) for name in args.sources}
            expected = all_at_once(rows)  # Last, as it empties the file cache.
            for name, (seconds, peak, out) in runs.items():
                note = f"{peak:.2f} GB; {agreement(json.loads(out), expected)}"
                show(f"regcheck check, {name}, {rows:,} rows by 20", seconds, note)
