"""What the search found, in the sentences that the terminal and the page share."""

from typing import TYPE_CHECKING

from nightbridge.db.rows import Trial
from nightbridge.evaluation.judge import verdict_of
from nightbridge.report.formatting import (
    amount,
    counted,
    listed,
    number,
    points,
    times,
    translator_share,
    with_interval,
)
from nightbridge.report.overview import Overview, translator_of

if TYPE_CHECKING:
    from nightbridge.llm.lineage import Lineage

ORIGINS = {
    "default": "is a default configuration",
    "llm": "was proposed by the LLM",
    "optuna": "was proposed by Optuna",
    "borrowed": "was proposed by Optuna, with some values taken from a leading trial",
    "random": "was drawn at random",
    "user": "was queued by hand",
    "earlier": "was a leader of an earlier run",
}


def family_label(trial: Trial) -> str:
    """The family as tables show it."""
    asked, kept = trial.config.get("family"), translator_of(trial)
    return kept if kept == asked else f"{kept} ({asked}, epoch 0)"


def model_name(trial: Trial) -> str:
    fused = ", fused with CLIP" if "fusion" in trial.config else ""
    return f"{family_label(trial)} on {trial.config.get('variant')}{fused}"


def untrained(trial: Trial) -> str:
    if translator_of(trial) == trial.config.get("family"):
        return ""
    return " No epoch beat the ridge solution that it started from, so that is what was kept."


def authorship(family: Lineage) -> str:
    author = "the LLM" if family.author == "llm" else "the user"
    said = f"{family.name}, version {family.version}, was written by {author}"
    if family.parent:
        said += f", from {family.parent}"
    if family.repairs:
        said += f", and repaired {times(family.repairs)}"
    return said + "."


def mark(view: Overview, trial: Trial) -> str:
    """`*` for the winner, and `=` for a finalist that cannot be told from it."""
    if view.is_winner(trial):
        return "*"
    return "=" if trial.number in view.tied else ""


def pool(view: Overview) -> str:
    videos, queries = view.study.facts["videos"]["val"], view.study.facts["shape"]["queries"]
    if view.study.registration.task == "moments":
        return f"{queries:,} sentences, each against the spans of its own video ({videos:,} videos)"
    return f"{queries:,} captions and {videos:,} videos"


def score_of(view: Overview, trial: Trial) -> str:
    name, alone = view.study.objective, trial.metrics.get("clip_alone")
    said = f"{name} {amount(name, trial.score)} on validation ({view.study.facts['videos']['val']:,} videos)"
    if alone is None or trial.score is None:
        return said
    return said + translator_share(trial.score, alone)


def against(view: Overview, trial: Trial | None = None) -> str | None:
    """The references that have the objective, each with the trial's lead over it."""
    name, said = view.study.objective, []
    for system, scores in view.study.reference_scores.items():
        value = scores.get(name)
        if value is None:
            continue
        lead = f" ({points(trial.score - value)})" if trial and trial.score is not None else ""
        said.append(f"{system} {amount(name, value)}{lead}")
    return ", ".join(said) + "." if said else None


def standing(view: Overview) -> str:
    """How the winner was chosen, and which leaders cannot be told from it."""
    if not view.winner:
        return "No trial is complete yet."
    if not view.confirmation:
        return f"Trial {view.winner.number} leads on validation; cross-validation has not confirmed it."
    finalists = counted(len(view.confirmation.finalists), "finalist")
    won = f"Trial {view.winner.number} won {view.confirmation.folds}-fold cross-validation of {finalists}"
    if not view.tied:
        return f"{won}; the others are clearly behind."
    return f"{won}; {'trials' if len(view.tied) > 1 else 'trial'} {listed(view.tied)} cannot be told apart from it."


def clip_alone(view: Overview) -> str:
    return f"clip_alone: {view.study.objective} of the same model without the translator."


def finalist_rows(view: Overview) -> list[list[str]]:
    """The cross-validation as a table, under a heading."""
    objective, shown = view.study.objective, view.objective_columns
    rows = [["finalist", *(f"{name}, validation" for name in shown), "cross-validation", "gap to the winner", ""]]
    for finalist in view.confirmation.finalists if view.confirmation else []:
        trial = view.record.trial(finalist["trial"])
        if view.is_winner(trial):
            gap, outcome = "", "winner"
        else:
            gap = with_interval(objective, finalist["behind"])
            outcome = "cannot be told apart" if finalist["tied"] else "behind"
        scores = [number(name, trial.metrics.get(name)) for name in shown]
        rows.append([f"{trial.number}: {model_name(trial)}", *scores, with_interval(objective, finalist), gap, outcome])
    return rows


def thresholds(view: Overview) -> str:
    return ", ".join(f"{name} >= {amount(name, value)}" for name, value in view.study.thresholds.items())


def judgement(view: Overview) -> str:
    if view.verdict:
        weights = ", after a refit on the training and validation videos" if view.verdict.get("refit") else ""
        return f"{verdict_of(view.verdict)} on the test split, opened {times(view.openings)}{weights}."
    return f"not judged. {seal(view)}"


def seal(view: Overview) -> str:
    if not view.openings:
        return "The test split is still sealed."
    said = f"The test split has been opened {times(view.openings)} before"
    if not view.opened_trials:
        return f"{said}, outside this run."
    return f"{said}; in this run for trial {listed(dict.fromkeys(view.opened_trials))}."
