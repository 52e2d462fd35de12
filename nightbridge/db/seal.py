"""How often a run's test videos have been scored: in this run, and in any other of this user's."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from sqlalchemy import select

from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer, now
from nightbridge.evaluation.ledger import MARK, Ledger, hashed
from nightbridge.files import sha256


def openings(record: Record) -> int:
    """The count so far. It needs no store."""
    marks, own, ledger = _marks(record), _own_keys(record), Ledger()
    with suppress(OSError):  # reading a run must work without a home to write to
        ledger.remember(own, marks)
    return len(own | ledger.openings(marks))


def seal(writer: Writer, features: Path | str) -> int:
    """Note in the run what tells its videos in other stores, and return `openings`."""
    # These import pandas, which `status` does without.
    from nightbridge.evaluation.marks import marks_of
    from nightbridge.evaluation.signatures import signed
    from nightbridge.features.store import open_store
    from nightbridge.study.extras import open_extras

    store, splits = open_store(features), writer.splits()
    test = store.select(splits["test"])
    marks = np.union1d(_marks(writer), marks_of(test))
    writer.change(schema.study, seal=marks.astype(MARK).tobytes())
    if not writer.signatures():
        registration = writer.study.registration
        seen = [store.select([*splits["train"], *splits["val"]])]
        seen += [extra.store for extra in open_extras(features, registration)]
        writer.change(schema.study, signatures={array: signed(seen, test, array) for array in registration.variants})
    return openings(writer)


def record_opening(writer: Writer, features: Path | str, trial: Trial, weights_sha256: str) -> tuple[int, int]:
    """Count an opening, before anything is seen. Returns its row in `verdicts`, and the count with it."""
    seal(writer, features)
    key, count = Ledger().open(_marks(writer))
    row = {"trial": trial.number, "opened_at": now(), "weights_sha256": weights_sha256, "ledger_key": key}
    return writer.add(schema.verdicts, **row), count


def _marks(record: Record) -> np.ndarray:
    """The registered fingerprints count as marks too, so that a run that was never sealed is still recognised."""
    stored = record.fetch(select(schema.study.c.seal))[0].seal or b""
    prints = record.study.registration.fingerprints.get("test", {})
    features = [
        digest.encode() for name, digest in prints.items() if name.endswith(".npy") and name != "clip_captions.npy"
    ]
    return np.union1d(np.frombuffer(stored, MARK, len(stored) // MARK.itemsize), hashed(features))


def _own_keys(record: Record) -> set[str]:
    """An opening from before the ledger gets a key that is the same in every copy of its run."""
    keys = set()
    for row in record.rows(schema.verdicts):
        derived = sha256(f"{record.study.created_at} {row.id} {row.trial} {row.opened_at}".encode())[:16]
        keys.add(row.ledger_key if re.fullmatch("[0-9a-f]{16}", str(row.ledger_key)) else derived)
    return keys
