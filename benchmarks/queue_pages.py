"""Time the stewards' pages with 10,000 and with 1,000,000 cases stored.

    python benchmarks/queue_pages.py

Set REGCHECK_DATABASE_URL to an empty PostgreSQL database to time that in place of SQLite.
"""

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import sqlalchemy as sa
from fastapi.testclient import TestClient
from measuring import best
from speed import formula_of, make_table

from regcheck.cli import main
from regcheck.store import queue, tables
from regcheck.store.accounts import Role
from regcheck.store.database import Store
from regcheck.web.accounts import invite
from regcheck.web.app import create_app

PER_RUN = 10_000


def first_run(folder):
    table = make_table(2000, 3, (5,), seed=0)
    formula, path = formula_of(table), str(folder / "table.csv")
    table.to_csv(path, index_label="id")
    main(["register", "model", "--reference", path, "--formula", formula, "--key", "id"])
    table.loc[7, "y"] *= 100
    table.to_csv(path, index_label="id")
    main(["check", "model", path])


def add_runs(store, numbers):
    """Copies of the first run, each with copies of its case under keys of their own."""
    for number in numbers:
        with store.writing() as connection:
            entry = queue.list_cases(connection, queue.Filter(key="7"), limit=1)[0]
            query = sa.select(tables.runs).where(tables.runs.c.id == entry.run)
            run = dict(connection.execute(query).one()._mapping)
            run["id"] = f"{number:012}"
            del run["sequence"]
            connection.execute(tables.runs.insert().values(run))
            copies = [replace(entry.case, key=f"{number}-{n}") for n in range(PER_RUN)]
            queue.add_cases(connection, run["id"], "model", copies, keyed=True)


def signed_in(store):
    client = TestClient(create_app(store), base_url="http://127.0.0.1:8420")
    link = invite(store, "steward", Role.STEWARD)
    token = re.search(r'name="token" value="([^"]+)', client.get(link).text)[1]
    client.post(link, data={"token": token, "name": "steward", "password": "a" * 20})
    return client


def time_pages(client, last_run):
    pages = {
        "overview": "/",
        "queue": "/queue",
        "queue, last page": f"/queue?after={last_run * PER_RUN - 20}",
        "queue of a model": "/queue?model=model",
        "queue of a run": f"/queue?run={last_run:012}",
        "decided cases": "/queue?status=kept",
        "assigned cases": "/queue?assignee=steward",
        "search for a key": f"/queue?search={last_run}-77",
        "search for absent text": "/queue?search=absent",
        "case": f"/cases/{last_run * PER_RUN - 20}",
    }

    def milliseconds(url):
        def fetch():
            client.get(url, follow_redirects=False).raise_for_status()

        return 1000 * best(fetch, 5)

    return {name: milliseconds(url) for name, url in pages.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["REGCHECK_HOME"] = folder
        first_run(Path(folder))
        store = Store()
        client = signed_in(store)
        add_runs(store, [1])
        few = time_pages(client, 1)
        add_runs(store, range(2, 101))
        times = pd.DataFrame({"10,000 (ms)": few, "1,000,000 (ms)": time_pages(client, 100)})
    print(times.assign(ratio=times.iloc[:, 1] / times.iloc[:, 0]).round(1).to_string())
