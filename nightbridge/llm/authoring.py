"""The families that the LLM writes: taking them in, their first trials, and repairs. Their code is only parsed here."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from nightbridge.db import schema
from nightbridge.db.rows import FINISHED, Trial
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.llm.parser import MAX_HYPOTHESIS, Proposal, ProposalParser
from nightbridge.llm.prompts.evidence import is_visible
from nightbridge.llm.replies import Draft
from nightbridge.search_space.family_file import built_in_families, read_family
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space
from nightbridge.study.llm_settings import LLM
from nightbridge.text import one_line, printable

MAX_REPAIRS = 2  # of one file, one after the other
MAX_TRIES = 4  # trials that a file may ask for
log = logging.getLogger("nightbridge")


@dataclass
class Submission:
    """A file that was handed in, until it has run or has been sent back."""

    name: str
    source: str
    repairs: int  # that led to it
    error: str | None = None


class Authoring:
    """Every file gets a name of its own, so a name has one version and a result is never another file's."""

    def __init__(
        self, settings: LLM, writer: Writer, space: Space, trials: Mapping[int, Trial], parser: ProposalParser
    ) -> None:
        self._settings, self._writer, self._space, self._trials, self._parser = settings, writer, space, trials, parser
        rows = writer.rows(schema.families)
        self._names = {"clip", *built_in_families(), *(row.name for row in rows)}
        self._written = {row.name: row.version for row in rows if row.author == "llm"}
        self._first_trials: dict[str, Trial] = {}
        self._counted = 0
        self._open: list[Submission] = []
        self._sent_back: list[Submission] = []

    @property
    def files_left(self) -> int:
        return max(0, self._settings.max_families - len(self._written)) if self._settings.code else 0

    def is_held(self, config: Config) -> bool:
        """A file's further trials wait for its first, so that a broken file costs one trial."""
        first = self._first_trial(config["family"])
        return first is not None and first.status not in FINISHED

    def is_broken(self, config: Config) -> bool:
        first = self._first_trial(config["family"])
        return first is not None and first.status == "failed"

    def to_repair(self) -> list[Submission]:
        """The files that failed and may be sent back, with their errors. They stay so until a reply comes."""
        for submission in list(self._open):
            first = self._first_trial(submission.name)
            if submission.error or (first and first.status in FINISHED):
                self._open.remove(submission)
                submission.error = submission.error or (first.error if first else None)
                if submission.error and submission.repairs < MAX_REPAIRS:
                    self._sent_back.append(submission)
        return self._sent_back if self.files_left else []

    def take_in(self, call: int, drafts: list[Draft], *, is_repair: bool) -> list[Proposal]:
        """Store each file that can be read, and return the proposals for its first trials."""
        repairs = 0
        if is_repair:
            repairs = 1 + max((submission.repairs for submission in self._sent_back), default=0)
            self._sent_back = []
        found = []
        for draft in drafts[: self._settings.batch if self._settings.code else 0]:
            try:
                found += self._first_proposals(draft, *self._store(call, draft, repairs))
            except InputError as error:
                hypothesis = one_line(draft.hypothesis, MAX_HYPOTHESIS)
                found.append(Proposal("invalid", hypothesis=hypothesis, reason=one_line(error, 400)))
        return found

    def _store(self, call: int, draft: Draft, repairs: int) -> tuple[str, str | None]:
        """The new family's name, and its parent's."""
        if not self.files_left:
            raise InputError(f"no more than {self._settings.max_families} families may be written; tune those.")
        wanted, source = _plain_name(draft.name), printable(draft.source)
        candidates = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        name = next(candidate for candidate in candidates if candidate not in self._names)
        try:
            family = read_family(name, source, "llm")
        except InputError as error:
            self._open.append(Submission(name, source, repairs, str(error)))
            raise
        if twin := next((other for other, version in self._written.items() if version == family.version), None):
            raise InputError(f"this file was handed in before, as {twin}.")
        parent = next((each for each in (_plain_name(draft.parent), wanted) if each in self._space.families), None)
        origin = {"parent": parent, "parent_version": self._space.family(parent).version if parent else None}
        hypothesis = one_line(draft.hypothesis, MAX_HYPOTHESIS)
        self._writer.save_family(name, source, "llm", **origin, hypothesis=hypothesis, call=call, repairs=repairs)
        self._space.add(family)
        self._names.add(name)
        self._written[name] = family.version
        self._open.append(Submission(name, source, repairs))
        log.info(f"The LLM wrote the family {name}{f', from {parent}' if parent else ''}.")
        return name, parent

    def _first_proposals(self, draft: Draft, name: str, parent: str | None) -> list[Proposal]:
        """One for each `Try`. If none is valid, the file still runs with its defaults."""
        base = self._base(draft, parent)

        def proposed(changes: object) -> dict[str, object]:
            named = [changes, {"family": name}]
            return {"hypothesis": draft.hypothesis, "base": base, "changes": named, "predicted": draft.predicted}

        found = self._parser.read(map(proposed, draft.tries[:MAX_TRIES]))
        if not any(proposal.status == "waiting" for proposal in found):
            found += self._parser.read([proposed({})])
        return found

    def _base(self, draft: Draft, parent: str | None) -> int | None:
        """The trial that was named; otherwise the parent's best, or the leader."""
        visible = {number: trial for number, trial in self._trials.items() if is_visible(trial, self._settings)}
        if draft.base and int(draft.base) in visible:
            return int(draft.base)
        complete = [trial for trial in visible.values() if trial.status == "complete"]
        best = max(complete, key=lambda trial: (trial.config["family"] == parent, trial.score), default=None)
        return best.number if best else None

    def _first_trial(self, name: str) -> Trial | None:
        """Of one of the LLM's families."""
        for number in range(self._counted, len(self._trials)):
            self._first_trials.setdefault(self._trials[number].config["family"], self._trials[number])
        self._counted = len(self._trials)
        return self._first_trials.get(name) if name in self._written else None


def _plain_name(given: str) -> str:
    name = re.sub("[^a-z0-9]+", "_", given.lower().removesuffix(".py")).lstrip("_0123456789")
    return name[:32].rstrip("_") or "written"
