"""A search under random kills, with a faulty LLM and readers polling: python -m benchmarks.soak OUT --minutes 30

Trials go in batches, one family is the user's, and where there is a sandbox the LLM writes more, some of them broken.
With --memory it instead runs 2,000 trials unbroken, and reports the memory of the coordinator and its workers.
"""

import argparse
import json
import random
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import safetensors.numpy

import nightbridge
from nightbridge.db import schema
from nightbridge.db.record import read_run
from nightbridge.search_space.space import key_of
from nightbridge.workers import sandbox
from tests.llm_server import Request, Response, faulty, said, serving
from tests.tools import COMMAND, has_ended, make_store, sql, wait_for, write_study

SPACE = {"width": [32, 64], "batch": 128, "epochs": {"low": 5, "high": 300}}
NETWORK = """
import torch

class Network(torch.nn.Module):
    def __init__(self, config, steps, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, outputs)

    def forward(self, tokens):
        return self.layer({pooling}) * {factor}
"""
POOLINGS = ("tokens.mean(1)", "tokens.amax(1)", "tokens[:, 0]", "tokens", "1 / 0", "__import__('os')._exit(1)")
FINISHED = "select number, status, arm, source, config, score from trials where status not in ('running', 'queued')"


def start(*arguments: object, log: Path) -> psutil.Popen:
    with log.open("a") as file:
        return psutil.Popen([*COMMAND, *map(str, arguments)], stdout=file, stderr=subprocess.STDOUT)


def also_writing(script: Callable[[Request], Response], rng: random.Random) -> Callable[[Request], Response]:
    """Answers the calls for code with a new family. Half of them fail: by their shape, an error or a crash."""

    def writing(request: Request) -> Response:
        if "Hypothesis: on one line" not in request.prompt:
            return script(request)
        source = NETWORK.format(pooling=rng.choice(POOLINGS), factor=rng.uniform(1, 2))
        head = f'Family: written_{rng.randrange(20)}\nHypothesis: A guess.\nTry: [{{}}, {{"lr": 0.003}}]'
        return said(request, f"{head}\n```python\n{source}```")

    return writing


def poll(run: Path, done: threading.Event) -> int:
    """Read the run in every way until told to stop. Any error ends the soak."""
    rounds = 0
    while not done.wait(2):
        if (run / "study.db").exists():
            nightbridge.status(run)
            (nightbridge.write_report if rounds % 20 == 1 else nightbridge.leaderboard)(run)
            rounds += 1
    return rounds


def check(run: Path, witnessed: set[tuple[object, ...]], billed: int, cap: int) -> None:
    assert witnessed <= set(sql(run, FINISHED)), "a finished trial was lost or changed"
    assert sql(run, "pragma integrity_check") == [("ok",)]
    assert sql(run, "pragma foreign_key_check") == []
    with read_run(run) as record:
        trials, proposals = record.trials(metrics=False), {row.id: row for row in record.rows(schema.proposals)}
        assert record.finished() == len(trials), "a trial stayed running"
        assert len({key_of(trial.config) for trial in trials}) == len(trials), "a configuration was run twice"
        for trial in trials:
            assert (trial.source == "llm") == (trial.proposal is not None), "a trial is mislabelled"
            assert trial.proposal is None or (proposals[trial.proposal].config, trial.arm) == (trial.config, "agent")
        for row in record.rows(schema.checkpoints):
            assert safetensors.numpy.load(record.checkpoint(row.trial, row.kind) or b"")
        assert billed <= record.spend().tokens <= cap, (billed, record.spend(), cap)


