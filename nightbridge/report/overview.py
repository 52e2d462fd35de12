"""Where a run stands. The terminal and the page say it in the same sentences, which come from here."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from nightbridge.db import schema
from nightbridge.db.record import Record, T
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.report.formatting import (
    amount,
    command,
    counted,
    dollars,
    listed,
    number,
    points,
    times,
    translator_share,
    with_interval,
)
from nightbridge.report.verdict import verdict_of
from nightbridge.text import duration, one_line

STOPS = {
    "time": "The time budget was used up.",
    "trials": "The budget of trials was used up.",
    "exhausted": "No untried configuration was left.",
    "interrupted": "It was interrupted.",
    "failures": "Too many trials failed in a row.",
    "disk full": "The disk was full.",
    "error": "An error ended it.",
}
PLANNED_STOPS = ("time", "trials", "exhausted")


def model_name(trial: Trial) -> str:
    fused = ", fused with CLIP" if "fusion" in trial.config else ""
    return f"{trial.config.get('family')} on {trial.config.get('variant')}{fused}"


def with_companions(measures: Sequence[str]) -> list[str]:
    """Each measure once, and a cosine beside that of a constant prediction."""
    pairs = ((name, "cosine_constant" if name == "cosine" else name) for name in measures)
    return list(dict.fromkeys(name for pair in pairs for name in pair))


def untrained(trial: Trial) -> str:
    """A trained family's name would mislead where the kept weights are those that it started from."""
    is_start = trial.status == "complete" and trial.config.get("start") == "ridge" and trial.best_epoch == 0
    return " No epoch beat the ridge solution that it started from, so that is what was kept." if is_start else ""


