"""A store of each format version opens whole. make_format.py writes a new one."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.samples import mistyped, sales
from tests.shared import ROOT
from tests.store.make_format import FORMATS

VERSIONS = [path.name[:4] for path in ROOT.glob("regcheck/store/migrations/versions/[0-9]*.py")]


def holds(now, then):
    """Later releases may add keys, and must keep every value."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_format_opens_whole(cli, home, either_database, version):
    path = FORMATS / f"{version}.{either_database}.json.gz"
    kept = json.loads(gzip.decompress(path.read_bytes()))
    home.mkdir()
    if either_database == "sqlite":
        with closing(sqlite3.connect(home / "regcheck.db")) as connection:
            connection.executescript(kept["sql"])
    else:
        with psycopg.connect(os.environ["REGCHECK_DATABASE_URL"].replace("+psycopg", "")) as server:
            server.execute(kept["sql"])
    run = kept["export"]["run"]["id"]
    mistyped(sales(100, 3, 500), [7]).to_csv("new.csv", index=False)

    cli("export", run, "--out", "audit")
    cli("report", run, "--html", "report.html")
    cli("release", run, "--out", "released.csv", "--by", "steward")
    cases = cli("check", "sales", "new.csv", "--json", status=3).json["cases"]

    assert holds(json.loads(Path("audit/run.json").read_text()), kept["export"])
    assert Path("released.csv").read_text() == kept["released"]
    assert [case["key"] for case in cases] == ["S507"]
