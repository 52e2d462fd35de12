"""A number of workers, each minded by a thread that replaces it when it dies, hangs or is damaged."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from nightbridge.errors import InputError
from nightbridge.text import duration
from nightbridge.workers.interface import Executor, Message, Worker, WorkerLost

MAX_FAILED_STARTS = 6  # of one place in the pool, in a row
Done = Callable[[Message], None]
_Order = tuple[Message, float, Done]


class Pool:
    """Every job gets one answer, in the coordinator's thread. A failure has `error`, and `lost` if the worker died."""

    def __init__(self, executor: Executor, load: Message) -> None:
        self._executor, self._load = executor, load | {"device": executor.device}
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._orders: list[SimpleQueue[_Order | None]] = []
        self._workers: dict[int, Worker] = {}
        self._idle: deque[int] = deque()
        self._closed = False
        self.busy = 0
        self.loaded: dict[int, Message] = {}  # each place's answer to `load`
        self._grow(executor.capacity(None))

    @property
    def size(self) -> int:
        return len(self._orders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def memory(self) -> float:
        """Bytes that one job may take. Workers on one device share it."""
        return min(
            loaded["memory"] / sum(other["place"] == loaded["place"] for other in self.loaded.values())
            for loaded in self.loaded.values()
        )

    def submit(self, job: Message, timeout: float, done: Done) -> None:
        self._orders[self._idle.pop()].put((job, timeout, done))
        self.busy += 1

    def wait(self, timeout: float) -> Callable[[], None]:
        """Block until something happens, and return what is to be done about it."""
        try:
            return self._events.get(timeout=timeout)
        except Empty:
            return _nothing

    def wake(self) -> None:
        """End a `wait`. Safe in any thread and in a signal handler."""
        self._events.put(_nothing)

    def close(self) -> None:
        self._closed = True
        for orders in self._orders:
            orders.put(None)
        for worker in list(self._workers.values()):
            worker.close()

    def _grow(self, size: int) -> None:
        for slot in range(len(self._orders), size):
            self._orders.append(SimpleQueue())
            threading.Thread(target=self._mind, args=(slot,), daemon=True, name=f"worker {slot}").start()

    def _mind(self, slot: int) -> None:
        try:
            self._start(slot)
            self._events.put(lambda: self._idle.append(slot))
            while order := self._orders[slot].get():
                self._serve(slot, *order)
        except Exception as error:
            failure = error

            def fail() -> None:
                raise failure

            self._events.put(fail)
        finally:
            with suppress(KeyError):
                self._workers[slot].close()

    def _start(self, slot: int) -> None:
        for _ in range(MAX_FAILED_STARTS):
            if self._closed:
                raise WorkerLost("the pool is closed")
            self._workers[slot] = worker = self._executor.spawn()
            try:
                loaded = worker.call(self._load | {"slot": slot})
            except WorkerLost as error:
                cause = str(error)
                continue
            if "error" in loaded:
                raise InputError(loaded["error"])
            self._events.put(lambda loaded=loaded: self._joined(slot, loaded))  # type: ignore[misc]
            return
        raise InputError(f"Workers die as they start: {cause}.")

    def _joined(self, slot: int, loaded: Message) -> None:
        self.loaded[slot] = loaded
        self._grow(self._executor.capacity(loaded))

    def _serve(self, slot: int, job: Message, timeout: float, done: Done) -> None:
        if not self._workers[slot].is_alive():  # it died while idle, which is no fault of this job
            self._start(slot)
        try:
            answer = self._workers[slot].call(job, timeout)
        except WorkerLost as error:
            answer = {"error": str(error), "lost": True, "damaged": True}
        except TimeoutError:
            answer = {"error": f"missed its deadline of {duration(timeout)}", "damaged": True, "seconds": timeout}

        def deliver() -> None:
            self.busy -= 1
            if not answer.get("damaged"):
                self._idle.append(slot)
            done(answer)

        self._events.put(deliver)
        if answer.get("damaged"):
            self._workers[slot].close()
            self._start(slot)
            self._events.put(lambda: self._idle.append(slot))


def _nothing() -> None:
    pass
