"""What the sandbox adds to a trial of about a second: python -m benchmarks.sandbox STORE

The same written families run in the worker and in the sandbox, in turns, after one trial each to warm up.
"""

import statistics
import sys

from nightbridge.search_space.family_file import read_family
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.register import register
from nightbridge.study.study_file import settings_of
from nightbridge.trials.progress import Limits
from nightbridge.workers import messages
from nightbridge.workers.jobs import JobHandler
from tests.families.files import ATTENTION

TURNS = 9
ON_EVERY_STEP = """
import torch

def fit(train, config):
    steps = train.tokens.flatten(0, 1)
    gram = torch.cdist(steps, steps).square_().div_(-8 * steps.shape[1]).exp_() + torch.eye(len(steps))
    targets = train.targets.repeat_interleave(train.tokens.shape[1], 0)
    return {"steps": steps, "weight": torch.cholesky_solve(targets, torch.linalg.cholesky(gram))}

def translate(state, tokens, config):
    similar = torch.cdist(tokens.flatten(0, 1), state["steps"]).square_().div_(-8 * tokens.shape[2]).exp_()
    return similar.unflatten(0, tokens.shape[:2]).mean(1) @ state["weight"]
"""
CASES = {"attention": (ATTENTION, {"epochs": 25, "patience": 25}), "exact_kernel": (ON_EVERY_STEP, {})}


def main(store: str) -> None:
    study = register(settings_of({"features": store, "thresholds": {"t2v_r1": "25%"}, "llm": "none"}))
    worker = JobHandler()
    worker.handle(messages.Load.of(store, study["splits"], study["registration"]))
    for name, (source, values) in CASES.items():
        space = Space(DataShape(**study["facts"]["shape"]), None, [read_family(name, source, "user")])
        config = space.validate({"family": name, **values}, widest=True)
        limits = Limits(score_every=space.cost(config).scoring_interval() if space.family(name).is_network else 1)
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for _ in range(1 + TURNS):
            for trusted, taken in seconds.items():
                code = messages.FamilySource(name, source, "user", trusted)
                result = worker.handle(messages.Trial(0, config, 0, limits, keep_above=1, source=code))
                assert isinstance(result, messages.Finished), result
                taken.append(result.seconds)
        inside, sandboxed = (statistics.median(taken[1:]) for taken in seconds.values())
        print(f"{name}: {inside:.2f} s in the worker, {sandboxed:.2f} s in the sandbox ({sandboxed / inside - 1:+.1%})")
        print(f"  the first sandboxed trial took {seconds[False][0]:.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])
