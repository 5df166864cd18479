"""Incidents, and delivery to real SMTP and HTTP servers on loopback."""

import email
import json
import logging
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from regcheck.alerts import delivery
from regcheck.store.database import Store
from regcheck.store.tables import now
from tests.processes import free_port
from tests.samples import FORMULA, mistyped, sales

TOKEN = "t0ps3cret"


@pytest.fixture
def hook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.received, server.status = [], 200
    server.url = f"json://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("REGCHECK_ALERT_URL", f"{server.url}/{TOKEN}")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def mailbox():
    class Inbox(Message):
        def handle_message(self, message):
            letters.append(
                email.message_from_bytes(message.as_bytes(), policy=email.policy.default)
            )

    letters, port = [], free_port()
    controller = Controller(Inbox(), hostname="127.0.0.1", port=port)
    controller.start()
    yield port, letters
    controller.stop()


def check(cli, table, status, name="batch.csv"):
    table.to_csv(name, index=False)
    return cli("check", "sales", name, "--json", status=status).json


def dearer(seed, by):
    table = sales(1000, seed)
    return table.assign(price=table["price"] + by * (table["supplier"] == "B"))


def test_a_lasting_problem_is_told_when_it_opens_worsens_and_clears(cli, hook, registered):
    for seed, (by, status) in enumerate(
        [(0, 0), (3.5, 0), (3.5, 0), (12, 3), (12, 3), (3.5, 0), (0, 0), (0, 0)], 2
    ):
        last = check(cli, dearer(seed, by), status)
        if seed == 5:
            held = last["run"]
            check(cli, sales(2, 0), 4)  # A batch that could not be checked clears nothing.

    opened, worse, unchecked, _, cleared = (message for _, message in hook.received)
    assert "New (warning): Where supplier has one particular level" in opened["message"]
    assert all(
        part in worse["message"]
        for part in ("Worse (critical)", "What to do:", f"/runs/{held}", f"Alert id: run-{held}")
    )
    assert "group" not in unchecked["title"]
    assert (cleared["title"], cleared["type"]) == (
        "sales: a batch passed (cleared: group: supplier)",
        "info",
    )


def test_an_alert_holds_no_value_from_a_record(cli, hook, registered):
    table = mistyped(sales(300, 2)).replace({"S3": "KEY-SENTINEL"}).astype({"size": object})
    table.loc[7, "size"], table.loc[8, "region"] = "CELL-SENTINEL", "LEVEL-SENTINEL"

    check(cli, table, 3, name="<at>all<at> @here.csv")

    ((_, message),) = hook.received
    assert not any(
        text in json.dumps(message)
        for text in ("SENTINEL", str(table["price"][3]), "<at>", "@here")
    )


def test_a_few_harmless_cases_page_nobody_and_go_in_the_digest(cli, hook, registered):
    table = sales(1000, 2)
    table.loc[5, "price"] += 30

    assert check(cli, table, 0)["verdict"] == "warn"
    assert hook.received == []
    for _ in range(2):
        cli("alerts", "send", "--digest")
    assert [message["title"] for _, message in hook.received] == [
        "sales: 1 open case, 0 held batches"
    ]


def test_a_failed_delivery_is_visible_and_retried_later_without_leaking_its_url(
    cli, hook, registered, home, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    hook.status = 500
    check(cli, mistyped(sales(200, 2)), 3)
    assert "failed 1x" in cli("alerts", "list").text

    hook.status = 200
    assert delivery.deliver_due(Store()) == (0, 1)  # It is not due yet.
    monkeypatch.setattr(delivery, "now", lambda: now() + timedelta(minutes=2))
    assert delivery.deliver_due(Store()) == (1, 0)
    assert delivery.deliver_due(Store()) == (0, 0)

    assert hook.received[0] == hook.received[1]
    assert TOKEN not in caplog.text
    assert not any(
        TOKEN.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file()
    )


def test_alerts_are_routed_by_model_and_severity(cli, hook, mailbox, registered, monkeypatch):
    port, letters = mailbox
    monkeypatch.setenv("PAGER", f"{hook.url}/pager")
    monkeypatch.setenv(
        "MAIL", f"mailto://127.0.0.1:{port}?from=regcheck@example.org&to=stewards@example.org"
    )
    Path("sales.model.yaml").write_text(
        f"reference: reference.csv\nformula: {FORMULA}\nchannels: ['env:MAIL', "
        f"{{url: 'env:PAGER', severity: critical}}]"
    )
    cli("register", "sales.model.yaml")

    check(cli, dearer(2, 3.5), 0)
    check(cli, dearer(3, 12), 3)

    assert [path for path, _ in hook.received] == ["/pager"]
    assert [letter["Subject"] for letter in letters] == [
        f"sales: a batch {what} (group: supplier)" for what in ("loads with a warning", "is held")
    ]
    assert cli("alerts", "test").out.count("delivered") == 3
    hook.status = 404
    assert "env:PAGER: failed" in cli("alerts", "test", status=1).out


@pytest.mark.parametrize(
    ("url", "refusal"),
    [
        ("slak://hunter2/b/c", "does not hold an apprise URL"),
        ("mailto://ana:hunter2@127.0.0.1:1?from=a@example.org&to=b@example.org", "without TLS"),
        ("", "is not set"),
    ],
)
def test_a_bad_channel_is_refused_when_it_is_configured(cli, registered, monkeypatch, url, refusal):
    monkeypatch.setenv("CHANNEL", url)

    error = cli(
        "register",
        "m",
        "--reference",
        "reference.csv",
        "--formula",
        FORMULA,
        "--channel",
        "env:CHANNEL",
        status=2,
    ).err

    assert refusal in error
    assert "hunter2" not in error


def test_the_all_clear_does_not_overtake_an_alert_that_failed(cli, hook, registered):
    hook.status = 500
    check(cli, mistyped(sales(200, 2)), 3)
    hook.status = 200
    hook.received.clear()

    check(cli, sales(200, 3), 0)

    assert [message["title"] for _, message in hook.received] == [
        "sales: a batch is held (records)",
        "sales: a batch passed (cleared: records)",
    ]
