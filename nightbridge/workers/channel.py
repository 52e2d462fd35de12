"""The one protocol between nightbridge's processes: typed messages over a socket pair.

A message is anything that msgspec encodes, with numpy arrays anywhere in it. Nothing is pickled, and the receiver
checks sizes and types, so the peer need not be trusted. On the wire a message is a prefix with two lengths, a table
of the arrays' dtypes and shapes, the message as MessagePack, and then each array's bytes.
"""

import math
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, overload

import msgspec
import numpy as np

MAX_BYTES = 16 << 30
MAX_TABLE_BYTES = 4 << 20  # some 200,000 arrays in one message
_MAGIC = b"nbc1"
_PREFIX = struct.Struct("<4sQQ")  # the magic, the table's length and the message's length
_ARRAY = 1  # the MessagePack extension that stands for the next array
_SOCKET_BUFFER_BYTES = 4 << 20
_TICK_SECONDS = 0.5

_Numbers = Annotated[str, msgspec.Meta(pattern=r"^[<>|][biufc][0-9]{1,2}\Z")]
_Table = list[tuple[_Numbers, list[Annotated[int, msgspec.Meta(ge=0)]]]]


class ChannelError(Exception):
    """A message could not be exchanged."""


class PeerGone(ChannelError):
    """The other end was closed, or its process has ended."""


class BadMessage(ChannelError):
    """A message is too large, malformed, or not of the expected type."""


class _Deadline:
    """Counts time in short ticks, so that a suspended process or machine is charged for one tick alone."""

    def __init__(self, seconds: float | None) -> None:
        self._left = math.inf if seconds is None else seconds
        self._last = time.monotonic()

    def next_wait(self) -> float:
        if self._left < 0:
            raise TimeoutError("the other process missed its deadline")
        return min(_TICK_SECONDS, self._left + 0.001)

    def tick(self) -> None:
        now = time.monotonic()
        self._left -= min(now - self._last, 2 * _TICK_SECONDS)
        self._last = now


class Channel:
    """One end of a connection. After a `TimeoutError` or a `ChannelError` it is good only for closing.

    One thread may send while another receives, and any thread may close it, which ends their waits with `PeerGone`.
    """

    def __init__(self, connection: socket.socket | int, max_bytes: int = MAX_BYTES) -> None:
        """`connection` is a connected socket or its descriptor. `max_bytes` limits each message that is received."""
        self._socket = socket.socket(fileno=connection) if isinstance(connection, int) else connection
        self._socket.set_inheritable(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self.max_bytes = max_bytes

    @classmethod
    def pair(cls, max_bytes: int = MAX_BYTES) -> tuple[Channel, Channel]:
        """Two connected ends. Give one's `fileno()` to a subprocess in `pass_fds`, and then `release()` it."""
        near, far = socket.socketpair()
        return cls(near, max_bytes), cls(far, max_bytes)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object, timeout: float | None = None) -> None:
        arrays: list[np.ndarray] = []

        def set_aside(value: object) -> object:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
                raise TypeError(f"a message cannot hold this {type(value).__name__}, only plain data and numbers")
            arrays.append(value)
            return msgspec.msgpack.Ext(_ARRAY, b"")

        body = msgspec.msgpack.encode(message, enc_hook=set_aside)
        table = msgspec.msgpack.encode([(array.dtype.str, array.shape) for array in arrays])
        deadline = _Deadline(timeout)
        self._transfer(self._socket.send, _PREFIX.pack(_MAGIC, len(table), len(body)) + table + body, deadline)
        for array in arrays:
            self._transfer(self._socket.send, _bytes_of(np.ascontiguousarray(array)), deadline)

    @overload
    def receive[T](self, expected: type[T], timeout: float | None = None) -> T: ...
    @overload
    def receive(self, expected: Any = Any, timeout: float | None = None) -> Any: ...
    def receive(self, expected: Any = Any, timeout: float | None = None) -> Any:
        """The next message, as the type `expected`, such as a struct or a union of tagged structs."""
        deadline = _Deadline(timeout)
        magic, table_bytes, body_bytes = _PREFIX.unpack(self._read(_PREFIX.size, deadline))
        if magic != _MAGIC or table_bytes > MAX_TABLE_BYTES:
            raise BadMessage("the other process sent something that is not a message")
        try:
            table = msgspec.msgpack.decode(self._read(table_bytes, deadline), type=_Table)
            if any(len(shape) > 32 for _, shape in table):
                raise ValueError("an array has too many dimensions")
            size = body_bytes + sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in table)
            if size > self.max_bytes:
                raise BadMessage(f"the other process sent {size:,} bytes, and the limit is {self.max_bytes:,}")
            body = self._read(body_bytes, deadline)
            arrays = [np.empty(shape, dtype) for dtype, shape in table]
            for array in arrays:
                self._transfer(self._socket.recv_into, _bytes_of(array), deadline)
            return _decode(body, expected, arrays)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            raise BadMessage(f"the other process sent a malformed message: {str(error)[:300]}") from None
        except MemoryError as error:
            raise BadMessage("the other process sent more than fits in memory") from error

    def release(self) -> None:
        """Drop this process's copy of an end that was handed to another process."""
        self._socket.close()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _read(self, size: int, deadline: _Deadline) -> memoryview:
        buffer = np.empty(size, np.uint8).data  # takes memory only as the bytes arrive
        self._transfer(self._socket.recv_into, buffer, deadline)
        return buffer

    def _transfer(self, move: Callable[[memoryview], int], buffer: bytes | memoryview, deadline: _Deadline) -> None:
        """Call `move`, which sends or receives some bytes, until it has covered the whole buffer."""
        rest = memoryview(buffer)
        while rest:
            wait = deadline.next_wait()
            try:
                self._socket.settimeout(wait)
                moved = move(rest)
            except TimeoutError:
                continue
            except OSError:
                moved = 0
            finally:
                deadline.tick()
            if not moved:
                raise PeerGone("the other process has gone")
            rest = rest[moved:]


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _decode(body: memoryview, expected: Any, arrays: list[np.ndarray]) -> Any:
    unused = arrays[::-1]

    def next_array(code: int, _data: memoryview) -> np.ndarray:
        if code != _ARRAY or not unused:
            raise ValueError("it names an array that was not sent")
        return unused.pop()

    # msgspec itself checks that what the hook returns for a field of type `np.ndarray` is one.
    message = msgspec.msgpack.decode(body, type=expected, ext_hook=next_array, dec_hook=lambda _type, value: value)
    if unused:  # an array in an unknown field was skipped, so the later ones would be in the wrong places
        raise ValueError("it holds an array that was not expected")
    return message
