"""Starting sandboxed processes from a warm template."""

import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from nightbridge.errors import InputError
from nightbridge.text import printable
from nightbridge.workers.channel import Channel, ChannelError
from nightbridge.workers.sandbox.child import TAIL_BYTES, Child
from nightbridge.workers.sandbox.confinement import unavailable
from nightbridge.workers.sandbox.paths import is_site_packages
from nightbridge.workers.sandbox.template import Fork, Reap

START_SECONDS = 600  # importing torch from a cluster's file system can take minutes
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_INHERITED = (
    *("PYTHONHOME", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUBLAS_WORKSPACE_CONFIG", "PYTORCH_CUDA_ALLOC_CONF"),
    *_THREAD_COUNTS,
)


class Sandbox:
    """Starts children quickly, by forking one template process that has imported the modules of `preload`.

    The template is a fresh Python without the caller's environment. It starts at once and loads in the background,
    and is replaced if it dies. What it preloads is trusted, and must not start CUDA.
    """

    def __init__(self, preload: Sequence[str] = ()) -> None:
        if reason := unavailable():
            raise InputError(f"No sandbox can be enforced here: {reason}.")
        self._preload = preload
        self._template = _Template(preload)

    def start(self, function: str, memory: float, gpu: bool = False, card: int = 0) -> Child:
        """Call `function`, given as "module:name", with a channel in a new child that may take `memory` more bytes.

        With `gpu`, CUDA is started in the child, on `card`.
        """
        request = Fork(function, int(memory), card if gpu else None)
        try:
            child = self._template.fork(request)
        except InputError:
            self._template = _Template(self._preload)
            child = self._template.fork(request)
        try:
            child.watch(child.channel.receive(int, START_SECONDS))
        except ChannelError, TimeoutError:
            child.watch(0)
            raise InputError(f"The sandbox could not be set up: {child.cause()}") from None
        return child

    def close(self) -> None:
        """End the template and all of its children."""
        self._template.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Template:
    """The caller's handle on the process that runs `template.main`."""

    def __init__(self, preload: Sequence[str]) -> None:
        self._requests, far_requests = Channel.pair()
        self._descriptors, far_descriptors = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._turn = threading.Lock()
        passed = [far_requests.fileno(), far_descriptors.fileno()]
        code = "from nightbridge.workers.sandbox.template import main; main()"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", code, str(os.getpid()), *map(str, passed), *preload],
            stdin=subprocess.DEVNULL,
            stdout=self._errors,
            stderr=self._errors,
            pass_fds=passed,
            cwd="/",
            env=_environment(),
            start_new_session=True,
        )
        far_requests.release()
        far_descriptors.close()

    def fork(self, request: Fork) -> Child:
        near, far = Channel.pair(max_bytes=request.memory)  # it cannot honestly send more than it can hold
        output, far_output = os.pipe()
        try:
            with self._turn:
                socket.send_fds(self._descriptors, [b"."], [far.fileno(), far_output])
                self._requests.send(request, START_SECONDS)
                pid = self._requests.receive(int, START_SECONDS)
        except ChannelError, OSError:
            near.close()
            os.close(output)
            words = self._last_words()
            self.close()
            raise InputError(f"The sandbox did not start. {words}".strip()) from None
        finally:
            far.release()
            os.close(far_output)
        return Child(pid, near, output, request.memory, partial(self._reap, pid))

    def close(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._requests.close()
        self._descriptors.close()
        self._errors.close()

    def _reap(self, pid: int) -> int:
        try:
            with self._turn:
                self._requests.send(Reap(pid), START_SECONDS)
                return self._requests.receive(int, START_SECONDS)
        except ChannelError, TimeoutError:
            self.close()
            return -signal.SIGKILL

    def _last_words(self) -> str:
        if self._errors.closed:
            return ""
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - TAIL_BYTES))
        return printable(self._errors.read().decode(errors="replace"))


def _environment() -> dict[str, str]:
    """Only what finds the same Python packages and GPU, and tunes their speed."""
    search = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if Path(entry).is_absolute()]
    package_home = Path(__file__).parents[3]
    if not is_site_packages(package_home):
        search.insert(0, str(package_home))
    return {
        **dict.fromkeys(_THREAD_COUNTS, "1"),
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        "PYTHONPATH": os.pathsep.join(search),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONUTF8": "1",
        "MALLOC_ARENA_MAX": "2",  # each arena reserves addresses, which are limited
        "CUDA_CACHE_DISABLE": "1",
        # Libraries look these up as they load. torch.optim wants its folder to exist, and writes nothing there.
        "HOME": "/nonexistent",
        "USER": "sandbox",
        "TORCHINDUCTOR_CACHE_DIR": "/",
    }
