"""Workers that do not start, cards that do not work, pauses, cgroups and locks."""

import os
import signal
import subprocess
import sys
import time
import warnings
from itertools import count

import pytest
import torch

from nightbridge import InputError, devices, resources
from nightbridge.locks import is_locked, locked
from nightbridge.workers import messages, pool
from tests.simulation import HANG, Simulated, simulate
from tests.tools import sql

FEW = {"trials": 8}
CRASH = messages.Failed("the worker crashed", lost=True, damaged=True)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(pool, "RETRY_WAITS", (0,) * 10)


def test_a_replacement_that_fails_to_load_is_tried_again(store, run):
    loads = count()

    def fault(job):
        if isinstance(job, messages.Load):
            return messages.Failed("the store cannot be read") if next(loads) in (1, 2) else None
        return CRASH if isinstance(job, messages.Trial) and job.number == 2 and next(crashes) == 0 else None

    crashes = count()
    assert simulate(store, run, Simulated(fault=fault), budget=FEW)[0] == "trials"
    assert sql(run, "select sum(status = 'complete'), sum(crashes) from trials") == [(8, 1)]


def test_a_card_in_exclusive_mode_is_searched_with_the_one_worker_that_it_takes(store, run):
    def fault(job):
        return messages.Failed("the device is busy") if isinstance(job, messages.Load) and job.slot != 1 else None

    assert simulate(store, run, Simulated(workers=3, fault=fault), budget=FEW)[0] == "trials"
    assert sql(run, "select json_array_length(devices) from launches") == [(1,)]


def test_loading_has_a_deadline_and_the_search_stops_when_no_worker_starts(store, run, monkeypatch):
    monkeypatch.setattr(pool, "FIRST_LOAD_SECONDS", 0.01)
    monkeypatch.setattr("nightbridge.agent.watch.TICK", 0.02)
    with pytest.raises(InputError, match="fail as they start: missed its deadline"):
        simulate(store, run, Simulated(workers=2, fault=lambda job: HANG), budget=FEW)


def test_a_card_that_torch_cannot_use_is_an_error_unless_the_cpu_is_asked_for(tmp_path, monkeypatch):
    def old_driver():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", old_driver)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia0").touch()
    with pytest.raises(InputError, match=r"driver on your system is too old.*--device cpu"):
        devices.open_device("auto")
    assert devices.open_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.open_device("auto").type == "cpu"


def test_a_card_without_kernels_is_an_error(monkeypatch):
    def no_kernels(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    for name, answer in (("is_available", True), ("device_count", 1), ("set_device", None)):
        monkeypatch.setattr(torch.cuda, name, lambda *arguments, answer=answer: answer)
    monkeypatch.setattr(torch, "ones", no_kernels)
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        devices.open_device("auto")


SUSPENDED = """
import os, signal, sys
from nightbridge.workers import messages
from tests.simulation import Simulated, simulate
import nightbridge.agent.runner, time

nightbridge.agent.runner.deadline = lambda seconds: 4

def suspend(job):
    if isinstance(job, messages.Trial) and job.number == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(0.7)

began = time.monotonic()
simulate(sys.argv[1], sys.argv[2], Simulated(fault=suspend), budget={"trials": 3})
print(time.monotonic() - began)
"""


def test_a_suspension_fails_no_trial_and_is_not_charged(store, run):
    with subprocess.Popen([sys.executable, "-c", SUSPENDED, store, run], stdout=subprocess.PIPE) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(5)
        process.send_signal(signal.SIGCONT)
        on_the_wall = float(process.stdout.read().split()[-1])
    assert sql(run, "select status from trials") == [("complete",)] * 3
    assert sql(run, "select seconds from launches")[0][0] <= on_the_wall - 5


CGROUPS = {
    "0::/job/step": {"job/cpu.max": "100000 100000", "job/memory.max": "3000000000", "job/step/memory.max": "max"},
    "0::/": {"cpu.max": "50000 100000", "memory.max": "3000000000"},
    "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1": {
        "cpu/cpu.cfs_quota_us": "100000",
        "cpu/cpu.cfs_period_us": "100000",
        "cpu/docker/1/cpu.cfs_quota_us": "-1",
        "cpu/docker/1/cpu.cfs_period_us": "100000",
        "memory/docker/1/memory.limit_in_bytes": "3000000000",
    },
}


def fake_cgroup(monkeypatch, folder, membership):
    for name, text in (CGROUPS[membership] | {"membership": membership}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "MEMBERSHIP", folder / "membership")
    monkeypatch.setattr(resources, "CGROUPS", folder)


@pytest.mark.parametrize("membership", CGROUPS)
def test_cores_and_memory_follow_the_cgroup_and_those_above_it(tmp_path, monkeypatch, membership):
    fake_cgroup(monkeypatch, tmp_path, membership)
    assert (resources.cores(), resources.total_memory()) == (1, 3e9)
    assert resources.free_memory() < 3e9


def test_the_lock_is_posix_and_outlasts_a_look_from_its_own_process(tmp_path):
    path = tmp_path / "lock"
    code = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    take = [sys.executable, "-c", code, path]
    with locked(path, "taken"):
        assert is_locked(path)
        with pytest.raises(InputError, match="taken"), locked(path, "taken"):
            pass
        assert subprocess.run(take, capture_output=True).returncode == 1
    assert not is_locked(path)
    assert subprocess.run(take).returncode == 0
