"""What a worker does: it loads the features once, then answers jobs. Plain data goes in and comes out."""

import os
import platform
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np
import psutil
import torch

from nightbridge.devices import open_device
from nightbridge.errors import InputError
from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.features.store import Store
from nightbridge.files import sha256
from nightbridge.study.registration import Registration
from nightbridge.study.splits import make_folds, open_splits
from nightbridge.text import one_line
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.training import Limits, Training
from nightbridge.trials.translator import to_bytes

Message = dict[str, Any]


class TrialService:
    """It is given the training and validation videos alone, so no job can reach the test split."""

    def __init__(self, store: Store | None = None) -> None:
        """`store` holds those videos, in that order, where the worker cannot read the store's folder."""
        self._store = store
        self._fold: tuple[tuple[int, ...], Evaluator] | None = None

    def handle(self, job: Mapping[str, Any]) -> Message:
        """Call the method that `kind` names. A failure has `error`, and `damaged` if this process is of no more use."""
        began, arguments = time.perf_counter(), {name: value for name, value in job.items() if name != "kind"}
        try:
            answer: Message = getattr(self, job["kind"])(**arguments)
        except (InputError, FloatingPointError) as error:
            answer = {"error": str(error)}
        except torch.linalg.LinAlgError as error:
            answer = {"error": f"the closed form has no stable solution: {one_line(error)}"}
        except Exception as error:
            memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
            cause = "out of memory" if memory else type(error).__name__
            answer = {"error": f"{cause}: {one_line(error, 400)}", "damaged": True}
        return answer | {"seconds": time.perf_counter() - began}

    def load(self, folder: str, splits: dict[str, list[str]], registration: Any, device: str, slot: int) -> Message:
        registration = msgspec.convert(registration, Registration)
        torch.set_num_threads(1)  # workers side by side are faster than threads, and results repeat exactly
        torch.set_flush_denormal(True)
        store = self._store or open_splits(folder, splits, registration)
        self._clips, self._registration = FeatureCache(store, open_device(device, slot)), registration
        train = len(splits["train"])
        self.bench = Evaluator(self._clips, registration, np.arange(train), np.arange(train, len(store.videos)))
        on_gpu = self._clips.device.type == "cuda"
        return {
            "device": str(self._clips.device),
            "cards": (1 if ":" in device else torch.cuda.device_count()) if on_gpu else 0,
            "memory": torch.cuda.mem_get_info()[1] if on_gpu else psutil.virtual_memory().total,
            "place": f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {self._clips.device}",
        }

    def references(self) -> Message:
        scores = self.bench.references()
        return {"scores": {system: {name: t.value for name, t in found.items()} for system, found in scores.items()}}

    def trial(
        self,
        config: dict[str, Any],
        seed: int,
        limits: dict[str, Any],
        keep_above: float | None = None,
        snapshot: bytes | None = None,
    ) -> Message:
        """Run until it ends, or until it pauses with a snapshot. Weights come back if it scores above `keep_above`."""
        bench = self.bench
        training = Training(config, seed, bench.examples, snapshot)
        answer = asdict(training.run(Limits(**limits), bench.score))
        if not answer["ended"]:
            snapshot = training.snapshot()
            return answer | {"snapshot": snapshot, "sha256": sha256(snapshot)}
        translator = training.translator
        metrics = bench.metrics(translator)
        score = metrics[bench.objective]
        answer |= {
            "metrics": metrics,
            "curve": answer["curve"] or [{"epoch": answer["epoch"], "loss": None, "score": score}],
        }
        if answer["ended"] != "pruned" and (keep_above is None or score > keep_above):
            answer["weights"] = to_bytes(translator.tensors())
            answer["sha256"] = sha256(answer["weights"])  # here, since workers are many and the coordinator is one
            answer["examples"] = bench.pool.shown_queries(*translator.embed(bench.pool.spans))
        return answer

    def fold(self, config: dict[str, Any], seed: int, epochs: int, fold: int, folds: int) -> Message:
        """One fold of cross-validation over the training and validation videos; the tally is by group."""
        groups = self._clips.store.videos["group"].to_numpy(str)
        if not self._fold or self._fold[0] != (fold, folds):
            held = make_folds(groups, folds, self._registration.seed) == fold
            self._fold = None  # the last fold's memory goes first
            bench = Evaluator(
                self._clips, self._registration, np.flatnonzero(~held), np.flatnonzero(held), (fold, folds)
            )
            self._fold = (fold, folds), bench
        bench = self._fold[1]
        tally = bench.tally(bench.fit(config, seed, epochs)).by(groups[bench.pool.videos])
        return {"hits": tally.hits.tolist(), "counts": tally.counts.tolist()}
