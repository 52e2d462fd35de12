"""Workers as processes on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

import msgpack
import psutil

from nightbridge.text import one_line
from nightbridge.workers.interface import Message, WorkerLost
from nightbridge.workers.main import MAX_MESSAGE

WORKERS_A_CARD = 3  # small networks leave most of a card idle
BYTES_A_WORKER = 1.5e9
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Otherwise glibc hands every large tensor back to the system, and faults it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class LocalWorker:
    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nightbridge.workers.main"],  # -P: import nothing from this folder
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,  # Ctrl-C and a lost terminal are for the coordinator to handle
        )
        self._answers = msgpack.Unpacker(self._process.stdout, max_buffer_size=MAX_MESSAGE)

    def call(self, job: Message, timeout: float | None = None) -> Message:
        assert self._process.stdin
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self.close()

        timer = threading.Timer(timeout or threading.TIMEOUT_MAX, give_up)
        timer.daemon = True
        timer.start()
        try:
            rest = memoryview(msgpack.packb(job))
            while rest:
                rest = rest[self._process.stdin.write(rest) :]
            return dict(next(self._answers))
        except (BrokenPipeError, StopIteration):
            raise TimeoutError if late.is_set() else WorkerLost(self._cause()) from None
        finally:
            timer.cancel()

    def answer(self, load: Message, job: Message) -> Message:
        """Load the data and do one job, outside a search. A failure has `error`."""
        try:
            loaded = self.call(load)
            return loaded if "error" in loaded else self.call(job)
        except WorkerLost as error:
            return {"error": str(error)}

    def _cause(self) -> str:
        code = self._process.wait()
        if code == -signal.SIGKILL:
            return "the worker was killed (by SIGKILL, which the system sends when it is out of memory)"
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 300))
        words = one_line(self._errors.read().decode(errors="replace"), 300)
        return f"the worker crashed ({signal.strsignal(-code) if code < 0 else f'exit status {code}'}) {words}".strip()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)


class LocalExecutor:
    """It starts its first workers at once, so that they import torch while the study is being registered."""

    def __init__(self, device: str = "auto", workers: int | None = None, spare_cores: int = 0) -> None:
        self.device, self._workers = device, workers
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._most = max(1, min(cores - spare_cores, int(psutil.virtual_memory().available / BYTES_A_WORKER)))
        self._early = [LocalWorker() for _ in range(self.capacity(None))]

    def spawn(self) -> LocalWorker:
        try:
            return self._early.pop()
        except IndexError:
            return LocalWorker()

    def capacity(self, loaded: Message | None) -> int:
        if self._workers:
            return self._workers if loaded else min(self._workers, self._most)
        if loaded is None or loaded["device"] == "mps":
            return min(2, self._most)
        return min(self._most, WORKERS_A_CARD * loaded["cards"] or self._most)

    def close(self) -> None:
        while self._early:
            self._early.pop().close()
