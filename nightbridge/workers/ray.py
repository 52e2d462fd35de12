"""Workers on an existing Ray cluster. They share no files: features go to each node once, and results come back."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec

from nightbridge.errors import InputError
from nightbridge.features.extract import Job, Spread
from nightbridge.study.extras import open_extras
from nightbridge.study.splits import open_splits
from nightbridge.text import one_line
from nightbridge.workers import messages
from nightbridge.workers.local import WORKERS_A_CARD
from nightbridge.workers.messages import Failed, Load, Result

EXTRACTION_CORES = 4  # for one copy of the encoders, where a node has so many
POLL_SECONDS, LEAVING_SECONDS = 0.5, 30
_encoders: dict[str, Any] = {}  # in a worker process: the settings, and the service that was made for them


def _join(address: str) -> Any:
    """Ray, connected to that cluster and no other."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. On Python 3.14, run pip install '.[ray]' in the checkout.") from None
    if ":" not in address:
        raise InputError("--ray takes the head node's address as HOST:PORT, as `ray start --head` prints it.")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)
    except Exception as error:
        raise InputError(
            f"The Ray cluster at {address} cannot be joined: {one_line(error, 300)} Check the address, that this "
            "machine is one of its nodes, and RAY_AUTH_MODE and the token."
        ) from None
    return ray


class _Trials:
    """The actor. It imports torch on its own node."""

    def __init__(self, store: Any, extras: Any) -> None:
        from nightbridge.workers.jobs import JobHandler

        self._handler = JobHandler(store, extras)

    def handle(self, job: bytes) -> bytes:
        return msgspec.msgpack.encode(self._handler.handle(msgspec.msgpack.decode(job, type=messages.Job)))


class RayWorker:
    """An actor, which is started by its first job."""

    def __init__(self, executor: RayExecutor) -> None:
        self._executor, self._ray = executor, executor.ray
        self._actor: Any = None
        self._closed = False

    def call(self, job: messages.Job) -> Result:
        try:
            with self._executor.staying():
                answer = self._answer(job) if self.is_alive() else None
        except self._ray.exceptions.RayError as error:
            self.close()
            cause = one_line(str(error).strip().splitlines()[-1], 300)
            return Failed(f"the Ray worker was lost: {cause}", lost=True, damaged=True)
        if answer is None:
            return Failed("the worker was closed", lost=True, damaged=True)
        result: Result = msgspec.msgpack.decode(answer, type=Result)
        return result

    def _answer(self, job: messages.Job) -> bytes | None:
        """None if this worker is closed first."""
        if isinstance(job, Load):
            self._actor = self._executor.actor(job)
        pending = self._actor.handle.remote(msgspec.msgpack.encode(job))
        while self.is_alive():
            with suppress(self._ray.exceptions.GetTimeoutError):
                return self._ray.get(pending, timeout=POLL_SECONDS)
        return None

    def is_alive(self) -> bool:
        return not self._closed and self._executor.is_open

    def close(self) -> None:
        with self._executor.staying(), suppress(self._ray.exceptions.RayError):
            was_alive, self._closed = self.is_alive(), True
            if was_alive and self._actor:
                self._ray.kill(self._actor)


class RayExecutor:
    """Starts one actor for each core of a cluster, or a few for each card."""

    def __init__(self, address: str, device: str = "auto", workers: int | None = None) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InputError("With --ray the device is auto, cpu or cuda; Ray chooses the cards.")
        self.ray, self.is_open = _join(address), True
        self._calls, self._calls_changed = 0, threading.Condition()
        resources = self.ray.cluster_resources()
        cards = 0 if device == "cpu" else int(resources.get("GPU", 0))
        self.device = "cuda" if cards else "cpu"
        self._size = workers or min(WORKERS_A_CARD * cards or 10**9, int(resources.get("CPU", 0)))
        if not self._size or (device == "cuda" and not cards):
            self.close()
            raise InputError(f"The Ray cluster at {address} offers no {'GPU' if self._size else 'CPU'}.")
        share = int(100 / WORKERS_A_CARD) / 100 if cards else 0
        self._class = self.ray.remote(num_cpus=1, num_gpus=share, max_restarts=0, max_task_retries=0)(_Trials)
        self._store: Any = None
        self._extras: Any = None
        self._lock = threading.Lock()

    def actor(self, load: Load) -> Any:
        with self._lock:
            if self._store is None:
                store = open_splits(load.folder, load.splits, load.registration)
                self._store = self.ray.put(store.packed(store.arrays))
                extras = open_extras(load.folder, load.registration)
                self._extras = self.ray.put(
                    [replace(each, store=each.store.packed(each.store.arrays)) for each in extras]
                )
            return self._class.remote(self._store, self._extras)

    def spawn(self) -> RayWorker:
        return RayWorker(self)

    def capacity(self, loaded: messages.Loaded | None) -> int:
        return self._size

    @contextmanager
    def staying(self) -> Iterator[None]:
        """Within it, a thread that finds `is_open` may call Ray, which would crash if it were shut down meanwhile."""
        with self._calls_changed:
            self._calls += 1
        try:
            yield
        finally:
            with self._calls_changed:
                self._calls -= 1
                self._calls_changed.notify_all()

    def close(self) -> None:
        with self._calls_changed:
            self.is_open = False
            self._calls_changed.wait_for(lambda: not self._calls, LEAVING_SECONDS)
        self.ray.shutdown()


def _encode(settings: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    from nightbridge.features.encoders.pipeline import EncodingPipeline

    if _encoders.get("settings") != settings:
        _encoders.update(settings=settings, service=EncodingPipeline(settings))
    return dict(_encoders["service"].encode(**arguments))


def extraction_spread(address: str) -> Spread:
    """What `extract` takes as `spread`. Tasks, unlike actors, move to another node when theirs is lost."""
    ray = _join(address)
    resources = ray.cluster_resources()
    cores = min(EXTRACTION_CORES, int(max(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["Alive"])))
    needs = {"num_gpus": 1} if resources.get("GPU") else {"num_cpus": cores}
    in_flight = 2 * max(1, int(resources.get("GPU") or resources.get("CPU", 1) // cores))
    task = ray.remote(max_calls=0, max_retries=2, **needs)(_encode)

    def spread(settings: dict[str, Any], jobs: Iterator[Job]) -> Iterable[Job]:
        pending: dict[Any, str] = {}
        while True:
            pending |= {task.remote(settings, given): name for name, given in islice(jobs, in_flight - len(pending))}
            if not pending:
                return
            [done], _ = ray.wait(list(pending))
            name = pending.pop(done)
            try:
                yield name, ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise InputError(f"A Ray worker cannot encode {name}: {one_line(error.cause, 300)}") from None
            except ray.exceptions.RayError as error:
                yield name, {"skipped": f"its Ray worker was lost three times: {one_line(error)}"}

    return spread
