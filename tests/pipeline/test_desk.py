"""Decisions, memory, releases and exports, on both databases."""

import csv
import hashlib
import json
from pathlib import Path

import pandas as pd
import pytest

from regcheck.errors import DecisionError
from regcheck.pipeline import decide
from regcheck.pipeline.run import check_batch
from regcheck.store import queue
from tests.samples import FORMULA, SALES_MODEL, mistyped, sales

pytestmark = pytest.mark.usefixtures("either_database")
RIGHT = sales(200, seed=2)["price"]
SIGNED = ("--by", "ana")
EXCLUDE = ("--confirmed-error", "--unrecoverable", "--reason", "the invoice is lost", *SIGNED)


def open_keys(cli):
    return sorted(case["key"] for case in cli("queue", "list", "--json").json)


def correct_both(cli, cases):
    for row in (3, 50):
        cli(
            "queue",
            "correct",
            cases[f"S{row}"],
            f"price={RIGHT[row]}",
            "--source",
            "invoice",
            *SIGNED,
        )


def test_the_same_content_adds_nothing_and_new_content_at_the_same_path_is_checked(cli, held):
    run, cases = held
    cli("queue", "keep", cases["S3"], "--reason", "a mansion", *SIGNED)

    again = cli("check", "sales", "batch.csv", "--json", status=3).json

    assert (again["run"], again["repeat"], len(again["cases"])) == (run, True, 2)
    assert open_keys(cli) == ["S50"]
    assert len(cli("alerts", "list", "--json").json) == 1
    sales(200, seed=2).to_csv("batch.csv", index=False)
    assert cli("check", "sales", "batch.csv", "--json").json["cases"] == []


@pytest.mark.parametrize(
    ("decision", "refusal"),
    [
        (["exclude", "--unrecoverable", "--reason", "r"], "confirmed to be an error"),
        (["exclude", "--confirmed-error", "--reason", "r"], "cannot be recovered"),
        (["exclude", "--confirmed-error", "--unrecoverable", "--reason", " "], "needs a reason"),
        (["keep", "--reason", ""], "needs a reason"),
        (["correct", "price=12", "--source", ""], "source"),
        (["correct", "price=twelve", "--source", "s"], "not a valid value"),
        (["correct", "price=1,234", "--source", "s"], "two ways"),
        (["correct", "prise=12", "--source", "s"], "Did you mean 'price'"),
        (["correct", "id=S4", "--source", "s"], "duplicate key"),
        (["reopen", "--reason", "r"], "open already"),
        (["repeat"], "not been decided"),
    ],
)
def test_a_decision_without_its_grounds_is_refused(cli, held, decision, refusal):
    assert (
        refusal in cli("queue", decision[0], held[1]["S3"], *decision[1:], *SIGNED, status=2).text
    )
    assert open_keys(cli) == ["S3", "S50"]


def test_a_correction_must_pass_the_schema(cli, registered):
    Path("schema.yaml").write_text("columns: {price: {dtype: float64, greater_than: 0}}")
    cli("register", "sales", *SALES_MODEL, "--schema", "schema.yaml")
    mistyped(sales(200, 2), [3], factor=-1).to_csv("batch.csv", index=False)
    cli("check", "sales", "batch.csv", status=3)
    (case,) = cli("queue", "list", "--json").json

    assert (
        "must be above 0"
        in cli("queue", "correct", case["id"], "price=-3", "--source", "s", *SIGNED, status=2).text
    )
    cli("queue", "correct", case["id"], "price=3", "--source", "s", *SIGNED)


def test_of_two_people_one_wins_and_the_other_is_told(cli, held, store):
    with store.reading() as connection:
        entries = queue.list_cases(connection, queue.Filter())
    decide.keep(store, entries[1:], reason="true", by="ana")

    with pytest.raises(DecisionError, match=r"ana got to case .* first, and chose to keep it"):
        decide.keep(store, entries, reason="also true", by="ben")

    assert open_keys(cli) == [entries[0].case.key]


def test_assigning_and_reopening_leave_every_decision_on_record(cli, held):
    case = held[1]["S3"]
    cli("queue", "assign", case, "--to", "ben", *SIGNED)
    cli("queue", "keep", case, "--reason", "a mansion", "--by", "ben")
    cli("queue", "reopen", case, "--reason", "it is a flat", *SIGNED)

    text = cli("queue", "show", case).text

    assert all(
        part in text
        for part in (
            "open, assigned to ben",
            "ben kept it: a mansion",
            "ana reopened it: it is a flat",
        )
    )


