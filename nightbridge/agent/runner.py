"""One trial's life: recorded as running, sent to a worker, paused, tried again if lost, and recorded as ended."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nightbridge.agent.clock import Clock
from nightbridge.agent.history import History
from nightbridge.agent.proposers.tpe import Suggestion
from nightbridge.agent.pruning import Pruner
from nightbridge.db import schema
from nightbridge.db.checkpoints import Checkpoints
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.search_space import cost
from nightbridge.search_space.shape import DataShape
from nightbridge.study.settings import Settings
from nightbridge.workers.interface import Message
from nightbridge.workers.pool import Pool

MAX_CRASHES = 2  # of the workers that run one trial; the first may be no fault of its own
log = logging.getLogger("nightbridge")


def deadline(seconds: float) -> float:
    """When a job that should end within `seconds` is given up. A trial can end only between epochs."""
    return 1.5 * seconds + 10


class Runner:
    def __init__(
        self,
        writer: Writer,
        settings: Settings,
        history: History,
        pool: Pool,
        clock: Clock,
        ended: Callable[[Trial], None],
    ) -> None:
        self._writer, self._settings, self._history, self._pool = writer, settings, history, pool
        self._clock, self._ended = clock, ended
        self._shape = DataShape(**writer.study.facts["shape"])
        self._pruner = Pruner(writer, history.trials)
        self._checkpoints = Checkpoints(writer, settings.checkpoints.count, settings.checkpoints.size)
        self.waiting = deque(trial for trial in history.trials.values() if trial.status == "queued")
        self._tidy()

    def create(self, arm: str, suggestion: Suggestion) -> Trial:
        number, seed = len(self._history.trials), self._settings.seed
        trial = Trial(number, "running", arm, suggestion.source, suggestion.config, seed, proposal=suggestion.proposal)
        with self._writer.transaction():
            self._writer.save_trial(trial)
            if trial.proposal is not None:
                self._writer.change(schema.proposals, schema.proposals.c.id == trial.proposal, status="run")
        self._history.begin(trial)
        return trial

    def send(self, trial: Trial, seconds_left: float) -> None:
        """Start it, or carry on from its snapshot. It is to end within `seconds_left`, where the search ends."""
        config, snapshot = trial.config, None
        if (needed := cost.memory(config, self._shape)) > self._pool.memory:
            sizes = f"it needs about {needed / 1e9:.1f} GB, and a worker has {self._pool.memory / 1e9:.1f} GB"
            return self._answered(trial, {"error": f"refused before running: {sizes}"})
        if trial.status == "queued" or trial.seconds or trial.crashes:
            trial.status, snapshot = "running", self._writer.checkpoint(trial.number, "snapshot")
            self._writer.save_trial(trial)
        allowed = max(0, self._settings.budget.for_one_trial - trial.seconds)
        limits = {"seconds": min(allowed, seconds_left), "pause_after": self._settings.checkpoints.every}
        if "epochs" in config:
            limits |= {"score_every": cost.scoring_interval(config, self._shape), "bars": self._pruner.bars(trial)}  # type: ignore[dict-item]
        job = {"kind": "trial", "config": config, "seed": trial.seed, "limits": limits, "snapshot": snapshot}
        self._pool.submit(
            job | {"keep_above": self._worth_keeping(trial)}, deadline(allowed), partial(self._answered, trial)
        )

    def _worth_keeping(self, trial: Trial) -> float | None:
        """The score above which a trial's weights could be kept, for its rank or as a finalist."""
        finalists = self._history.finalists(self._settings.confirmation.finalists)
        leader, floor = self._history.family_leaders.get(trial.config["family"]), self._checkpoints.floor
        if floor is None or leader is None or not finalists:
            return floor
        last = self._history.leaders[len(finalists) - 1]
        return min(floor, last.score or 0, max(leader.score or 0, finalists[-1].score or 0))

    def _answered(self, trial: Trial, answer: Message) -> None:
        trial.seconds += answer.get("seconds", 0)
        trial.crashes += answer.get("lost", False)
        if "snapshot" in answer or (answer.get("lost") and trial.crashes < MAX_CRASHES):
            with self._writer.transaction():
                self._writer.save_trial(trial, answer.get("curve"))
                if "snapshot" in answer:
                    self._checkpoints.save(trial, "snapshot", answer["snapshot"], answer["sha256"], [])
            if "snapshot" in answer:
                self._tidy()
            else:
                log.warning(f"Trial {trial.number} runs again: {answer['error']}.")
            self.waiting.appendleft(trial)
        else:
            self._finish(trial, answer)

    def _finish(self, trial: Trial, answer: Message) -> None:
        trial.clock, trial.error, metrics = self._clock.elapsed, answer.get("error"), answer.get("metrics", {})
        trial.status = "failed" if trial.error else "pruned" if answer["ended"] == "pruned" else "complete"
        trial.work = cost.work(trial.config, self._shape, answer.get("epoch"))
        if not trial.error:
            trial.score = metrics[self._writer.study.objective]
            trial.best_epoch, trial.ended = answer["best_epoch"], answer["ended"]
        had_snapshot = trial.seconds > answer.get("seconds", 0)
        with self._writer.transaction():
            self._writer.save_trial(replace(trial, metrics=metrics), answer.get("curve"))
            if "weights" in answer:
                self._checkpoints.save(trial, "best", answer["weights"], answer["sha256"], answer["examples"])
            elif had_snapshot:
                self._checkpoints.forget(trial.number)
        self._history.end(trial)
        self._pruner.learn(trial, answer.get("curve", ()))
        if "weights" in answer or had_snapshot:
            self._tidy()
        self._ended(trial)

    def _tidy(self) -> None:
        """Keep the leader, the finalists, and whatever was confirmed last or judged."""
        finalists = self._history.finalists(max(1, self._settings.confirmation.finalists))
        decided = [self._writer.last(schema.confirmations), *self._writer.rows(schema.verdicts)]
        self._checkpoints.tidy({trial.number for trial in finalists} | {row.trial for row in decided if row})
