"""A worker process. Jobs arrive on stdin and answers leave on stdout, and it ends the moment that stdin closes."""

import os
import queue
import sys
import threading
from typing import Any

import msgpack

MAX_MESSAGE = 2**32 - 1


def _listen(jobs: "queue.SimpleQueue[Any]") -> None:
    try:
        for job in msgpack.Unpacker(os.fdopen(0, "rb", 0), max_buffer_size=MAX_MESSAGE):
            jobs.put(job)
    finally:
        os._exit(0)  # the coordinator is gone, however it went


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not reach the coordinator as an answer
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()

    from nightbridge.workers.jobs import TrialService

    service = TrialService()
    while True:
        answers.write(msgpack.packb(service.handle(jobs.get())))
        answers.flush()


if __name__ == "__main__":
    sys.setswitchinterval(0.05)
    main()
