"""Alembic's entry. `Database` runs it inside its own transaction, so an upgrade is whole or absent."""

from alembic import context

from canc_fleet.server.database import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True)
context.run_migrations()
