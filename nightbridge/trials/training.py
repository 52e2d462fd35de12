"""Fitting one translator: what takes no epochs, then epochs with early stopping, pruning and snapshots."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
import safetensors.torch
import torch

from nightbridge import awake
from nightbridge.search_space.cost import starts_from_ridge
from nightbridge.trials.branch import Branch
from nightbridge.trials.heads import Part, Tensors, under
from nightbridge.trials.progress import Limits, Point, Progress
from nightbridge.trials.training_data import TrainingData
from nightbridge.trials.training_set import TrainingSet
from nightbridge.trials.translator import Translator, prefixed, to_bytes

Score = Callable[[Translator], float]


class Training:
    """Whoever runs it scores it: all that it learns of the validation videos is that one number."""

    def __init__(self, translator: Translator, training_set: TrainingSet, snapshot: bytes | None = None) -> None:
        self._began, self._set = awake.now(), training_set
        self.translator, self.progress = translator, Progress()
        self.networks: list[tuple[Branch, TrainingData]] = []
        self._best: Tensors = {}
        saved = safetensors.torch.load(snapshot) if snapshot else {}
        if "training" in saved:  # a snapshot of 0.1.0 has none, and its trial starts again
            self._restore(saved)
            return
        for branch in translator.branches:
            train = branch.fit(training_set)
            if train and translator.family and translator.family.is_network and isinstance(branch, Branch):
                self.networks.append((branch, train))

    def run_for(self, epochs: int) -> Translator:
        """Train for a known number of epochs and keep the last, without looking at any held-out video."""
        with self._freeing():
            while self.networks and self.progress.epoch < epochs:
                self._epoch()
                self.progress.epoch += 1
        self.translator.calibrate(self._set)
        return self.translator

    def run(self, limits: Limits, score: Score) -> Progress:
        """Until it ends, with the best epoch kept, or until it pauses."""
        if not self.networks:
            self.translator.calibrate(self._set)
            return Progress(ended="closed form")
        self.begin(score)
        with self._freeing():
            while self.goes_on_after(self._epoch(), limits, score):
                pass
        return self.end()

    def begin(self, score: Score) -> None:
        """The ridge solution that a network starts from is its epoch 0."""
        family = self.translator.family
        if family and starts_from_ridge(family, self.translator.config) and not self.progress.curve:
            self._note(None, score)

    def goes_on_after(self, loss: float, limits: Limits, score: Score) -> bool:
        """Count the epoch that had this loss, and score it if that is due. False if training ends or pauses here."""
        progress = self.progress
        progress.epoch += 1
        is_late = awake.now() - self._began > limits.seconds
        if is_late or progress.epoch % limits.score_every == 0 or progress.epoch >= self.translator.config["epochs"]:
            self._note(loss, score)
            progress.ended = self._reason_to_end(limits, is_late)
        return not progress.ended and awake.now() - self._began <= limits.pause_after

    def end(self) -> Progress:
        """Go back to the best epoch, unless this is only a pause."""
        if self.progress.ended:
            self._set_tensors(self._best, "trained")
            self.translator.calibrate(self._set)
        return self.progress

    def snapshot(self) -> bytes:
        state = torch.frombuffer(bytearray(msgspec.json.encode(self.progress)), dtype=torch.uint8)
        parts = prefixed("optimiser.", self._tensors("optimiser")) | prefixed("best.", self._best)
        return to_bytes(self.translator.tensors() | parts | {"training": state})

    def _restore(self, saved: Tensors) -> None:
        self.translator.restore(saved)
        branches = [branch for branch in self.translator.branches if isinstance(branch, Branch)]
        self.networks = [(branch, branch.training_data(self._set)) for branch in branches]
        self._set_tensors(under("optimiser.", saved), "optimiser")
        self._best = under("best.", saved)
        self.progress = msgspec.json.decode(saved["training"].numpy().tobytes(), type=Progress)

    @contextmanager
    def _freeing(self) -> Iterator[None]:
        try:
            yield
        finally:
            for branch, _ in self.networks:
                branch.head.end_training()

    def _epoch(self) -> float:
        """Branches share no weights, so each learns as if it were alone."""
        return sum(branch.head.epoch(train, self.progress.epoch) for branch, train in self.networks)

    def _note(self, loss: float | None, score: Score) -> None:
        self.translator.calibrate(self._set)
        value, progress = score(self.translator), self.progress
        if value > progress.best:
            progress.best_epoch = progress.epoch
            self._best = {name: tensor.clone() for name, tensor in self._tensors("trained").items()}
        progress.curve.append(Point(progress.epoch, loss, value))

    def _reason_to_end(self, limits: Limits, is_late: bool) -> str | None:
        progress, config = self.progress, self.translator.config
        if progress.epoch >= config["epochs"]:
            return "last epoch"
        if progress.epoch - progress.best_epoch >= config["patience"]:
            return "no better score"
        if any(progress.epoch >= epoch and progress.best < needed for epoch, needed in limits.pruning_thresholds):
            return "pruned"
        return "time limit" if is_late else None

    def _tensors(self, part: Part) -> Tensors:
        found: Tensors = {}
        for index, (branch, _) in enumerate(self.networks):
            found |= prefixed(f"{index}.", branch.head.tensors(part))
        return found

    def _set_tensors(self, tensors: Tensors, part: Part) -> None:
        for index, (branch, _) in enumerate(self.networks):
            branch.head.restore(under(f"{index}.", tensors), part)
