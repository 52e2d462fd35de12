"""The caller's handle on one sandboxed process."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psutil

from nightbridge.text import printable
from nightbridge.workers.channel import Channel
from nightbridge.workers.sandbox.confinement import usage
from nightbridge.workers.sandbox.template import OUT_OF_MEMORY

MAX_THREADS = 512
TAIL_BYTES = 2000
_WATCH_MILLISECONDS = 20


class Child:
    """A sandboxed process. Talk to it through `channel`, with deadlines, and check whatever it sends."""

    def __init__(self, pid: int, channel: Channel, output: int, memory: int, reap: Callable[[], int]) -> None:
        self.pid, self.channel = pid, channel
        self._output, self._memory, self._reap = output, memory, reap
        self._out_of_memory = f"ran out of memory (its limit is {memory / 1e9:.3g} GB)"
        self._tail = b""
        self._excess: str | None = None  # the limit for which it was killed
        self._status: int | None = None
        self._closing = threading.Lock()
        self._ended = threading.Event()

    def watch(self, bytes_at_start: int) -> None:
        """Begin to keep the end of its output, and to enforce what rlimits miss: shared memory and root's threads."""
        allowed = bytes_at_start + self._memory
        threading.Thread(target=self._watch, args=(allowed,), daemon=True, name=f"sandbox {self.pid}").start()

    def output(self) -> str:
        """The end of what it has printed, safe for a terminal."""
        return printable(self._tail.decode(errors="replace")).strip()

    def cause(self) -> str:
        """Why it ended, and on the next lines the end of its output. If it is still running, it is ended first."""
        self._ended.wait(0.5)
        self.close()
        assert self._status is not None
        if self._excess:
            reason = self._excess
        elif self._status == OUT_OF_MEMORY:
            reason = self._out_of_memory
        elif self._status < 0:
            reason = f"was ended by a signal ({signal.strsignal(-self._status)})"
        else:
            reason = f"exited with status {self._status}"
        return f"the sandboxed code {reason}\n{self.output()}".strip()

    def close(self) -> None:
        """Kill it. Safe in any thread, and more than once."""
        with self._closing:
            if self._status is None:
                self._status = self._reap()
                self.channel.close()
                self._ended.wait(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _watch(self, allowed_bytes: int) -> None:
        with os.fdopen(self._output, "rb", buffering=0) as output:
            ready = select.poll()
            ready.register(output)
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(self.pid)
                while not self._excess and (used := usage(self.pid)):
                    if used.memory > allowed_bytes:
                        self._excess = self._out_of_memory
                    elif used.threads > MAX_THREADS:
                        self._excess = f"started more than {MAX_THREADS} threads"
                    elif ready.poll(_WATCH_MILLISECONDS):
                        self._keep(output.read(1 << 16))
                        time.sleep(0.002)  # endless printing slows the child, not this process
                process.kill()  # also when its main thread has ended alone, which hides its memory
            while printed := output.read(1 << 16):
                self._keep(printed)
        self._ended.set()

    def _keep(self, printed: bytes) -> None:
        self._tail = (self._tail + printed)[-TAIL_BYTES:]
