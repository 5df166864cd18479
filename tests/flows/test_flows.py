"""The flows, and the site's examples, against a real Prefect server."""

import os
import runpy
import shutil
import time
from pathlib import Path

import fsspec
import httpx
import pandas as pd
import pytest
import sqlalchemy as sa

from regcheck import flows
from regcheck.credentials import reveal
from regcheck.demo.story import flights
from tests.processes import wait_for
from tests.samples import FORMULA, mistyped, sales
from tests.shared import ROOT

pytestmark = [pytest.mark.usefixtures("prefect_server"), pytest.mark.xdist_group("prefect")]


def ask(path, **body):
    auth = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
    return (
        httpx.post(os.environ["PREFECT_API_URL"] + path, json=body, auth=auth)
        .raise_for_status()
        .json()
    )


def example(name):
    return runpy.run_path(str(ROOT / f"flows/{name}.py"))[name]


def settled(table, path):
    Path(path).parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False)
    os.utime(path, (time.time() - 3600,) * 2)


def test_the_server_is_closed_to_strangers_and_other_origins(prefect_server):
    url, _ = prefect_server

    assert httpx.post(f"{url}/flows/count", json={}).status_code == 401
    assert (
        "access-control-allow-origin"
        not in httpx.get(f"{url}/health", headers={"Origin": "http://elsewhere.example"}).headers
    )
    assert (os.environ["DO_NOT_TRACK"], os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"]) == (
        "1",
        "false",
    )


def test_the_gate_ends_in_a_named_state_and_publishes_the_run(registered):
    sales(3, 2).to_csv("few.csv", index=False)
    batches = [sales(200, 2), mistyped(sales(200, 2)), Path("few.csv")]

    states = [flows.gate("sales", batch, return_state=True) for batch in batches]

    assert [(state.name, state.is_failed()) for state in states] == [
        ("Passed", False),
        ("Held", True),
        ("Unchecked", True),
    ]
    assert len(states[0].result().rows()) == 200
    run = states[1].message.split()[1].rstrip(":")
    assert any(
        run in artifact["data"] and "hold" in artifact["data"]
        for artifact in ask("/artifacts/filter")
    )
    wanted = {"filter": {"event": {"name": ["regcheck.batch.hold"]}}}
    wait_for(
        lambda: any(
            event["payload"]["run"] == run for event in ask("/events/filter", **wanted)["events"]
        )
    )


def test_no_value_and_no_password_reaches_prefect(registered, prefect_server, monkeypatch):
    table = (
        mistyped(sales(400, 2))
        .replace({"S3": "KEY-SENTINEL", "B": "LEVEL-SENTINEL"})
        .astype({"size": object})
    )
    table["price"] += 15 * (table["supplier"] == "LEVEL-SENTINEL")
    table.loc[7, "size"] = "CELL-SENTINEL"
    with fsspec.open("memory://ana:PASSWORD-SENTINEL@host/a.csv", "w") as file:
        ambiguous = table.assign(price="9,876", size=50, age=1, humidity=40)
        file.write(ambiguous.to_csv(index=False, sep=";"))

    def crash(*_):
        raise ValueError(table.loc[7, "size"])

    states = [
        flows.gate.with_options(name="mine")("sales", source, return_state=True)
        for source in (table, "memory://ana:PASSWORD-SENTINEL@host/a.csv")
    ]
    monkeypatch.setattr("regcheck.flows.gating.check_batch", crash)
    states.append(flows.gate("sales", table, return_state=True))

    assert [state.name for state in states] == ["Held", "Unchecked", "Failed"]
    wait_for(
        lambda: any(
            "ValueError at" in log["message"] for log in ask("/logs/filter", sort="TIMESTAMP_DESC")
        )
    )
    stored = b"".join(path.read_bytes() for path in prefect_server[1].rglob("*") if path.is_file())
    assert b"size is not a number" in stored
    assert not any(
        secret in stored for secret in (b"SENTINEL", b"9,876", str(table["price"][3]).encode())
    )


def test_one_models_failure_stops_no_other_and_is_an_alert(cli, registered, monkeypatch):
    monkeypatch.setattr("regcheck.flows.gating.RETRY_DELAYS", [0.0])
    for name in ("broken", "working"):
        Path(f"{name}.model.yaml").write_text(
            f"reference: reference.csv\nformula: {FORMULA}\nsource: {{glob: {name}/*.csv}}"
        )
    cli("register", ".")
    settled(mistyped(sales(200, 2)), "working/a.csv")

    state = flows.monitor(return_state=True)

    assert (state.name, state.message) == ("Incomplete", "These models could not be run: broken.")
    assert {alert["title"] for alert in cli("alerts", "list", "--json").json} == {
        "broken: source unreadable",
        "working: a batch is held (records)",
    }
    settled(sales(200, 3), "broken/a.csv")
    assert flows.monitor() == {"broken": ["pass"], "sales": [], "working": []}
    assert cli("alerts", "list", "--json").json[0]["title"] == "broken: cleared: source unreadable"


def test_a_secret_can_come_from_a_block():
    from prefect.blocks.system import Secret

    Secret(value="json://127.0.0.1/hook").save("stewards-hook")

    assert reveal("block:stewards-hook") == "json://127.0.0.1/hook"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_held_batch_loads_nothing_and_then_exactly_once(
    cli, held, request, monkeypatch, database
):
    url = (
        "sqlite:///warehouse.db"
        if database == "sqlite"
        else request.getfixturevalue("new_postgres")()
    )
    monkeypatch.setenv("WAREHOUSE_URL", url)
    gated_load, warehouse = example("gated_load"), sa.create_engine(url, poolclass=sa.NullPool)

    assert gated_load("sales", "batch.csv", return_state=True).is_failed()
    assert sa.inspect(warehouse).get_table_names() == []
    cli(
        "queue",
        "correct",
        held[1]["S3"],
        "--group",
        "--yes",
        "--suggested",
        "--source",
        "invoices",
        "--by",
        "ana",
    )
    cli("release", held[0], "--out", "out.csv", "--by", "ana")

    assert [gated_load("sales", name) for name in ("batch.csv", "batch.csv", "out.csv")] == [
        200,
        0,
        0,
    ]
    pd.testing.assert_frame_equal(pd.read_sql("sales", warehouse), sales(200, 2), check_dtype=False)


def test_the_sites_examples(cli):
    shutil.copytree(ROOT / "schemas", "schemas")
    Path("regcheck").symlink_to(ROOT / "regcheck")
    day = flights().query("date == '2013-12-03'")
    settled(
        day.assign(hour=day["hour"].mask(day["flight_id"] == day["flight_id"].iloc[0], 25)),
        "incoming/2013-12-03.csv",
    )

    cli("register", "schemas/")

    assert example("scheduled_monitor")() == {"flights": ["hold"]}
    assert example("stewards_digest")() == 1
