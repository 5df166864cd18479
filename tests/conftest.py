import json
import os
import uuid
from dataclasses import dataclass

import pytest
import sqlalchemy as sa

import regcheck
from regcheck.cli import main
from regcheck.settings import silence_prefect_telemetry
from regcheck.store.database import Store, parse_url
from tests.samples import FORMULA, SALES_MODEL, mistyped, sales
from tests.shared import unavailable

silence_prefect_telemetry()
os.environ["MPLBACKEND"] = "Agg"
POSTGRES = os.environ.get("TEST_POSTGRES_URL")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test can reach a real store or a real channel."""
    for name in [name for name in os.environ if name.startswith("REGCHECK_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REGCHECK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def new_postgres():
    """Makes an empty database, and returns its URL."""
    if not POSTGRES:
        unavailable("needs a PostgreSQL server; set TEST_POSTGRES_URL")
    url = parse_url(POSTGRES, "TEST_POSTGRES_URL")
    server, names = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool), []

    def create():
        names.append(f"regcheck_{uuid.uuid4().hex}")
        with server.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {names[-1]}")
        return url.set(database=names[-1]).render_as_string(hide_password=False)

    yield create
    with server.connect() as connection:
        for name in names:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("REGCHECK_DATABASE_URL", request.getfixturevalue("new_postgres")())
    return request.param


@pytest.fixture
def store():
    return Store()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """Both streams, without the line breaks that wrapping adds."""
        return " ".join(f"{self.out} {self.err}".split())


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        outcome = Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert outcome.status == status, outcome.text
        assert "Traceback" not in outcome.err
        return outcome

    return run


@pytest.fixture
def registered(cli, tmp_path):
    """The model `sales`, with the key `id`."""
    sales(600, seed=1).to_csv(tmp_path / "reference.csv", index=False)
    cli("register", "sales", *SALES_MODEL)


@pytest.fixture
def held(cli, registered):
    """A run of batch.csv in which S3 and S50 are 100 times too dear: its id, and its cases
    by key.
    """
    mistyped(sales(200, seed=2)).to_csv("batch.csv", index=False)
    run = cli("check", "sales", "batch.csv", "--json", status=3).json["run"]
    return run, {case["key"]: case["id"] for case in cli("queue", "list", "--json").json}


@pytest.fixture(scope="session")
def baseline():
    return regcheck.fit_baseline(sales(5000, seed=1), FORMULA, key="id")


@pytest.fixture
def in_blocks(monkeypatch):
    """Once this is called, a batch of over `most_rows` counts as large, and has many blocks."""

    def shrink(most_rows=20_000):
        monkeypatch.setattr("regcheck.checks.sampling.MOST_ROWS", most_rows)
        monkeypatch.setattr("regcheck.intake.table.BLOCK_CELLS", 16 * most_rows // 3)
        monkeypatch.setattr("regcheck.intake.delimited.PIECE_BYTES", 12 * most_rows)
        monkeypatch.setattr("regcheck.intake.repeats.HASHES_AT_ONCE", most_rows)
        monkeypatch.setattr("regcheck.intake.queries._CELLS_AT_ONCE", most_rows)
        monkeypatch.setattr("regcheck.intake.scratch.MOST_IN_MEMORY", 10 * most_rows)

    return shrink