def test_a_group_is_decided_at_once_after_a_preview(cli, held):
    command = (
        "queue",
        "correct",
        held[1]["S3"],
        "--group",
        "--suggested",
        "--source",
        "the supplier",
        *SIGNED,
    )

    assert f"price = {RIGHT[50]}" in cli(*command).text
    assert open_keys(cli) == ["S3", "S50"]
    cli(*command, "--yes")
    cli("release", held[0], "--out", "out.csv", *SIGNED)
    assert pd.read_csv("out.csv")["price"].equals(RIGHT)


def test_memory(cli, held):
    def resend(table, status):
        table.to_csv("again.csv", index=False)
        return cli("check", "sales", "again.csv", "--json", status=status).json

    _, cases = held
    cli("queue", "keep", cases["S3"], "--reason", "a mansion", *SIGNED)
    wrong = mistyped(sales(200, seed=2))

    fixed_at_source = resend(mistyped(sales(200, seed=2), [3])[:150], 0)
    assert (fixed_at_source["verdict"], fixed_at_source["counts"]["kept"]) == ("pass", 1)
    assert f"has since sent price = {RIGHT[50]}" in cli("queue", "show", cases["S50"]).text

    cli("queue", "correct", cases["S50"], f"price={RIGHT[50]}", "--source", "invoice 7", *SIGNED)
    assert [case["key"] for case in resend(wrong[:180], 3)["cases"]] == ["S50"]
    (repeated,) = cli("queue", "list", "--json").json
    assert "ana corrected it" in cli("queue", "show", repeated["id"]).text
    assert "Corrected" in cli("queue", "repeat", repeated["id"], "--by", "ben").text

    assert "S3" in [case["key"] for case in resend(mistyped(wrong, [3], factor=2), 3)["cases"]]


def test_row_numbers_match_nothing_across_batches(cli, registered):
    cli("register", "keyless", "--reference", "reference.csv", "--formula", FORMULA)
    for n_rows in (200, 190):
        mistyped(sales(200, 2), [3])[:n_rows].to_csv("batch.csv", index=False)
        cli("check", "keyless", "batch.csv", status=3)
        (case,) = cli("queue", "list", "--json").json
        cli("queue", "keep", case["id"], "--reason", "true", *SIGNED)


def test_a_release_changes_only_what_was_decided(cli, registered):
    table = mistyped(sales(200, 2)).assign(note='007; "x"').rename(columns={"price": " PRICE"})
    original = "\ufeffExport\r\n\r\n" + table.to_csv(
        index=False, sep=";", decimal=",", lineterminator="\r\n", float_format="%.3f"
    )
    Path("batch.csv").write_bytes(original.encode())
    run = cli("check", "sales", "batch.csv", "--json", status=3).json["run"]
    cases = {case["key"]: case["id"] for case in cli("queue", "list", "--json").json}
    Path("batch.csv").write_text("overwritten")
    cli("queue", "correct", cases["S3"], f"price={RIGHT[3]}", "--source", "invoice 7", *SIGNED)
    cli("queue", "exclude", cases["S50"], *EXCLUDE)

    cli("release", run, "--out", "out.csv", "--by", "ben")

    was, now = (text.replace(".", ",") for text in (f"{table[' PRICE'][3]:.3f}", str(RIGHT[3])))
    expected = "".join(
        line for line in original.replace(was, now).splitlines(True) if not line.startswith("S50;")
    )
    assert Path("out.csv").read_bytes() == expected.encode()
    manifest = json.loads(Path("out.csv.manifest.json").read_text())
    assert manifest["counts"] == {
        "received": 200,
        "released": 199,
        "open": 0,
        "corrected": 1,
        "kept": 0,
        "excluded": 1,
    }
    assert [manifest[side]["sha256"] for side in ("received", "released")] == [
        hashlib.sha256(text.encode()).hexdigest() for text in (original, expected)
    ]
    change = next(entry for entry in manifest["decisions"] if entry["key"] == "S3")
    assert (change["cells"], change["by"], manifest["released_by"]) == (
        {"price": {"from": was, "to": str(RIGHT[3])}},
        "ana",
        "ben",
    )
    assert (manifest["released"]["verdict"], manifest["override"]) == ("pass", None)


WRITERS = {
    "csv": lambda table, name: table.to_csv(name, index=False),
    "csv.gz": lambda table, name: table.to_csv(name, index=False),
    "parquet": lambda table, name: table.to_parquet(name),
    "xlsx": lambda table, name: table.to_excel(name, index=False),
    "jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
}
READERS = {
    "csv": pd.read_csv,
    "csv.gz": pd.read_csv,
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
    "jsonl": lambda name: pd.read_json(name, lines=True),
}


