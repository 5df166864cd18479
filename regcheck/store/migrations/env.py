"""Run by Alembic, inside the transaction that `Store` opened for it."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="regcheck_revision"
)
context.run_migrations()
