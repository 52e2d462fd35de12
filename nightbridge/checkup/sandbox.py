"""Checking that the sandbox starts, and that it holds."""

import socket
import tempfile
from pathlib import Path

from nightbridge.checkup import canaries
from nightbridge.checkup.finding import Finding, finding
from nightbridge.errors import InputError
from nightbridge.text import one_line
from nightbridge.workers.channel import ChannelError
from nightbridge.workers.sandbox import Sandbox, unavailable

_MEMORY, _SECONDS = 200e6, 60
_REMEDY = "Do not set llm.code here, or use written families from others' runs and models."


def check_sandbox() -> Finding:
    if reason := unavailable():
        loss = "The LLM cannot write families here, and those in runs and models need --trust-code."
        return finding("sandbox", "warning", f"There is none: {reason}. {loss}")
    try:
        with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as listener:
            file, port = Path(scratch, "canary"), listener.getsockname()[1]
            file.write_text("canary")
            inside = _possible_in_sandbox(str(file), port)
            outside = canaries.possible(str(file), port)
    except (InputError, ChannelError, OSError) as error:
        return finding("sandbox", "failed", f"It could not be tried: {one_line(error, 400).rstrip('.')}. {_REMEDY}")
    if inside:
        return finding("sandbox", "failed", f"Sandboxed code could {', '.join(inside)}. {_REMEDY}")
    if untested := [name for name in canaries.ATTEMPTS if name not in outside]:
        return finding("sandbox", "warning", f"Not checked in full: even outside it, no code can {untested[0]}.")
    return finding("sandbox", "ok", f"Code can do these outside it, and not inside: {', '.join(outside)}.")


def _possible_in_sandbox(file: str, port: int) -> list[str]:
    with Sandbox([canaries.__name__]) as sandbox, sandbox.start(f"{canaries.__name__}:serve", _MEMORY) as child:
        child.channel.send((file, port), _SECONDS)
        names: list[str] = child.channel.receive(list[str], _SECONDS)
    return names