@pytest.mark.parametrize("source", WRITERS)
def test_any_format_can_be_released_as_any_other(cli, registered, source):
    WRITERS[source](mistyped(sales(200, 2)), f"batch.{source}")
    run = cli("check", "sales", f"batch.{source}", "--json", status=3).json["run"]
    correct_both(cli, {case["key"]: case["id"] for case in cli("queue", "list", "--json").json})

    for target, read in READERS.items():
        cli("release", run, "--out", f"out.{target}", *SIGNED)
        released = read(f"out.{target}").astype(
            dict.fromkeys(["size", "age", "humidity", "price"], float)
        )
        pd.testing.assert_frame_equal(released, sales(200, 2), check_dtype=False)


def test_open_cases_or_a_remaining_hold_need_a_named_override(cli, held):
    run, cases = held
    assert (
        "2 cases are still open" in cli("release", run, "--out", "out.csv", *SIGNED, status=2).text
    )
    for case in cases.values():
        cli("queue", "correct", case, "price=99999", "--source", "a guess", *SIGNED)
    assert "still held" in cli("release", run, "--out", "out.csv", *SIGNED, status=2).text
    assert not list(Path().glob("*out.csv*"))

    cli("release", run, "--out", "out.csv", "--reason", "month end", *SIGNED)

    assert (
        json.loads(Path("out.csv.manifest.json").read_text())["override"]["reason"] == "month end"
    )
    cli("check", "sales", "out.csv")


def test_a_release_never_overwrites(cli, held):
    run, cases = held
    correct_both(cli, cases)
    cli("release", run, "--out", "out.csv", *SIGNED)
    before = Path("out.csv").read_bytes(), Path("batch.csv").read_bytes()
    cli("queue", "reopen", cases["S3"], "--reason", "unsure", *SIGNED)
    cli("queue", "exclude", cases["S3"], *EXCLUDE)

    for name in ("out.csv", "batch.csv"):
        assert "never overwrites" in cli("release", run, "--out", name, *SIGNED, status=2).text
    assert (Path("out.csv").read_bytes(), Path("batch.csv").read_bytes()) == before


def test_after_a_release_only_the_released_rows_get_through(cli, held, store):
    run, cases = held
    correct_both(cli, cases)
    cli("release", run, "--out", "out.csv", *SIGNED)

    assert "Load out.csv, not this file" in cli("check", "sales", "batch.csv", status=3).text
    assert cli("check", "sales", "out.csv", "--json").json["run"] == run
    assert check_batch(store, "sales", "batch.csv").typed_rows()["price"].equals(RIGHT)


def test_a_batch_whose_records_were_all_kept_is_released_as_it_is(cli, held):
    cli("queue", "keep", held[1]["S3"], "--group", "--yes", "--reason", "mansions", *SIGNED)

    cli("release", held[0], "--out", "out.csv", *SIGNED)

    assert Path("out.csv").read_bytes() == Path("batch.csv").read_bytes()
    cli("check", "sales", "batch.csv")


def test_an_export_holds_the_whole_record_and_no_live_formula(cli, held):
    run, cases = held
    record = ("--evidence", "two records", "--change", "none", "--interpretation", "typos")
    cli("finding", "accept", run, 1, *record, *SIGNED, status=2)
    cli("finding", "accept", run, 1, *record, "--uncertainty", "the cause", *SIGNED)
    cli("queue", "keep", cases["S3"], "--reason", "=cmd|'/c calc'!A1", *SIGNED)
    cli("release", run, "--out", "out.csv", "--reason", "month end", *SIGNED)

    cli("export", run, "--out", "audit")

    whole = json.loads(Path("audit/run.json").read_text())
    assert whole["findings"][0]["responses"][0]["record"]["uncertainty"] == "the cause"
    assert [len(whole[part]) for part in ("cases", "alerts", "releases")] == [2, 1, 1]
    assert whole["version"]["registration"]["formula"] == FORMULA
    (decision,) = csv.DictReader(Path("audit/decisions.csv").read_text("utf-8-sig").splitlines())
    assert (decision["key"], decision["reason"]) == ("S3", "'=cmd|'/c calc'!A1")
    cli("export", run, "--out", "audit", status=2)


