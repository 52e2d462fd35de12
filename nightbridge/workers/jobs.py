"""What a worker does: it loads the features once, then answers jobs. Here the trainer and the evaluator meet."""

import os
import platform
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import torch
from cachetools import LRUCache

from nightbridge import awake, resources
from nightbridge.devices import describe_device, open_device
from nightbridge.errors import InputError
from nightbridge.evaluation.evaluator import Evaluator
from nightbridge.evaluation.intervals import Tally
from nightbridge.features.extra_store import ExtraStore
from nightbridge.features.store import Store
from nightbridge.files import sha256
from nightbridge.study.extras import open_extras
from nightbridge.study.splits import make_folds, open_splits
from nightbridge.text import one_line
from nightbridge.trials.extras import groups_of
from nightbridge.trials.family_code import is_out_of_memory
from nightbridge.trials.feature_cache import FeatureCache, spread
from nightbridge.trials.progress import Point, Progress
from nightbridge.trials.training import Training
from nightbridge.trials.translator import Translator, to_bytes
from nightbridge.workers import messages
from nightbridge.workers.batches import of_one_shape, run_together
from nightbridge.workers.messages import Checkpoint, Failed, Job, Result
from nightbridge.workers.sandboxed_head import Heads

CHECK_VIDEOS = 512  # on which a written family is tried before the search
KEPT_FOLDS = 5


