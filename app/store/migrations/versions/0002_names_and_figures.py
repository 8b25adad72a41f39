"""Give jobs a name, and the headline figures of their result."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("name", sa.String))
    op.add_column("jobs", sa.Column("figures", sa.JSON))