class Overview:
    """One look at a run: each fact is read once, when first asked for."""

    def __init__(self, record: Record, run: Path | None = None) -> None:
        """`run` is the folder as commands should name it."""
        self.record, self.study, self.run = record, record.study, run or record.folder.path
        locked = record.folder.is_alive()  # before the launch is read, or a run that ends meanwhile would look dead
        self.launch = record.last(schema.launches)
        self.stop_reason: str | None = self.launch.stop_reason if self.launch else None
        self.state = "stopped" if self.stop_reason else "running" if locked else "dead"
        self.alive = self.state == "running"
        self.confirmation = record.confirmation()
        self.winner = record.winner()

    @cached_property
    def counts(self) -> dict[str, int]:
        found = self.record.counts()
        running = found.get("running", 0) if self.alive else 0
        counts = {status: found.get(status, 0) for status in FINISHED}
        return counts | {"running": running, "interrupted": sum(found.values()) - sum(counts.values()) - running}

    @property
    def finished(self) -> int:
        return sum(self.counts[status] for status in FINISHED)

    @cached_property
    def verdict(self) -> dict[str, Any] | None:
        found = self.record.verdict(self.winner) if self.winner else None
        return found and found | {"openings": len(self.openings)}

    @cached_property
    def openings(self) -> Sequence[Row[Any]]:
        return self.record.fetch(select(schema.verdicts.c.trial))

    @cached_property
    def tied(self) -> list[int]:
        """The finalists that cross-validation cannot tell from the winner."""
        found = self.confirmation
        return [f["trial"] for f in found.finalists if f["tied"] and f["trial"] != found.trial] if found else []

    @cached_property
    def notes(self) -> list[str]:
        """What must be said wherever validation scores appear."""
        return [*self.study.facts["notes"], *filter(None, [self.study.pool_note])]

    @cached_property
    def objective(self) -> list[str]:
        """The objective's columns in a table. A fused score never stands without CLIP's own."""
        return [self.study.objective, *(["clip_alone"] if self.study.facts["shape"]["fused"] else [])]

    @cached_property
    def measures(self) -> list[str]:
        """The measures that tables show."""
        return with_companions([*self.objective, *self.study.headline])

    @cached_property
    def last_failure(self) -> Trial | None:
        return next(iter(self.record.trials(T.status == "failed", order=[T.number.desc()], limit=1)), None)

    def _count(self, by: ColumnElement[str], *where: ColumnElement[bool]) -> dict[str, int]:
        query = select(by.label("name"), func.count().label("rows")).where(*where).group_by(by)
        return {row.name: row.rows for row in self.record.fetch(query)}

    @cached_property
    def llm(self) -> dict[str, Any] | None:
        """What became of the LLM's calls and proposals; None if the run never had one."""
        record, calls, proposals = self.record, schema.calls.c, schema.proposals.c
        settings = self.study.settings["llm"] or {}
        by_status = self._count(calls.status)
        if not settings and not by_status:
            return None
        latest = record.last(schema.calls, calls.status != "pending")
        trouble = record.last(schema.calls, calls.error.is_not(None))
        proposed = self._count(proposals.status, proposals.source == "llm")
        turns = self._count(T.source, T.arm == "agent", T.status.in_(FINISHED))
        return {
            "model": settings.get("model") or (latest.model if latest else None),
            "max_usd": settings.get("max_usd"),
            "max_tokens": settings.get("max_tokens"),
            "calls": dict.fromkeys(("ok", "error", "lost", "pending"), 0) | by_status,
            "proposals": dict.fromkeys(("run", "waiting", "invalid", "repeated"), 0) | proposed,
            "trials": turns.get("llm", 0),
            "agent_trials": sum(turns.values()),
            "failing": bool(latest and latest.status == "error"),
            "last_error": trouble.error if trouble else None,
        }

    def why(self) -> str:
        if self.alive:
            return "The search is still running."
        if not self.stop_reason or not self.launch:
            return "The search was killed, or its machine went down. Every finished trial is kept."
        if self.stop_reason == "interrupted" and (cause := self.launch.stop_detail):
            return f"It was interrupted by {'Ctrl-C' if cause == 'SIGINT' else one_line(cause)}."
        return f"{STOPS.get(self.stop_reason, self.stop_reason)} {one_line(self.launch.stop_detail or '', 600)}".strip()

    def time_used(self) -> str:
        return f"{duration(self.record.elapsed())} of {duration(self.study.settings['budget']['time'])}"

    def trials_done(self) -> str:
        limit = self.study.settings["budget"]["trials"]
        done = f"{self.finished:,} of {counted(limit, 'trial')}" if limit else counted(self.finished, "trial")
        parts = [(status in FINISHED, f"{count:,} {status}") for status, count in self.counts.items() if count]
        ended, others = (", ".join(text for kind, text in parts if kind == wanted) for wanted in (True, False))
        return done + (f" ({ended})" if ended else "") + (f" and {others}" if others else "")

    def spent(self) -> str:
        if not self.llm:
            return "No LLM was used."
        spend, max_tokens, max_usd = self.record.spend(), self.llm["max_tokens"], self.llm["max_usd"]
        tokens = (
            f"{spend.tokens:,}{f' of {max_tokens:,}' if max_tokens else ''} tokens in {counted(spend.calls, 'call')}"
        )
        if spend.usd is None:
            return f"{tokens}{'; the model has no known price' if spend.calls else ''}."
        return f"{dollars(spend.usd)}{f' of {dollars(max_usd)}' if max_usd else ''}; {tokens}."

    def llm_turns(self) -> str | None:
        if not (llm := self.llm):
            return None
        arm = counted(llm["agent_trials"], "trial")
        refused = llm["proposals"]["invalid"], llm["proposals"]["repeated"]
        return f"{one_line(llm['model'])} proposed {llm['trials']:,} of the agent arm's {arm}" + (
            "; {:,} further proposals were invalid and {:,} repeated.".format(*refused) if any(refused) else "."
        )

    def llm_trouble(self) -> str | None:
        if not (llm := self.llm) or not (llm["last_error"] or llm["calls"]["lost"]):
            return None
        calls, said = llm["calls"], []
        if calls["error"]:
            said.append(f"{calls['error']:,} of {counted(sum(calls.values()), 'LLM call')} failed")
            said[0] += ", and the latest is one of them: Optuna fills in." if llm["failing"] else "."
        if calls["lost"]:
            said.append(f"{counted(calls['lost'], 'call')} went unanswered when the search stopped.")
        if llm["last_error"]:
            said.append(f"Last problem: {one_line(llm['last_error'], 400)}")
        return " ".join(said)

    def pool(self) -> str:
        videos, queries = self.study.facts["videos"]["val"], self.study.facts["shape"]["queries"]
        if self.study.registration.task == "moments":
            return f"{queries:,} sentences, each against the spans of its own video ({videos:,} videos)"
        return f"{queries:,} captions and {videos:,} videos"

    def score_of(self, trial: Trial) -> str:
        name, alone = self.study.objective, trial.metrics.get("clip_alone")
        said = f"{name} {amount(name, trial.score)} on validation ({self.study.facts['videos']['val']:,} videos)"
        if alone is None or trial.score is None:
            return said
        return said + translator_share(trial.score, alone)

    def against(self, trial: Trial | None = None) -> str | None:
        """The references' scores, each with the trial's lead over it."""
        name, score = self.study.objective, trial.score if trial else None
        found = {system: scores.get(name) for system, scores in self.study.reference_scores.items()}
        said = [
            f"{system} {amount(name, value)}" + ("" if score is None else f" ({points(score - value)})")
            for system, value in found.items()
            if value is not None
        ]
        return ", ".join(said) + "." if said else None

    def standing(self) -> str:
        """How the winner was chosen, and which leaders cannot be told from it."""
        if not self.winner:
            return "No trial is complete yet."
        if not self.confirmation:
            return f"Trial {self.winner.number} leads on validation; cross-validation has not confirmed it."
        ties = f"trial{'s' * (len(self.tied) > 1)} {listed(self.tied)}" if self.tied else ""
        return (
            f"Trial {self.winner.number} won {self.confirmation.folds}-fold cross-validation of "
            f"{counted(len(self.confirmation.finalists), 'finalist')}; "
            + (f"{ties} cannot be told apart from it." if ties else "the others are clearly behind.")
        )

    def clip_alone(self) -> str:
        return f"clip_alone: {self.study.objective} of CLIP's frames without the translator, with the same query bank."

    def examples(self) -> list[dict[str, Any]]:
        """The queries that the winner answers best and worst."""
        kept = schema.checkpoints
        row = self.record.last(kept, kept.c.trial == self.winner.number) if self.winner else None
        return row.examples if row else []

    def finalist_rows(self) -> list[list[str]]:
        """The cross-validation as a table, under a heading."""
        name, shown = self.study.objective, self.objective
        rows = [["finalist", *(f"{each}, validation" for each in shown), "cross-validation", "gap to the winner", ""]]
        for found in self.confirmation.finalists if self.confirmation else []:
            trial, won = self.record.trial(found["trial"]), len(rows) == 1
            rows.append(
                [
                    f"{trial.number}: {model_name(trial)}",
                    *(number(each, trial.metrics.get(each)) for each in shown),
                    with_interval(name, found),
                    "" if won else with_interval(name, found["behind"]),
                    "winner" if won else "cannot be told apart" if found["tied"] else "behind",
                ]
            )
        return rows

    def wanted(self) -> str:
        return ", ".join(f"{name} >= {amount(name, value)}" for name, value in self.study.thresholds.items())

    def judgement(self) -> str:
        if self.verdict:
            return f"{verdict_of(self.verdict)} on the test split, opened {times(len(self.openings))}."
        return f"not judged. {self.seal()}"

    def seal(self) -> str:
        if not self.openings:
            return "The test split is still sealed."
        trials = listed(dict.fromkeys(row.trial for row in self.openings))
        return f"The test split has been opened {times(len(self.openings))} before, for trial {trials}."

    def next_command(self) -> str:
        if self.alive:
            return command("leaderboard", self.run, "--follow")
        if self.last_failure and (
            self.stop_reason == "failures" or (self.stop_reason in PLANNED_STOPS and not self.winner)
        ):
            return command("show", self.run, self.last_failure.number)
        if self.stop_reason not in PLANNED_STOPS:
            return command("resume", self.run)
        if not self.winner:
            return command("resume", self.run, "--time", f"{2 * self.study.settings['budget']['time'] + 60:.0f}s")
        return command("export", self.run, "-o", "model") if self.verdict else command("verdict", self.run)
