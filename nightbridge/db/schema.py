"""The tables of study.db, as docs/database.md describes them. Every change here needs a migration."""

import zlib
from typing import Any

import numpy as np
from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Index, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.types import TypeDecorator

VERSION = "0002"
metadata = MetaData()


class Numbers(TypeDecorator[np.ndarray]):
    """A vector, stored as little-endian float32 and compressed with zlib."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> bytes:
        return zlib.compress(np.asarray(value, "<f4").tobytes(), 1)

    def process_result_value(self, value: Any, dialect: Any) -> np.ndarray:
        return np.frombuffer(zlib.decompress(value), "<f4").astype(np.float64)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _trial(*, primary_key: bool = True) -> Column[int]:
    return Column("trial", Integer, ForeignKey("trials.number"), primary_key=primary_key, nullable=False)


study = Table(
    "study",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("created_at", Text),
    _required("registration", JSON),
    _required("splits", JSON),
    _required("facts", JSON),
    _required("settings", JSON),
    _required("reference_scores", JSON),
    Column("key_check", Text),
    Column("seal", LargeBinary),
    Column("signatures", JSON(none_as_null=True)),
)
launches = Table(
    "launches",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("started_at", Text),
    _required("seconds", Float),
    _required("coordinator_seconds", Float),
    _required("devices", JSON),
    _required("versions", JSON),
    Column("stop_reason", Text),
    Column("stop_detail", Text),
)
calls = Table(
    "calls",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("started_at", Text),
    _required("purpose", Text),
    _required("status", Text),
    _required("model", Text),
    _required("progress", Float),
    _required("prompt_tokens", Integer),
    _required("completion_tokens", Integer),
    Column("usd", Float),
    Column("seconds", Float),
    Column("error", Text),
    _required("is_read", Boolean),
    Column("reply", Text),
    _required("prompt", Text),
)
proposals = Table(
    "proposals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("call", Integer, ForeignKey("calls.id")),
    _required("source", Text),
    _required("status", Text),
    Column("config", JSON(none_as_null=True)),
    Column("hypothesis", Text),
    Column("predicted", Float),
    Column("reason", Text),
    Column("base", Integer),
)
trials = Table(
    "trials",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("status", Text),
    _required("arm", Text),
    _required("source", Text),
    Column("score", Float),
    _required("seconds", Float),
    _required("work", Float),
    Column("clock", Float),
    _required("seed", Integer),
    _required("crashes", Integer),
    Column("best_epoch", Integer),
    Column("ended", Text),
    Column("proposal", Integer, ForeignKey("proposals.id"), unique=True),
    Column("error", Text),
    _required("config", JSON),
    _required("metrics", JSON),
    Index("trials_by_score", "status", "score"),
)
curves = Table(
    "curves",
    metadata,
    _trial(),
    Column("epoch", Integer, primary_key=True),
    Column("loss", Float),
    _required("score", Float),
)
checkpoints = Table(
    "checkpoints",
    metadata,
    _trial(),
    Column("kind", Text, primary_key=True),
    _required("path", Text),
    _required("sha256", Text),
    _required("bytes", Integer),
    _required("examples", JSON),
    Column("metrics", JSON(none_as_null=True)),
)
folds = Table(
    "folds",
    metadata,
    _trial(),
    Column("folds", Integer, primary_key=True),
    Column("fold", Integer, primary_key=True),
    _required("seconds", Float),
    _required("hits", JSON),
    _required("counts", JSON),
)
confirmations = Table(
    "confirmations",
    metadata,
    Column("id", Integer, primary_key=True),
    _trial(primary_key=False),
    _required("trials_seen", Integer),
    _required("folds", Integer),
    _required("finalists", JSON),
)
verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Integer, primary_key=True),
    _trial(primary_key=False),
    _required("opened_at", Text),
    Column("result", JSON(none_as_null=True)),
    Column("weights_sha256", Text),
    Column("ledger_key", Text),
)
audits = Table("audits", metadata, _trial(), _required("result", JSON))
tallies = Table("tallies", metadata, _trial(), _required("hits", Numbers), _required("counts", Numbers))
families = Table(
    "families",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    _required("author", Text),
    Column("parent", Text),
    Column("parent_version", Text),
    Column("repairs", Integer, nullable=False, default=0),
    Column("hypothesis", Text),
    Column("call", Integer, ForeignKey("calls.id")),
    _required("created_at", Text),
    _required("source", Text),
)
notebooks = Table(
    "notebooks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("call", Integer, ForeignKey("calls.id")),
    _required("created_at", Text),
    Column("trials_seen", Integer, nullable=False, default=0),
    _required("text", Text),
)
ablation_fits = Table(
    "ablation_fits",
    metadata,
    Column("id", Integer, primary_key=True),
    _trial(primary_key=False),
    _required("config", JSON),
    _required("share", Float),
    _required("seed", Integer),
    _required("fold", Integer),
    _required("folds", Integer),
    Column("epochs", Integer),
    Column("videos", Integer),
    _required("seconds", Float),
    Column("hits", JSON(none_as_null=True)),
    Column("counts", JSON(none_as_null=True)),
    Column("error", Text),
)
ablations = Table(
    "ablations",
    metadata,
    Column("id", Integer, primary_key=True),
    _trial(primary_key=False),
    _required("kind", Text),
    _required("result", JSON),
)
