"""Workers as processes on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, suppress

from nightbridge import resources
from nightbridge.text import one_line
from nightbridge.workers.channel import BadMessage, Channel, PeerGone
from nightbridge.workers.messages import Failed, Job, Load, Loaded, Result

WORKERS_A_CARD = 3  # small networks leave most of a card idle
BYTES_A_WORKER = 1.5e9
WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Otherwise glibc hands every large tensor back to the system, and faults it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class LocalWorker:
    """A process that runs `workers/main.py`."""

    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._channel, far_end = Channel.pair()
        self._process = subprocess.Popen(
            # -P: import nothing from the current folder
            [sys.executable, "-P", "-m", "nightbridge.workers.main", str(far_end.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=self._errors,
            stderr=self._errors,
            pass_fds=[far_end.fileno()],
            env=os.environ | WORKER_ENVIRONMENT,
            start_new_session=True,  # Ctrl-C and a lost terminal are for the coordinator to handle
        )
        far_end.release()

    def call(self, job: Job) -> Result:
        try:
            self._channel.send(job)
            result: Result = self._channel.receive(Result)
        except BadMessage as error:
            return Failed(str(error), damaged=True)
        except PeerGone:
            return Failed(self._cause(), lost=True, damaged=True)
        return result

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
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)


def run_once(load: Load, job: Job) -> Result:
    """Start a worker for one job, outside a search."""
    with closing(LocalWorker()) as worker:
        loaded = worker.call(load)
        return loaded if isinstance(loaded, Failed) else worker.call(job)


class LocalExecutor:
    """It starts its first workers at once, so that they import torch while the study is being registered."""

    def __init__(self, device: str = "auto", workers: int | None = None, spare_cores: int = 0) -> None:
        self.device, self._workers = device, workers
        by_memory = int(resources.free_memory() / BYTES_A_WORKER)
        self._most = max(1, min(resources.cores() - spare_cores, by_memory))
        self._early = [LocalWorker() for _ in range(self.capacity(None))]

    def spawn(self) -> LocalWorker:
        try:
            return self._early.pop()
        except IndexError:
            return LocalWorker()

    def capacity(self, loaded: Loaded | None) -> int:
        if self._workers:
            return self._workers if loaded else min(self._workers, self._most)
        if loaded is None or loaded.device == "mps":  # a Mac's GPU gets two, and any other machine a card's worth
            return min(2 if sys.platform == "darwin" else WORKERS_A_CARD, self._most)
        return min(self._most, WORKERS_A_CARD * loaded.cards or self._most)

    def close(self) -> None:
        while self._early:
            self._early.pop().close()
