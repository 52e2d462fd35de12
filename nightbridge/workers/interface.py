"""What the pool needs from any kind of worker."""

from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from nightbridge.study.registration import Registration

Message = dict[str, Any]


def load_job(features: object, splits: Mapping[str, list[str]], registration: Registration) -> Message:
    """A worker's first job, which tells it of the data. The test split is not in it."""
    seen = {name: ids for name, ids in splits.items() if name != "test"}
    place = {"device": "auto", "slot": 0}
    return {
        "kind": "load",
        "folder": str(features),
        "splits": seen,
        "registration": msgspec.to_builtins(registration),
        **place,
    }


class WorkerLost(Exception):
    """The worker died before it answered. The job may be innocent."""


class Worker(Protocol):
    def call(self, job: Message, timeout: float | None = None) -> Message:
        """Wait for the answer to one job. Raises WorkerLost, or TimeoutError after which the worker must be closed."""

    def is_alive(self) -> bool: ...

    def close(self) -> None:
        """End it at once, from any thread and any number of times. A waiting `call` raises WorkerLost."""


class Executor(Protocol):
    device: str

    def spawn(self) -> Worker: ...

    def capacity(self, loaded: Message | None) -> int:
        """How many workers to use: at first, and then given the first one's answer to `load`."""

    def close(self) -> None: ...
