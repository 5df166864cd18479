import json
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import Ridge

from regcheck.demo.story import flights
from tests.checks.test_patterns import STRUCTURE, planted
from tests.samples import FORMULA, SALES_MODEL, mistyped, sales


def saved(table, name="batch.csv"):
    table.to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    ("table", "status", "verdict"),
    [
        (sales(200, 2), 0, "pass"),
        (mistyped(sales(200, 2)), 3, "hold"),
        (sales(3, 2), 4, "unchecked"),
    ],
)
def test_exit_statuses_and_the_verdict_first(cli, registered, table, status, verdict):
    for command in (
        ["diagnose", saved(table), "--formula", FORMULA],
        ["check", "sales", "batch.csv"],
    ):
        assert cli(*command, status=status).out.startswith(f"{verdict}:")
        assert (
            cli(*command, "--json", "--html", "report.html", status=status).json["verdict"]
            == verdict
        )
        assert verdict.capitalize() in Path("report.html").read_text()


def test_an_unreadable_file_is_unchecked_and_alerts(cli, registered):
    Path("junk.parquet").write_text("junk")

    for name in ("junk.parquet", "missing.csv"):
        assert cli("check", "sales", name, "--json", status=4).json["verdict"] == "unchecked"
        cli("diagnose", name, "--formula", FORMULA, status=4)
    assert "could not be checked" in cli("alerts", "list").text


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["chek"], "See --help"),
        (["check", "sale", "reference.csv"], "Did you mean 'sales'"),
        (["check", "sales", "reference.csv", "--encoding", "klingon"], "not an encoding"),
        (["check", "sales", "reference.csv", "--html", "reference.csv"], "the batch itself"),
        (["diagnose", "reference.csv", "--formula", "price ~ sise"], "Did you mean 'size'"),
        (["diagnose", "reference.csv", "--formula", "price ~ age", "--family", "tweedie"], "power"),
        (["register", "other", "--reference", "reference.csv"], "--formula"),
        (["register", "../x", "--reference", "reference.csv", "--formula", FORMULA], "letters"),
        (["register", "other", "--reference", "missing.csv", "--formula", FORMULA], "no file"),
        (
            [
                "register",
                "other",
                "--reference",
                "reference.csv",
                "--formula",
                FORMULA,
                "--variance",
                "size^?",
            ],
            "justification",
        ),
        (["queue", "keep", "99", "--reason", "r", "--by", "me"], "no case 99"),
        (["release", "nothing", "--out", "x.csv", "--by", "me"], "no run"),
    ],
)
def test_a_wrong_call_gets_advice_and_changes_nothing(cli, registered, arguments, advice):
    outcome = cli(*arguments, status=2)

    assert advice in outcome.err
    assert not outcome.out
    assert [model["model"] for model in cli("models", "--json").json] == ["sales"]
    assert len(cli("runs", "--json").json) == 1


def test_a_cell_cannot_repaint_the_terminal(cli, registered):
    batch = mistyped(sales(200, 2)).replace("S3", "\x1b[2J[bold]x")

    out = cli("check", "sales", saved(batch), status=3).out + cli("queue", "list").out

    assert "\x1b" not in out
    assert "[bold]x" in out


def test_only_the_owner_can_read_the_state(held, home):
    assert all(not stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [home, *home.rglob("*")])


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "from regcheck.cli import main; main(['--help']); main(['queue', 'list'])",
            "numpy pandas scipy pyarrow prefect",
        ),
        (
            "import regcheck, pandas; t = pandas.read_csv('reference.csv'); "
            "regcheck.fit_baseline(t, 'price ~ size').check(t); regcheck.LinearModel",
            "prefect sqlalchemy matplotlib",
        ),
        (
            "from regcheck.cli import main; main(['check', 'sales', 'reference.csv'])",
            "prefect matplotlib",
        ),
    ],
)
def test_only_what_is_needed_is_loaded(registered, code, unwanted):
    probe = (
        f"{code}; import sys; print([name for name in {unwanted.split()} if name in sys.modules])"
    )

    assert subprocess.run(
        [sys.executable, "-c", probe], capture_output=True, text=True, check=True
    ).stdout.endswith("[]\n")


