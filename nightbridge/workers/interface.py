"""What the pool needs from any kind of worker."""

from typing import Protocol

from nightbridge.workers.messages import Job, Loaded, Result


class Worker(Protocol):
    """One process, here or on a cluster, that does one job at a time."""

    def call(self, job: Job) -> Result:
        """Wait for a job's result. If the worker dies first, it is `Failed`, `lost` and `damaged`."""

    def is_alive(self) -> bool: ...

    def close(self) -> None:
        """End it at once, from any thread and any number of times. A waiting `call` returns."""


class Executor(Protocol):
    """What starts workers."""

    device: str

    def spawn(self) -> Worker: ...

    def capacity(self, loaded: Loaded | None) -> int:
        """How many workers to use: at first, and then given where one of them computes."""

    def close(self) -> None: ...
