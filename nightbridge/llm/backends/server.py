"""A model behind an OpenAI-compatible server."""

import asyncio
import json
import re
import threading
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import httpx2
import openai

from nightbridge.llm.backends.interface import FREE, Answer, Fault, Request, too_slow
from nightbridge.llm.keys import key_variable, scrubbed
from nightbridge.study.llm_settings import LLM, OPENAI_URL
from nightbridge.text import one_line

MAX_BODY_BYTES = 1_000_000
CONNECT_SECONDS = 5
MAX_RETRY_AFTER = 3600
# The client reads the last one back, to know that it is not to parse the body.
_PLAIN_HEADERS = {"host", "content-length", "content-type", "user-agent", "x-stainless-raw-response"}
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input|request) (is )?too (long|large)|too many (input )?tokens"
)
_QUOTA = re.compile(r"insufficient[ _](quota|credits|balance)|current quota|billing_hard_limit|credit balance")
_FORMAT = re.compile(r"response_format|json_schema|json_object|schema|grammar|structured")


class _OversizedError(Exception):
    pass


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_BODY_BYTES:
                raise _OversizedError
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class ServerModel:
    """It learns a server's quirks from its refusals. Calls are asynchronous only so that they can be cancelled."""

    def __init__(self, settings: LLM, key: str) -> None:
        self._settings, self._key = settings, key
        self._limit_name = "max_tokens"
        self._formats = ["json_schema", "json_object", None]
        self._closed = threading.Event()

    def warm_up(self) -> None:
        pass

    def close(self) -> None:
        self._closed.set()

    def ask(self, request: Request, seed: int) -> Answer:
        answer = asyncio.run(self._within_timeout(request))
        text, error = (part and scrubbed(part, self._key) for part in (answer.text, answer.error))
        return replace(answer, text=text, error=error)

    async def _within_timeout(self, request: Request) -> Answer:
        """The client's own timeout is for each read, which a server that drips bytes never meets."""
        clock = asyncio.get_running_loop().time
        deadline, task = clock() + self._settings.timeout, asyncio.create_task(self._post(request))
        while not task.done() and clock() < deadline and not self._closed.is_set():
            await asyncio.wait([task], timeout=0.1)
        if task.done():
            return task.result()
        return Answer(fault=Fault.SLOW, error=too_slow(self._settings.timeout))

    async def _set_headers(self, request: httpx2.Request) -> None:
        """The client fills headers from OPENAI_* variables whatever the URL is. Other servers get none of them."""
        if self._settings.base_url != OPENAI_URL:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
        request.headers["accept-encoding"] = "identity"
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    async def _limit_body(self, response: httpx2.Response) -> None:
        response.stream = _Limited(response.stream)

    def _options(self, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {self._limit_name: request.reply_tokens}
        if request.schema and (kind := self._formats[0]):
            strict = {"json_schema": {"name": "proposals", "strict": True, "schema": request.schema}}
            options["response_format"] = {"type": kind, **(strict if kind == "json_schema" else {})}
        return options

    async def _post(self, request: Request) -> Answer:
        hooks: Any = {"request": [self._set_headers], "response": [self._limit_body]}
        client = openai.AsyncOpenAI(
            api_key=self._key or "none",
            base_url=self._settings.base_url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            http_client=httpx2.AsyncClient(event_hooks=hooks, follow_redirects=False),
        )
        try:
            async with (
                client,
                client.chat.completions.with_streaming_response.create(
                    model=self._settings.model,
                    messages=[{"role": "user", "content": request.prompt}],
                    **self._options(request),
                ) as response,
            ):
                return self._completion(await response.read(), request)
        except openai.APIStatusError as error:
            return self._refusal(error, request)
        except (openai.APIError, httpx2.HTTPError, _OversizedError) as error:
            return self._broken(error.__cause__ or error if isinstance(error, openai.APIError) else error)

    def _quoted(self, said: object) -> str:
        if isinstance(said, dict):
            said = said.get("message") or said.get("error") or said
        return one_line(scrubbed(str(said), self._key), 300).rstrip(".")

    def _broken(self, error: BaseException) -> Answer:
        if isinstance(error, _OversizedError):
            return Answer(fault=Fault.PASSING, error=f"the reply was oversized: more than {MAX_BODY_BYTES:,} bytes")
        detail = self._quoted(str(error) or type(error).__name__)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            message = f"cannot reach {self._settings.base_url} ({detail}). Start the server, or correct llm.base_url"
            return Answer(usage=FREE, fault=Fault.UNREACHABLE, error=message)
        return Answer(fault=Fault.UNREACHABLE, error=f"the connection broke ({detail}). Check llm.base_url")

    def _refusal(self, error: openai.APIStatusError, request: Request) -> Answer:
        status, said = error.status_code, str(error.body).lower()
        name = key_variable(self._settings)
        if status == 402 or _QUOTA.search(said):
            fault, advice = Fault.QUOTA, "The account's quota is exhausted: add credit, or use another key"
        elif status in (401, 403) or (status == 400 and re.search("api[ _]key", said)):
            remedy = f"Check the key in {name}" if name else "Name the variable that holds its key in llm.api_key_env"
            fault, advice = Fault.SETTINGS, remedy
        elif status == 413 or _OVERFLOW.search(said):
            fault, advice = Fault.OVERFLOW, "The prompt overflows the model's context, so it is shortened"
        elif status == 429:
            fault, advice = Fault.PASSING, "This is a rate limit"
        elif status in (400, 422, 500, 501) and (change := self._adapt(said, request)):
            fault, advice = Fault.QUIRK, change
        elif status >= 500 or status in (408, 409):
            fault, advice = Fault.PASSING, "This is an outage"
        else:
            advice = f"Check llm.model ({self._settings.model}) and llm.base_url, which usually ends in /v1"
            fault = Fault.SETTINGS
        wait = re.fullmatch(r"\d{1,9}(\.\d+)?", error.response.headers.get("retry-after", ""))
        message = f"{self._settings.base_url} answered {status}: {self._quoted(error.body)}. {advice}"
        return Answer(None, FREE, fault, message, min(float(wait[0]), MAX_RETRY_AFTER) if wait else 0)

    def _adapt(self, said: str, request: Request) -> str | None:
        if self._limit_name == "max_tokens" and "max_completion_tokens" in said:
            self._limit_name = "max_completion_tokens"
            return "Sending max_completion_tokens from now on"
        if request.schema and self._formats[0] and _FORMAT.search(said):
            return f"Doing without {self._formats.pop(0)} from now on"
        return None

    def _completion(self, content: bytes, request: Request) -> Answer:
        """Read by hand, since a 200 may hold anything and the usage must survive whatever it is."""
        body = None
        try:
            body = json.loads(content)
            choice = body["choices"][0]
            text, refusal = choice["message"].get("content"), choice["message"].get("refusal")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if isinstance(body, dict) and body.get("error"):
                error = f"the server sent an error in place of a reply: {self._quoted(body['error'])}"
                return Answer(usage=_usage(body), fault=Fault.PASSING, error=error)
            error = f"{self._settings.base_url} sent no chat completion. Check llm.base_url, which usually ends in /v1"
            return Answer(fault=Fault.UNREACHABLE, error=error)
        if isinstance(text, list):
            text = "".join(str(part.get("text", "")) for part in text if isinstance(part, dict))
        answer = Answer(text if isinstance(text, str) else "", _usage(body))
        if request.schema is None:
            return answer
        if refusal or choice.get("finish_reason") == "content_filter":
            return replace(answer, fault=Fault.PASSING, error=f"the model refused: {self._quoted(refusal or 'filter')}")
        if choice.get("finish_reason") == "length" and not _is_whole(answer.text):
            return replace(answer, fault=Fault.CUT_OFF, error=f"the reply was cut off at {request.reply_tokens} tokens")
        return answer if answer.text else replace(answer, fault=Fault.PASSING, error="the reply was empty")


def _is_whole(text: str | None) -> bool:
    """Some models finish their JSON and then write blanks up to the limit."""
    try:
        return isinstance(json.loads(text or ""), dict)
    except (ValueError, RecursionError):
        return False


def _usage(body: dict[str, Any]) -> tuple[int, int] | None:
    """Some servers count a model's thinking only in the total."""
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
    prompt, reply, total = (
        count if isinstance(count := usage.get(f"{part}_tokens"), int) and 0 < count < 10**9 else 0
        for part in ("prompt", "completion", "total")
    )
    return (prompt, max(reply, total - prompt)) if prompt else None
