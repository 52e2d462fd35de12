"""The LLM as a proposer: when it is asked, for what, and which of its proposals runs next."""

import logging
import statistics
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice

from sqlalchemy.exc import OperationalError

from nightbridge.agent.history import History
from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.db.rows import FINISHED
from nightbridge.db.schema import calls, notebooks, proposals
from nightbridge.db.writer import Writer, now
from nightbridge.errors import InputError
from nightbridge.llm.authoring import Authoring
from nightbridge.llm.budget import LAST_TENTH
from nightbridge.llm.notes import NotesWatcher
from nightbridge.llm.parser import Proposal, ProposalParser
from nightbridge.llm.prompts.evidence import is_visible
from nightbridge.llm.prompts.writer import Prompter
from nightbridge.llm.proposal_queue import ProposalQueue
from nightbridge.llm.quota import WINDOW, Quota
from nightbridge.llm.replies import read_reply
from nightbridge.llm.retries import RetryingClient
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space
from nightbridge.study.llm_settings import LLM
from nightbridge.workers import sandbox

REPAIRS = 2  # calls after each batch, for its rejected proposals
MAX_BARREN = 6  # replies in a row with nothing usable, or failed calls, after which nothing waits for the LLM
SCARCE = 1 / 5  # a budget of which more than this is used may have been holding the LLM back
NO_CODE = "the reply held no fenced python block."
QUICK = 1 / 2  # a call that takes less than this part of a trial's time is waited for
log = logging.getLogger("nightbridge")


