"""Files and queries that are too large to read at once, from their check to their release."""

import gc
import os
import signal
import sqlite3
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import sqlalchemy as sa
from distributed import Client

from regcheck.intake import workers
from regcheck.intake.files import fetch
from regcheck.intake.streaming import FileStack
from regcheck.pipeline.models import Model
from regcheck.pipeline.run import check_batch
from regcheck.progress import listening
from regcheck.store.database import Store, parse_url
from tests.processes import environment, free_port, running
from tests.samples import SALES_MODEL, assert_same, mistyped, sales

N_ROWS = 9_000
DASK = (sys.executable, "-m", "dask")
LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
SIGNED = ("--by", "ana")
SCHEMA = """
columns:
  size: {dtype: float64, in_range: {min_value: 10, max_value: 500}}
  serial: {dtype: float64, unique: true, nullable: true}
  sold: {dtype: "datetime64[ns]", less_than: "2024-04-01"}
  supplier: {dtype: str, unique_values_eq: [A, B, C, D, E]}
"""


def ledger(n_rows, seed):
    """Sorted by day, so that only the later rows show whether the day or the month is first."""
    table = sales(n_rows, seed)
    table.loc[n_rows - 7, "supplier"] = "E"
    days = pd.Timestamp("2024-02-01") + pd.to_timedelta(table.index * 20 // n_rows, "D")
    return table.assign(serial=table.index / 4, sold=days)


def faulty():
    table = mistyped(ledger(N_ROWS, 2), [3, 8_500])
    table.loc[8_900, "id"] = "S10"
    table.loc[7_000, "serial"] = -0.0
    table.loc[[100, 5_000], "serial"] = None
    table.loc[4_000, "size"] = 5
    table.loc[6_000, "region"] = " NORTH"
    table.loc[6_001, "region"] = "east"
    return table


def save(table, name):
    if name.endswith(".parquet"):
        table.to_parquet(name, row_group_size=4_000)
    elif name == "european.csv":  # Only the later pieces show that 1.001 is over a thousand.
        serials = (table["serial"] * 4).map(lambda n: f"{n + 0:,.0f}".replace(",", "."), "ignore")
        early = {"serial": serials + np.where(table.index < 8_000, "", ",0")}
        text = table.assign(**early).to_csv(
            sep=";", decimal=",", index=False, date_format="%m/%d/%Y"
        )
        Path(name).write_text(f"Sales\n\n{text}Total;;;;;;99;;\n", encoding="utf-8-sig")
    else:
        table.to_csv(name, index=False)
    return name


@pytest.fixture
def model(cli):
    Path("schema.yaml").write_text(SCHEMA)
    ledger(3_000, 1).to_csv("reference.csv", index=False)
    cli("register", "sales", *SALES_MODEL, "--schema", "schema.yaml")
    return Model.load(Store(), "sales")


def streamed(store, source):
    result = check_batch(store, "sales", source).result
    assert isinstance(result.workings.batch.extract.stack, FileStack)
    return result.to_dict()


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "european.csv", "a.parquet"])
def test_a_streamed_file_gives_the_report_of_its_table_in_memory(model, in_blocks, name):
    table = fetch(save(faulty(), name)).read(["id", "price"])
    at_once = model.baseline.check(table).to_dict()
    in_blocks(3_000)

    found = streamed(model.store, name)

    assert_same(found, model.baseline.check(table).to_dict())
    assert_same([found[part] for part in ("fit", "cases")], [at_once["fit"], at_once["cases"]])
    rows = {3, 8_500, 10, 8_900, 0, 7_000, 4_000, 6_001} | ({N_ROWS} if "euro" in name else set())
    assert {case["row"] - 1 for case in found["cases"]} >= rows
    assert "In region, regcheck read ' NORTH' as 'north'." in found["notes"]
    assert not any("unique_values_eq" in finding["summary"] for finding in found["findings"])


def test_what_no_block_settles_is_refused_as_in_a_small_file(model, cli, in_blocks):
    ledger(N_ROWS, 2).assign(sold="01/02/2024").to_csv("a.csv", index=False)
    in_blocks(3_000)

    assert "day or the month first" in cli("check", "sales", "a.csv", status=4).text
    assert cli("check", "sales", "a.csv", "--date-order", "dmy", "--json").json["cases"] == []


def test_a_querys_rows_are_streamed(model, cli, in_blocks, either_database, request, monkeypatch):
    url = "sqlite:///source.db"
    if either_database == "postgresql":
        url = request.getfixturevalue("new_postgres")()
    table = faulty()
    table.loc[:3_000, "humidity"] = None  # So the first parts give that column no type.
    table.to_sql("sales", sa.create_engine(parse_url(url, "url"), poolclass=sa.NullPool))
    monkeypatch.setenv("SOURCE", url)
    cli("register", "sales", *SALES_MODEL, "--schema", "schema.yaml")
    in_blocks(3_000)
    call = ("check", "sales", "env:SOURCE", "--query", 'SELECT * FROM sales ORDER BY "index"')

    found = cli(*call, "--json", status=3).json

    expected = model.baseline.check(table).to_dict()
    assert_same({part: found[part] for part in expected}, expected)
    assert cli(*call, "--json", status=3).json["repeat"]


