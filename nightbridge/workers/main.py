"""A worker process. It is given its end of a channel, and ends the moment that the other end closes."""

import gc
import os
import sys
import threading
from queue import SimpleQueue

from nightbridge.workers.channel import Channel, ChannelError
from nightbridge.workers.messages import Job


def _listen(channel: Channel, jobs: SimpleQueue[Job]) -> None:
    try:
        while True:
            jobs.put(channel.receive(Job))
    except ChannelError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(0)  # the coordinator is gone, however it went


def main() -> None:
    channel = Channel(int(sys.argv[1]))
    jobs: SimpleQueue[Job] = SimpleQueue()
    threading.Thread(target=_listen, args=(channel, jobs), daemon=True).start()

    gc.disable()  # what the imports make lives on, so the collector need never look through it
    from nightbridge.workers.jobs import JobHandler

    gc.freeze()
    gc.enable()
    handler = JobHandler()
    while True:
        channel.send(handler.handle(jobs.get()))


if __name__ == "__main__":
    sys.setswitchinterval(0.05)
    main()
