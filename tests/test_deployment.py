"""Whole installations, as real processes on loopback."""

import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest
import yaml

from tests.processes import environment, free_port, running, wait_for
from tests.samples import FORMULA, mistyped, sales
from tests.shared import ROOT, unavailable

pytestmark = pytest.mark.timeout(600)


def site_with_a_dropped_file(folder):
    (folder / "schemas").mkdir(parents=True)
    (folder / "incoming").mkdir()
    sales(600, 1).to_csv(folder / "schemas/reference.csv", index=False)
    (folder / "schemas/sales.model.yaml").write_text(
        f"reference: reference.csv\nformula: {FORMULA}\nkey: id\nsource: "
        f"{{glob: ../incoming/*.csv}}\n"
        "schedule: {cron: '* * * * *', timezone: Europe/Oslo}\n"
    )
    path = folder / "incoming/day.csv"
    mistyped(sales(200, 2)).to_csv(path, index=False)
    os.utime(path, (time.time() - 3600,) * 2)
    return path


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success


def test_the_wheel_runs_the_demo_from_another_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT],
        check=True,
    )
    (wheel,) = Path("dist").glob("*.whl")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-index",
            "--target",
            "site",
            wheel,
        ],
        check=True,
    )
    for name in ("user", "elsewhere"):
        Path(name).mkdir()
    env = environment(PYTHONPATH=str(tmp_path / "site"), HOME=str(tmp_path / "user"))

    def run(*command):
        return subprocess.run(
            command, cwd="elsewhere", env=env, capture_output=True, text=True, check=True
        ).stdout

    shown = run(tmp_path / "site/bin/regcheck", "demo", "--dir", "tour")

    assert run(sys.executable, "-c", "import regcheck; print(regcheck.__file__)").startswith(
        str(tmp_path / "site")
    )
    assert {name.split("/")[0].partition("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {
        "regcheck"
    }
    assert re.findall(r"2013-12-\d\d +(\w+)", shown) == ["pass", "pass", "hold", "pass", "hold"]
    assert all(
        part in shown for part in ("Planted:", "The alerts", "100 times too large", "regcheck ui")
    )
    assert [path.name for path in Path("elsewhere").iterdir()] == ["tour"]
    assert not list(Path("user").iterdir())
    assert not (tmp_path / "home").exists()
    excerpt = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert all(" ".join(line.split()) in " ".join(shown.split()) for line in excerpt.splitlines())


def test_serve_checks_a_file_on_a_real_cron_tick(cli, tmp_path):
    site_with_a_dropped_file(tmp_path)
    cli("register", "schemas")

    with running(
        [sys.executable, "-u", "-m", "regcheck", "serve"], "serve.log", environment()
    ) as process:
        (alert,) = wait_for(lambda: cli("alerts", "list", "--json").json, 240)
        url = re.search(r"http://127.0.0.1:\d+/api", Path("serve.log").read_text())[0]

    assert alert["title"] == "sales: a batch is held (records)"
    assert process.returncode == 0
    assert not answers(f"{url}/health")


def test_the_deployment_takes_a_file_from_alert_to_load(cli, tmp_path, new_postgres, monkeypatch):
    site, ports = tmp_path / "site", (free_port(), free_port())
    dropped, warehouse = site_with_a_dropped_file(site), new_postgres()
    for name in ("deploy", "flows"):
        shutil.copytree(ROOT / name, site / name)
    monkeypatch.setenv("REGCHECK_DATABASE_URL", new_postgres())
    api, secret = f"http://127.0.0.1:{ports[0]}/api", "regcheck:generated-for-this-test"
    env = environment(
        REGCHECK_SITE=str(site),
        WAREHOUSE_URL=warehouse,
        PREFECT_HOME=str(tmp_path / "prefect"),
        PREFECT_PORT=str(ports[0]),
        PAGES_PORT=str(ports[1]),
        PREFECT_API_URL=api,
        PREFECT_API_AUTH_STRING=secret,
        PREFECT_SERVER_API_AUTH_STRING=secret,
        PREFECT_SERVER_DATABASE_CONNECTION_URL=new_postgres().replace("psycopg", "asyncpg"),
        PREFECT_WORKER_QUERY_SECONDS="2",
    )
    client = httpx.Client(base_url=api, auth=tuple(secret.split(":")))

    def load():
        deployment = client.get("/deployments/name/gated-load/on-demand").json()["id"]
        body = {"parameters": {"model": "sales", "location": str(dropped)}}
        run = client.post(f"/deployments/{deployment}/create_flow_run", json=body).json()["id"]
        return wait_for(
            lambda: (
                {client.get(f"/flow_runs/{run}").json()["state_type"]}
                & {"COMPLETED", "FAILED", "CRASHED"}
            )
        ).pop()

    with ExitStack() as stack, client:
        stack.enter_context(running([site / "deploy/start", "prefect"], "prefect.log", env))
        wait_for(lambda: answers(f"{api}/health"))
        subprocess.run([site / "deploy/start", "setup"], env=env, check=True)
        for number, part in enumerate(["worker", "worker", "pages"]):
            stack.enter_context(running([site / "deploy/start", part], f"{part}{number}.log", env))

        (alert,) = wait_for(lambda: cli("alerts", "list", "--json").json, 240)
        assert load() == "FAILED"
        cli(
            "queue",
            "correct",
            1,
            "--group",
            "--yes",
            "--suggested",
            "--source",
            "invoices",
            "--by",
            "ana",
        )
        cli("release", alert["run"], "--out", "released.csv", "--by", "ana")
        assert load() == "COMPLETED"

        assert answers(f"http://127.0.0.1:{ports[1]}/health")
        assert len(client.post("/work_pools/regcheck/workers/filter", json={}).json()) == 2
    assert pd.read_sql("sales", warehouse)["price"].equals(sales(200, 2)["price"])
    assert [run["batch_name"] for run in cli("runs", "--json").json] == ["day.csv", "reference.csv"]


def test_the_compose_file_is_valid_and_has_no_default_password():
    if shutil.which("docker-compose") is None:
        unavailable("needs docker-compose, which checks the file without a Docker engine")
    command = [
        "docker-compose",
        "--file",
        ROOT / "deploy/compose.yaml",
        "--env-file",
        ROOT / "deploy/example.env",
        "config",
    ]

    unset = subprocess.run(command, capture_output=True, text=True, env=environment())
    filled = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=True,
        env=environment(POSTGRES_PASSWORD="a", PREFECT_PASSWORD="b"),
    )

    assert "set it in deploy/.env" in unset.stderr
    services = yaml.safe_load(filled.stdout)["services"]
    assert [name for name, service in services.items() if service.get("ports")] == ["pages"]
    assert "127.0.0.1" in str(services["pages"]["ports"])
