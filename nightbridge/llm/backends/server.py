"""A model behind an OpenAI-compatible server: one POST for each call, to the study's URL and nowhere else."""

import asyncio
import threading
from dataclasses import replace
from typing import Any

import httpx2

from nightbridge.llm.backends.interface import FREE, Answer, Fault, Request, too_slow
from nightbridge.llm.backends.responses import ResponseParser
from nightbridge.llm.keys import headers, is_openai, scrubbed
from nightbridge.study.llm_settings import LLM

MAX_BODY_BYTES = 2_000_000
CONNECT_SECONDS = 5
_REFUSALS = (Fault.REFUSED, Fault.FORMAT, Fault.OVERFLOW)


class ServerModel:
    """Calls are asynchronous only so that they can be cancelled."""

    def __init__(self, settings: LLM, key: str) -> None:
        self._settings, self._key = settings, key
        self._parser = ResponseParser(settings, key)
        # Reasoning models refuse the first name for the reply's limit, and Ollama ignores the second.
        self._limit_names = ["max_tokens", "max_completion_tokens"]
        if is_openai(settings.base_url):
            self._limit_names = ["max_completion_tokens"]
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
        deadline, task = clock() + self._settings.timeout, asyncio.create_task(self._under_either_name(request))
        while not task.done() and clock() < deadline and not self._closed.is_set():
            await asyncio.wait([task], timeout=0.1)
        if task.done():
            return task.result()
        return Answer(fault=Fault.SLOW, error=too_slow(self._settings.timeout))

    async def _under_either_name(self, request: Request) -> Answer:
        """Until the server has taken one name for the reply's limit, a refused request is sent again with the other."""
        for name in self._limit_names:
            answer = await self._post(self._body(request, name), request)
            if answer.fault in (None, Fault.CUT_OFF):
                self._limit_names = [name]
            if answer.fault not in _REFUSALS:
                break
        return answer

    def _body(self, request: Request, limit_name: str) -> dict[str, Any]:
        body: dict[str, Any] = self._settings.extra_body | {
            "model": self._settings.model,
            "messages": [{"role": "user", "content": request.prompt}],
            limit_name: request.reply_tokens,
        }
        if self._settings.reasoning_effort:
            body["reasoning_effort"] = self._settings.reasoning_effort
        if request.schema and request.format:
            body["response_format"] = {"type": request.format}
            if request.format == "json_schema":
                body["response_format"]["json_schema"] = {"name": "proposals", "strict": True, "schema": request.schema}
        return body

    async def _post(self, body: dict[str, Any], request: Request) -> Answer:
        url = f"{self._settings.base_url}/chat/completions"
        sent = headers(self._settings, self._key) | {"accept-encoding": "identity"}
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        content = bytearray()
        try:
            async with (
                httpx2.AsyncClient(timeout=timeout, follow_redirects=False) as client,
                client.stream("POST", url, json=body, headers=sent) as response,
            ):
                async for chunk in response.aiter_bytes():
                    content += chunk
                    if len(content) > MAX_BODY_BYTES:
                        error = f"the reply was oversized: more than {MAX_BODY_BYTES:,} bytes"
                        return Answer(fault=Fault.PASSING, error=error)
        except httpx2.HTTPError as error:
            return self._broken(error)
        if response.is_success:
            return self._parser.completion(bytes(content), request)
        return self._parser.refusal(response.status_code, bytes(content), response.headers.get("retry-after"), request)

    def _broken(self, error: httpx2.HTTPError) -> Answer:
        detail = self._parser.quoted(str(error) or type(error).__name__)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            message = f"cannot reach {self._settings.base_url} ({detail}). Start the server, or correct llm.base_url"
            return Answer(usage=FREE, fault=Fault.UNREACHABLE, error=message)
        return Answer(fault=Fault.UNREACHABLE, error=f"the connection broke ({detail}). Check llm.base_url")
