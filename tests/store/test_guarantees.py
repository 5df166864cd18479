"""What must hold on SQLite and on PostgreSQL, whatever happens to the processes."""

import contextlib
import hashlib
import io
import json
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from regcheck.cli import main
from regcheck.errors import StoreError
from regcheck.intake.files import Delivery
from regcheck.store import content, tables
from regcheck.store.database import HEAD, Store
from tests.samples import mistyped, sales
from tests.shared import ROOT

pytestmark = pytest.mark.usefixtures("either_database")
KILLS = int(os.environ.get("TEST_KILLS", "21"))
SIGNED = ("--by", "ana")
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [__name__, *(f"regcheck.pipeline.{name}" for name in ("run", "decide", "release"))]
)


def scalar(store, sql):
    with store.reading() as connection:
        return connection.scalar(sa.text(sql))


def test_the_migrations_build_the_tables(store):
    with store.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": "regcheck_revision"}
        )
        assert compare_metadata(context, tables.metadata) == []
    assert ScriptDirectory(ROOT / "regcheck/store/migrations").get_current_head() == HEAD


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE decisions SET decided_by = 'eve'",
        "DELETE FROM decisions",
        "DELETE FROM cases",
        "UPDATE cases SET body = ''",
        "UPDATE runs SET verdict = 'pass'",
        "DELETE FROM chunks",
        "wholesale",
    ],
)
def test_the_database_itself_refuses_to_rewrite_history(
    cli, held, store, either_database, statement
):
    cli("queue", "keep", held[1]["S3"], "--reason", "true", *SIGNED)
    if statement == "wholesale":
        statement = (
            "REPLACE INTO decisions SELECT * FROM decisions"
            if either_database == "sqlite"
            else "TRUNCATE decisions"
        )

    with (
        pytest.raises(StoreError, match="never rewrites or deletes"),
        store.writing() as connection,
    ):
        connection.exec_driver_sql(statement)


def test_a_store_from_a_newer_release_is_left_alone(cli, store):
    with store.writing() as connection:
        connection.exec_driver_sql("UPDATE regcheck_revision SET version_num = '9999'")

    assert "newer regcheck" in cli("queue", "list", status=1).err


