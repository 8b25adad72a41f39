"""The tables as they are today. Each change here needs a migration beside it. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

metadata = MetaData()

# SQLite numbers rows by itself only for a key of exactly this type, which has 64 bits there.
_Serial = BigInteger().with_variant(Integer, "sqlite")

jobs = Table(
    "jobs",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("kind", String, nullable=False),
    Column("status", String, nullable=False),
    Column("is_quick", Boolean, nullable=False),
    Column("parent", String),
    Column("idempotency_key", String, unique=True),
    Column("fingerprint", String),
    Column("time_limit", Double),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("starts", Integer, nullable=False),
    Column("owner", String),
    Column("lease_until", Double),
    Column("fraction", Double, nullable=False),
    Column("stage", String, nullable=False),
    Column("inputs", JSON, nullable=False),
    Column("error", JSON(none_as_null=True)),
    Column("versions", JSON, nullable=False),
    Column("name", String),
    Column("figures", JSON(none_as_null=True)),
    Index("jobs_by_status", "status", "number"),
    Index("jobs_by_kind", "kind", "number"),
    Index("jobs_by_kind_and_status", "kind", "status", "number"),
)

datasets = Table(
    "datasets",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("format", String, nullable=False),
    Column("charset", String),
    Column("sheet", String),
    Column("size", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
)

blobs = Table(
    "blobs",
    metadata,
    Column("owner", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
