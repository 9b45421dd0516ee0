"""Alembic's entry point. `sayso_serve.store.database` supplies the connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
