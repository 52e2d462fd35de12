"""Trials fail alone, on local workers and on Ray. Every fault is caused for real."""

import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import nightbridge as api
from tests.families.files import SHRUNK, write_families
from tests.survival.cluster import kill_tree, two_nodes
from tests.survival.conftest import LONG
from tests.tools import make_store, nightbridge, sql, started, trials_of, wait_for, workers_of, write_study

RIDGE = {"family": "ridge"}
LEAVING = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
import ray
from nightbridge.study.register import register
from nightbridge.study.study_file import settings_of
from nightbridge.workers.messages import Load
from nightbridge.workers.ray import RayExecutor

address, store = sys.argv[1:]
study = register(settings_of({"features": store, "thresholds": {"t2v_r1": 0.5}, "llm": "none"}))
load = Load.of(store, study["splits"], study["registration"])
ray.init = lambda address, *, join=ray.init, **options: join(address, **options)  # never without an address
for wait in (0, 0.05, 0.5):
    executor = RayExecutor(address)
    under_way = ThreadPoolExecutor().submit(executor.spawn().call, load)
    time.sleep(wait)
    executor.close()
    print(under_way.result(5).lost and executor.spawn().call(load).lost, ray.is_initialized())
"""


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as found:
        yield found


@pytest.fixture(params=["local", "ray"])
def executor(request):
    """Options for `run`, its environment, and a function that finds its workers."""
    if request.param == "local":
        return (), None, workers_of
    cluster = request.getfixturevalue("cluster")
    return ("--ray", cluster.address), cluster.environment, lambda process: cluster.actors()


def test_each_fault_ends_one_trial_with_its_reason_and_the_search_goes_on(store, tmp_path, executor):
    options, environment, find_workers = executor
    study, run = write_study(tmp_path / "study.yaml", store, space=RIDGE, budget={"trial_time": "3s"}), tmp_path / "run"

    def state(number):
        return sql(run, "select status, crashes, error from trials where number = ?", number)[0]

    def begin(values):
        config = api.queue(run, values)
        own = "select number from trials where source = 'user' and config ->> 'lr' = ?"
        return wait_for(lambda: sql(run, own, config["lr"]))[0][0]

    def error_of(number):
        wait_for(lambda: state(number)[0] != "running")
        wait_for(lambda: sql(run, "select 1 from trials where status = 'complete' and number > ?", number))
        return state(number)[2]

    def worker():
        [found] = wait_for(lambda: [each for each in find_workers(process) if each.status() != psutil.STATUS_ZOMBIE])
        return found

    with started(
        "run", study, "--dir", run, "--workers", 1, *options, env=environment, stdout=(tmp_path / "out").open("w")
    ) as process:
        wait_for(lambda: sql(run, "select 1 from trials where status = 'complete'"))
        assert "not finite" in error_of(begin(LONG | {"lr": 1e9, "weight_decay": 100}))
        assert "refused before running" in error_of(begin(LONG | {"lr": 0.001, "width": 16384, "depth": 48}))

        room = worker().memory_info().vms + (100 << 20)
        worker().rlimit(resource.RLIMIT_AS, (room, room))
        assert "out of memory" in error_of(begin(LONG | {"lr": 0.002, "width": 6000, "depth": 2}))

        crashing = begin(LONG | {"lr": 0.003})
        worker().send_signal(signal.SIGKILL)
        wait_for(lambda: state(crashing)[1] == 1)
        assert error_of(crashing) is None

        hanging = begin(LONG | {"lr": 0.004})
        worker().suspend()
        assert "missed its deadline" in error_of(hanging)
    assert sql(run, "select count(*) from trials where status = 'failed'") == [(4,)]


def test_a_trial_that_kills_its_worker_twice_fails(store, tmp_path):
    study, run = (
        write_study(tmp_path / "study.yaml", store, space=LONG, checkpoints={"every": "0.2s"}),
        tmp_path / "run",
    )
    with started("run", study, "--dir", run, "--workers", 1, "--trials", 1) as process:
        crashes = "select crashes from trials"
        wait_for(lambda: sql(run, "select 1 from study where reference_scores != '{}'"))
        while (before := sql(run, crashes)) != [(2,)]:  # a worker that is hit between two jobs costs the trial nothing
            saved = sql(run, "select count(*) from curves")
            wait_for(lambda saved=saved: sql(run, "select count(*) from curves") > saved)
            workers_of(process)[0].send_signal(signal.SIGSEGV)
            saved = sql(run, "select count(*) from curves")
            wait_for(lambda s=saved, b=before: sql(run, crashes) != b or sql(run, "select count(*) from curves") > s)
        process.communicate(timeout=60)
    assert sql(run, "select status, error from trials") == [("failed", "the worker crashed (Segmentation fault)")]
    assert sql(run, "select * from checkpoints") == []


def test_failures_in_a_row_stop_the_search_and_say_why(store, tmp_path):
    study = write_study(tmp_path / "study.yaml", store, space=LONG | {"lr": 1e9, "weight_decay": 100})
    output = nightbridge("run", study, "--dir", tmp_path / "run", "--workers", 1, status=1).stdout
    assert "13 trials failed in a row. The last: the loss is not finite" in " ".join(output.split())


def test_a_device_that_is_not_there_is_named(store, tmp_path):
    study = write_study(tmp_path / "study.yaml", store)
    result = nightbridge("run", study, "--dir", tmp_path / "run", "--workers", 1, "--device", "cuda:99", status=2)
    assert "no device cuda:99" in result.stderr


def test_ray_extracts_what_this_machine_extracts(cluster, data, tmp_path):
    videos = tmp_path / "videos"
    videos.mkdir()
    shutil.copy(sorted((data / "msrvtt" / "videos").iterdir())[0], videos)
    (videos / "broken.mp4").write_text("not a video")
    light = "--frames", 2, "--resolution", 64, "--layers", 2
    nightbridge("extract", videos, "-o", tmp_path / "here", *light)
    with started(
        "extract", videos, "-o", tmp_path / "ray", *light, "--ray", cluster.address, env=cluster.environment
    ) as process:
        assert "broken" in process.communicate()[0]
    for name in ("vjepa2_layer02.npy", "clip_frames.npy"):
        assert np.allclose(np.load(tmp_path / "ray" / name), np.load(tmp_path / "here" / name), atol=0.05)


def test_a_written_family_and_extra_examples_reach_ray(store, tmp_path, cluster):
    keys = {"families": write_families(tmp_path, shrunk=SHRUNK), "space": {"family": ["ridge", "shrunk"]}}
    keys |= {"extra": [str(make_store(tmp_path / "more", seed=1, videos=40))], "confirmation": {"finalists": 0}}
    (tmp_path / "more" / "videos.csv").write_text((tmp_path / "more" / "videos.csv").read_text().replace("v0", "x0"))
    for name in ("captions.csv", "clip_captions.npy"):
        (tmp_path / "more" / name).unlink()
    study = write_study(tmp_path / "study.yaml", store, **keys)
    on_ray = "--ray", cluster.address
    with started("run", study, "--dir", tmp_path / "ray", "--trials", 4, *on_ray, env=cluster.environment) as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    nightbridge("run", study, "--dir", tmp_path / "here", "--trials", 4, "--workers", 1)
    there, here = ([(t["config"], t["metrics"]["t2v_mean"]) for t in trials_of(tmp_path / n)] for n in ("ray", "here"))
    assert there == here
    assert (there[3][0]["family"], there[0][0]["unlabelled_weight"]) == ("shrunk", 0.7)


def test_leaving_a_cluster_waits_for_calls_under_way_and_allows_no_more(store, cluster):
    """Ray crashes the process if it is shut down under a call, and starts a cluster of its own for a later one."""
    command = [sys.executable, "-X", "faulthandler", "-c", LEAVING, cluster.address, store]
    result = subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stdout.split()) == (0, ["True", "False"] * 3), result.stderr


def test_a_search_outlives_a_node_needs_no_shared_files_and_resumes_without_ray(store, tmp_path, cluster):
    keys = {"space": LONG | {"epochs": 30}, "confirmation": {"finalists": 2, "folds": 2}}
    study, run = write_study(tmp_path / "study.yaml", store, **keys), tmp_path / "run"
    with started(
        "run", study, "--dir", run, "--trials", 40, "--ray", cluster.address, env=cluster.environment
    ) as process:
        wait_for(lambda: sql(run, "select 1 from launches where json_array_length(devices) = 2"))
        assert not any(str(store) in mapped.path for actor in cluster.actors() for mapped in actor.memory_maps())
        kill_tree(cluster.second_node)
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert sql(run, "select count(*), sum(status = 'failed'), max(crashes) from trials") == [(40, 0, 1)]
    before = trials_of(run)
    nightbridge("resume", run, "--trials", 42, "--workers", 1)
    assert [trial["metrics"] for trial in trials_of(run)[:40]] == [trial["metrics"] for trial in before]
    assert nightbridge("verdict", run, status=None).returncode in (0, 1)
