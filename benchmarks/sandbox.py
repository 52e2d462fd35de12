"""What the sandbox costs: starting a child that has torch loaded, and handing it 16 MB."""

import statistics
import time

import numpy as np

from nightbridge.workers.sandbox import Sandbox

GUEST = "tests.sandbox.guest"

if __name__ == "__main__":
    array = np.ones(4 << 20, np.float32)
    seconds: dict[str, list[float]] = {"start": [], "send 16 MB": [], "close": []}
    with Sandbox([GUEST, "torch"]) as sandbox:
        for _ in range(21):
            times = [time.perf_counter()]
            child = sandbox.start(f"{GUEST}:serve", 1e9)
            times.append(time.perf_counter())
            child.channel.send(("result = array.size", {"array": array}))
            assert child.channel.receive(int) == array.size
            times.append(time.perf_counter())
            child.close()
            times.append(time.perf_counter())
            for step, taken in zip(seconds, np.diff(times), strict=True):
                seconds[step].append(taken)
    for step, values in seconds.items():
        print(f"{step}: {1000 * statistics.median(values):.1f} ms")
