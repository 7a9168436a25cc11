"""Alembic's entry point. It runs inside the caller's transaction, which holds the schema lock."""

from alembic import context

attributes = context.config.attributes
context.configure(connection=attributes["connection"], version_table=attributes["version_table"])
context.run_migrations()
