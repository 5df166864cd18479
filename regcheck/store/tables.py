"""The database's tables. A change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def now() -> datetime:
    """Times are stored in UTC, without a zone, which both databases keep alike."""
    return datetime.now(UTC).replace(tzinfo=None)


def _serial(name: str = "id") -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _required(name: str, kind: Any = sa.Text, *extras: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *extras, nullable=False, **options)


def _to(name: str, target: str, kind: Any = sa.Text, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, sa.ForeignKey(target), **{"nullable": False, **options})


def _created() -> sa.Column[datetime]:
    return sa.Column("created_at", sa.DateTime, nullable=False, default=now)


models = sa.Table("models", metadata, sa.Column("name", sa.Text, primary_key=True))

# The original bytes of every batch, reference and release, by their hash.
chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    _required("content", sa.LargeBinary),
)

versions = sa.Table(
    "versions",
    metadata,
    _to("model", "models.name", primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    _required("registration", sa.JSON),
    _required("declared", sa.JSON),
    _required("reference_name"),
    _required("reference_sha256"),
    _required("created_by"),
    _required("reason"),
    sa.Column("record", sa.JSON),
    _created(),
    _required("baseline"),
)

runs = sa.Table(
    "runs",
    metadata,
    _serial("sequence"),
    _required("id", unique=True),
    _to("model", "models.name"),
    _required("version", sa.Integer),
    _required("purpose"),
    _required("batch_name"),
    _required("batch_sha256"),
    _required("options", sa.JSON),
    _required("verdict"),
    _required("reason"),
    _required("n_rows", sa.BigInteger),
    _required("n_cases", sa.BigInteger),
    _created(),
    _required("result", sa.JSON),
    sa.Index(None, "model", "purpose", "sequence"),
    sa.Index(None, "model", "batch_sha256"),
    sa.Index(None, "verdict"),
)

findings = sa.Table(
    "findings",
    metadata,
    _serial(),
    _to("run", "runs.id", index=True),
    _required("kind"),
    _required("severity"),
    _required("body"),
)

responses = sa.Table(
    "responses",
    metadata,
    _serial(),
    _to("finding", "findings.id", sa.BigInteger, index=True),
    _required("action"),
    _required("decided_by"),
    _required("record", sa.JSON),
    _created(),
)

# Only `status`, `assignee` and `revision` ever change, and they follow from the decisions.
cases = sa.Table(
    "cases",
    metadata,
    _serial(),
    _to("run", "runs.id"),
    _to("model", "models.name"),
    _required("key"),
    sa.Column("key_hash", sa.Text),
    sa.Column("fingerprint", sa.Text),
    sa.Column("group_name", sa.Text),
    _required("status"),
    sa.Column("assignee", sa.Text),
    _required("revision", sa.Integer),
    _created(),
    _required("body"),
    sa.Index(None, "status", "id"),
    sa.Index(None, "model", "status", "id"),
    sa.Index(None, "run", "status", "id"),
    sa.Index(None, "assignee", "status", "id"),
    # With the other columns of their queries, or SQLite would prefer the indexes above.
    sa.Index(None, "key_hash", "status", "id"),
    sa.Index(None, "fingerprint", "model", "status"),
)

# How many of a run's cases are open, so that no page has to count them.
tallies = sa.Table(
    "tallies",
    metadata,
    _to("run", "runs.id", primary_key=True),
    _to("model", "models.name"),
    _required("n_open", sa.BigInteger),
    sa.Index(None, "model", "n_open"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    _serial(),
    _to("case_id", "cases.id", sa.BigInteger),
    _required("revision", sa.Integer),
    _required("action"),
    _required("decided_by"),
    _required("reason"),
    _required("source"),
    _required("changes", sa.JSON),
    sa.Column("assignee", sa.Text),
    _created(),
    sa.UniqueConstraint("case_id", "revision"),
)

# A later batch held an open case's record with other values, which raised no case.
resends = sa.Table(
    "resends",
    metadata,
    _to("case_id", "cases.id", sa.BigInteger, primary_key=True),
    _to("run", "runs.id"),
    _required("new_values", sa.JSON),
)

releases = sa.Table(
    "releases",
    metadata,
    _serial("sequence"),
    _required("id", unique=True),
    _to("run", "runs.id", index=True),
    _required("name"),
    _required("sha256", index=True),
    _required("manifest", sa.JSON),
    _created(),
)

alerts = sa.Table(
    "alerts",
    metadata,
    _serial("sequence"),
    _required("id", unique=True),
    _to("model", "models.name"),
    _to("run", "runs.id", nullable=True, index=True),
    _required("severity"),
    _required("title"),
    _required("body"),
    _created(),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    _to("alert", "alerts.id", primary_key=True),
    sa.Column("channel", sa.Text, primary_key=True),
    _required("attempts", sa.Integer),
    _required("due_at", sa.DateTime),
    sa.Column("delivered_at", sa.DateTime, index=True),
    sa.Column("last_error", sa.Text),
)

incidents = sa.Table(
    "incidents",
    metadata,
    _serial(),
    _to("model", "models.name"),
    _required("problem"),
    _required("severity"),
    _created(),
    sa.Column("cleared_at", sa.DateTime),
    sa.Index(None, "model", "cleared_at"),
)

# What has been taken from a model's source: a file as it then was, or the rows past a watermark.
arrivals = sa.Table(
    "arrivals",
    metadata,
    _serial(),
    _to("model", "models.name"),
    _required("location"),
    _required("stamp"),
    sa.Column("watermark", sa.Text),
    _required("n_tied", sa.BigInteger),
    _to("run", "runs.id"),
    _created(),
    sa.UniqueConstraint("model", "location", "stamp"),
)

users = sa.Table(
    "users",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    _required("role"),
    _required("password_hash"),
    _required("epoch", sa.Integer),
    _created(),
)

invitations = sa.Table(
    "invitations",
    metadata,
    sa.Column("token_hash", sa.Text, primary_key=True),
    sa.Column("name", sa.Text),
    _required("role"),
    _required("expires_at", sa.DateTime),
    sa.Column("used_at", sa.DateTime),
)
