"""What a server's response means. Its status and structure decide; an error's wording can only save a few tries."""

import json
import re
from dataclasses import replace
from typing import Any

from nightbridge.llm.backends.interface import FREE, Answer, Fault, Request
from nightbridge.llm.keys import key_variable, scrubbed
from nightbridge.study.llm_settings import LLM
from nightbridge.text import one_line

MAX_RETRY_AFTER = 3600
_SPENT_CODES = ("insufficient_quota", "billing_hard_limit_reached")
_OVERFLOW = re.compile(r"context[ _](length|window|size)|too (long|large)|too many (input )?tokens")
_FORMAT = re.compile(r"response_format|json_schema|json_object|schema|grammar|structured")
_CUT_OFF = re.compile(r"limit was reached")
_RETRY_IN = re.compile(r"(?:retry|try again) in (\d{1,9}(?:\.\d+)?) ?s")


class ResponseParser:
    """Turns any status and body into an Answer. A 200 may hold anything, and its usage must survive whatever it is."""

    def __init__(self, settings: LLM, key: str) -> None:
        self._settings, self._key = settings, key

    def quoted(self, said: object) -> str:
        if isinstance(said, dict):
            said = said.get("message") or said
        return one_line(scrubbed(str(said), self._key), 300).rstrip(".")

    def refusal(self, status: int, content: bytes, retry_after: str | None, request: Request) -> Answer:
        body = _object(content)
        error = body.get("error") or body or content.decode(errors="replace")
        said = str(error).lower()
        if request.is_check and status == 400 and _CUT_OFF.search(said):
            return Answer("")
        fault, advice = self._diagnosis(status, error, request)
        wait = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)", retry_after or "") or _RETRY_IN.search(said)
        message = f"{self._settings.base_url} answered {status}: {self.quoted(error)}. {advice}"
        return Answer(None, FREE, fault, message, min(float(wait[1]), MAX_RETRY_AFTER) if wait else 0)

    def _diagnosis(self, status: int, error: object, request: Request) -> tuple[Fault, str]:
        said, variable = str(error).lower(), key_variable(self._settings)
        codes = (error.get("code"), error.get("type")) if isinstance(error, dict) else ()
        if status == 402 or any(code in _SPENT_CODES for code in codes):
            return Fault.QUOTA, "The account's quota is exhausted: add credit, or use another key"
        if status in (401, 403):
            unnamed = "Name the variable that holds its key in llm.api_key_env"
            return Fault.SETTINGS, f"Check the key in {variable}" if variable else unnamed
        if status == 429:
            return Fault.PASSING, "This is a rate limit"
        if status in (400, 413, 422, 500, 501) and not request.is_check:
            if status == 413 or _OVERFLOW.search(said):
                return Fault.OVERFLOW, "The prompt and the reply's limit overflow what the server takes"
            if request.schema and request.format and _FORMAT.search(said):
                return Fault.FORMAT, "The server does not take this format of reply"
            if status < 500:
                return Fault.REFUSED, "The server does not take this request"
        if status >= 500 or status in (408, 409):
            return Fault.PASSING, "This is an outage"
        advice = f"Check llm.model ({self._settings.model}) and llm.base_url, which usually ends in /v1"
        if status in (400, 413, 422):
            others = [f"the key in {variable}"] if variable else []
            others += [f"llm.{name}" for name in ("reasoning_effort", "extra_body") if getattr(self._settings, name)]
            return Fault.REFUSED, ", and ".join([advice, *others])
        return Fault.SETTINGS, advice

    def completion(self, content: bytes, request: Request) -> Answer:
        body = _object(content)
        choices = body.get("choices")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else None
        billed = _billed(body)
        if error := (body if choice is None else choice).get("error"):
            message = f"the server sent an error in place of a reply: {self.quoted(error)}"
            return replace(billed, fault=Fault.PASSING, error=message)
        if choice is None:
            message = (
                f"{self._settings.base_url} sent no chat completion. Check llm.base_url, which usually ends in /v1"
            )
            return Answer(fault=Fault.UNREACHABLE, error=message)
        sent, finish = choice.get("message"), str(choice.get("finish_reason")).lower()
        is_cut_off = finish in ("length", "max_tokens") or not isinstance(sent, dict)
        sent = sent if isinstance(sent, dict) else {}
        text = _text(sent.get("content"))
        if not text and not is_cut_off:  # given a schema, some servers file the whole reply as thinking
            text = _text(sent.get("reasoning_content") or sent.get("reasoning"))
        answer = replace(billed, text=text)
        if request.is_check:
            return answer
        if sent.get("refusal") or finish.startswith("content_filter"):
            reason = self.quoted(sent.get("refusal") or "filter")
            return replace(answer, fault=Fault.PASSING, error=f"the model refused: {reason}")
        if is_cut_off and not _object(text):  # some models finish their JSON and then write blanks up to the limit
            return replace(answer, fault=Fault.CUT_OFF, error=f"the reply was cut off at {request.reply_tokens} tokens")
        return answer if text else replace(answer, fault=Fault.PASSING, error="the reply was empty")


def _object(content: bytes | str) -> dict[str, Any]:
    """The JSON object that this is, alone or as the first of a list; otherwise an empty one."""
    try:
        found = json.loads(content)
    except ValueError, RecursionError:
        return {}
    if isinstance(found, list) and found:
        found = found[0]
    return found if isinstance(found, dict) else {}


def _text(content: object) -> str:
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) and content.strip() else ""


def _billed(body: dict[str, Any]) -> Answer:
    """Some servers count a model's thinking only in the total."""
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}

    def amount(name: str) -> float | None:
        value = usage.get(name)
        return value if isinstance(value, int | float) and 0 <= value < 10**9 else None

    prompt, reply, total = (int(amount(f"{part}_tokens") or 0) for part in ("prompt", "completion", "total"))
    return Answer(usage=(prompt, max(reply, total - prompt)) if prompt else None, usd=amount("cost"))
