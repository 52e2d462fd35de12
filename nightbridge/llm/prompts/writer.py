"""The prompt, rebuilt from the database for each call and cut to a size that the number of trials does not change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightbridge.db.record import Record
from nightbridge.db.rows import Trial
from nightbridge.evaluation.intervals import Tally
from nightbridge.llm import parser
from nightbridge.llm.authoring import Submission
from nightbridge.llm.backends.interface import estimate_tokens
from nightbridge.llm.prompts import task
from nightbridge.llm.prompts.code import code_facts, family_rows
from nightbridge.llm.prompts.evidence import Evidence
from nightbridge.llm.prompts.short import short_prompt
from nightbridge.llm.prompts.templates import template
from nightbridge.llm.replies import NOTEBOOK_WORDS
from nightbridge.llm.sizes import SHORT_PROMPT
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space
from nightbridge.study.llm_settings import LLM
from nightbridge.text import one_line


@dataclass(frozen=True)
class Detail:
    """How much of each list a prompt holds."""

    own: int  # of the LLM's proposals, the latest
    worded: int  # of those, with their hypotheses
    others: int  # of each other list of trials
    explained: bool = True  # what parameters and figures mean


_FULLEST_FIRST = (
    *(Detail(own, 24, 10) for own in (1000, 400, 280, 200, 140)),
    *(Detail(100, 12, 8), Detail(70, 12, 6), Detail(45, 8, 5), Detail(30, 6, 4), Detail(16, 3, 3), Detail(8, 0, 2)),
    *(Detail(8, 0, 2, explained=False), Detail(3, 0, 1, explained=False), Detail(2, 0, 0, explained=False)),
)


class Prompter:
    """Writes the research prompt, or the short form where that cannot fit."""

    def __init__(
        self,
        settings: LLM,
        record: Record,
        space: Space,
        trials: Mapping[int, Trial],
        folds: Mapping[int, Tally] | None = None,
    ) -> None:
        self._folds = {} if folds is None else folds  # cross-validated scores, by trial
        self._settings, self._record, self._space, self._trials = settings, record, space, trials

    def write(
        self, tokens: int, count: int, suggestion: Config | None, rejected: Sequence[parser.Proposal] = ()
    ) -> tuple[str, dict[str, Any]]:
        """A prompt for `count` configurations, the fullest within `tokens`, and the schema of its reply."""
        evidence = Evidence(self._settings, self._record, self._space, self._trials.values(), self._folds)
        facts = self._common_facts(rejected)
        if tokens > SHORT_PROMPT:
            research = facts | self._research_facts(evidence, suggestion) | {"count": count, "code": None}
            for detail in _FULLEST_FIRST:
                text = self._render(evidence, detail, research)
                if estimate_tokens(text) <= tokens:
                    return text, parser.schema(task.changeable(self._space), None, count, terse=False)
        return short_prompt(evidence, self._space, tokens, count, **facts)

    def write_for_code(
        self, tokens: int, files_left: int, failed: Sequence[Submission], rejected: Sequence[parser.Proposal]
    ) -> str | None:
        """A prompt for new or repaired families, or None if the barest does not fit."""
        evidence = Evidence(self._settings, self._record, self._space, self._trials.values(), self._folds)
        facts = self._common_facts(rejected) | self._research_facts(evidence, None)
        facts |= {"count": min(self._settings.batch, files_left), "batch": self._settings.batch}
        for detail in _FULLEST_FIRST:
            sources = 1 + detail.others // 2
            code = code_facts(self._record, self._space, evidence, failed[: detail.others + 1], files_left, sources)
            text = self._render(evidence, detail, facts | {"code": code})
            if estimate_tokens(text) <= tokens:
                return text
        return None

    def _common_facts(self, rejected: Sequence[parser.Proposal]) -> dict[str, Any]:
        study = self._record.study
        return {
            "task": study.registration.task,
            "objective": study.objective,
            "notes": one_line(self._settings.notes, 2000),
            "rejected": [
                f'- "{one_line(each.hypothesis or "", 40)}": {one_line(each.reason, 300)}' for each in rejected
            ],
        }

    def _research_facts(self, evidence: Evidence, suggestion: Config | None) -> dict[str, Any]:
        best = self._record.trial(leaders[0].number) if (leaders := evidence.leaders(1)) else None
        return task.task_facts(self._record.study, self._space, best) | {
            "base": best.number if best else None,
            "noise": evidence.noise(),
            "finished": len(evidence.trials),
            "by_family": evidence.summary_by("family"),
            "by_variant": evidence.summary_by("variant"),
            "suggestion": evidence.settings(suggestion) if suggestion else None,
            "notebook": self._record.notebook(),
            "notebook_words": NOTEBOOK_WORDS,
            "budget_left": task.budget_left(self._record, len(self._trials)),
        }

    def _render(self, evidence: Evidence, detail: Detail, facts: dict[str, Any]) -> str:
        written = family_rows(self._record, self._space, evidence, detail.others)
        return template("research").render(
            **facts,
            parameters=task.parameter_lines(self._space, explained=detail.explained),
            tables={"Written families, with their own parameters": written} | _tables(evidence, detail),
            explained=detail.explained,
            summary_rows=4 + 6 * detail.others,
        )


def _tables(evidence: Evidence, detail: Detail) -> dict[str, list[str]]:
    """Each list of trials under its title. The leaders and the LLM's own proposals aside, a trial stands once."""
    leaders, own = evidence.leaders(max(1, detail.others)), evidence.proposals[-detail.own :]
    own_ids = {row.id for row in own}
    listed = {trial.number for trial in evidence.trials if trial.proposal in own_ids}
    listed |= {trial.number for trial in leaders}

    def rows(trials: Sequence[Trial], most: int) -> list[str]:
        new = list({trial.number: trial for trial in trials if trial.number not in listed}.values())
        new = new[max(0, len(new) - most) :]
        listed.update(trial.number for trial in new)
        return [evidence.row(trial) for trial in new]

    def of_source(*sources: str) -> list[Trial]:
        return [trial for trial in evidence.trials if trial.source in sources]

    bases = [evidence.by_number[row.base] for row in own if row.base in evidence.by_number]
    family_leaders = [best for best, _ in reversed(evidence.best_by("family").values())]
    left_out = len(evidence.proposals) - len(own)
    return {
        "The defaults": rows(of_source("default"), 2 * detail.others),
        "The user's own trials": rows(of_source("user"), 2 * detail.others),
        "The best of other families": rows(family_leaders, detail.others),
        "Other trials that you built on": rows(bases, detail.own),
        "The optimiser's latest": rows(of_source("optuna", "borrowed"), detail.others),
        "Failed": rows([trial for trial in evidence.trials if trial.status == "failed"], (detail.others + 2) // 3),
        "Your proposals, oldest first" + (f" ({left_out} earlier ones are left out)" if left_out else ""): [
            evidence.own_row(row, worded=len(own) - index <= detail.worded) for index, row in enumerate(own)
        ],
        "The leaders (at the end of a line, against the first)": [
            evidence.row(trial) + evidence.difference(trial, leaders[0]) for trial in leaders
        ],
    }
