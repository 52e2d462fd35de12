"""What a worker does: it loads the features once, then answers jobs."""

import os
import platform

import msgspec
import numpy as np
import psutil
import torch

from nightbridge import awake
from nightbridge.devices import describe_device, open_device
from nightbridge.errors import InputError
from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.evaluation.intervals import Tally
from nightbridge.features.store import Store
from nightbridge.files import sha256
from nightbridge.study.splits import make_folds, open_splits
from nightbridge.text import one_line
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.training import Limits, Training
from nightbridge.trials.translator import Translator, to_bytes
from nightbridge.workers import messages
from nightbridge.workers.messages import Checkpoint, Failed, Job, Point, Result


class JobHandler:
    """It is given the training and validation videos alone, so no job can reach the test split."""

    def __init__(self, store: Store | None = None) -> None:
        """`store` holds those videos, in that order, where the worker cannot read the store's folder."""
        self._store = store
        self._fold: tuple[tuple[int, ...], Evaluator] | None = None

    def handle(self, job: Job) -> Result:
        """Do one job. Whatever goes wrong is a result too."""
        began = awake.now()
        try:
            result = self._do(job)
        except (InputError, FloatingPointError) as error:
            result = Failed(str(error))
        except torch.linalg.LinAlgError as error:
            result = Failed(f"the closed form has no stable solution: {one_line(error)}")
        except Exception as error:
            memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
            cause = "out of memory" if memory else type(error).__name__
            result = Failed(f"{cause}: {one_line(error, 400)}", damaged=True)
        return msgspec.structs.replace(result, seconds=awake.now() - began)

    def _do(self, job: Job) -> Result:
        match job:
            case messages.Load():
                return self._load(job)
            case messages.References():
                return self._references()
            case messages.Trial():
                return self._trial(job)
            case messages.Fold():
                return self._cross_validate(job)
            case messages.Fit():
                return self._fit(job)

    def _load(self, job: messages.Load) -> messages.Loaded:
        torch.set_num_threads(1)  # workers side by side are faster than threads, and results repeat exactly
        torch.set_flush_denormal(True)
        device = open_device(job.device, job.slot)
        store = self._store or open_splits(job.folder, job.splits, job.registration)
        self._cache, self._registration = FeatureCache(store, device), job.registration
        self._groups = store.videos["group"].to_numpy(str)
        train = len(job.splits["train"])
        self._validation = Evaluator(
            self._cache, job.registration, np.arange(train), np.arange(train, len(store.videos))
        )
        on_gpu = device.type == "cuda"
        return messages.Loaded(
            device=str(device),
            name=describe_device(device),
            cards=(1 if ":" in job.device else torch.cuda.device_count()) if on_gpu else 0,
            memory=torch.cuda.mem_get_info()[1] if on_gpu else psutil.virtual_memory().total,
            place=f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {device}",
        )

    def _references(self) -> messages.ReferenceScores:
        tallies = self._validation.references()
        return messages.ReferenceScores(
            {system: {name: tally.value for name, tally in found.items()} for system, found in tallies.items()}
        )

    def _trial(self, job: messages.Trial) -> messages.Paused | messages.Finished:
        evaluator, given = self._validation, job.limits
        training = Training(job.config, job.seed, evaluator.examples, job.snapshot)
        limits = Limits(given.score_every, given.pruning_thresholds, given.seconds, given.pause_after)
        progress = training.run(limits, evaluator.score)
        curve = [Point(**point) for point in progress.curve]
        if not progress.ended:
            snapshot = training.snapshot()
            return messages.Paused(curve, snapshot, sha256(snapshot))
        metrics = evaluator.metrics(training.translator)
        score, tally = metrics[evaluator.objective], self._by_group(evaluator, training.translator)
        is_kept = progress.ended != "pruned" and (job.keep_above is None or score > job.keep_above)
        return messages.Finished(
            ended=progress.ended,
            epoch=progress.epoch,
            best_epoch=progress.best_epoch,
            curve=curve or [Point(progress.epoch, None, score)],
            metrics=dict(metrics),
            hits=tally.hits.tolist(),
            counts=tally.counts.tolist(),
            checkpoint=_checkpoint(training.translator, evaluator) if is_kept else None,
        )

    def _cross_validate(self, job: messages.Fold) -> messages.FoldTally:
        key = (job.fold, job.folds)
        if not self._fold or self._fold[0] != key:
            held = make_folds(self._groups, job.folds, self._registration.seed) == job.fold
            self._fold = None  # the last fold's memory goes first
            evaluator = Evaluator(self._cache, self._registration, np.flatnonzero(~held), np.flatnonzero(held), key)
            self._fold = key, evaluator
        evaluator = self._fold[1]
        tally = self._by_group(evaluator, evaluator.fit(job.config, job.seed, job.epochs))
        return messages.FoldTally(tally.hits.tolist(), tally.counts.tolist())

    def _fit(self, job: messages.Fit) -> messages.Fitted:
        evaluator = self._validation
        if job.with_validation:
            every = np.arange(len(self._groups))
            evaluator = Evaluator(self._cache, self._registration, every, evaluator.pool.videos, "refit")
            return messages.Fitted(_checkpoint(evaluator.fit(job.config, job.seed, job.epochs), None))
        translator = evaluator.fit(job.config, job.seed, job.epochs)
        return messages.Fitted(_checkpoint(translator, evaluator), dict(evaluator.metrics(translator)))

    def _by_group(self, evaluator: Evaluator, translator: Translator) -> Tally:
        return evaluator.tally(translator).by(self._groups[evaluator.pool.videos])


def _checkpoint(translator: Translator, held_out: Evaluator | None) -> Checkpoint:
    weights = to_bytes(translator.tensors())
    examples = held_out.pool.shown_queries(*translator.embed(held_out.pool.spans)) if held_out else []
    return Checkpoint(weights, sha256(weights), examples)
