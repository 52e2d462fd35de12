"""The coordinator is killed, stopped, starved of disk and locked out."""

import json
import os
import pty
import resource
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

import nightbridge as api
from nightbridge.db.connection import journal_mode
from tests.survival.conftest import LONG
from tests.tools import has_ended, nightbridge, sql, started, trials_of, wait_for, workers_of, write_study

SPACE = {"family": ["ridge", "mlp"], "epochs": 5, "width": 32}


def finished(run):
    return sql(run, "select number, config, score from trials where status = 'complete'")


def test_after_a_kill_resume_loses_and_repeats_nothing(store, tmp_path):
    study, run = write_study(tmp_path / "study.yaml", store, space=SPACE), tmp_path / "run"
    with started("run", study, "--dir", run, "--workers", 2) as process:
        wait_for(lambda: len(finished(run)) > 10)
        assert len(nightbridge("leaderboard", run, "--format", "json").json()) > 10
        assert api.status(run)["alive"]
        assert "already running" in nightbridge("run", study, "--dir", run, "--workers", 1, status=2).stderr
        workers = workers_of(process)
        for worker in workers:  # so that the kill finds a trial under way
            worker.suspend()
        wait_for(lambda: sql(run, "select 1 from trials where status = 'running'"))
        time.sleep(0.3)
        process.kill()
    for worker in workers:
        worker.resume()
    wait_for(lambda: all(map(has_ended, workers)))
    study.unlink()
    assert not api.status(run)["alive"]
    before, cut = finished(run), sql(run, "select number, config from trials where status = 'running'")
    total = len(trials_of(run)) + 10
    nightbridge("resume", run, "--trials", total, "--workers", 1)
    assert set(before) < set(finished(run))
    assert cut and set(cut) <= set(sql(run, "select number, config from trials where status in ('complete', 'pruned')"))
    assert sql(run, "select count(*), count(distinct config) from trials") == [(total, total)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly_and_a_long_trial_carries_on_from_its_saved_epoch(store, tmp_path, stop):
    study, run = (
        write_study(tmp_path / "study.yaml", store, space=LONG, checkpoints={"every": "0.3s"}),
        tmp_path / "run",
    )
    with started("run", study, "--dir", run, "--workers", 1, "--trials", 1) as process:
        wait_for(lambda: sql(run, "select 1 from checkpoints where kind = 'snapshot'"))
        workers = workers_of(process)
        process.send_signal(stop)
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, api.status(run)["stop_detail"]) == (130, stop.name)
    assert "nightbridge resume" in output
    assert all(map(has_ended, workers))
    [(saved,)] = sql(run, "select max(epoch) from curves")
    assert saved > 10
    sql(run, "update study set settings = json_set(settings, '$.budget.trial_time', 0.001)")  # one more epoch
    nightbridge("resume", run, "--workers", 1)
    [(status, ended, last)] = sql(run, "select status, ended, (select max(epoch) from curves) from trials")
    assert (status, ended) == ("complete", "time limit")
    assert last > saved
    assert not sql(run, "select 1 from ablations")  # each of its fits would only miss its deadline


def test_a_lost_terminal_does_not_stop_the_search(store, tmp_path):
    study, run = write_study(tmp_path / "study.yaml", store, space=SPACE), tmp_path / "run"
    terminal, inner = pty.openpty()
    with started("run", study, "--dir", run, "--workers", 1, stdout=inner, stderr=inner, stdin=inner) as process:
        wait_for(lambda: finished(run))
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
        time.sleep(1.5)
        count = len(finished(run))
        wait_for(lambda: len(finished(run)) > count + 10 or process.poll() is not None)
        assert process.poll() is None


def test_a_full_disk_stops_it_in_a_state_that_resumes(store, tmp_path):
    study, run = write_study(tmp_path / "study.yaml", store, space=SPACE), tmp_path / "run"
    with started("run", study, "--dir", run, "--workers", 1) as process:
        wait_for(lambda: len(finished(run)) > 3)
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert "the disk is full" in output
    assert "Traceback" not in output
    before = finished(run)
    nightbridge("resume", run, "--trials", len(before) + 5, "--workers", 1)
    assert set(before) < set(finished(run))
    assert sql(run, "pragma integrity_check") == [("ok",)]


def test_on_a_network_file_system_there_is_no_wal_and_a_reader_only_delays(store, tmp_path, monkeypatch):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4"), SimpleNamespace(mountpoint=str(tmp_path), fstype="nfs4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert (journal_mode(tmp_path.parent / "study.db"), journal_mode(tmp_path / "study.db")) == ("wal", "delete")
    run, modes = tmp_path / "run", []

    def hold():
        wait_for(lambda: finished(run))
        with closing(sqlite3.connect(run / "study.db", timeout=30, isolation_level=None)) as reader:
            reader.execute("begin")
            reader.execute("select * from trials").fetchone()
            modes.extend(reader.execute("pragma journal_mode").fetchone())
            time.sleep(2)

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(hold)
        nightbridge(
            "run",
            write_study(tmp_path / "study.yaml", store, space=SPACE),
            "--dir",
            run,
            "--trials",
            40,
            "--workers",
            1,
        )
        reading.result()
    assert (modes, len(trials_of(run))) == (["delete"], 40)


def test_checkpoints_stay_under_their_size_limit_but_the_leader_stays(store, tmp_path):
    keys = {"space": SPACE, "checkpoints": {"size": "1kB"}, "confirmation": {"finalists": 0}, "refit": False}
    run = api.run(write_study(tmp_path / "study.yaml", store, **keys), tmp_path / "run", trials=20, workers=1)
    [(trial, path)] = sql(run, "select trial, path from checkpoints")
    assert trial == max(finished(run), key=lambda row: row[2])[0]
    assert list((run.path / "checkpoints").iterdir()) == [run.path / path]
    assert json.loads(sql(run, "select versions from launches")[0][0])["torch"]
