"""Load a batch into a warehouse table, but only what the gate lets through, and only once.

    WAREHOUSE_URL=sqlite:///warehouse.db python flows/gated_load.py flights incoming/day.csv

A held batch fails the flow before anything is loaded. Run it again after the batch's release.
"""

import os
import sys

from regcheck.flows import gate  # Before Prefect, so that its telemetry is off.

# isort: split
import pandas as pd
import sqlalchemy as sa
from prefect import flow

from regcheck.flows.discretion import discreet_errors

LOADS = sa.Table(
    "regcheck_loads",
    sa.MetaData(),
    sa.Column("target", sa.Text, primary_key=True),
    sa.Column("batch_sha256", sa.Text, primary_key=True),
)


@flow(name="gated-load")
def gated_load(model: str, location: str, table: str | None = None) -> int:
    """Returns how many rows were added."""
    checked = gate(model, location)
    with discreet_errors():  # A database's error would quote the rows.
        return load_once(checked.typed_rows(), table or model, checked.run.batch_sha256)


def load_once(rows: pd.DataFrame, table: str, batch_sha256: str) -> int:
    """The rows and the note that they were loaded go in one transaction."""
    engine = sa.create_engine(os.environ["WAREHOUSE_URL"], poolclass=sa.NullPool)
    LOADS.create(engine, checkfirst=True)
    with engine.begin() as connection:
        try:
            connection.execute(LOADS.insert().values(target=table, batch_sha256=batch_sha256))
        except sa.exc.IntegrityError:
            return 0
        rows.to_sql(table, connection, if_exists="append", index=False, chunksize=10_000)
    return len(rows)


if __name__ == "__main__":
    print(f"Loaded {gated_load(*sys.argv[1:])} rows.")