class JobHandler:
    """It is given the training and validation videos alone, so no job can reach the test split."""

    def __init__(self, store: Store | None = None, extras: list[ExtraStore] | None = None) -> None:
        """`store` holds those videos, in that order, where the worker cannot read the stores' folders."""
        self._store, self._extra_stores = store, extras
        self._evaluators: LRUCache[Hashable, Evaluator] = LRUCache(KEPT_FOLDS)
        self._heads = Heads()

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
            cause = "out of memory" if is_out_of_memory(error) else type(error).__name__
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
            case messages.Check():
                return self._check(job)
            case messages.Batch():
                return self._batch(job)

    def _load(self, job: messages.Load) -> messages.Loaded:
        torch.set_num_threads(1)  # workers side by side are faster than threads, and results repeat exactly
        torch.set_flush_denormal(True)
        device, registration = open_device(job.device, job.slot), job.registration
        store = self._store or open_splits(job.folder, job.splits, registration)
        extras = (self._extra_stores or []) if self._store else open_extras(job.folder, registration)
        steps = max(store.arrays[name].shape[1] for name in registration.variants)
        self._extras = [group for extra in extras for group in groups_of(extra, steps, device)]
        self._features, self._registration = FeatureCache(store, device), registration
        self._groups = store.videos["group"].to_numpy(str)
        self._train, self._val = np.split(np.arange(len(store.videos)), [len(job.splits["train"])])
        self._validation = self._evaluator(None, self._train, self._val)
        on_gpu = device.type == "cuda"
        return messages.Loaded(
            device=str(device),
            name=describe_device(device),
            cards=(1 if ":" in job.device else torch.cuda.device_count()) if on_gpu else 0,
            memory=torch.cuda.mem_get_info()[1] if on_gpu else resources.total_memory(),
            place=f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {device}",
        )

    def _references(self) -> messages.ReferenceScores:
        tallies = self._validation.references()
        return messages.ReferenceScores(
            {system: {name: tally.value for name, tally in found.items()} for system, found in tallies.items()}
        )

    def _trial(self, job: messages.Trial) -> messages.Paused | messages.Finished:
        training = self._training(job, self._validation, job.snapshot)
        return self._outcome(job, training, training.run(job.limits, self._validation.score))

    def _batch(self, job: messages.Batch) -> messages.BatchResults | Failed:
        results: dict[int, Any] = {}
        for group in of_one_shape(job.trials):
            if len(group) > 1:
                with suppress(Exception):  # alone, each will either work or give its own reason
                    results |= self._side_by_side(group)
            for trial in group:
                result = results[trial.number] = results.get(trial.number) or self.handle(trial)
                if isinstance(result, Failed) and result.damaged:
                    return result
        return messages.BatchResults(results)

    def _side_by_side(self, jobs: list[messages.Trial]) -> dict[int, Result]:
        began, trainings = awake.now(), [self._training(job, self._validation) for job in jobs]
        progress = run_together(trainings, [job.limits for job in jobs], self._validation.score)
        results = list(map(self._outcome, jobs, trainings, progress, strict=True))
        seconds_an_epoch = (awake.now() - began) / sum(each.epoch for each in progress)
        return {
            job.number: msgspec.structs.replace(result, seconds=own.epoch * seconds_an_epoch)
            for job, result, own in zip(jobs, results, progress, strict=True)
        }

    def _outcome(
        self, job: messages.Trial, training: Training, progress: Progress
    ) -> messages.Paused | messages.Finished:
        evaluator = self._validation
        if not progress.ended:
            snapshot = training.snapshot()
            return messages.Paused(progress.curve, snapshot, sha256(snapshot))
        metrics, by_video = evaluator.metrics(training.translator)
        score, tally = metrics[evaluator.objective], self._by_group(evaluator, by_video)
        is_kept = progress.ended != "pruned" and (job.keep_above is None or score > job.keep_above)
        return messages.Finished(
            ended=progress.ended,
            epoch=progress.epoch,
            best_epoch=progress.best_epoch,
            curve=progress.curve or [Point(progress.epoch, None, score)],
            metrics=dict(metrics),
            hits=tally.hits.tolist(),
            counts=tally.counts.tolist(),
            checkpoint=_checkpoint(training.translator, evaluator) if is_kept else None,
        )

    def _cross_validate(self, job: messages.Fold) -> messages.FoldTally:
        key = (job.fold, job.folds, job.share, job.seed if job.share < 1 else None)
        if key not in self._evaluators:
            is_held = make_folds(self._groups, job.folds, self._registration.seed) == job.fold
            train = _share_of(np.flatnonzero(~is_held), self._groups, job.share, job.seed)
            self._evaluators[key] = self._evaluator(key, train, np.flatnonzero(is_held))
        evaluator = self._evaluators[key]
        translator = self._training(job, evaluator).run_for(job.epochs)
        tally = self._by_group(evaluator, evaluator.tally(translator, self._registration.fold_pool))
        videos = len(evaluator.training_set.spans.video.unique())
        return messages.FoldTally(tally.hits.tolist(), tally.counts.tolist(), videos)

    def _fit(self, job: messages.Fit) -> messages.Fitted:
        if job.with_validation:
            everything = self._evaluator("refit", np.arange(len(self._groups)), self._val[:0])
            return messages.Fitted(_checkpoint(self._training(job, everything).run_for(job.epochs), everything))
        translator = self._training(job, self._validation).run_for(job.epochs)
        metrics, _ = self._validation.metrics(translator)
        return messages.Fitted(_checkpoint(translator, self._validation), dict(metrics))

    def _check(self, job: messages.Check) -> messages.Checked:
        """One epoch on some of the training videos, and the way through a checkpoint."""
        some = self._train[spread(len(self._train), CHECK_VIDEOS).numpy()]
        evaluator = self._evaluator("check", some, some)
        fitted, spans = self._training(job, evaluator).run_for(1), evaluator.gallery.spans
        fitted.require_independent_rows(spans)
        loaded = self._translator(job, evaluator).load(to_bytes(fitted.tensors()))
        if not torch.allclose(loaded.embed(spans)[0], fitted.embed(spans)[0], atol=1e-3):
            raise InputError(
                f"{job.config['family']}.py gives other outputs once it is saved and loaded. Keep all that it learns "
                "in its parameters, its buffers or the state that `fit` returns."
            )
        return messages.Checked()

    def _evaluator(self, key: Hashable, train: np.ndarray, held: np.ndarray) -> Evaluator:
        return Evaluator(self._features, self._registration, train, held, key, self._extras)

    def _translator(self, job: messages.Fitting, evaluator: Evaluator) -> Translator:
        self._heads.scope = evaluator.training_set.key
        width = evaluator.training_set.width
        return Translator(job.read_family(), job.config, self._features, width, seed=job.seed, make_head=self._heads)

    def _training(self, job: messages.Fitting, evaluator: Evaluator, snapshot: bytes | None = None) -> Training:
        return Training(self._translator(job, evaluator), evaluator.training_set, snapshot)

    def _by_group(self, evaluator: Evaluator, by_video: Tally) -> Tally:
        return by_video.by(self._groups[evaluator.gallery.videos])


def _share_of(videos: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Whole groups, drawn so that a smaller share lies within a larger one."""
    names = np.random.default_rng(seed).permutation(np.unique(groups[videos]))
    return videos[np.isin(groups[videos], names[: max(2, round(share * len(names)))])]


def _checkpoint(translator: Translator, evaluator: Evaluator) -> Checkpoint:
    weights = translator.checkpoint(evaluator.training_set)
    return Checkpoint(weights, sha256(weights), evaluator.shown_queries())
