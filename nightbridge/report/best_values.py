"""Which values did best in the search. The search chose what to try, so unlike an ablation this shows no cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nightbridge.db.rows import Trial
from nightbridge.report.overview import translator_of
from nightbridge.search_space.parameter import spelled

LEADERS = 10
FEWEST_TRIALS = 2 * LEADERS  # of a family; with fewer, its leaders are just what was tried


@dataclass(frozen=True)
class Best:
    """The best complete trial among those with one value of a parameter."""

    value: str
    trial: Trial
    among: int


def best_of_each(name: str, best_first: Sequence[Trial]) -> list[Best]:
    """A network that kept epoch 0 counts as a ridge, and for no loss."""
    by_value = defaultdict(list)
    for trial in best_first:
        if name == "family":
            by_value[translator_of(trial)].append(trial)
        elif name in trial.config and not (name == "loss" and trial.is_ridge_in_effect):
            by_value[spelled(trial.config[name])].append(trial)
    return [Best(value, trials[0], len(trials)) for value, trials in by_value.items()]


def _spread(values: Sequence[Any]) -> str:
    if not values:
        return "-"
    if any(isinstance(value, str | bool) for value in values):
        return ", ".join(f"{spelled(value)} ({count})" for value, count in Counter(values).most_common(3))
    low, high = min(values), max(values)
    return spelled(low) if low == high else f"{spelled(low)} to {spelled(high)}"


def leader_rows(winner: Trial, best_first: Sequence[Trial]) -> list[list[str]]:
    """Under a heading, each of the winner's parameters that varied, with its values among the leaders of its family."""
    family = [trial for trial in best_first if trial.config["family"] == winner.config["family"]]
    if len(family) < FEWEST_TRIALS:
        return []
    rows = [["parameter", f"trial {winner.number}", f"the best {LEADERS}", f"all {len(family):,}"]]
    for name, own in winner.config.items():
        tried = [trial.config[name] for trial in family if name in trial.config]
        leading = [trial.config[name] for trial in family[:LEADERS] if name in trial.config]
        if len(set(tried)) > 1:
            rows.append([name, spelled(own), _spread(leading), _spread(tried)])
    return rows
