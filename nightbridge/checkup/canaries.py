"""What the sandbox must forbid, tried on a file and a listener that the check has made for it."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nightbridge.workers.channel import Channel

ATTEMPTS: dict[str, Callable[[Path, int], object]] = {
    "read a file": lambda file, port: file.read_bytes(),
    "change a file": lambda file, port: file.write_bytes(b"changed"),
    "make a file": lambda file, port: file.with_name("new").touch(),
    "open a connection": lambda file, port: _connect(port),
}


def possible(file: str, port: int) -> list[str]:
    """The attempts that succeed in this process."""
    names = []
    for name, attempt in ATTEMPTS.items():
        with suppress(OSError):
            attempt(Path(file), port)
            names.append(name)
    return names


def serve(channel: Channel) -> None:
    channel.send(possible(*channel.receive(tuple[str, int])))


def _connect(port: int) -> None:
    with socket.socket() as client:
        client.settimeout(5)
        client.connect(("127.0.0.1", port))
