"""The LLM as the search sees it: check it, poll it, take what it has proposed. No method but `check` waits."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from nightbridge.agent.history import History
from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.db.rows import FINISHED
from nightbridge.db.schema import calls, proposals, trials
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.llm.backends.interface import Answer, Fault, Request
from nightbridge.llm.budget import LAST_TENTH
from nightbridge.llm.client import Call, Client, prompt_tokens
from nightbridge.llm.connect import connect
from nightbridge.llm.parser import Proposal, Reader
from nightbridge.llm.prompts.writer import Prompter, is_visible
from nightbridge.llm.quota import WINDOW, Quota
from nightbridge.llm.sizes import Sizes
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space, key_of
from nightbridge.study.llm_settings import LLM
from nightbridge.text import duration, one_line

CHECK = Request("Reply with the word OK.", None, 16)
CHECK_SECONDS = 10  # a server that takes longer may be loading its model, so the search starts without the answer
REPAIRS = 2  # after each batch
MAX_BARREN = 6  # replies in a row with nothing usable, after which nothing waits for the LLM
SCARCE = 1 / 5  # an allowance of which more than this is used may have been holding the LLM back
FIRST_WAIT, LONGEST_WAIT = 1.0, 300.0
log = logging.getLogger("nightbridge")


class LLMProposer(Proposer):
    """Every method is called from the coordinator's thread. `wake` is called from another when a call has ended."""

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
        self._settings, self._writer, self._space, self._history = settings, writer, space, history
        model, self._has_worked = connect(settings, writer, from_study_file=from_study_file)
        self._caller = Client(settings, writer, model, wake)
        self._sizes = Sizes(settings, self._caller.allowance)
        self._prompter = Prompter(settings, writer, space, history.trials)
        self._reader = Reader(space, self._config_of)
        self._turns = Quota(history.trials, settings.share, settings.batch)
        self._ready: deque[tuple[int, Config]] = deque()
        self._rejected: list[Proposal] = []  # what the next call is to repair
        self._repairs = self._failures = self._barren = 0
        self._trouble: str | None = None
        self._progress = self._due_at = self._not_before = 0.0
        self._has_asked = writer.last(calls, calls.c.purpose != "check") is not None
        self._had_turn = self._has_results = False
        self._restore()

    def _restore(self) -> None:
        """Take up what earlier launches paid for."""
        is_llm = proposals.c.source == "llm"
        latest = select(trials.c.number).select_from(proposals.outerjoin(trials))
        latest = latest.where(is_llm, proposals.c.status != "waiting").order_by(proposals.c.id.desc()).limit(WINDOW)
        self._turns.restore([row.number for row in reversed(self._writer.fetch(latest))])
        for row in self._writer.rows(proposals, is_llm, proposals.c.status == "waiting"):
            try:
                self._ready.append((row.id, self._space.validate(row.config)))
            except InputError as error:
                self._writer.change(proposals, proposals.c.id == row.id, status="invalid", reason=str(error))
        for row in self._writer.rows(calls, calls.c.status == "ok", ~calls.c.is_read):
            self._read(row.id, row.reply or "")
        self._plan()

    def check(self) -> None:
        """Raise InputError for a wrong key, model or URL. An LLM that is merely down does not stop the search."""
        deadline = time.monotonic() + CHECK_SECONDS
        while self._caller.start("check", CHECK, 0):
            self._caller.wait(deadline - time.monotonic())
            if not (ended := self._caller.collect()):
                log.warning(f"The LLM has not answered in {CHECK_SECONDS} s. The search starts without it.")
                return
            fault = ended[1].fault
            if fault is Fault.SETTINGS or (fault in (Fault.QUOTA, Fault.UNREACHABLE) and not self._has_worked):
                self.close()
                raise InputError(f"The LLM cannot be used: {ended[1].error}.")
            self._settle(*ended)
            if fault is not Fault.QUIRK:
                return

    def poll(self, progress: float, suggest: Callable[[], Config | None]) -> None:
        """Store and read a call that has ended, and start the next if it is due."""
        if self._progress < LAST_TENTH <= progress and self._caller.allowance.used > SCARCE:
            coming = self._settings.batch if self._caller.call else len(self._ready)
            self._turns.grant(coming + 1)  # or the call that was kept for now might never get its turn
        self._progress = progress
        if ended := self._caller.collect():
            self._settle(*ended)
        if self._caller.call is None and (self._rejected or not self._ready) and self._may_call() and self._can_learn():
            self._ask(suggest())

    def ask(self, seen: Collection[str]) -> Suggestion | None:
        """A proposal, if it is the LLM's turn and one is ready."""
        self._had_turn = True
        while self._turns.owed() and self._ready:
            number, config = self._ready.popleft()
            if key_of(config) not in seen:
                return Suggestion(config, "llm", number)
            reason = "this configuration was tried while the proposal waited."
            self._writer.change(proposals, proposals.c.id == number, status="repeated", reason=reason)
        return None

    def owed(self) -> int:
        """Turns worth keeping for the LLM. Never more than it can fill without the search moving on."""
        turns = self._turns.owed()
        is_sound = not self._failures and self._barren < MAX_BARREN
        return turns if is_sound and (self._caller.call or self._may_call()) else min(turns, len(self._ready))

    def close(self) -> None:
        log.debug(f"LLM at the end: {self.state}")
        with suppress(OperationalError):  # on a full disk; the next launch marks the call as lost
            self._caller.close()

    @property
    def state(self) -> str:
        if call := self._caller.call:
            doing = "thinking" if call.purpose in ("propose", "repair") else "starting"
        elif math.isinf(self._due_at):
            doing = "allowance spent"
        elif self._trouble:
            doing = f"trying again in {duration(max(0, self._not_before - time.monotonic()))}: {self._trouble}"
        else:
            doing = f"{len(self._ready)} ready" if self._ready else "idle" if self._may_call() else "pacing itself"
        return f"{doing}; share {self._turns.share:.0%}; {self._caller.allowance.describe()}"

    def _may_call(self) -> bool:
        return self._progress >= self._due_at and time.monotonic() >= self._not_before

    def _can_learn(self) -> bool:
        """Whether the default configurations have given the LLM something to go on."""
        if not self._has_results and self._history.trials:
            needed = 1 if self._had_turn else len(self._space.defaults())
            self._has_results = sum(trial.status in FINISHED for trial in self._history.trials.values()) >= needed
        return self._has_results

    def _config_of(self, number: int) -> Config | None:
        trial = self._history.trials.get(number)
        return trial.config if trial and is_visible(trial, self._settings) else None

    def _ask(self, suggestion: Config | None) -> None:
        tokens, reply_tokens = self._sizes.limits()
        count = max(1, self._settings.batch - len(self._ready))  # a repair costs a whole prompt, so it fills the batch
        request = Request(*self._prompter.write(tokens, count, suggestion, self._rejected), reply_tokens)
        self._sizes.sent(request, prompt_tokens(request, self._settings))
        if self._caller.start("repair" if self._rejected else "propose", request, self._progress):
            self._has_asked = True
        else:
            self._plan()

    def _plan(self) -> None:
        was_spent = math.isinf(self._due_at)
        self._due_at = self._caller.allowance.due_at(*self._sizes.worst(), first=not self._has_asked)
        if math.isinf(self._due_at) and not was_spent:
            log.warning(
                f"The LLM's allowance covers no further call ({self._caller.allowance.describe()}), so TPE takes "
                "its turns. llm.max_tokens and llm.max_usd set it."
            )

    def _settle(self, call: Call, answer: Answer) -> None:
        if answer.fault:
            self._failed(answer)
        elif call.purpose == "check":
            self._caller.warm_up()
        elif call.id is not None:
            if self._failures:
                log.info("The LLM answers again.")
            self._failures, self._trouble = 0, None
            self._sizes.answered(call.seconds)
            self._read(call.id, answer.text or "")
        self._plan()

    def _failed(self, answer: Answer) -> None:
        if answer.fault is Fault.QUIRK or self._sizes.adapt(answer.fault):
            log.info(f"LLM: {answer.error}. Asking again{', with a short prompt' * (answer.fault is Fault.SLOW)}.")
            return
        self._failures += 1
        hopeless = answer.fault in (Fault.SETTINGS, Fault.QUOTA)
        self._pause(str(answer.error), 99 if hopeless else self._failures, answer.retry_after)

    def _pause(self, trouble: str, setbacks: int, at_least: float = 0) -> None:
        wait = max(at_least, min(FIRST_WAIT * 2 ** min(setbacks - 1, 20), LONGEST_WAIT))
        self._not_before, self._trouble = time.monotonic() + wait, one_line(trouble, 80)
        log.warning(f"LLM: {trouble}. TPE takes its turns; the next try is in {wait:.0f} s.")

    def _read(self, call: int, reply: str) -> None:
        waiting = {key_of(config) for _, config in self._ready}
        found = self._reader.read(reply, self._settings.batch, self._history.seen, waiting)
        with self._writer.transaction():
            numbers = [self._writer.add(proposals, call=call, source="llm", **asdict(each)) for each in found]
            self._writer.change(calls, calls.c.id == call, is_read=True)
        rejected = []
        for number, proposal in zip(numbers, found, strict=True):
            if proposal.status == "waiting" and proposal.config:
                self._ready.append((number, proposal.config))
            else:
                rejected.append(proposal)
                self._turns.rejected()
        usable = f"{len(found) - len(rejected)} of {len(found)} proposals are new and valid"
        log.debug(f"LLM call {call}: {usable}; share {self._turns.share:.0%}")
        self._repairs = self._repairs + 1 if rejected and self._repairs < REPAIRS else 0
        self._rejected = rejected if self._repairs else []
        self._barren = self._barren + 1 if len(rejected) == len(found) else 0
        if self._barren >= MAX_BARREN:
            self._pause(f"{self._barren} replies in a row held nothing new and valid", self._barren - MAX_BARREN + 1)
