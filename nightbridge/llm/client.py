"""One call at a time, beside the search: its spend is reserved before it starts and settled when it ends."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from nightbridge.db.schema import calls
from nightbridge.db.writer import Writer, now
from nightbridge.llm.backends.interface import FREE, Answer, Fault, Model, Request, estimate_tokens
from nightbridge.llm.budget import CallBudget
from nightbridge.study.llm_settings import LLM

_FRAMING_TOKENS = 50  # of a chat template
_LOST = "the search stopped before the answer came; the call counts at its largest possible cost"


def prompt_tokens(request: Request, settings: LLM) -> int:
    """At most. Servers bill the schema as part of the prompt."""
    schema = len(json.dumps(request.schema)) // 4 if request.schema and not settings.is_local else 0
    return estimate_tokens(request.prompt) + schema + _FRAMING_TOKENS


@dataclass
class Call:
    """A request on its way, and at last its answer."""

    id: int | None  # None while the model warms up, which costs nothing and has no row
    purpose: str
    request: Request | None = None
    answer: Answer | None = None
    seconds: float = 0


class Client:
    """Only the wait for the model happens in another thread; the database is written by whoever calls this."""

    def __init__(self, settings: LLM, writer: Writer, model: Model, wake: Callable[[], None]) -> None:
        self._settings, self._writer, self._model, self._wake = settings, writer, model, wake
        self._thread: threading.Thread | None = None
        self._closed = False
        self.budget = CallBudget(settings, writer.spend())
        self.call: Call | None = None
        self._give_up_pending()
        if last := writer.last(calls, calls.c.status == "ok", calls.c.usd > 0, calls.c.model == settings.model):
            self.budget.billed(last.prompt_tokens, last.completion_tokens, last.usd)

    def start(self, purpose: str, request: Request, progress: float) -> bool:
        """False, and nothing is sent, if the call could pass a cap."""
        worst = prompt_tokens(request, self._settings), request.reply_tokens
        if not self.budget.affords(*worst):
            return False
        row = {"started_at": now(), "purpose": purpose, "model": self._settings.model, "progress": progress}
        number = self._writer.add(
            calls, status="pending", is_read=False, prompt=request.prompt, **row, **self._cost(*worst)
        )
        self._run(Call(number, purpose, request), lambda: self._model.ask(request, number))
        return True

    def warm_up(self) -> None:
        self._run(Call(None, "load"), self._model.warm_up)

    def _run(self, call: Call, work: Callable[[], Answer | None]) -> None:
        def run() -> None:
            began = time.monotonic()
            try:
                answer = work() or Answer()
            except Exception as error:  # its text may hold the key
                answer = Answer(fault=Fault.UNREACHABLE, error=f"the call failed with {type(error).__name__}")
            call.seconds, call.answer = time.monotonic() - began, answer
            if not self._closed:
                self._wake()

        self.call, self._thread = call, threading.Thread(target=run, name="nightbridge-llm", daemon=True)
        self._thread.start()

    def wait(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def collect(self) -> tuple[Call, Answer] | None:
        """Store the call, if it has ended. One that ended without a word on its cost keeps its reservation."""
        call = self.call
        if call is None or (answer := call.answer) is None:
            return None
        if call.id is not None:
            cost = self._cost(*answer.usage) if answer.usage else {}
            if answer.usd is not None:
                cost["usd"] = answer.usd
                self.budget.billed(*answer.usage or FREE, answer.usd)
            self._writer.change(
                calls,
                calls.c.id == call.id,
                status="error" if answer.fault else "ok",
                seconds=call.seconds,
                error=answer.error,
                reply=answer.text,
                is_read=bool(answer.fault) or call.purpose == "check",
                **cost,
            )
            self.budget.spent = self._writer.spend()
        self.call = None
        return call, answer

    def _cost(self, prompt: int, reply: int) -> dict[str, float | None]:
        return {"prompt_tokens": prompt, "completion_tokens": reply, "usd": self.budget.usd(prompt, reply)}

    def _give_up_pending(self) -> None:
        self._writer.change(calls, calls.c.status == "pending", status="lost", error=_LOST)

    def close(self) -> None:
        """An answer that has come is stored for the next launch to read."""
        self._closed = True
        try:
            self.collect()
        finally:
            self._model.close()
            self.wait(0.5)
        if self.call:
            self.call = None
            self._give_up_pending()