def test_a_query_that_fails_makes_no_run_and_says_whether_to_retry(model, cli, monkeypatch):
    sqlite3.connect("source.db").close()
    monkeypatch.setenv("SOURCE", "sqlite:///source.db")
    monkeypatch.setenv("GONE", "sqlite:///gone.db")

    for source, query, status, message in (
        ("env:GONE", ["--query", "SELECT 1"], 1, "unable to open"),
        ("env:SOURCE", ["--query", "SELECT * FROM typo"], 2, "no such table"),
        ("env:SOURCE", [], 2, "give --query"),
        ("sqlite:///source.db", ["--query", "SELECT 1"], 2, "env:NAME"),
    ):
        assert message in cli("check", "sales", source, *query, status=status).text

    assert len(cli("runs", "--json").json) == 1


@pytest.mark.parametrize("name", ["a.csv", "european.csv", "a.parquet"])
def test_a_streamed_batch_is_corrected_and_released(model, cli, in_blocks, home, name):
    right = ledger(N_ROWS, 2)
    table = mistyped(right, [3, 4_500, 8_500])
    table.loc[8_900, "id"] = "S10"
    in_blocks(3_000)
    run = cli("check", "sales", save(table, name), "--json", status=3).json["run"]
    cases = {case["row"] - 1: case["id"] for case in cli("queue", "list", "--json").json}
    exclusion = ("--confirmed-error", "--unrecoverable", "--reason", "lost", *SIGNED)

    def correct(row, change, status=0):
        return cli(
            "queue",
            "correct",
            cases.pop(row) if not status else cases[row],
            change,
            "--source",
            "log",
            *SIGNED,
            status=status,
        )

    assert "duplicate key" in correct(8_900, "id=S6000", status=2).text
    assert "duplicate key" in correct(8_900, "price=100", status=2).text
    assert "not unique" in correct(3, "serial=200", status=2).text
    correct(8_900, "id=S8900")
    correct(8_500, f"price={right['price'][8_500]}")
    cli("queue", "exclude", cases.pop(3), *exclusion)
    if N_ROWS in cases:
        cli("queue", "exclude", cases.pop(N_ROWS), *exclusion)
    for case in cases.values():
        cli("queue", "keep", case, "--reason", "true", *SIGNED)
    out = f"released{Path(name).suffix}"
    cli("release", run, "--out", out, *SIGNED)

    checked = check_batch(model.store, "sales", out)
    expected = mistyped(right, [4_500]).drop(3)
    assert checked.may_load
    assert checked.result.counts.kept >= 1
    assert checked.typed_rows()[["id", "price"]].to_numpy().tolist() == (
        expected[["id", "price"]].to_numpy().tolist()
    )
    cli("report", run, "--html", "report.html")
    assert "S8500" in Path("report.html").read_text()
    del checked
    gc.collect()
    assert list((home / "scratch").iterdir()) == []


def test_a_resent_record_is_noticed_wherever_it_lies(model, cli, in_blocks):
    right = ledger(N_ROWS, 2)
    in_blocks(1_000)
    cli("check", "sales", save(mistyped(right, range(5, N_ROWS, 1_111)), "a.csv"), status=3)

    cli("check", "sales", save(right, "b.csv"))

    resent = {c["key"]: c["resent"]["values"] for c in cli("queue", "list", "--json").json}
    assert resent == {f"S{j}": {"price": f"{right['price'][j]:g}"} for j in range(5, N_ROWS, 1_111)}


def test_memory_does_not_grow_with_the_rows(model, in_blocks):
    in_blocks(10_000)
    peaks = []
    for n_rows in (30_000, 30_001, 300_000):  # The first also pays for imports and caches.
        name = save(mistyped(ledger(n_rows, 2)), f"{n_rows}.parquet")
        tracemalloc.start()
        streamed(model.store, name)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    stored_chunk = 3 * Path(name).stat().st_size
    assert peaks[2] < 1.5 * peaks[1] + stored_chunk


