"""Fitting an ablation's cells over seeds and folds. Its fits have a table of their own, so none can win the search."""

from collections import Counter, deque
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from nightbridge.agent.ablation_cells import Cell, Design
from nightbridge.agent.runner import MAX_CRASHES
from nightbridge.db import schema
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer
from nightbridge.evaluation.intervals import Tally, difference
from nightbridge.evaluation.learning_curve import gain_from_twice
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space, key_of
from nightbridge.workers import messages
from nightbridge.workers.messages import Failed, FamilySource, Finished, Fold, FoldTally

Job = messages.Trial | Fold
NO_WEIGHTS = 2.0  # as `keep_above`: no score is that high
ON_VALIDATION = 0  # as `folds` in the table: the fit that chose a network's epoch


def _key(fit: Any) -> Hashable:
    """Equal for a Fold job and its row."""
    return key_of(fit.config), fit.share, fit.seed, fit.epochs, fit.fold, fit.folds


def _cell_of(job: Job) -> tuple[str, float]:
    return key_of(job.config), job.share if isinstance(job, Fold) else 1.0


class Ablation:
    """Hands out jobs and takes their results. Each is recorded as it ends, so nothing is fitted twice.

    A changed network first chooses its epoch on validation, as the winner did, but is never pruned. The folds then
    train for that many epochs, without looking at their held-out videos.
    """

    def __init__(
        self, writer: Writer, space: Space, trial: Trial, designs: Sequence[Design], seeds: int, folds: int
    ) -> None:
        self._writer, self._trial, self._seeds, self._folds = writer, trial, seeds, folds
        self._space, self._designs = space, designs
        self._cells = [cell for design in designs for cell in (design.base, *design.cells)]
        self._epochs = {key_of(trial.config): trial.best_epoch or 0}  # by configuration
        self._fits: dict[Hashable, tuple[Tally, int]] = {}  # with the number of videos that trained
        self._errors: dict[Hashable, str] = {}  # by configuration and share
        self._crashes: Counter[Hashable] = Counter()
        fits = schema.ablation_fits
        for row in writer.rows(fits, fits.c.trial == trial.number, fits.c.error.is_(None)):
            if row.folds == ON_VALIDATION:
                self._epochs[key_of(row.config)] = row.epochs
            else:
                self._fits[_key(row)] = Tally(np.array(row.hits), np.array(row.counts)), row.videos
        configs = {key_of(cell.config): cell.config for cell in self._cells}
        self._epochs |= {key: 0 for key, config in configs.items() if not space.family_of(config).is_network}
        unchosen = [config for key, config in configs.items() if key not in self._epochs]
        self._waiting: deque[Job] = deque(
            messages.Trial(trial.number, config, trial.seed, keep_above=NO_WEIGHTS, source=self._source(config))
            for config in unchosen
        )
        self._choosing = len(unchosen)
        self.total = self._choosing + len(self._missing_folds())  # jobs
        if not self._choosing:
            self._waiting.extend(self._missing_folds())

    def next_job(self) -> Job | None:
        """None while nothing can be sent. Once that is so with no job out, the ablation is done."""
        return self._waiting.popleft() if self._waiting else None

    def record(self, job: messages.Job, result: messages.Result) -> bool:
        """Returns whether the job is over, and will not be sent again."""
        assert isinstance(job, Job)
        cell = _cell_of(job)
        if isinstance(result, Failed) and result.lost:
            self._crashes[cell] += 1
            if self._crashes[cell] < MAX_CRASHES:
                self._waiting.append(job)
                return False
        row: dict[str, Any] = {"config": job.config, "share": cell[1], "seed": job.seed, "seconds": result.seconds}
        if isinstance(job, Fold):
            row |= {"fold": job.fold, "folds": job.folds, "epochs": job.epochs}
        else:
            row |= {"fold": 0, "folds": ON_VALIDATION}
        match result:
            case FoldTally():
                row |= {"hits": result.hits, "counts": result.counts, "videos": result.videos}
                self._fits[_key(job)] = Tally(np.array(result.hits), np.array(result.counts)), result.videos
            case Finished():
                row["epochs"] = self._epochs[key_of(job.config)] = result.best_epoch
            case Failed():
                row["error"] = self._errors[cell] = result.error
                self._waiting = deque(other for other in self._waiting if _cell_of(other) != cell)
        self._writer.add(schema.ablation_fits, trial=self._trial.number, **row)
        if isinstance(job, messages.Trial):
            self._choosing -= 1
            if not self._choosing:
                self._waiting.extend(self._missing_folds())
        return True

    def finish(self) -> list[dict[str, Any]]:
        """Record and return the result of each design whose base and some other cell were fitted."""
        table, results = schema.ablations, []
        for design in self._designs:
            if not (result := self._result(design)):
                continue
            results.append(result)
            latest = self._writer.last(table, table.c.trial == self._trial.number, table.c.kind == design.kind)
            if latest is None or latest.result != result:
                self._writer.add(table, trial=self._trial.number, kind=design.kind, result=result)
        return results

    def error(self, cell: Cell) -> str | None:
        return self._errors.get((key_of(cell.config), cell.share))

    def _source(self, config: Config) -> FamilySource | None:
        return FamilySource.of(self._space.family_of(config))

    def _jobs(self, cell: Cell) -> list[Fold]:
        """Seed by seed, each with all its folds. The first seed's are those of the search's own cross-validation."""
        epochs, source = self._epochs.get(key_of(cell.config), 0), self._source(cell.config)
        jobs = []
        for place in range(self._seeds * self._folds):
            seed, fold = self._trial.seed + 1 + place, place % self._folds
            jobs.append(
                Fold(self._trial.number, cell.config, seed, epochs, fold, self._folds, cell.share, source=source)
            )
        return jobs

    def _missing_folds(self) -> list[Fold]:
        """Fold by fold, since a worker keeps the statistics of one training set at a time."""
        jobs = {_key(job): job for cell in self._cells if not self.error(cell) for job in self._jobs(cell)}
        missing = [job for key, job in jobs.items() if key not in self._fits]
        return sorted(missing, key=lambda job: (job.fold, job.share))

    def _measured(self, cell: Cell) -> tuple[list[Tally], int] | None:
        """Each seed's tally over all folds, and the videos that trained in a fold. None unless every fit is there."""
        keys = [_key(job) for job in self._jobs(cell)]
        if self.error(cell) or not all(key in self._fits for key in keys):
            return None
        tallies, videos = zip(*(self._fits[key] for key in keys), strict=True)
        by_seed = [Tally.joined(tallies[start : start + self._folds]) for start in range(0, len(keys), self._folds)]
        return by_seed, round(float(np.mean(videos)))

    def _row(self, cell: Cell, base: Tally) -> dict[str, Any]:
        by_seed, videos = self._measured(cell) or ([], None)
        own = _mean(by_seed) if by_seed else None
        is_network = self._space.family_of(cell.config).is_network
        epochs = self._epochs.get(key_of(cell.config)) if is_network else None
        return {
            "change": cell.change,
            "score": own.value if own else None,
            "difference": difference(own, base) if own else None,
            "base_score": base.value,
            "seed_scores": [tally.value for tally in by_seed],
            "videos": videos,
            "part": cell.part,
            "epochs": epochs,
            "kept_ridge": epochs == 0 and cell.config.get("start") == "ridge",
            "ignored": [name for name in cell.change if name not in cell.config and cell.share == 1],
            "error": self.error(cell),
        }

    def _result(self, design: Design) -> dict[str, Any] | None:
        if not (measured := self._measured(design.base)):
            return None
        base, videos = _mean(measured[0]), measured[1]
        every = [self._row(cell, base) for cell in design.cells]
        rows = [row for row in every if row["difference"] or row["error"]]
        if design.cells and not rows:
            return None
        by_size = {row["videos"]: row["score"] for row in rows if row["difference"]} | {videos: base.value}
        return {
            "kind": design.kind,
            "trial": self._trial.number,
            "objective": self._writer.study.objective,
            "seeds": self._seeds,
            "folds": self._folds,
            "score": base.value,
            "videos": videos,
            "axes": design.axes,
            "rows": rows,
            "skipped": design.skipped + [row["part"] for row in every if row["part"] and row not in rows],
            "twice": gain_from_twice(by_size) if design.kind == "curve" else None,
        }


def _mean(by_seed: Sequence[Tally]) -> Tally:
    """Seeds score the same groups, so they are averaged within each group, and never counted as more groups."""
    return Tally(np.mean([tally.hits for tally in by_seed], axis=0), by_seed[0].counts)
