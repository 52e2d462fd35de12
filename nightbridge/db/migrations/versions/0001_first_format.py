"""The first format."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
CREATE TABLE calls (
    id INTEGER NOT NULL,
    started_at TEXT NOT NULL,
    purpose TEXT NOT NULL,
    status TEXT NOT NULL,
    model TEXT NOT NULL,
    progress FLOAT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    usd FLOAT,
    seconds FLOAT,
    error TEXT,
    is_read BOOLEAN NOT NULL,
    reply TEXT,
    prompt TEXT NOT NULL,
    PRIMARY KEY (id)
);
CREATE TABLE launches (
    id INTEGER NOT NULL,
    started_at TEXT NOT NULL,
    seconds FLOAT NOT NULL,
    coordinator_seconds FLOAT NOT NULL,
    devices JSON NOT NULL,
    versions JSON NOT NULL,
    stop_reason TEXT,
    stop_detail TEXT,
    PRIMARY KEY (id)
);
CREATE TABLE study (
    id INTEGER NOT NULL,
    created_at TEXT NOT NULL,
    registration JSON NOT NULL,
    splits JSON NOT NULL,
    facts JSON NOT NULL,
    settings JSON NOT NULL,
    reference_scores JSON NOT NULL,
    key_check TEXT,
    PRIMARY KEY (id)
);
CREATE TABLE proposals (
    id INTEGER NOT NULL,
    call INTEGER,
    source TEXT NOT NULL,
    status TEXT NOT NULL,
    config JSON,
    hypothesis TEXT,
    predicted FLOAT,
    reason TEXT,
    PRIMARY KEY (id),
    FOREIGN KEY(call) REFERENCES calls (id)
);
CREATE TABLE trials (
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    arm TEXT NOT NULL,
    source TEXT NOT NULL,
    score FLOAT,
    seconds FLOAT NOT NULL,
    work FLOAT NOT NULL,
    clock FLOAT,
    seed INTEGER NOT NULL,
    crashes INTEGER NOT NULL,
    best_epoch INTEGER,
    ended TEXT,
    proposal INTEGER,
    error TEXT,
    config JSON NOT NULL,
    metrics JSON NOT NULL,
    PRIMARY KEY (number),
    UNIQUE (proposal),
    FOREIGN KEY(proposal) REFERENCES proposals (id)
);
CREATE INDEX trials_by_score ON trials (status, score);
CREATE TABLE audits (
    trial INTEGER NOT NULL,
    result JSON NOT NULL,
    PRIMARY KEY (trial),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE checkpoints (
    trial INTEGER NOT NULL,
    kind TEXT NOT NULL,
    path TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    examples JSON NOT NULL,
    PRIMARY KEY (trial),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE confirmations (
    id INTEGER NOT NULL,
    trial INTEGER NOT NULL,
    trials_seen INTEGER NOT NULL,
    folds INTEGER NOT NULL,
    finalists JSON NOT NULL,
    PRIMARY KEY (id),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE curves (
    trial INTEGER NOT NULL,
    epoch INTEGER NOT NULL,
    loss FLOAT,
    score FLOAT NOT NULL,
    PRIMARY KEY (trial, epoch),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE folds (
    trial INTEGER NOT NULL,
    fold INTEGER NOT NULL,
    seconds FLOAT NOT NULL,
    hits JSON NOT NULL,
    counts JSON NOT NULL,
    PRIMARY KEY (trial, fold),
    FOREIGN KEY(trial) REFERENCES trials (number)
);
CREATE TABLE verdicts (
    id INTEGER NOT NULL,
    trial INTEGER NOT NULL,
    opened_at TEXT NOT NULL,
    result JSON,
    PRIMARY KEY (id),
    FOREIGN KEY(trial) REFERENCES trials (number)
)
"""
KEEP_REGISTRATION = """
CREATE TRIGGER registration_is_final BEFORE UPDATE OF registration, splits ON study
BEGIN SELECT RAISE(ABORT, 'the registration of a study cannot change'); END
"""


def upgrade() -> None:
    for statement in (*TABLES.split(";"), KEEP_REGISTRATION):
        op.execute(statement)
