"""Each new batch is taken once, in order, from files or from a query."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

from regcheck import DataError
from regcheck.pipeline import monitor
from regcheck.pipeline.models import Model
from regcheck.store import runs
from regcheck.store.tables import now
from tests.samples import FORMULA, sales


def register(cli, source):
    Path("m.model.yaml").write_text(
        f"reference: reference.csv\nformula: {FORMULA}\nkey: id\nsource: {source}\n"
    )
    cli("register", "m.model.yaml")


def drop(name, seed, age=3600):
    path = Path("in", name)
    path.parent.mkdir(exist_ok=True)
    sales(100, seed).to_csv(path, index=False)
    os.utime(path, (time.time() - age,) * 2)


def take(store):
    return [checked.run for checked in monitor.check_new(Model.load(store, "m"))]


def test_files_are_taken_once_in_order_and_only_when_finished(cli, registered, store):
    register(cli, "{glob: 'in/*'}")
    drop("2024-01-02.csv", 2, age=9000)
    drop("2024-01-01.csv", 3)
    drop("2024-01-03.csv", 4, age=1)
    drop("2024-01-04.csv", 5)
    drop("2024-01-00.csv.part", 6)

    assert [run.batch_name for run in take(store)] == ["2024-01-01.csv", "2024-01-02.csv"]
    drop("2024-01-03.csv", 4)
    assert [run.batch_name for run in take(store)] == ["2024-01-03.csv", "2024-01-04.csv"]

    register(cli, "{glob: 'in/*', settle: 1m}")  # A new version does not bring old batches back.
    drop("2024-01-01.csv", 3, age=100)
    assert take(store) == []
    drop("2024-01-01.csv", 7, age=200)
    assert [run.version for run in take(store)] == [2]


@pytest.fixture(params=["sqlite", "postgresql"])
def warehouse(request, monkeypatch, tmp_path):
    url = (
        f"sqlite:///{tmp_path}/w.db"
        if request.param == "sqlite"
        else request.getfixturevalue("new_postgres")()
    )
    monkeypatch.setenv("WAREHOUSE", url)
    return sa.create_engine(url, poolclass=sa.NullPool)


def test_a_query_is_followed_by_its_watermark_even_by_overlapping_runs(
    cli, registered, store, warehouse
):
    def load(day):
        sales(100, day, 100 * day).assign(day=day, note="a:b").to_sql(
            "sales", warehouse, if_exists="append", index=False
        )

    register(
        cli,
        """{database: "env:WAREHOUSE", query: "select * from sales where note like 'a:%';",
        watermark: day, start: 8, split: true}
        """,
    )
    for day in (8, 9, 10):
        load(day)

    with ThreadPoolExecutor(3) as pool:
        taken = [run for runs in pool.map(take, [store] * 3) for run in runs]

    assert [run.n_rows for run in taken] == [100, 100]
    assert take(store) == []
    load(11)
    assert len(take(store)) == 1
    assert "its query runs" in cli("doctor").text


@pytest.mark.parametrize(
    "query",
    [
        "delete from sales returning *",
        "select * from sales) as x; delete from sales; select * from (select 1 as age",
    ],
)
def test_a_query_cannot_write(cli, registered, store, warehouse, query):
    sales(10, 1).to_sql("sales", warehouse, index=False)
    register(cli, f'{{database: "env:WAREHOUSE", query: "{query}", watermark: age}}')

    with pytest.raises(DataError, match="failed"):
        take(store)

    with warehouse.connect() as connection:
        assert connection.scalar(sa.text("select count(*) from sales")) == 10


def test_silence_is_an_incident_that_opens_once_and_clears(cli, registered, store, monkeypatch):
    register(cli, "{glob: 'in/*.csv', expect_every: 2h}")
    model = Model.load(store, "m")
    assert monitor.lateness(model) is None
    with monkeypatch.context() as later:
        later.setattr(monitor, "now", lambda: now() + timedelta(hours=3))
        for _ in range(2):
            monitor.set_problem(model, "source late", monitor.lateness(model))
    monitor.set_problem(model, "source late", monitor.lateness(model))

    assert [alert["title"] for alert in cli("alerts", "list", "--json").json] == [
        "m: cleared: source late",
        "m: source late",
    ]


@pytest.mark.parametrize(
    "setting",
    [
        "source: {database: 'postgresql://u:hunter2@h/d', query: q, watermark: w}",
        "source: {glob: 'sftp://u:hunter2@h/*.csv'}",
        "channels: ['slack://hunter2/b/c']",
        "source: {glob: x}\nschedule: {cron: 'hourly'}",
        "source: {glob: x}\nschedule: {cron: '0 * * * *', timezone: Mars/Base}",
    ],
)
def test_a_secret_or_a_bad_schedule_is_refused_and_not_repeated(cli, setting):
    Path("m.model.yaml").write_text(f"reference: r.csv\nformula: {FORMULA}\n{setting}\n")

    error = cli("register", "m.model.yaml", status=2).err

    assert "m.model.yaml," in error
    assert "hunter2" not in error


@pytest.mark.parametrize("day", ["day", "cast(day as text) || ''"])
def test_no_row_slips_past_the_watermark(cli, registered, store, warehouse, day):
    def load(seed, day):
        rows = sales(100, seed, 100 * seed).assign(day=pd.array([day] * 100, "Int64"))
        rows.to_sql("sales", warehouse, if_exists="append", index=False)
        return [run.n_rows for run in take(store)]

    query = f"select id, size, age, region, price, {day} as mark from sales"
    register(cli, f'{{database: "env:WAREHOUSE", query: "{query}", watermark: mark}}')

    assert [load(1, 1), load(2, 2), take(store)] == [[100], [100], []]
    assert [load(3, 2), take(store), load(4, 3)] == [[200], [], [100]]
    with pytest.raises(DataError, match="would never be checked"):
        load(5, None)


def test_each_empty_file_is_a_failure_until_it_is_sent_again(cli, registered, store):
    register(cli, "{glob: 'in/*'}")
    for name in ("2024-01-01.csv", "2024-01-02.csv"):
        drop(name, 1)
        Path("in", name).write_text("")
        os.utime(Path("in", name), (time.time() - 3600,) * 2)

    assert [run.verdict for run in take(store)] == ["unchecked"] * 2
    drop("2024-01-01.csv", 2)
    assert len(take(store)) == 1
    with store.reading() as connection:
        held = runs.list_runs(connection, "m", held=True)
    assert [entry.run.batch_name for entry in held] == ["2024-01-02.csv"]


def test_an_adopted_formula_survives_other_edits_of_the_file(cli, registered, store):
    register(cli, "{glob: 'in/*'}")
    sales(300, 2).to_csv("batch.csv", index=False)
    run, adopted = cli("check", "m", "batch.csv", "--json").json["run"], f"{FORMULA} + humidity"
    cli("compare", run, "--formula", adopted, "--adopt", "--by", "ana")

    for share in (0.01, 0.02):
        register(cli, f"{{glob: 'in/*'}}\npolicy: {{broken_share: {share}}}")

    baseline = Model.load(store, "m").baseline
    assert (baseline.setup.formula_text, baseline.policy.broken_share) == (adopted, 0.02)
