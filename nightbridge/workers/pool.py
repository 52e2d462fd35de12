"""A number of workers, each minded by a thread that replaces it when it dies, hangs or is damaged."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from msgspec.structs import replace

from nightbridge import awake
from nightbridge.errors import InputError
from nightbridge.text import duration
from nightbridge.workers.interface import Executor, Worker
from nightbridge.workers.messages import Failed, Job, Load, Loaded, Result

FIRST_LOAD_SECONDS = 3600  # a large store on a slow disk; later loads get a multiple of what the slowest took
RETRY_WAITS = (0, 0, 1, 2, 5, 15, 30, 60, 120, 240)  # seconds before each try to replace a worker
FIRST_TRIES = 3  # where no worker has loaded yet
log = logging.getLogger("nightbridge")


@dataclass(frozen=True)
class Answer:
    """A job and what came of it."""

    job: Job
    result: Result


@dataclass(eq=False)
class _Slot:
    """One place in the pool, which one worker after another fills."""

    number: int
    orders: SimpleQueue[tuple[Job, float] | None] = field(default_factory=SimpleQueue)
    worker: Worker | None = None
    deadline: float | None = None  # of the call under way, on the awake clock
    is_late: bool = False


class Pool:
    """A job that is sent is received once, with its result. Only the coordinator's thread calls it."""

    def __init__(self, executor: Executor, load: Load) -> None:
        self._executor, self._load = executor, replace(load, device=executor.device)
        self._events: SimpleQueue[tuple[_Slot, Answer | Loaded | Exception] | None] = SimpleQueue()
        self._slots: list[_Slot] = []
        self._idle: list[_Slot] = []
        self._given_up = 0
        self._slowest_load: float | None = None
        self._closed = threading.Event()
        self._busy: set[_Slot] = set()  # less those whose jobs were abandoned
        self.loaded: dict[int, Loaded] = {}  # by slot
        self._grow(executor.capacity(None))

    @property
    def size(self) -> int:
        return len(self._slots) - self._given_up

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def busy(self) -> int:
        return len(self._busy)

    @property
    def devices(self) -> list[str]:
        """Each worker's, as people name it."""
        return [loaded.name for loaded in self.loaded.values()]

    @property
    def memory(self) -> float:
        """Bytes that one job may take. Workers on one device share it."""
        places = [loaded.place for loaded in self.loaded.values()]
        return min(loaded.memory / places.count(loaded.place) for loaded in self.loaded.values())

    def send(self, job: Job, timeout: float) -> None:
        """Give a job to an idle worker. After `timeout` seconds it fails, and the worker is replaced."""
        slot = self._idle.pop()
        self._busy.add(slot)
        slot.orders.put((job, timeout))

    def receive(self, timeout: float) -> Answer | None:
        """Wait until something happens. None if that was not the end of a job. Raises when no worker can start."""
        self._end_late_calls()
        try:
            event = self._events.get(timeout=timeout)
        except Empty:
            return None
        match event:
            case slot, Answer() as answer:
                if not _is_damaged(answer.result):
                    self._idle.append(slot)
                if slot in self._busy:
                    self._busy.remove(slot)
                    return answer
            case slot, Loaded() as loaded:
                self.loaded[slot.number] = loaded
                self._idle.append(slot)
                self._grow(self._executor.capacity(loaded))
            case slot, Exception() as error:
                self._give_up(slot, error)
        return None

    def abandon(self) -> None:
        """End every job that is under way. None of them is received, and their workers are replaced."""
        while self._busy:
            if worker := self._busy.pop().worker:
                worker.close()

    def wake(self) -> None:
        """End a `receive`. Safe in any thread and in a signal handler."""
        self._events.put(None)

    def close(self) -> None:
        self._closed.set()
        for slot in self._slots:
            slot.orders.put(None)
            if slot.worker:
                slot.worker.close()

    def _grow(self, size: int) -> None:
        for number in range(len(self._slots), size):
            self._slots.append(slot := _Slot(number))
            threading.Thread(target=self._mind, args=(slot,), daemon=True, name=f"worker {number}").start()

    def _give_up(self, slot: _Slot, error: Exception) -> None:
        """The search goes on while one worker is left: a card in exclusive mode, for one, takes no second."""
        self._given_up += 1
        self.loaded.pop(slot.number, None)
        if not self.size or not isinstance(error, InputError):
            raise error
        level = logging.WARNING if self.loaded else logging.DEBUG  # if all fail, the last one says why
        log.log(level, f"Going on without worker {slot.number + 1}, which cannot start. {error}")

    def _end_late_calls(self) -> None:
        for slot in self._slots:
            deadline, worker = slot.deadline, slot.worker
            if worker and deadline is not None and awake.now() > deadline:
                slot.is_late = True
                worker.close()

    # The methods below run in a slot's own thread.

    def _mind(self, slot: _Slot) -> None:
        try:
            self._events.put((slot, self._start(slot)))
            while order := slot.orders.get():
                job, timeout = order
                result = self._serve(slot, job, timeout)
                self._events.put((slot, Answer(job, result)))
                if _is_damaged(result):
                    self._events.put((slot, self._start(slot)))
        except Exception as error:
            self._events.put((slot, error))
        finally:
            if slot.worker:
                slot.worker.close()

    def _serve(self, slot: _Slot, job: Job, timeout: float) -> Result:
        if slot.worker and not slot.worker.is_alive():  # it died while idle, which is no fault of this job
            with suppress(InputError):  # the job is then lost, and goes to another worker
                self._start(slot, tries=1)
        return self._call(slot, job, timeout)

    def _start(self, slot: _Slot, tries: int | None = None) -> Loaded:
        """Fill the slot. What stops a replacement may well pass, so that is tried for longer than a first worker."""
        is_first = slot.worker is None
        cause = "the pool is closed"
        for wait in RETRY_WAITS[: tries or (FIRST_TRIES if is_first else None)]:
            if slot.worker:
                slot.worker.close()
            if self._closed.wait(wait):
                break
            began = awake.now()
            try:
                slot.worker = self._executor.spawn()
            except OSError as error:  # out of memory or of processes
                cause = str(error)
                continue
            timeout = FIRST_LOAD_SECONDS if self._slowest_load is None else 120 + 10 * self._slowest_load
            result = self._call(slot, replace(self._load, slot=slot.number), timeout)
            if isinstance(result, Loaded):
                self._slowest_load = max(self._slowest_load or 0, awake.now() - began)
                return result
            assert isinstance(result, Failed)
            if is_first and not result.damaged:
                raise InputError(result.error)
            cause = result.error
            log.debug(f"Worker {slot.number + 1} did not start: {cause}")
        raise InputError(f"Workers fail as they start: {cause.rstrip('.')}.")

    def _call(self, slot: _Slot, job: Job, timeout: float) -> Result:
        assert slot.worker
        slot.is_late, slot.deadline = False, awake.now() + timeout
        result = slot.worker.call(job)
        slot.deadline = None
        if slot.is_late:
            return Failed(f"missed its deadline of {duration(timeout)}", damaged=True, seconds=timeout)
        return result


def _is_damaged(result: Result) -> bool:
    return isinstance(result, Failed) and result.damaged