def run_commands(folder, environment, commands, doom=None):
    """In a process of its own. `doom` is (what to count, after how many of them to be killed)."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if doom:
        _arm(*doom)
    with contextlib.redirect_stdout(io.StringIO()):
        statuses = [main([str(part) for part in command]) for command in commands]
    sys.exit(1 if 1 in statuses else statuses[-1])


def _arm(what, count):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def tick():
        nonlocal count
        count -= 1
        if count < 0:
            die()

    if what == "seconds":
        threading.Timer(count, die).start()
    elif what == "writes":
        for event in ("after_cursor_execute", "commit"):
            sa.event.listen(
                sa.Engine,
                event,
                lambda connection, *_: connection.get_execution_options().get("writes") and tick(),
            )
    else:
        sys.addaudithook(
            lambda event, _: event in ("tempfile.mkstemp", "os.link", "os.remove") and tick()
        )


def started(commands, doom=None):
    process = PROCESSES.Process(
        target=run_commands, args=(Path.cwd(), dict(os.environ), commands, doom)
    )
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # So that the preload finds the tests.
        process.start()
    return process


def status_of(process):
    process.join(120)
    return process.exitcode


@pytest.mark.timeout(15 * KILLS)
def test_a_kill_at_any_point_loses_and_doubles_nothing(cli, registered, store):
    rng, kills, rounds = random.Random(0), [], 0

    def interrupted(command, ways):
        what = rng.choice(list(ways))
        count = rng.uniform(0, ways[what]) if what == "seconds" else rng.randrange(ways[what])
        if status_of(started([command], (what, count))) == -signal.SIGKILL:
            kills.append(what)

    while len(kills) < KILLS:
        rounds += 1
        right = sales(120, 100 + rounds, 1000 * rounds)
        mistyped(right).to_csv("batch.csv", index=False)
        check = ["check", "sales", "batch.csv", "--json"]
        interrupted(check, {"seconds": 0.2, "writes": 11})
        run = cli(*check, status=3).json["run"]

        cases = cli("queue", "list", "--run", run, "--json").json
        assert len({case["key"] for case in cases}) == len(cases) >= 2
        for case in cases:
            correct = [
                "queue",
                "correct",
                case["id"],
                f"price={right['price'][case['row'] - 1]}",
                "--source",
                "invoice",
                *SIGNED,
            ]
            interrupted(correct, {"seconds": 0.1, "writes": 6})
            decided = scalar(store, f"SELECT count(*) FROM decisions WHERE case_id = {case['id']}")
            cli(*correct, status=2 if decided else 0)

        out = Path(f"out{rounds}.csv")
        release = ["release", run, "--out", out, *SIGNED]
        interrupted(release, {"seconds": 0.2, "writes": 7, "files": 6})
        if out.exists():
            assert pd.read_csv(out)["price"].equals(right["price"])
            assert json.loads(Path(f"{out}.manifest.json").read_text())["run"] == run
        cli(*release)
        assert pd.read_csv(out)["price"].equals(right["price"])

    assert kills.count("writes") >= 3
    assert (
        scalar(store, "SELECT count(*) FROM runs WHERE purpose = 'batch'")
        == scalar(store, "SELECT count(*) FROM releases")
        == rounds
    )
    assert (
        scalar(store, "SELECT count(*) FROM decisions")
        == scalar(store, "SELECT sum(n_cases) FROM runs")
        == scalar(store, "SELECT count(*) FROM cases")
    )
    assert (
        scalar(store, "SELECT sum(n_open) FROM tallies"),
        scalar(store, "SELECT count(*) FROM alerts"),
    ) == (0, 1)
    assert not list(Path().glob(".*.part"))


def test_eight_processes_check_and_decide_at_once(cli, held, store):
    for number in range(9):
        mistyped(sales(150, 10 + number, 1000 * (number + 1))).to_csv(f"b{number}.csv", index=False)
    case = held[1]["S3"]

    workers = [
        started(
            [
                ["check", "sales", "b8.csv"],
                ["check", "sales", f"b{n}.csv"],
                ["check", "sales", f"b{(n + 1) % 8}.csv"],
                ["queue", "keep", case, "--reason", "true", "--by", f"s{n}"],
            ]
        )
        for n in range(8)
    ]

    assert sorted(map(status_of, workers)) == [0] + [2] * 7
    assert scalar(store, "SELECT count(*) FROM runs WHERE purpose = 'batch'") == 10
    assert (
        scalar(store, "SELECT count(*) FROM cases")
        == scalar(store, "SELECT count(DISTINCT key) FROM cases")
        >= 20
    )
    assert (
        scalar(store, "SELECT count(*) FROM decisions"),
        scalar(store, "SELECT count(*) FROM alerts"),
    ) == (1, 1)


def test_several_processes_can_be_the_first_to_open_a_store():
    assert [status_of(process) for process in [started([["queue", "list"]]) for _ in range(6)]] == [
        0
    ] * 6


def test_a_full_disk_or_a_lost_database_is_a_failure_and_never_a_pass(
    cli, registered, either_database, monkeypatch
):
    sales(20_000, 2).to_csv("batch.csv", index=False)
    if either_database == "sqlite":
        limit = 200_000
        failed = subprocess.run(
            [sys.executable, "-m", "regcheck", "check", "sales", "batch.csv"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            capture_output=True,
            text=True,
        )
        assert (failed.returncode, failed.stdout) == (1, "")
        assert failed.stderr.startswith("Error: The store cannot be used")
    else:
        with socket.socket() as deaf, monkeypatch.context() as patch:
            deaf.bind(("127.0.0.1", 0))
            patch.setenv(
                "REGCHECK_DATABASE_URL",
                f"postgresql://u:hunter2@127.0.0.1:{deaf.getsockname()[1]}/d",
            )
            assert "hunter2" not in cli("check", "sales", "batch.csv", status=1).err

    assert scalar(Store(), "SELECT count(*) FROM runs WHERE purpose = 'batch'") == 0
    cli("check", "sales", "batch.csv")


@pytest.mark.parametrize("size", [0, 10, 20_000_000])
def test_stored_bytes_come_back_exactly_or_not_at_all(store, size):
    given = bytes(range(250)) * (size // 250) + b"x" * (size % 250)
    name = hashlib.sha256(given).hexdigest()
    with store.writing() as connection:
        content.keep(connection, Delivery("given", given))
        connection.execute(tables.chunks.insert().values(sha256="bad", position=0, content=b"junk"))

    with store.reading() as connection:
        assert content.recall(connection, "given", name).content == given
        with pytest.raises(StoreError, match="damaged"):
            content.recall(connection, "given", "bad")
    assert scalar(store, "SELECT sum(length(content)) FROM chunks") < 100 + size / 10
