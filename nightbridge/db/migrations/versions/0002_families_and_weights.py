"""Written families, notebooks, tallies and ablations; refits; verdicts that name their weights."""

import json
from typing import Any

from alembic import op

revision = "0002"
down_revision = "0001"

STATEMENTS = """
CREATE TABLE families (
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    author TEXT NOT NULL,
    parent TEXT,
    parent_version TEXT,
    repairs INTEGER NOT NULL,
    hypothesis TEXT,
    call INTEGER,
    created_at TEXT NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (name, version),
    FOREIGN KEY(call) REFERENCES calls (id)
);
CREATE TABLE notebooks (
    id INTEGER NOT NULL,
    call INTEGER,
    created_at TEXT NOT NULL,
    trials_seen INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(call) REFERENCES calls (id)
);
CREATE TABLE tallies (
    trial INTEGER NOT NULL,
    hits BLOB NOT NULL,
    counts BLOB NOT NULL,
    PRIMARY KEY (trial),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE ablation_fits (
    id INTEGER NOT NULL,
    trial INTEGER NOT NULL,
    config JSON NOT NULL,
    share FLOAT NOT NULL,
    seed INTEGER NOT NULL,
    fold INTEGER NOT NULL,
    folds INTEGER NOT NULL,
    epochs INTEGER,
    videos INTEGER,
    seconds FLOAT NOT NULL,
    hits JSON,
    counts JSON,
    error TEXT,
    PRIMARY KEY (id),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE ablations (
    id INTEGER NOT NULL,
    trial INTEGER NOT NULL,
    kind TEXT NOT NULL,
    result JSON NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(trial) REFERENCES trials (number)
);

ALTER TABLE proposals ADD COLUMN base INTEGER;

ALTER TABLE checkpoints RENAME TO old_checkpoints;
CREATE TABLE checkpoints (
    trial INTEGER NOT NULL,
    kind TEXT NOT NULL,
    path TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    examples JSON NOT NULL,
    metrics JSON,
    PRIMARY KEY (trial, kind),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
INSERT INTO checkpoints SELECT trial, kind, path, sha256, bytes, examples, NULL FROM old_checkpoints;
DROP TABLE old_checkpoints;

ALTER TABLE folds RENAME TO old_folds;
CREATE TABLE folds (
    trial INTEGER NOT NULL,
    folds INTEGER NOT NULL,
    fold INTEGER NOT NULL,
    seconds FLOAT NOT NULL,
    hits JSON NOT NULL,
    counts JSON NOT NULL,
    PRIMARY KEY (trial, folds, fold),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
INSERT INTO folds
SELECT trial, (SELECT json_extract(settings, '$.confirmation.folds') FROM study), fold, seconds, hits, counts
FROM old_folds;
DROP TABLE old_folds;

ALTER TABLE study ADD COLUMN seal BLOB;
ALTER TABLE study ADD COLUMN signatures JSON;
ALTER TABLE verdicts ADD COLUMN ledger_key TEXT;
ALTER TABLE verdicts ADD COLUMN weights_sha256 TEXT;
UPDATE verdicts
SET weights_sha256 = (SELECT sha256 FROM checkpoints WHERE checkpoints.trial = verdicts.trial AND kind = 'best')
WHERE json_extract(result, '$.notes') NOT LIKE '%so the trial was trained again%'
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
    connection = op.get_bind()
    for table, key in (("trials", "number"), ("proposals", "id")):
        query = f"SELECT {key}, config FROM {table} WHERE json_extract(config, '$.loss') LIKE '%mse'"
        for row, config in connection.exec_driver_sql(query).all():
            renamed = json.dumps(as_cosine(json.loads(config)))
            connection.exec_driver_sql(f"UPDATE {table} SET config = ? WHERE {key} = ?", (renamed, row))


def as_cosine(config: dict[str, Any]) -> dict[str, Any]:
    """The same training under its true name: format 0001's `mse` was taken on unit vectors, so it was 2 x `cosine`.

    The new loss is the old one divided by `factor`. AdamW ignores a loss's scale, and SGD's rate makes up for it.
    """
    config = dict(config)
    first = config["loss"].split("+")[0]
    weight = config.pop("second_loss", 0.5)
    factor = 2 if first == "mse" else 1 + weight
    if first in ("mse", "cosine"):
        config["loss"] = "cosine"
    else:
        config["loss"], config["second_loss"] = f"{first}+cosine", 2 * weight / factor
    if config.get("optimiser") == "sgd":
        config["lr"] = config.get("lr", 1e-3) * factor
        config["weight_decay"] = config.get("weight_decay", 0.01) / factor
    return config
