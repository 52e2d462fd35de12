"""Fitting one configuration: the closed form, then epochs with early stopping, pruning and snapshots."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch

from nightbridge.trials.examples import Examples
from nightbridge.trials.stepping import Stepper
from nightbridge.trials.translator import Translator, to_bytes


@dataclass(frozen=True)
class Limits:
    score_every: int = 1  # epochs
    bars: Sequence[Sequence[float]] = ()  # (epoch, score): prune a trial that has not reached the score by then
    seconds: float = float("inf")  # end here, and keep the best epoch so far
    pause_after: float = float("inf")  # seconds, after which a snapshot is handed back
    epochs: int | None = None  # run exactly so many and keep the last, whatever it scores


@dataclass
class Progress:
    epoch: int = 0
    best_epoch: int = 0
    curve: list[dict[str, Any]] = field(default_factory=list)
    ended: str | None = None  # None while paused

    @property
    def best(self) -> float:
        return float(max((point["score"] for point in self.curve), default=-1))


class Training:
    """Randomness is seeded anew each epoch, so a run that pauses ends exactly like one that does not."""

    def __init__(self, config: Mapping[str, Any], seed: int, examples: Examples, snapshot: bytes | None = None) -> None:
        self._began, self._seed, self._examples = time.perf_counter(), seed, examples
        self._reseed(0)
        self.translator = Translator(config, examples.clips, examples.width)
        self.progress = Progress()
        saved = safetensors.torch.load(snapshot) if snapshot else {}
        if saved:
            self.translator.restore(saved)
            self.progress = Progress(**json.loads(saved["progress"].numpy().tobytes()))
        else:
            self.translator.fit(examples)
        self._best = {name[5:]: tensor for name, tensor in saved.items() if name.startswith("best.")}
        self._stepper = Stepper(self.translator, examples) if "epochs" in config else None
        if saved and self._stepper:
            self._stepper.restore(saved)

    def _reseed(self, epoch: int) -> None:
        seed = hash((self._seed, epoch)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self._examples.clips.device.type != "cpu":
            torch.manual_seed(seed)

    def run(self, limits: Limits, score: Callable[[Translator], float]) -> Progress:
        progress, config = self.progress, self.translator.config
        last = config.get("epochs", 0) if limits.epochs is None else limits.epochs
        if self._stepper and limits.epochs is None and config["start"] != "scratch" and not progress.curve:
            self._note(None, score)
        while self._stepper and progress.epoch < last and not progress.ended:
            self._reseed(progress.epoch + 1)
            loss = self._stepper.epoch(progress.epoch)
            progress.epoch += 1
            if limits.epochs is None:
                late = time.perf_counter() - self._began > limits.seconds
                if late or progress.epoch % limits.score_every == 0 or progress.epoch == last:
                    self._note(loss, score)
                    progress.ended = self._reason_to_end(limits, last, late)
                if not progress.ended and time.perf_counter() - self._began > limits.pause_after:
                    return progress
        progress.ended = progress.ended or ("last epoch" if self._stepper else "closed form")
        if self._best:
            self.translator.restore(self._best)
        else:
            progress.best_epoch = progress.epoch
            self.translator.calibrate(self._examples)
        return progress

    def _note(self, loss: float | None, score: Callable[[Translator], float]) -> None:
        self.translator.calibrate(self._examples)
        value, progress = score(self.translator), self.progress
        if value > progress.best:
            progress.best_epoch = progress.epoch
            self._best = {name: value.detach().clone() for name, value in self.translator.named_parameters()}
            self._best["bank_offsets"] = self.translator.bank_offsets.clone()
        progress.curve.append({"epoch": progress.epoch, "loss": loss, "score": value})

    def _reason_to_end(self, limits: Limits, last: int, late: bool) -> str | None:
        progress = self.progress
        if progress.epoch == last:
            return "last epoch"
        if progress.epoch - progress.best_epoch >= self.translator.config["patience"]:
            return "no better score"
        if any(progress.epoch >= epoch and progress.best < bar for epoch, bar in limits.bars):
            return "pruned"
        return "time limit" if late else None

    def snapshot(self) -> bytes:
        assert self._stepper
        progress = torch.frombuffer(bytearray(json.dumps(asdict(self.progress)).encode()), dtype=torch.uint8)
        best = {f"best.{name}": tensor for name, tensor in self._best.items()}
        return to_bytes(self.translator.tensors() | self._stepper.tensors() | best | {"progress": progress})