class LLMProposer(Proposer):
    """Every method is called from the coordinator's thread, and none but `check` waits.

    `wake` is called from another thread when a call has ended.
    """

    def __init__(
        self,
        settings: LLM,
        writer: Writer,
        space: Space,
        history: History,
        wake: Callable[[], None],
        *,
        from_study_file: bool,
    ) -> None:
        if settings.code and (reason := sandbox.unavailable()):
            raise InputError(f"llm.code needs the sandbox, but {reason}. Write `code: false`, or use another machine.")
        self._settings, self._writer, self._space, self._history = settings, writer, space, history
        self._client = RetryingClient(settings, writer, wake, from_study_file=from_study_file)
        self._prompter = Prompter(settings, writer, space, history.trials, history.cross_validated)
        self._parser = ProposalParser(space, self._config_of)
        self._queue = ProposalQueue(writer, space)
        self._authoring = Authoring(settings, writer, space, history.trials, self._parser)
        self._quota = Quota(history.trials, settings)
        self._notes = NotesWatcher(settings, writer, from_study_file=from_study_file)
        self.winding_down = False  # set from outside: start no further call
        self._rejected: list[Proposal] = []  # what the next call is to repair
        self._repairs = self._barren = 0
        self._progress = 0.0
        self._missed_turn_at: float | None = None
        self._had_turn = self._has_results = False
        self._has_tuned = False  # in its last reply; then the next call is for code
        latest = writer.rows(proposals, proposals.c.source == "llm")[-WINDOW:]
        self._quota.rejected(sum(row.status in ("invalid", "repeated") for row in latest))
        for row in writer.rows(calls, calls.c.status == "ok", ~calls.c.is_read):
            self._read(row.id, row.purpose, row.reply or "")

    def check(self) -> None:
        self._client.check()

    def poll(self, progress: float, suggest: Callable[[], Config | None]) -> None:
        """Read a reply that has come, and start the next call if it is due."""
        if self._progress < LAST_TENTH <= progress and self._client.budget.used > SCARCE:
            coming = self._settings.batch if self._client.is_busy else len(self._queue)
            self._quota.grant(coming + 1)  # or the call that was kept for now might never get its turn
        self._progress = progress
        self._notes.refresh()
        self._drop_broken()
        if reply := self._client.receive():
            self._read(*reply)
        if not self._client.is_busy and self._may_call() and self._has_news():
            self._call(suggest)

    def ask(self, seen: Collection[str]) -> Suggestion | None:
        """A proposal, if it is the LLM's turn and one is ready."""
        self._had_turn = True
        if not self._quota.owed():
            return None
        self._drop_broken()
        if taken := self._queue.take(seen, self._authoring.is_held):
            self._missed_turn_at = None
            return Suggestion(taken[1], "llm", taken[0])
        self._missed_turn_at = self._missed_turn_at or time.monotonic()
        return None

    def owed(self) -> int:
        """Turns worth keeping for the LLM. Never more than it can fill without the search moving on."""
        turns = self._quota.owed()
        is_sound = not self._client.failures and self._barren < MAX_BARREN
        return turns if is_sound and (self._client.is_busy or self._may_call()) else min(turns, len(self._queue))

    @property
    def is_worth_waiting_for(self) -> bool:
        """Whether the arm's TPE should leave the LLM a turn that it is owed, though no proposal is ready."""
        if self._settings.wait or self._settings.share == 1:
            return True
        latest = islice(reversed(self._history.trials.values()), WINDOW)
        seconds = [trial.seconds for trial in latest if trial.status in FINISHED]
        return bool(seconds) and self._client.expected_seconds < QUICK * statistics.mean(seconds)

    @property
    def is_busy(self) -> bool:
        return self._client.is_busy or bool(self._queue or (self._may_call() and self._authoring.to_repair()))

    @property
    def is_spent(self) -> bool:
        """Whether nothing more is to be expected of it."""
        return self._client.is_spent or max(self._client.failures, self._barren) >= MAX_BARREN

    @property
    def state(self) -> str:
        idle = "idle" if self._may_call() or self.winding_down else "pacing itself"
        doing = self._client.state() or (f"{len(self._queue)} ready" if self._queue else idle)
        return f"{doing}; share {self._quota.share:.0%}; {self._client.budget.describe()}"

    def close(self) -> None:
        log.debug(f"LLM at the end: {self.state}")
        with suppress(OperationalError):  # on a full disk; the next launch marks the call as lost
            self._client.close()

    def _may_call(self) -> bool:
        return not self.winding_down and self._client.may_call(self._progress)

    def _has_news(self) -> bool:
        """Whether a call would have something to go on: the defaults' results, then those of its own proposals."""
        if not self._has_results and self._history.trials:
            needed = 1 if self._had_turn else len(self._space.defaults())
            self._has_results = self._history.finished >= needed
        if not self._has_results or not all(map(self._authoring.is_held, self._queue.waiting.values())):
            return False
        if not self._quota.own_running:
            return True
        waited = time.monotonic() - self._missed_turn_at if self._missed_turn_at else 0
        return waited > self._client.last_seconds  # a long trial does not hold it up while its turns go by

    def _config_of(self, number: int) -> Config | None:
        trial = self._history.trials.get(number)
        return trial.config if trial and is_visible(trial, self._settings) else None

    def _drop_broken(self) -> None:
        for number, config in list(self._queue.waiting.items()):
            if self._authoring.is_broken(config):
                self._queue.drop(number, "invalid", "its family's first trial failed.")

    def _call(self, suggest: Callable[[], Config | None]) -> None:
        """Calls for code and for configurations take turns, but a file that failed goes back first."""
        tokens, failed = self._client.sizes.limits().prompt, self._authoring.to_repair()
        if self._authoring.files_left and (failed or self._has_tuned):
            if prompt := self._prompter.write_for_code(tokens, self._authoring.files_left, failed, self._rejected):
                self._client.send("fix" if failed else "write", prompt, None, self._progress)
                return
            log.warning(f"The LLM is not asked for code: that prompt does not fit into {tokens:,} tokens.")
        prompt, schema = self._prompter.write(tokens, self._settings.batch, suggest(), self._rejected)
        self._client.send("repair" if self._rejected else "propose", prompt, schema, self._progress)

    def _read(self, call: int, purpose: str, text: str) -> None:
        reply = read_reply(text)
        self._has_tuned = purpose in ("propose", "repair") or bool(reply.drafts and reply.proposals)
        with self._writer.transaction():
            found = self._authoring.take_in(call, reply.drafts, is_repair=purpose == "fix")
            found += self._parser.read(reply.proposals[: self._settings.batch], self._history.seen, self._queue.keys())
            found = found or [
                Proposal("invalid", reason=reply.problem if purpose in ("propose", "repair") else NO_CODE)
            ]
            self._queue.add(call, found)
            if reply.notebook:
                written = {"created_at": now(), "trials_seen": self._history.finished, "text": reply.notebook}
                self._writer.add(notebooks, call=call, **written)
            self._writer.change(calls, calls.c.id == call, is_read=True)
        if reply.drafts and self._settings.code and not self._settings.share:
            self._quota.grant(len(self._queue))  # a new file is tried at once, whatever the share
        self._take_stock(call, found)

    def _take_stock(self, call: int, found: list[Proposal]) -> None:
        rejected = [proposal for proposal in found if proposal.status != "waiting"]
        self._quota.rejected(len(rejected))
        usable = f"{len(found) - len(rejected)} of {len(found)} proposals are new and valid"
        log.debug(f"LLM call {call}: {usable}; share {self._quota.share:.0%}")
        self._repairs = self._repairs + 1 if rejected and self._repairs < REPAIRS else 0
        self._rejected = rejected if self._repairs else []
        self._barren = self._barren + 1 if len(rejected) == len(found) else 0
        if self._barren >= MAX_BARREN:
            trouble = f"{self._barren} replies in a row held nothing new and valid"
            self._client.pause(trouble, self._barren - MAX_BARREN + 1)
