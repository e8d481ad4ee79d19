"""Alembic's entry point. It runs in the transaction that `bring_up_to_date` has opened and locked."""

from alembic import context

from judgecore.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
