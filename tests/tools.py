"""What the tests share: the command line, generated stores, study files and waiting."""

import contextlib
import io
import json
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import yaml

from nightbridge.cli import main

COMMAND = [sys.executable, "-m", "nightbridge"]


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)


def nightbridge(*arguments, status=0):
    """Run the command line in this process, which spares the imports; workers are still real processes.

    `status` is the exit status that is expected, or None for any.
    """
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = ["nightbridge", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as exit:
            code = exit.code or 0
    assert status in (None, code), f"exit {code}\n{out.getvalue()}\n{err.getvalue()}"
    return Result(code, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def started(*arguments, **options):
    """The command line as a process of its own, which is killed at the end."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def workers_of(process):
    return psutil.Process(process.pid).children()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)
    return found


def sql(run, query, *values):
    """Rows of a run's database; none while it does not exist."""
    path = Path(run, "study.db")
    if not path.exists():
        return []
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        return connection.execute(query, values).fetchall()


def trials_of(run):
    return sorted(nightbridge("leaderboard", run, "--all", "--format", "json").json(), key=lambda row: row["trial"])


def make_store(folder, videos=150, captions=3, steps=4, width=24, clip_width=16, noise=1.0, seed=0, frames=True):
    """A store whose captions depend linearly on `vjepa2_a`, and less on `vjepa2_b`. Splits are 60, 20 and 20%."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    folder.mkdir(parents=True)
    meaning = rng.normal(size=(videos, clip_width))

    def noisy(values, copies, amount):
        return (values[:, None] + amount * rng.normal(size=(videos, copies, values.shape[1]))).astype(np.float32)

    for name, amount in (("a", 1), ("b", 3)):
        tokens = meaning @ rng.normal(size=(clip_width, width)) / np.sqrt(clip_width)
        np.save(folder / f"vjepa2_{name}.npy", noisy(tokens, steps, amount * noise))
    np.save(folder / "clip_captions.npy", noisy(meaning, captions, noise).reshape(-1, clip_width))
    if frames:
        np.save(folder / "clip_frames.npy", noisy(meaning, steps, 2 * noise))
    ids = [f"v{index:05}" for index in range(videos)]
    splits = [("train", "train", "train", "val", "test")[index % 5] for index in range(videos)]
    pd.DataFrame({"video_id": ids, "split": splits}).to_csv(folder / "videos.csv", index=False)
    rows = [(name, f"caption {index} of {name}") for name in ids for index in range(captions)]
    pd.DataFrame(rows, columns=["video_id", "caption"]).to_csv(folder / "captions.csv", index=False)
    return folder


def write_study(path, features, **keys):
    """A study file with no LLM and one threshold, unless `keys` say otherwise."""
    study = {"features": str(features), "thresholds": {"t2v_r1": "20%"}, "llm": "none"} | keys
    Path(path).write_text(yaml.safe_dump(study))
    return Path(path)
