"""`doctor` passes here, and each of its checks fails when its fault is injected."""

import errno
import fcntl
import shutil
import sqlite3
import threading
from types import SimpleNamespace

import pytest

import nightbridge as api
from nightbridge import locks, resources
from nightbridge.checkup import canaries, checks, devices, limits, sandbox
from nightbridge.db import connection
from nightbridge.search_space.family_file import built_in_families
from nightbridge.trials.progress import Point
from nightbridge.workers import local
from nightbridge.workers.messages import Failed, Finished, Load, Loaded
from nightbridge.workers.sandbox import processes, unavailable
from tests.tools import nightbridge

needs_sandbox = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))


def by_name(checkup):
    return {each["check"]: each for each in checkup["checks"]}


def test_a_sound_machine_passes(tmp_path):
    checkup = nightbridge("doctor", tmp_path, "--format", "json").json()
    found = by_name(checkup)
    assert checkup["ok"] and {"memory", "workers", "disk", "locks", "journal", "sandbox", "cpu"} <= set(found)
    scores = found["cpu"]["scores"]
    assert set(built_in_families()) <= set(scores) and min(scores.values()) > 0.6
    if not unavailable():
        assert found["sandbox"]["status"] == "ok"
        assert scores["mlp in the sandbox"] == pytest.approx(scores["mlp"], abs=0.01)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def machine(monkeypatch):
    """Two cards that score as the CPU does, but for `faults`: by device and family, a score, a result or "hang"."""
    faults = {}

    class Worker:
        def __init__(self):
            self.closed = threading.Event()

        def call(self, job):
            if isinstance(job, Load):
                self.device = job.device.replace("auto", "cuda:0")
                cards = {"auto": 2, "cpu": 0}.get(job.device, 1)
                return faults.get((self.device, "load"), Loaded(self.device, self.device, cards, 8e9, self.device))
            answer = faults.get((self.device, "sandboxed" if job.source else job.config["family"]), 0.8)
            if answer == "hang":
                self.closed.wait()
            if isinstance(answer, float):
                return Finished("last epoch", 1, 1, [Point(1, None, answer)], {}, [], [])
            return answer

        def is_alive(self):
            return not self.closed.is_set()

        def close(self):
            self.closed.set()

    monkeypatch.setattr(local, "LocalWorker", Worker)
    monkeypatch.setattr(resources, "cores", lambda: 8)
    monkeypatch.setattr(resources, "free_memory", lambda: 32e9)
    monkeypatch.setattr(checks, "check_sandbox", lambda: {"check": "sandbox", "status": "ok", "detail": "It holds."})
    monkeypatch.setattr(checks, "check_folder", lambda folder: [])
    return faults


def test_each_card_is_compared_with_the_cpu(machine):
    machine["cuda:1", "mlp"] = 0.77
    found = by_name(api.doctor())
    assert [found[name]["status"] for name in ("cuda:0", "cuda:1", "cpu", "workers")] == ["ok"] * 4
    assert "within 3.0 points of the CPU" in found["cuda:1"]["detail"]
    assert "starts: 6, on cuda" in found["workers"]["detail"]


@pytest.mark.parametrize(
    ("where", "fault", "failed", "words"),
    [
        (("cuda:1", "ridge"), 0.77, "cuda:1", "ridge scores 77.0, and 80.0 on the CPU"),
        (("cuda:0", "mlp"), 0.6, "cuda:0", "mlp scores 60.0"),
        (("cuda:0", "sandboxed"), Failed("CUDA did not start"), "cuda:0", "mlp in the sandbox: CUDA did not start"),
        (("cuda:1", "kernel"), Failed("no kernel \x1b[2J"), "cuda:1", r"kernel: no kernel \x1b[2J"),
        (("cuda:1", "load"), Failed("Update the driver."), "cuda:1", "Update the driver."),
        (("cuda:0", "load"), Failed("Update the driver."), "workers, device", "Update the driver."),
        (("cpu", "cca"), 0.07, "cuda:0, cpu, cuda:1", "cca learnt too little"),
        (("cuda:1", "mlp"), "hang", "cuda:1", "did not answer"),
    ],
)
def test_a_faulty_device_is_named_and_exits_1(machine, monkeypatch, where, fault, failed, words):
    machine[where] = fault
    if fault == "hang":
        monkeypatch.setattr(devices, "PATIENCE_SECONDS", 2)
    text = " ".join(nightbridge("doctor", status=1).stdout.split())
    assert words in text and text.endswith(f"Failed: {failed}.")


def test_a_cgroup_with_too_little_memory_fails(tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "memory.max").write_text("1000000000\n")
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    found = limits.check_memory()
    assert found["status"] == "failed" and "of 1.0 GB, which is a cgroup's share" in found["detail"]


def test_too_few_cores_for_the_cards_is_a_warning(machine, monkeypatch):
    monkeypatch.setattr(resources, "cores", lambda: 1)
    checkup = api.doctor()
    assert checkup["ok"] and by_name(checkup)["workers"]["status"] == "warning"


def refuse(error):
    def refusing(*arguments, **options):
        raise error

    return refusing


@pytest.mark.parametrize(
    ("check", "target", "name", "fault"),
    [
        ("disk", shutil, "disk_usage", lambda path: SimpleNamespace(free=1e6)),
        ("disk", limits.tempfile, "mkdtemp", refuse(OSError(errno.EROFS, "Read-only file system"))),
        ("locks", fcntl, "lockf", refuse(OSError(errno.ENOLCK, "No locks available"))),
        ("locks", locks, "_take", lambda file, kind: True),
        ("journal", sqlite3, "connect", refuse(sqlite3.OperationalError("disk I/O error"))),
        ("journal", connection, "journal_mode", lambda path: "off"),
    ],
)
def test_a_faulty_file_system_fails(tmp_path, monkeypatch, check, target, name, fault):
    monkeypatch.setattr(target, name, fault)
    assert [each["check"] for each in limits.check_folder(tmp_path) if each["status"] == "failed"] == [check]


def test_a_missing_folder_exits_2(tmp_path):
    assert "is not a folder" in nightbridge("doctor", tmp_path / "absent", status=2).stderr


@needs_sandbox
@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ("paths.restrict = lambda *_, **__: None", "could read a file"),
        ("syscalls.restrict = paths.restrict = lambda *_, **__: None", ", ".join(canaries.ATTEMPTS)),
        ("syscalls.restrict = None", "could not be tried"),
    ],
)
def test_a_sandbox_that_leaks_or_does_not_start_fails(tmp_path, monkeypatch, broken, words):
    (tmp_path / "fault.py").write_text(f"from nightbridge.workers.sandbox import paths, syscalls\n{broken}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sandbox, "Sandbox", lambda preload: processes.Sandbox([*preload, "fault"]))
    found = sandbox.check_sandbox()
    assert found["status"] == "failed" and words in found["detail"]


def test_a_machine_without_a_sandbox_is_told_what_it_loses(monkeypatch):
    monkeypatch.setattr(sandbox, "unavailable", lambda: "libseccomp is not installed")
    found = sandbox.check_sandbox()
    assert found["status"] == "warning" and "libseccomp" in found["detail"] and "--trust-code" in found["detail"]
