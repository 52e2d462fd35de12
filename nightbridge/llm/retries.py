"""When the next call may start: after a fault, within the caps, and at a pace that lasts for the whole search."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nightbridge.db.schema import calls
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.llm.backends.interface import Answer, Fault, Request
from nightbridge.llm.client import Call, Client, prompt_tokens
from nightbridge.llm.connect import connect
from nightbridge.llm.sizes import Sizes
from nightbridge.study.llm_settings import LLM
from nightbridge.text import duration, one_line

CHECK = Request("Reply with the word OK.", None, 16, is_check=True)
ROOMY_CHECK = replace(CHECK, reply_tokens=2000)  # some servers refuse a limit that leaves no room to think
CHECK_SECONDS = 10  # a server that takes longer may be loading its model, so the search starts without the answer
FIRST_WAIT, LONGEST_WAIT = 1.0, 300.0
log = logging.getLogger("nightbridge")


class RetryingClient:
    """The client, with an answer to each of its faults. No method but `check` waits."""

    def __init__(self, settings: LLM, writer: Writer, wake: Callable[[], None], *, from_study_file: bool) -> None:
        self._settings = settings
        model, self._has_worked = connect(settings, writer, from_study_file=from_study_file)
        self._client = Client(settings, writer, model, wake)
        self.budget = self._client.budget
        self.sizes = Sizes(settings, self.budget)
        self.failures = 0  # in a row
        self.last_seconds = 0.0  # that a reply took
        self._trouble: str | None = None
        self._due_at = self._not_before = self._sent_at = 0.0
        self._has_asked = writer.last(calls, calls.c.purpose != "check") is not None
        self._plan()

    @property
    def is_busy(self) -> bool:
        return self._client.call is not None

    @property
    def is_spent(self) -> bool:
        return math.isinf(self._due_at)

    @property
    def expected_seconds(self) -> float:
        """For a call, going by the last one and the one under way."""
        return max(self.last_seconds, time.monotonic() - self._sent_at if self.is_busy else 0)

    def check(self) -> None:
        """Raise InputError for a wrong key, model or URL. An LLM that is merely down does not stop the search."""
        self._sent_at = time.monotonic()
        for request in (CHECK, ROOMY_CHECK):
            if not self._client.start("check", request, 0):
                break
            self._client.wait(self._sent_at + CHECK_SECONDS - time.monotonic())
            if not (ended := self._client.collect()):
                log.warning(f"The LLM has not answered in {CHECK_SECONDS} s. The search starts without it.")
                break
            fault = ended[1].fault
            if fault is Fault.REFUSED and request is CHECK:
                continue
            is_down = fault in (Fault.QUOTA, Fault.UNREACHABLE, Fault.REFUSED)
            if fault is Fault.SETTINGS or (is_down and not self._has_worked):
                self.close()
                raise InputError(f"The LLM cannot be used: {ended[1].error}.")
            self._settle(*ended)
            break
        if self.budget.usd(1, 1) is None and not self._settings.is_local:
            log.warning(
                f"{one_line(self._settings.model)} has no known price, so llm.max_usd cannot be enforced: its only cap "
                f"is {self._settings.max_tokens:,} tokens (llm.max_tokens). If it is paid for, state llm.price."
            )

    def may_call(self, progress: float) -> bool:
        return progress >= self._due_at and time.monotonic() >= self._not_before

    def send(self, purpose: str, prompt: str, schema: dict[str, Any] | None, progress: float) -> None:
        limits = self.sizes.limits()
        request = Request(prompt, schema, limits.reply, limits.format)
        self.sizes.sent(request, prompt_tokens(request, self._settings))
        if self._client.start(purpose, request, progress):
            self._has_asked, self._sent_at = True, time.monotonic()
        else:
            self._plan()

    def receive(self) -> tuple[int, str, str] | None:
        """A call's id, its purpose and its reply, if one has come."""
        ended = self._client.collect()
        return self._settle(*ended) if ended else None

    def pause(self, trouble: str, setbacks: int, at_least: float = 0) -> None:
        wait = max(at_least, min(FIRST_WAIT * 2 ** min(setbacks - 1, 20), LONGEST_WAIT))
        self._not_before, self._trouble = time.monotonic() + wait, one_line(trouble, 80)
        log.warning(f"LLM: {trouble}. TPE takes its turns; the next try is in {wait:.0f} s.")

    def state(self) -> str | None:
        """What it is doing or what holds it up, if anything."""
        if call := self._client.call:
            return "starting" if call.purpose in ("check", "load") else "thinking"
        if self.is_spent:
            return "allowance spent"
        if self._trouble:
            return f"trying again in {duration(max(0, self._not_before - time.monotonic()))}: {self._trouble}"
        return None

    def close(self) -> None:
        self._client.close()

    def _settle(self, call: Call, answer: Answer) -> tuple[int, str, str] | None:
        reply = None
        if answer.fault:
            self._failed(call, answer)
        elif call.purpose == "check":
            self._client.warm_up()
        elif call.id is not None:
            if self.failures:
                log.info("The LLM answers again.")
            self.failures, self._trouble, self.last_seconds = 0, None, call.seconds
            self.sizes.answered(answer)
            reply = call.id, call.purpose, answer.text or ""
        self._plan()
        return reply

    def _failed(self, call: Call, answer: Answer) -> None:
        if call.purpose != "check" and self.sizes.adapt(answer.fault):
            log.info(f"LLM: {answer.error}. Asking again, within other limits.")
            return
        self.failures += 1
        is_hopeless = answer.fault in (Fault.SETTINGS, Fault.QUOTA)
        self.pause(str(answer.error), 99 if is_hopeless else self.failures, answer.retry_after)

    def _plan(self) -> None:
        was_spent = self.is_spent
        self._due_at = self.budget.due_at(*self.sizes.worst(), first=not self._has_asked)
        if self.is_spent and not was_spent:
            log.warning(
                f"The LLM's allowance covers no further call ({self.budget.describe()}), so TPE takes its turns. "
                "llm.max_tokens and llm.max_usd set it."
            )