@pytest.mark.parametrize(
    ("source", "cell", "target"),
    [
        ("parquet", list(range(1500)), "csv"),
        ("parquet", {"a": 1}, "jsonl"),
        ("parquet", b"\xff", "xlsx"),
        ("jsonl", "x" * 40_000, "xlsx"),
    ],
    ids=["list", "record", "bytes", "long text"],
)
def test_a_format_that_would_damage_a_cell_is_refused(cli, registered, source, cell, target):
    WRITERS[source](sales(50, 2).assign(note=[cell] * 50), f"batch.{source}")
    run = cli("check", "sales", f"batch.{source}", "--json").json["run"]

    refused = cli("release", run, "--out", f"out.{target}", *SIGNED, status=2)

    assert "instead" in refused.text
    assert not list(Path().glob("out.*"))


def test_nested_json_stays_json_and_a_tsv_has_tabs(cli, registered):
    note = {"a": [0.123456789012345, None]}
    sales(50, 2).assign(note=[note] * 50).to_json(
        "batch.jsonl", orient="records", lines=True, double_precision=15
    )
    sales(50, 3).to_csv("batch.csv", sep=";", index=False)
    for name in ("jsonl", "csv"):
        run = cli("check", "sales", f"batch.{name}", "--json").json["run"]
        cli("release", run, "--out", f"{name}.tsv", *SIGNED)

    assert json.loads(pd.read_csv("jsonl.tsv", sep="\t")["note"][0]) == note
    pd.testing.assert_frame_equal(pd.read_csv("csv.tsv", sep="\t"), sales(50, 3))


def test_a_key_that_pandas_saved_as_a_range_is_read_and_released(cli, registered):
    batch = mistyped(sales(200, 2), [3]).drop(columns="id")
    batch.set_axis(pd.RangeIndex(500, 700, name="id")).to_parquet("batch.parquet")
    run = cli("check", "sales", "batch.parquet", "--json", status=3).json["run"]

    cli("queue", "exclude", cli("queue", "list", "--json").json[0]["id"], *EXCLUDE)
    cli("release", run, "--out", "out.parquet", *SIGNED)

    assert pd.read_parquet("out.parquet")["id"].tolist() == [n for n in range(500, 700) if n != 503]


def test_a_release_is_withdrawn_by_a_decision_that_contradicts_it(cli, held):
    run, cases = held
    for case in cases.values():
        cli("queue", "keep", case, "--reason", "true", *SIGNED)
    cli("release", run, "--out", "first.jsonl", *SIGNED)
    cli("check", "sales", "first.jsonl")

    cli("queue", "reopen", cases["S3"], "--reason", "a second look", *SIGNED)
    assert "latest decisions" in cli("check", "sales", "first.jsonl", status=3).text
    cli("queue", "exclude", cases["S3"], *EXCLUDE)
    cli("check", "sales", "batch.csv", status=3)

    cli("release", run, "--out", "second.csv", *SIGNED)
    assert "Load second.csv" in cli("check", "sales", "first.jsonl", status=3).text
    cli("check", "sales", "second.csv")


def test_a_confirmed_error_does_not_load_with_a_batch_that_only_warned(cli, registered):
    mistyped(sales(2000, 2), [3], factor=1.4).to_csv("batch.csv", index=False)
    assert cli("check", "sales", "batch.csv", "--json").json["verdict"] == "warn"

    cli("queue", "exclude", cli("queue", "list", "--json").json[0]["id"], *EXCLUDE)

    cli("check", "sales", "batch.csv", status=3)
    assert [entry["verdict"] for entry in cli("runs", "--held", "--json").json] == ["warn"]


def test_a_version_with_the_same_baseline_does_not_double_the_cases(cli, held, monkeypatch):
    monkeypatch.setenv("HOOK", "json://127.0.0.1:9")
    assert "version 2" in cli("register", "sales", *SALES_MODEL, "--channel", "env:HOOK").text

    assert cli("check", "sales", "batch.csv", "--json", status=3).json["run"] == held[0]
    assert open_keys(cli) == ["S3", "S50"]


def test_a_batch_is_listed_as_held_for_as_long_as_the_gate_holds_it(cli, held):
    run, cases = held

    def listed():
        (own,) = [entry for entry in cli("runs", "--json").json if entry["id"] == run]
        return run in {entry["id"] for entry in cli("runs", "--held", "--json").json}, own[
            "released"
        ]

    cli("queue", "keep", cases["S3"], "--reason", "a mansion", *SIGNED)
    cli("release", run, "--out", "a.csv", "--reason", "urgent", *SIGNED)
    assert listed() == (False, True)
    cli("queue", "keep", cases["S50"], "--reason", "another", *SIGNED)
    assert listed() == (False, True)
    cli("queue", "reopen", cases["S3"], "--reason", "a second look", *SIGNED)
    assert listed() == (True, False)
    cli("release", run, "--out", "b.csv", "--reason", "urgent", *SIGNED)
    assert listed() == (False, True)
