"""A scripted OpenAI-compatible server on loopback.

A script takes a Request and returns a Response:

    with serving(faulty(seed=0)) as server:
        study["llm"] = {"model": "scripted", "base_url": server.url}
"""

import json
import random
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    billed: int = 0  # the tokens that the response claimed
    arrived: float = field(default_factory=time.monotonic)

    @property
    def prompt(self):
        return "\n".join(message["content"] for message in self.body["messages"])

    @property
    def is_check(self):
        """Whether this is the one-line call with which a launch tries the key, model and URL."""
        return "proposals" not in self.prompt

    @property
    def schema(self):
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")

    @property
    def limit(self):
        return self.body.get("max_tokens") or self.body["max_completion_tokens"]


@dataclass
class Response:
    body: dict | list | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0  # before anything is sent
    drip: float = 0  # between bytes
    drop: bool = False  # close the connection halfway through the body


def said(request, text, finish="stop", **message):
    """A completion, billed at four characters to a token."""
    used = request.limit if finish == "length" else min(request.limit, len(text or "") // 4 + 1)
    usage = {"prompt_tokens": len(request.prompt) // 4, "completion_tokens": used}
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
    return Response({"object": "chat.completion", "choices": [choice], "usage": usage})


def error(status, message, code=None, **headers):
    return Response({"error": {"message": message, "type": code, "code": code}}, status, headers)


def proposal(changes, base=None, hypothesis="A scripted guess.", predicted=50):
    """Without a base trial, the parameters that `changes` leaves out take their defaults."""
    listed = [{name: value} for name, value in changes.items()]
    return {"hypothesis": hypothesis, "base": base, "changes": listed, "predicted": predicted}


def batch(*proposals, **notebook):
    return json.dumps({**notebook, "proposals": proposals})


def random_batch(request, rng):
    """As many proposals as were asked for, with every parameter drawn from the request's schema."""
    if request.schema is None:
        return batch(proposal({"whiten": round(rng.uniform(0, 0.4), 3)}))
    listed = request.schema["properties"]["proposals"]
    options = listed["items"]["properties"]["changes"]["items"]["anyOf"]
    kinds = {name: kind for option in options for name, kind in option["properties"].items()}

    def draw(kind):
        if "enum" in kind:
            return rng.choice(kind["enum"])
        return (rng.randint if kind["type"] == "integer" else rng.uniform)(kind["minimum"], kind["maximum"])

    return batch(*(proposal({name: draw(kind) for name, kind in kinds.items()}) for _ in range(listed["maxItems"])))


def replying(write):
    """A script that passes the check and otherwise replies with the text `write(request)`."""
    return lambda request: said(request, "OK" if request.is_check else write(request))


def at_random(seed=0):
    rng = random.Random(seed)
    return replying(lambda request: random_batch(request, rng))


FAULTS = {
    "outage": lambda request: error(503, "The server is overloaded."),
    "rate limit": lambda request: error(429, "Rate limit reached.", "rate_limit_exceeded", **{"Retry-After": "1"}),
    "hang": lambda request: Response({}, delay=3600),
    "drip": lambda request: Response(b" " * 100_000, drip=0.05),
    "dropped": lambda request: Response(b" " * 1000, drop=True),
    "refusal": lambda request: said(request, None, refusal="I cannot help with that."),
    "cut off": lambda request: said(request, '{"proposals": [{"hypothesis": "More', "length"),
    "empty": lambda request: said(request, ""),
    "oversized": lambda request: said(request, "x" * 5_000_000),
    "error in a 200": lambda request: Response({"choices": None, "error": {"message": "Upstream failed."}}),
    "web page": lambda request: Response(b"<html>Sign in</html>"),
    "prose": lambda request: said(request, "Try a larger model. <script>alert(1)</script>\x1b[2J"),
    "nested": lambda request: said(request, '{"proposals":' + "[" * 50_000),
    "invalid": lambda request: said(request, batch(proposal({"family": "forest"}), proposal({"seed": 1}))),
    "repeated": lambda request: said(request, batch(proposal({}))),
}


def faulty(seed=0, rate=0.4):
    """Proposes at random, but answers a share of its calls with one of FAULTS. Set a short `llm.timeout` with it."""
    rng, sound = random.Random(seed), at_random(seed)

    def script(request):
        if request.is_check or rng.random() >= rate:
            return sound(request)
        return rng.choice(list(FAULTS.values()))(request)

    return script


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(OSError, json.JSONDecodeError):  # the client may be killed at any point
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
            self.server.requests.append(request)
            known = self.path == "/v1/chat/completions"
            response = self.server.script(request) if known else Response(b"404 page not found", 404)
            if isinstance(response.body, dict):
                request.billed = int(sum(response.body.get("usage", {}).values()))
            if not self.server.closing.wait(response.delay):
                self._send(response)

    def _send(self, response):
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content)}.items():
            self.send_header(name, value)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        while response.drip and content and not self.server.closing.wait(response.drip):
            self.wfile.write(content[:1])
            content = content[1:]
        self.wfile.write(content[: len(content) // 2] if response.drop else content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(script, port=0):
    """The server has `url`, `requests` and `script`, which may be replaced while it runs."""
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        server.script, server.requests, server.closing = script, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