def test_the_inferred_schema_is_written_out_and_can_be_edited(cli, registered, home):
    text = (home / "schemas/sales.v1.schema.yaml").read_text()
    Path("mine.yaml").write_text(text.replace("  age:\n", "  age:\n    less_than: 61\n"))
    batch = sales(200, 2)
    batch.loc[4, ["age", "price"]] = 62, batch["price"][4] - (62 - batch["age"][4]) / 2

    cli("check", "sales", saved(batch))
    cli("register", "sales", *SALES_MODEL, "--schema", "mine.yaml")

    assert "age must be below 61" in cli("check", "sales", "batch.csv", status=3).text


def test_a_folder_of_registrations_is_a_no_op_until_something_changes(cli, registered):
    Path("site").mkdir()
    path = Path("site/other.model.yaml")
    path.write_text(f"reference: ../reference.csv\nformula: {FORMULA}\nkey: id\n")

    assert "version 1" in cli("register", "site").out
    assert "unchanged" in cli("register", "site/").out
    path.write_text(path.read_text() + "owners: [pricing]\n")
    assert "baseline is the same" in cli("register", path).out
    saved(sales(500, 7), "reference.csv")
    assert "version 3" in cli("register", "site").out
    path.write_text(path.read_text() + "perod: day\n")
    assert "Did you mean 'period'" in cli("register", "site", status=2).err


def test_a_regressor_is_registered_from_a_skops_file(cli, registered):
    skops.io.dump(Ridge(), "ridge.skops")
    Path("ridge.model.yaml").write_text(
        f"reference: reference.csv\nformula: {FORMULA}\nkey: id\nestimator: ridge.skops\n"
    )

    cli("register", "ridge.model.yaml")

    assert (
        "linear stand-in"
        in cli("check", "ridge", saved(mistyped(sales(200, 2))), "--html", "r.html", status=3).text
    )


def test_registration_reports_and_queues_the_references_own_faults(cli):
    saved(mistyped(planted(STRUCTURE["group"][0])))

    text = cli(
        "register", "m", "--reference", "batch.csv", "--formula", FORMULA, "--key", "id"
    ).text

    assert "group: supplier" in text
    assert "No period was given" in text
    assert {case["key"] for case in cli("queue", "list", "--json").json} == {"S3", "S50"}
    assert cli("alerts", "list", "--json").json == []


def test_a_backtest_shows_what_would_have_paged_and_stores_nothing(cli, home):
    table = flights().query("date < '2013-09'").astype({"air_time": float})
    table.query("date < '2013-08'").to_parquet("reference.parquet")
    later = table.query("date >= '2013-08'")
    saved(
        later.assign(
            air_time=later["air_time"] + 60 * later["date"].isin(["2013-08-13", "2013-08-17"])
        )
    )
    Path("f.model.yaml").write_text(
        "reference: reference.parquet\nformula: air_time ~ distance + origin\nperiod: date\n"
    )

    replayed = cli("backtest", "f.model.yaml", "batch.csv", "--json").json

    assert [entry["batch"] for entry in replayed if entry["verdict"] == "hold"] == [
        "2013-08-13",
        "2013-08-17",
    ]
    assert [entry["batch"] for entry in replayed if entry["paged"]] == ["2013-08-13"]
    assert not home.exists()


