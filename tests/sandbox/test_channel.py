"""Messages between processes arrive whole, or fail with an error that says why."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbridge.workers.channel import BadMessage, Channel, PeerGone


class Fit(msgspec.Struct, tag=True):
    rows: np.ndarray
    weights: dict[str, np.ndarray] = {}
    mask: np.ndarray | None = None


class Stop(msgspec.Struct, tag=True):
    reason: str


def exchange(message, expected, **limits):
    near, far = Channel.pair(**limits)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(near.send, message)
        try:
            return far.receive(expected, timeout=60)
        finally:
            near.close()
            far.close()


def test_arrays_keep_their_values_shapes_and_dtypes():
    large = np.arange(3_000_000, dtype=np.float32).reshape(1000, -1)
    weights = {
        "transposed": large[:5, :7].T,
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), np.float16),
        "flags": np.array([True, False]),
        "big-endian": np.arange(3, dtype=">i4"),
    }
    got = exchange(Fit(large, weights), Fit | Stop)
    np.testing.assert_array_equal(got.rows, large, strict=True)
    assert got.rows.flags.writeable and got.mask is None
    for name, array in weights.items():
        np.testing.assert_array_equal(got.weights[name], array, strict=True)


@pytest.mark.parametrize(
    "message",
    [Stop("early"), {"type": "Fit", "rows": [1.0]}, {"type": "Fit", "extra": np.ones(1), "rows": np.zeros(1)}],
)
def test_a_message_of_another_type_is_refused(message):
    with pytest.raises(BadMessage, match="malformed"):
        exchange(message, Fit)


def test_a_message_over_the_limit_is_refused():
    with pytest.raises(BadMessage, match="limit is 1,000"):
        exchange(Fit(np.zeros(1000)), Fit, max_bytes=1000)


def test_objects_are_not_sent():
    with pytest.raises(TypeError, match="cannot hold"):
        Channel.pair()[0].send(np.array([print]))


tables = st.lists(st.tuples(st.sampled_from(["<f4", "|O", "<f3", "<U1"]), st.lists(st.integers(-1, 2**63 - 1))))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.binary() | tables.map(msgspec.msgpack.encode), st.binary() | st.just(b"\x91" * 50_000), st.booleans())
def test_rubbish_gives_a_channel_error(table, body, framed):
    near, far = socket.socketpair()
    with near, far:
        near.sendall(struct.pack("<4sQQ", b"nbc1", len(table), len(body)) * framed + table + body)
        near.close()
        with pytest.raises((BadMessage, PeerGone)):
            Channel(far).receive(Fit)


def test_deadlines_hold_for_a_peer_that_neither_reads_nor_writes():
    near, _far = Channel.pair()
    with pytest.raises(TimeoutError):
        near.receive(timeout=0.05)
    with pytest.raises(TimeoutError):
        near.send(np.zeros(10_000_000), timeout=0.05)


def test_closing_ends_a_wait_and_the_peer_notices():
    near, far = Channel.pair()
    threading.Timer(0.05, near.close).start()
    with pytest.raises(PeerGone):
        near.receive()
    with pytest.raises(PeerGone):
        far.send("anyone?")


def test_time_spent_suspended_does_not_count():
    near, far = Channel.pair()
    code = f"""
from nightbridge.workers.channel import Channel
channel = Channel({far.fileno()})
channel.send("waiting")
channel.send(channel.receive(str, timeout=3))
"""
    with subprocess.Popen([sys.executable, "-c", code], pass_fds=[far.fileno()]) as process:
        far.release()
        near.receive(str)
        time.sleep(0.1)
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(3.2)
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(0.1)
        near.send("hello")
        assert near.receive(str) == "hello"
