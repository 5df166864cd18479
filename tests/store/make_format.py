"""Write a store of the current format into formats/, for every later release to open.

    TEST_POSTGRES_URL=... python -m tests.store.make_format

It needs pg_dump. Never rewrite the files of a format that has been released.
"""

import gzip
import io
import json
import os
import sqlite3
import subprocess
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import sqlalchemy as sa

from regcheck.cli import main
from regcheck.pipeline.export import export_run
from regcheck.store.accounts import Role
from regcheck.store.database import HEAD, Store, parse_url
from regcheck.web.accounts import invite
from tests.samples import FORMULA, mistyped, sales

FORMATS = Path(__file__).with_name("formats")
SIGNED = ("--by", "steward")


def cli(*arguments):
    with redirect_stdout(io.StringIO()) as out:
        assert main([str(argument) for argument in arguments]) in (0, 3)
    return out.getvalue()


def fill():
    """One of everything. Returns the run's export, and the released text."""
    reference = "memory://site/reference.csv"
    sales(300, 1).to_csv(reference, index=False)
    cli("register", "sales", "--reference", reference, "--formula", FORMULA, "--key", "id", *SIGNED)
    mistyped(sales(100, 2), [3, 50, 70]).to_csv("batch.csv", index=False)
    run = json.loads(cli("check", "sales", "batch.csv", "--json"))["run"]
    first, second, third = (case["id"] for case in json.loads(cli("queue", "list", "--json"))[:3])
    cli("queue", "correct", first, "--suggested", "--source", "invoice", *SIGNED)
    cli("queue", "keep", second, "--reason", "true", *SIGNED)
    lost = ("--confirmed-error", "--unrecoverable", "--reason", "lost")
    cli("queue", "exclude", third, *lost, *SIGNED)
    record = [f"--{part}=seen" for part in ("evidence", "change", "interpretation", "uncertainty")]
    cli("finding", "acknowledge", run, 1, *record, *SIGNED)
    cli("release", run, "--out", "released.csv", *SIGNED)
    invite(Store(), "steward", Role.STEWARD)
    exported = json.loads(export_run(Store(), run)["run.json"])
    return {"export": exported, "released": Path("released.csv").read_text()}


def dump_sqlite():
    return "\n".join(sqlite3.connect("regcheck.db").iterdump())


def dump_postgresql():
    url = os.environ["REGCHECK_DATABASE_URL"]
    text = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    return "\n".join(line for line in text.splitlines() if not line.startswith(("\\", "--")))


def write(database, dump):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["REGCHECK_HOME"] = folder
        kept = json.dumps(fill() | {"sql": dump()})
    (FORMATS / f"{HEAD}.{database}.json.gz").write_bytes(gzip.compress(kept.encode(), mtime=0))


if __name__ == "__main__":
    os.environ.pop("REGCHECK_DATABASE_URL", None)
    write("sqlite", dump_sqlite)
    url = parse_url(os.environ["TEST_POSTGRES_URL"], "TEST_POSTGRES_URL")
    with sa.create_engine(url, isolation_level="AUTOCOMMIT").connect() as server:
        server.exec_driver_sql("CREATE DATABASE regcheck_format")
        scratch = url.set(drivername="postgresql", database="regcheck_format")
        os.environ["REGCHECK_DATABASE_URL"] = scratch.render_as_string(hide_password=False)
        try:
            write("postgresql", dump_postgresql)
        finally:
            server.exec_driver_sql("DROP DATABASE regcheck_format WITH (FORCE)")