@pytest.fixture
def scheduler(monkeypatch):
    """Started as the manual says. Gives its address."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    monkeypatch.setenv("REGCHECK_DASK_ADDRESS", address)
    with running([*DASK, "scheduler", "--port", str(port), *LOOPBACK], "dask.log", environment()):
        client = workers._client(address)
        yield address
        client.close()
        workers._client.cache_clear()


@pytest.fixture
def cluster(scheduler):
    command = [*DASK, "worker", scheduler, "--nworkers", "2", "--nthreads", "1", *LOOPBACK]
    with (
        running([*command, "--local-directory", "dask"], "workers.log", environment()),
        Client(scheduler, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=60)
        yield client


def test_dask_gives_the_result_of_one_process_even_if_a_worker_is_killed(
    model, cli, in_blocks, cluster
):
    assert "2 workers can see" in cli("doctor").text
    in_blocks(3_000)
    name = save(faulty(), "a.csv")
    assert model.store.settings.dask_address is None
    alone = model.check(fetch(name, model.scratch), model.registration.read).to_dict()
    processes, passes, killed = cluster.run(os.getpid), [], []
    assert all(
        connection.laddr.ip == "127.0.0.1"
        for pid in (cluster.run_on_scheduler(os.getpid), *processes.values())
        for connection in psutil.Process(pid).net_connections()
    )

    def kill_part_way(done, total):
        passes.extend([total] * (done == 1))
        if done == 1 and total > 3 and len(passes) in (1, 10):  # While reading, and refitting.
            cluster.wait_for_workers(2)
            killed.append(min(cluster.run(os.getpid).values()))
            os.kill(killed[-1], signal.SIGKILL)

    with listening(kill_part_way):
        found = streamed(Store(), name)

    assert len(set(killed)) == 2
    assert set(killed) == set(processes.values())
    assert found == alone
    assert sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 20


def test_a_cluster_without_workers_says_so(model, cli, in_blocks, scheduler, monkeypatch):
    in_blocks(3_000)
    monkeypatch.setattr("regcheck.intake.workers._PATIENCE", 1)

    assert "has had no worker" in cli("check", "sales", save(faulty(), "a.csv"), status=1).text


def test_a_new_baseline_is_learnt_from_a_sample_of_a_large_batch(model, cli, in_blocks):
    table = ledger(N_ROWS, 2)
    in_blocks(3_000)
    cli("check", "sales", save(table.assign(price=table["price"] + 1.5), "a.parquet"))

    cli("rebaseline", "sales", "--reason", "a new price list", *SIGNED)

    fit = Model.load(model.store, "sales").baseline.fit
    assert fit.df_residual == pytest.approx(3_000, rel=0.05)
    assert fit.coefficients["Intercept"] == pytest.approx(61.5, abs=0.7)


def test_a_cluster_that_does_not_answer_stores_no_verdict(model, cli, in_blocks, monkeypatch):
    in_blocks(3_000)
    monkeypatch.setattr("regcheck.intake.workers._PATIENCE", 1)
    monkeypatch.setenv("REGCHECK_DASK_ADDRESS", f"tcp://127.0.0.1:{free_port()}")

    outcome = cli("check", "sales", save(faulty(), "a.csv"), status=1)

    assert "No Dask scheduler answers" in outcome.text
    assert "No Dask scheduler answers" in cli("doctor", status=1).text
    assert [run["purpose"] for run in cli("runs", "--json").json] == ["reference"]


def commas(values):
    return values.map(lambda value: f"{value:.1f}".replace(".", ","))


def stray_point(table):
    """Among whole numbers, far from the commas that show it to be wrong."""
    ages = commas(table["age"]).where(table.index < 2_000, table["age"].map("{:.0f}".format))
    return table.assign(age=ages.mask(table.index == 7_000, "12.0"))


def thousands(table):
    """The stray cell makes one block look like plain decimals."""
    serials = (1_000 + table.index.to_series()).map(lambda n: f"{n:,}".replace(",", "."))
    return table.assign(
        serial=(serials + np.where(table.index > 8_990, ",0", "")).mask(
            table.index == 7_000, "1500.5"
        )
    )


def outvoted_dates(table):
    days = pd.Series("13/02/2024", table.index).mask(table.index == 7_000, "02/14/2024")
    return table.assign(sold=days.mask(table.index == 7_001, "02/15/2024"))


def far_dates(table):
    days = pd.Series("2024-02-01 10:00:00.123456789", table.index)
    return table.assign(sold=days.mask(table.index == 7_000, "9999-12-31"))


def long_keys(table):
    return table.assign(id=pd.Series(2**60 + table.index, dtype="Int64").mask(table.index == 7_000))


def totals_then_blanks(table):
    ending = pd.DataFrame({"id": ["Total"] + [""] * 20_000})
    return pd.concat([table[:-1], ending])


@pytest.mark.parametrize(
    ("change", "name", "rows"),
    [
        (stray_point, "a.csv", [7_000]),
        (thousands, "a.csv", [7_000]),
        (outvoted_dates, "a.csv", [7_000, 7_001]),
        (far_dates, "a.csv", [7_000]),
        (long_keys, "a.parquet", [7_000]),
        (totals_then_blanks, "a.csv", [8_999]),
        (
            lambda t: t.drop(columns="age").assign(size=t["size"].mask(t.index == 7, 1)),
            "a.csv",
            [7],
        ),
    ],
)
def test_each_cell_is_read_in_the_light_of_the_whole_file(model, in_blocks, change, name, rows):
    table = change(ledger(N_ROWS, 2))
    if name == "a.csv":
        table.to_csv(name, sep=";", decimal=",", index=False)
    else:
        save(table, name)
    at_once = model.check(fetch(name), model.registration.read)
    in_blocks(3_000)

    report = check_batch(model.store, "sales", name).result

    assert report.workings.in_full is not None
    assert sorted(case.row - 1 for case in report.cases) == rows
    assert (report.cases, report.counts) == (at_once.cases, at_once.counts)
    assert_same(report.to_dict()["fit"], at_once.to_dict()["fit"])
