"""Workers that train nothing. Their scores come from a made-up world whose truth is known, for the real coordinator."""

import threading
import zlib
from functools import cache

import numpy as np
import safetensors.numpy

from nightbridge import awake
from nightbridge.agent.launch import Options, launch
from nightbridge.db.run_folder import RunFolder
from nightbridge.files import sha256
from nightbridge.study.study_file import settings_of
from nightbridge.trials.progress import Point
from nightbridge.workers import messages

VIDEOS, VALIDATION, CAPTIONS, TRAITS = 640, 160, 20, 64


def _rng(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


@cache
def _drawn(*names):
    """A place in 0..1, and a direction among the traits, that belong to these names."""
    return _rng(*names).random(), _rng(*names, "traits").normal(0, 0.7, TRAITS)


class World:
    """Each parameter has a best value. Each video suits some configurations, and similar ones alike.

    Two good configurations differ on validation with a paired standard error of about half a point, as on MSR-VTT.
    """

    def __init__(self, seed=0):
        self._seed = seed
        self._suits = np.random.default_rng(seed).normal(0, 0.06 / np.sqrt(TRAITS / 2), (VIDEOS, TRAITS))

    def _places(self, config):
        """Each value as a number in about 0..1."""
        for name, value in config.items():
            if isinstance(value, str | bool):
                yield name, _drawn(self._seed, name, value)[0]
            else:
                yield name, value if 0 <= value <= 1 else abs(np.log10(abs(value))) / 3

    def truth(self, config):
        return 0.62 - sum(0.03 * (place - _drawn(self._seed, name)[0]) ** 2 for name, place in self._places(config))

    def hits(self, config, videos):
        angles = sum(place * _drawn(self._seed, name)[1] for name, place in self._places(config))
        luck = self._suits[videos] @ np.cos(angles + np.arange(TRAITS))
        jitter = _rng(self._seed, config, videos.start).normal(0, 0.015, len(luck))
        return CAPTIONS * (self.truth(config) + luck + jitter)

    def answer(self, job):
        tensors = {"bank": np.eye(2, dtype=np.float16), "bank_offsets": np.zeros(2, np.float32)}
        content = safetensors.numpy.save(tensors, {"job": repr(job)})
        weights = messages.Checkpoint(content, sha256(content))
        if isinstance(job, messages.Load):
            return messages.Loaded("cpu", "a simulated device", cards=0, memory=1e12, place="")
        if isinstance(job, messages.Check):
            return messages.Checked()
        if isinstance(job, messages.References):
            return messages.ReferenceScores({"chance": {"t2v_mean": 0.03}})
        if isinstance(job, messages.Fold):
            hits = self.hits(job.config, slice(job.fold, None, job.folds)) + 0.02 * CAPTIONS  # a smaller pool is easier
            return messages.FoldTally(hits.tolist(), [CAPTIONS] * len(hits), videos=int(512 * job.share), seconds=1e-3)
        hits = self.hits(job.config, slice(VIDEOS - VALIDATION, None))
        score = float(hits.mean() / CAPTIONS)
        if isinstance(job, messages.Fit):
            return messages.Fitted(weights, {} if job.with_validation else {"t2v_mean": score})
        kept = weights if score > (job.keep_above or 0) else None
        curve, counts = [Point(0, None, score)], [CAPTIONS] * VALIDATION
        return messages.Finished(
            "closed form", 0, 0, curve, {"t2v_mean": score}, hits.tolist(), counts, kept, seconds=1e-3
        )


HANG = object()  # as an answer: wait until the worker is closed


class Simulated:
    """An executor. `fault(job)` may give a result, or HANG, in place of the world's."""

    device = "cpu"

    def __init__(self, world=None, workers=1, fault=lambda job: None):
        self.world, self.fault, self._workers = world or World(), fault, workers

    def spawn(self):
        return _Worker(self)

    def capacity(self, loaded):
        return self._workers

    def close(self):
        pass


class _Worker:
    def __init__(self, executor):
        self._executor, self._closed = executor, threading.Event()

    def call(self, job):
        answer = self._executor.fault(job)
        if answer is HANG:
            self._closed.wait()
            return messages.Failed("the worker was closed", lost=True, damaged=True)
        return answer or self._executor.world.answer(job)

    def is_alive(self):
        return not self._closed.is_set()

    def close(self):
        self._closed.set()


def simulate(store, run, executor=None, earlier_run=None, **keys):
    """Search on a real store's registration. Returns the reason for stopping, and its detail."""
    study = {"features": store, "thresholds": {"t2v_r1": "20%"}, "llm": "none", "space": {"family": "ridge"}} | keys
    options = Options(earlier_run=earlier_run)
    return launch(RunFolder(run), settings_of(study), executor or Simulated(), awake.now(), options)
