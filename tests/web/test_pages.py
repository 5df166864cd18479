"""The stewards' pages: a whole path in a real browser, and the guards around them."""

import os
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from regcheck.store.accounts import Role
from regcheck.web.accounts import invite
from regcheck.web.app import create_app
from tests.processes import environment, running, wait_for
from tests.samples import mistyped, sales
from tests.shared import unavailable

PASSWORD = "a long enough password"
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def browser():
    path = shutil.which(os.environ.get("TEST_BROWSER", "chromium"))
    if path is None:
        unavailable("needs chromium on PATH, or TEST_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def test_a_steward_gets_from_an_alert_to_a_released_batch(cli, registered, browser):
    right = sales(200, 2).replace("S90", HOSTILE)
    mistyped(right, [3, 50, 90]).to_csv("batch.csv", index=False)
    cli("check", "sales", "batch.csv", status=3)
    alerted = re.search(r"/runs/\w+", cli("alerts", "list", "--json").json[0]["body"])[0]
    page, problems = browser.new_page(), []
    page.on(
        "console",
        lambda message: (
            problems.append(message.text) if "status of 4" not in message.text else None
        ),
    )
    page.on("dialog", lambda dialog: problems.append(dialog.message))

    with running(
        [sys.executable, "-u", "-m", "regcheck", "ui", "--port", "0"], "ui.log", environment()
    ):
        link = wait_for(lambda: re.search(r"(http\S+)/welcome/\S+", Path("ui.log").read_text()))
        page.on(
            "request",
            lambda request: (
                request.url.startswith((link[1], "data:")) or problems.append(request.url)
            ),
        )
        page.goto(link[0])
        page.get_by_label("Name").fill("ana")
        page.get_by_label("password").fill(PASSWORD)
        page.get_by_role("button", name="Start").click()
        page.get_by_role("button", name="Sign out").click()

        page.goto(link[1] + alerted)
        page.get_by_label("Name").fill("ana")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        expect(page.locator(".verdict")).to_contain_text("Hold.")
        page.get_by_role("button", name="Release the batch").click()
        expect(page.get_by_role("alert")).to_contain_text("3 cases are still open")
        page.get_by_role("link", name="Review the cases").click()

        typed = {
            "S3": ["c", *str(right["price"][3]), "Tab", *"invoice"],
            "S50": ["e", "Space", "Tab", "Space", "Tab", *"lost"],
            HOSTILE: ["k", *"true"],
        }
        for _ in range(3):  # By keyboard alone; each decision leads on to the next case.
            page.wait_for_load_state()
            assert page.locator("img[src$='plot.svg']").evaluate("image => image.naturalWidth") > 0
            for key in typed.pop(
                page.locator("h1").inner_text().removeprefix("Record ").removesuffix(" open")
            ):
                page.keyboard.press(key)
            with page.expect_navigation():
                page.keyboard.press("Enter")

        expect(page.get_by_role("status")).to_contain_text("last open case")
        page.get_by_role("button", name="Release the batch").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the released rows").click()
        released = pd.read_csv(download.value.path())

        page.set_viewport_size({"width": 375, "height": 700})
        for path in ("/", "/models/sales", alerted, "/queue?status=", "/cases/1", "/alerts"):
            assert page.goto(link[1] + path).ok
            assert page.evaluate("document.documentElement.scrollWidth") <= 375

    assert released["price"].tolist() == mistyped(right, [90]).drop(50)["price"].tolist()
    assert "ana kept it: true" in " ".join(
        cli("queue", "show", number).text for number in (1, 2, 3)
    )
    assert problems == []


class Client(TestClient):
    def submit(self, path, page=None, **fields):
        """Post a form with the token that its page gave."""
        token = re.search(r'name="token" value="(.+?)"', self.get(page or path).text)[1]
        return self.post(path, data={"token": token, **fields})


@pytest.fixture
def client_for(store):
    app = create_app(store)

    def client(name=None, role=Role.STEWARD):
        made = Client(app, base_url="http://127.0.0.1")
        if name:
            assert made.submit(invite(store, name, role), password=PASSWORD).url.path == "/"
        return made

    return client


def test_every_page_and_action_needs_a_signed_in_user(client_for, held):
    stranger = client_for()
    routes = stranger.app.openapi()["paths"]
    private = [
        path
        for path in routes
        if not path.startswith(("/signin", "/welcome", "/static", "/health"))
    ]

    for template in private:
        path = re.sub(
            r"{\w+}", "1", template.replace("{run_id}", held[0]).replace("{name}", "sales")
        )
        for method in routes[template]:
            answer = (
                stranger.get(path)
                if method == "get"
                else stranger.submit(path, "/signin", action="keep", reason="r")
            )
            assert answer.url.path == "/signin", template
    assert len(private) >= 14
    assert stranger.get("/health").json() == {"status": "ok"}


def test_a_viewer_can_look_but_not_decide(cli, client_for, held):
    viewer, run = client_for("vic", Role.VIEWER), held[0]

    assert "Your decision" not in viewer.get("/cases/1").text
    for path in (
        "/cases/1",
        "/cases/1/group",
        f"/runs/{run}/release",
        f"/runs/{run}/findings/1",
        "/alerts/retry",
    ):
        assert viewer.submit(path, "/", action="keep", reason="r").status_code == 403
    assert len(cli("queue", "list", "--json").json) == 2


def test_other_sites_and_hosts_are_refused(client_for, held):
    steward, form = client_for("ana"), {"action": "keep", "reason": "r", "revision": "0"}
    token = re.search(r'name="token" value="(.+?)"', steward.get("/").text)[1]

    assert steward.post("/cases/1", data=form).status_code == 403
    assert (
        steward.post(
            "/cases/1", data=form | {"token": token}, headers={"Sec-Fetch-Site": "cross-site"}
        ).status_code
        == 403
    )
    assert steward.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
    assert (
        client_for().submit("/signin?next=//elsewhere.example", name="ana", password=PASSWORD).url
        == "http://127.0.0.1/"
    )


def test_guesses_are_slowed_and_links_and_sessions_end(cli, client_for, store):
    link, steward = invite(store, "ben", Role.STEWARD), client_for("ana")
    client_for().submit(link, password=PASSWORD)
    guesser = client_for()

    statuses = [
        guesser.submit("/signin", name="ben", password=f"guess {n}").status_code for n in range(6)
    ]

    assert statuses == [401] * 5 + [429]
    assert client_for().get(link).status_code == 404
    cli("users", "disable", "ana")
    assert steward.get("/").url.path == "/signin"


def test_the_slower_of_two_stewards_is_told(client_for, held):
    first, second = client_for("ana"), client_for("ben")
    first.submit("/cases/1", action="keep", reason="true", revision="0")

    answer = second.submit(
        "/cases/1", action="correct", value0="100", source="invoice", revision="0"
    )

    assert answer.status_code == 409
    assert "ana got to case 1 first" in answer.text


def test_a_group_a_finding_and_a_precedent(cli, client_for, held):
    steward, run = client_for("ana"), held[0]
    seen = re.search(r'name="seen" value="(\w+)"', steward.get("/cases/1/group").text)[1]

    assert (
        steward.submit("/cases/1/group", action="keep", reason="r", seen="stale").status_code == 409
    )
    assert (
        "2 cases corrected"
        in steward.submit(
            "/cases/1/group", action="correct", suggested="yes", source="letter", seen=seen
        ).text
    )
    record = dict.fromkeys(["evidence", "change", "interpretation", "uncertainty"], "noted")
    assert (
        "ana accepted this"
        in steward.submit(f"/runs/{run}/findings/1", "/", action="accept", **record).text
    )

    mistyped(sales(200, 2))[:180].to_csv("again.csv", index=False)
    cli("check", "sales", "again.csv", status=3)
    assert "This has come before" in steward.get("/cases/3").text
    assert "Case 3 is corrected" in steward.submit("/cases/3", action="repeat", revision="0").text


def test_the_queue_filters_searches_and_pages(cli, client_for, registered):
    mistyped(sales(700, 2), range(120)).to_csv("batch.csv", index=False)
    cli("check", "sales", "batch.csv", status=3)
    steward = client_for("ana")
    steward.submit("/cases/7", action="assign", assignee="ana", revision="0")

    def listed(query):
        return re.findall(r'href="/cases/(\d+)"', steward.get(f"/queue?{query}").text)

    assert listed("") + listed("after=50") + listed("after=100") == [str(n) for n in range(1, 121)]
    assert listed("assignee=ana") == ["7"]
    assert (
        len(listed("search=S11")),
        len(listed("search=too+large")),
        listed("search=%25"),
        listed("model=other"),
    ) == (1, 50, [], [])


def test_a_withdrawn_release_is_marked_and_cannot_be_downloaded(cli, client_for, held):
    (run, cases), client = held, client_for("ana")
    cli("release", run, "--out", "a.csv", "--reason", "urgent", "--by", "ana")
    link = re.search(r'href="(\S+/rows)"', client.get(f"/runs/{run}").text)[1]
    assert client.get(link).content == Path("a.csv").read_bytes()

    cli("queue", "correct", cases["S3"], "price=200", "--source", "invoice", "--by", "ana")

    page = client.get(f"/runs/{run}").text
    assert ("withdrawn" in page, link in page, client.get(link).status_code) == (True, False, 410)