def test_only_a_named_person_moves_a_baseline_and_only_to_accepted_runs(cli, registered):
    def dearer(seed):
        return saved(
            sales(300, seed, first_id=1000 * seed).eval("price = price + 8"), f"day{seed}.csv"
        )

    runs = [cli("check", "sales", dearer(seed), "--json", status=3).json["run"] for seed in (2, 3)]
    assert (
        "Release it first"
        in cli("rebaseline", "sales", *runs, "--by", "ana", "--reason", "new list", status=2).err
    )
    for run in runs:
        cli("release", run, "--out", f"{run}.csv", "--by", "ana", "--reason", "prices did rise")
    cli("rebaseline", "sales", "--by", "ana", "--reason", " ", status=2)
    cli("rebaseline", "sales", *runs, "--by", "ana", "--reason", "new list")

    assert cli("check", "sales", dearer(4), "--json").json["verdict"] == "pass"
    assert (
        "unchanged"
        in cli(
            "register", "sales", "--reference", "reference.csv", "--formula", FORMULA, "--key", "id"
        ).out
    )
    newest = cli("models", "sales", "--json").json[0]
    assert (newest["number"], newest["created_by"], newest["reason"]) == (2, "ana", "new list")


def test_a_baseline_with_periods_is_replaced_by_runs_as_its_periods(cli):
    pd.concat(sales(100, day, 100 * day).assign(day=day) for day in range(8)).to_csv(
        "reference.csv", index=False
    )
    cli(
        "register",
        "m",
        "--reference",
        "reference.csv",
        "--formula",
        FORMULA,
        "--key",
        "id",
        "--period",
        "day",
    )
    for day in range(10, 15):
        cli("check", "m", saved(sales(100, day, 100 * day)))

    assert "5 usable periods" in cli("rebaseline", "m", "--by", "ana", "--reason", "fresh").text


def test_a_follow_up_is_adopted_only_on_request_and_keeps_its_record(cli, registered):
    run = cli(
        "check",
        "sales",
        saved(planted(STRUCTURE["square"][0], STRUCTURE["noisy level"][0])),
        "--json",
    ).json["run"]
    tried = cli("follow-up", run, "--json").json["follow_ups"]
    square = next(n for n, entry in enumerate(tried, 1) if "** 2" in entry["formula"])
    weights = next(n for n, entry in enumerate(tried, 1) if entry["trial_weights"])

    assert "Recommended" in cli("follow-up", run).text
    assert (
        cli("compare", run, "--formula", f"{FORMULA} + humidity", "--json").json["judgement"]
        == "not recommended"
    )
    assert (
        "recommended"
        in cli(
            "compare", "batch.csv", "--against", FORMULA, "--formula", f"{FORMULA} + I(size**2)"
        ).text
    )
    cli("follow-up", run, "--adopt", square, status=2)
    assert "justification" in cli("follow-up", run, "--adopt", weights, "--by", "ana", status=2).err
    assert len(cli("models", "sales", "--json").json) == 1
    cli(
        "follow-up",
        run,
        "--adopt",
        weights,
        "--by",
        "ana",
        "--justification",
        "supplier D's scales are coarse",
    )
    cli(
        "follow-up",
        run,
        "--adopt",
        square,
        "--by",
        "ana",
        "--interpretation",
        "large ones cost more",
    )

    newest = cli("models", "sales", "--json").json[0]
    assert (newest["registration"]["formula"], newest["record"]["interpretation"]) == (
        tried[square - 1]["formula"],
        "large ones cost more",
    )
    assert "U-shaped" in json.dumps(newest["record"]["evidence"])


def test_the_doctor_finds_what_is_broken(cli, registered, monkeypatch):
    Path("in").mkdir()
    Path("m.model.yaml").write_text(
        f"reference: reference.csv\nformula: {FORMULA}\nsource: {{glob: in/*.csv}}\n"
    )
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    cli("register", "m.model.yaml")

    assert "FAIL" not in cli("doctor").out
    Path("in").rmdir()
    monkeypatch.setenv("REGCHECK_ALERT_URL", "slak://secret-token")
    text = cli("doctor", status=1).text
    assert "FAIL model m" in text
    assert "FAIL channel" in text
    assert "secret-token" not in text
