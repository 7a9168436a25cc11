"""Add the columns requests.fingerprint and jobs.memory_estimate."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("requests", sa.Column("fingerprint", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("memory_estimate", sa.JSON(), nullable=True))