def soak(out: Path, seconds: float, seed: int = 0, pause: float = 20, cap: int = 1_000_000) -> dict[str, object]:
    """Kills come `pause` seconds apart on average, and fall on the coordinator and on a worker in turn."""
    rng, run, log, done = random.Random(seed), out / "run", out / "output.log", threading.Event()
    kills: Counter[str] = Counter()
    witnessed, processes = set(), set()
    out.mkdir(parents=True, exist_ok=True)
    (out / "own.py").write_text(NETWORK.format(pooling=POOLINGS[0], factor=1))
    with serving(also_writing(faulty(seed), random.Random(seed))) as server, ThreadPoolExecutor() as threads:
        llm = {"model": "scripted", "base_url": server.url, "timeout": "2s", "max_tokens": cap}
        keys = {
            "llm": llm | {"code": not sandbox.unavailable(), "max_families": 200},
            "families": {"own": "own.py"},
            "space": SPACE,
            "together": 3,
            "checkpoints": {"every": "0.3s"},
            "budget": {"time": 1.5 * seconds + 60, "until": "spent"},
        }
        study = write_study(out / "study.yaml", make_store(out / "store", videos=300), **keys)
        reader, end = threads.submit(poll, run, done), time.monotonic() + seconds
        process = start("run", study, "--dir", run, "--workers", 2, log=log)
        try:
            while time.monotonic() < end or len(witnessed) < 10:
                time.sleep(rng.uniform(0, 2 * pause))
                assert process.poll() is None, log.read_text()[-2000:]
                processes |= {process, *(workers := process.children())}
                if workers and kills["worker"] <= kills["coordinator"]:
                    with suppress(psutil.NoSuchProcess):
                        rng.choice(workers).kill()
                    kills["worker"] += 1
                    continue
                before = set(sql(run, FINISHED))
                process.kill()
                process.wait()
                kills["coordinator"] += 1
                witnessed |= before
                again = ("resume", run) if (run / "study.db").exists() else ("run", study, "--dir", run)
                process = start(*again, "--workers", 2, log=log)
                if len(witnessed) < 10:  # on a slow machine, kills must not keep it from ever starting
                    wait_for(lambda: len(sql(run, FINISHED)) >= 10)
            process.kill()
            process.wait()
            process = start("resume", run, "--trials", sql(run, "select count(*) + 5 from trials")[0][0], log=log)
            assert process.wait() == 0, log.read_text()[-2000:]
        finally:
            done.set()
            with suppress(psutil.NoSuchProcess):
                process.kill()
        billed = sum(request.billed for request in server.requests)
    wait_for(lambda: all(map(has_ended, processes)), 10)
    assert "Traceback" not in log.read_text()
    check(run, witnessed, billed, cap)
    return {
        "kills": dict(kills),
        "trials": dict(sql(run, "select source || ' ' || status, count(*) from trials group by 1")),
        "families": dict(sql(run, "select json_extract(config, '$.family'), count(*) from trials group by 1")),
        "calls": dict(sql(run, "select status, count(*) from calls group by 1")),
        "tokens": {"billed": billed, "counted": nightbridge.status(run)["spend"]["tokens"], "cap": cap},
        "reads": reader.result(),
    }


def memory(out: Path, trials: int = 2000) -> dict[int, list[int]]:
    """Megabytes of the coordinator and each worker, after every 250 trials."""
    keys = {"space": SPACE | {"epochs": 5}, "budget": {"until": "spent"}}
    study = write_study(out / "study.yaml", make_store(out / "store", videos=300), **keys)
    process, sizes = start("run", study, "--dir", out / "run", "--trials", trials + 50, log=out / "output.log"), {}
    for count in range(250, trials + 1, 250):
        wait_for(lambda count=count: sql(out / "run", "select 1 from trials where number = ?", count), 600)
        sizes[count] = [round(each.memory_info().rss / 1e6) for each in (process, *process.children())]
    process.wait()
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    if options.memory:
        print(json.dumps(memory(options.out)))
    else:  # the cap on tokens is to be reached late in the run
        print(json.dumps(soak(options.out, 60 * options.minutes, options.seed, cap=int(250_000 * options.minutes))))


if __name__ == "__main__":
    main()
