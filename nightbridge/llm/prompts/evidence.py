"""What the trials so far have shown, as lines of a prompt. All of it comes from the trials that the LLM may see."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from typing import Any

from nightbridge.db import schema
from nightbridge.db.record import Record
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.evaluation.intervals import Tally, paired_error, standard_error
from nightbridge.evaluation.metrics import is_fraction
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space, summary
from nightbridge.study.llm_settings import LLM
from nightbridge.text import one_line, percent

CURVE_POINTS = 5
_ALWAYS_NAMED = ("family", "variant")


def is_visible(trial: Trial, settings: LLM) -> bool:
    return not settings.blind or trial.arm == "agent" or trial.source in ("default", "earlier")


def measure(name: str, value: float | None) -> str:
    return percent(value) if is_fraction(name) or value is None else f"{value:.2f}"


class Evidence:
    """A trial is always shown against the same base, so that a line reads the same in every prompt."""

    def __init__(
        self, settings: LLM, record: Record, space: Space, trials: Iterable[Trial], folds: Mapping[int, Tally]
    ) -> None:
        """`folds` holds the cross-validated scores. Which trials have one depends on the baseline's too."""
        has_baseline = record.study.settings["baseline_share"] != 0
        self._folds = {} if settings.blind and has_baseline else folds
        self._record, self._space = record, space
        self.trials = [trial for trial in trials if trial.status in FINISHED and is_visible(trial, settings)]
        self.by_number = {trial.number: trial for trial in self.trials}
        self._complete = [trial for trial in self.trials if trial.status == "complete"]
        self._first_of: dict[str, Trial] = {}
        for trial in self._complete:
            self._first_of.setdefault(trial.config["family"], trial)
        self.proposals = record.rows(schema.proposals, schema.proposals.c.source == "llm")
        self._of_proposal = {trial.proposal: trial for trial in self.trials if trial.source == "llm"}
        self._bases = {row.id: row.base for row in self.proposals}
        self._results: dict[int, str] = {}

    def leaders(self, count: int) -> list[Trial]:
        """The best complete trials. A network that kept epoch 0 takes no place beside the ridge that it equals."""
        scores = {trial.score for trial in self._complete if not trial.is_ridge_in_effect}
        distinct = (trial for trial in self._complete if not (trial.is_ridge_in_effect and trial.score in scores))
        return nlargest(count, distinct, key=_merit)

    def best_by(self, parameter: str) -> dict[str, tuple[Trial, list[Trial]]]:
        """For each value of a parameter, its best trial and all of its trials. The best value comes first."""
        groups = defaultdict(list)
        for trial in self.trials:
            groups[trial.config[parameter]].append(trial)
        found = {value: (max(trials, key=_own_merit), trials) for value, trials in groups.items()}
        return dict(sorted(found.items(), key=lambda item: _own_merit(item[1][0]), reverse=True))

    def summary_by(self, parameter: str) -> list[str]:
        lines = []
        for value, (best, trials) in self.best_by(parameter).items():
            scores = [trial.score for trial in trials if trial.score is not None and not trial.is_ridge_in_effect]
            parts = [f"{len(trials)} trials", f"{statistics.median(trial.seconds for trial in trials):.2g} s each"]
            if scores:
                parts += [
                    f"best {percent(best.score)} (#{best.number})",
                    f"median {percent(statistics.median(scores))}",
                ]
            if ridges := sum(trial.is_ridge_in_effect for trial in trials):
                parts.append(f"{ridges} kept epoch 0 and are left out")
            if failed := sum(trial.status == "failed" for trial in trials):
                parts.append(f"{failed} failed")
            lines.append(f"{value}: {', '.join(parts)}")
        return lines

    def noise(self) -> str | None:
        """The standard error of the best score by itself."""
        tally = self._record.tally(best[0].number) if (best := self.leaders(1)) else None
        return percent(error) if tally and math.isfinite(error := standard_error(tally)) else None

    def base_of(self, trial: Trial) -> Trial | None:
        """What the LLM started from; otherwise the first trial of the same family, or else of the run."""
        chosen = self.by_number.get(self._bases.get(trial.proposal, -1))
        candidates = (chosen, self._first_of.get(trial.config["family"]), *self._complete[:1])
        return next((base for base in candidates if base and base is not trial and base.score is not None), None)

    def difference(self, trial: Trial, base: Trial | None) -> str:
        if base is None or base is trial or trial.score is None or base.score is None:
            return ""
        ours, theirs = self._record.tally(trial.number), self._record.tally(base.number)
        is_paired = ours and theirs and len(ours.hits) == len(theirs.hits)
        error = f" se {100 * paired_error(ours, theirs):.2f}" if ours and theirs and is_paired else ""
        return f" ({100 * (trial.score - base.score):+.2f}{error} vs #{base.number})"

    def settings(self, config: Config) -> str:
        """The values that are not the listed defaults."""
        is_searched = config["family"] in self._space.families
        listed = self._space.of_family(config["family"]) if is_searched else []
        defaults = {parameter.name: parameter.default for parameter in listed}
        named = [name for name in config if name in _ALWAYS_NAMED or config[name] != defaults.get(name)]
        return summary({name: config[name] for name in named if name != "version"})

    def row(self, trial: Trial) -> str:
        return f"{self.result(trial)} | {self.settings(trial.config)}"

    def own_row(self, proposal: Any, *, worded: bool) -> str:
        """What became of one row of `proposals`."""
        words = f' | "{one_line(proposal.hypothesis or "", 240)}"' if worded else ""
        if not (trial := self._of_proposal.get(proposal.id)):
            fate = f"{proposal.status}: {one_line(proposal.reason, 150)}" if proposal.reason else "no result yet"
            return f"- {fate}{f' | {self.settings(proposal.config)}' if proposal.config else ''}{words}"
        predicted = "" if proposal.predicted is None else f", predicted {percent(proposal.predicted)}"
        if base := self.by_number.get(proposal.base):
            changes = {name: value for name, value in trial.config.items() if base.config.get(name) != value}
            changes.pop("version", None)
            return f"{self.result(trial)}{predicted} | #{base.number} with {summary(changes)}{words}"
        return f"{self.result(trial)}{predicted} | {self.settings(trial.config)}{words}"

    def result(self, trial: Trial) -> str:
        if trial.number not in self._results:
            self._results[trial.number] = self._read_result(trial)
        return self._results[trial.number]

    def _read_result(self, trial: Trial) -> str:
        if trial.score is None:
            return f"#{trial.number} failed ({one_line(trial.error, 200)})"
        metrics = self._record.trial(trial.number).metrics
        parts = [f"#{trial.number} {100 * trial.score:.2f}{self.difference(trial, self.base_of(trial))}"]
        if trial.number in self._folds:
            parts.append(f"cv {100 * self._folds[trial.number].value:.2f}")
        if trial.is_ridge_in_effect:
            parts.append("KEPT EPOCH 0: only its ridge start")
        if trial.status == "pruned":
            parts.append("stopped early")
        if metrics.get("train_score") is not None:
            parts.append(f"train {percent(metrics['train_score'])}")
        if metrics.get("hubness") is not None:
            parts.append(f"hubness {measure('hubness', metrics['hubness'])}")
        parts.append(f"{trial.seconds:.2g} s")
        curve = self._record.curve(trial.number)
        if len(curve) > 1:
            shown = sorted({round(i * (len(curve) - 1) / (CURVE_POINTS - 1)) for i in range(CURVE_POINTS)})
            parts.append("by epoch " + " ".join(f"{curve[i]['epoch']}:{percent(curve[i]['score'])}" for i in shown))
        return ", ".join(parts)


def _merit(trial: Trial) -> tuple[float, int]:
    return -1 if trial.score is None else trial.score, -trial.number


def _own_merit(trial: Trial) -> tuple[bool, float, int]:
    """A score that a network merely inherited from its start comes last."""
    return trial.score is not None and not trial.is_ridge_in_effect, *_merit(trial)
