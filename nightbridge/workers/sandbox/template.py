"""The warm process that forks each sandboxed child. It never holds a key, any data, or a child's output."""

import faulthandler
import gc
import importlib
import os
import pkgutil
import select
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from nightbridge.workers.channel import Channel, PeerGone
from nightbridge.workers.sandbox import confinement, paths

OUT_OF_MEMORY = 77  # a child's exit status


class Fork(msgspec.Struct, tag=True):
    """Start a child, whose channel and output follow as descriptors. The answer is its process id."""

    function: str
    memory: int
    card: int | None


class Reap(msgspec.Struct, tag=True):
    """End a child. The answer is its exit status, or minus the signal that ended it."""

    pid: int


def main() -> None:
    owner, requests_fd, descriptors_fd = map(int, sys.argv[1:4])
    requests, descriptors = Channel(requests_fd), socket.socket(fileno=descriptors_fd)
    tempfile.tempdir = "/tmp"  # libraries ask for it as they load, and Python's way to find it is to write a file
    for module in ("pyseccomp", "landlockpy", *sys.argv[4:]):
        importlib.import_module(module)
    installation = paths.python_installation()
    sys.path[:] = [entry for entry in sys.path if paths.lies_in(Path(entry), installation)]
    gc.freeze()  # or each child's collector would copy every page of these modules

    template = os.getpid()
    while os.getppid() == owner:
        if not select.select([requests], [], [], 1)[0]:
            continue
        try:
            request = requests.receive(Fork | Reap)
        except PeerGone:
            break
        if isinstance(request, Reap):
            os.kill(request.pid, signal.SIGKILL)
            requests.send(os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1]))
            continue
        _, (channel, output), _, _ = socket.recv_fds(descriptors, 1, 2)
        pid = os.fork()
        if pid == 0:
            _be_child(request, channel, output, installation, template)
        os.close(channel)
        os.close(output)
        requests.send(pid)
    os._exit(0)  # the kernel then kills the children


def _be_child(request: Fork, channel_fd: int, output_fd: int, installation: list[Path], template: int) -> NoReturn:
    status = 1
    try:
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        os.closerange(3, channel_fd)
        os.closerange(channel_fd + 1, max(int(fd.name) for fd in Path("/proc/self/fd").iterdir()) + 1)
        faulthandler.enable()
        channel = Channel(channel_fd, max_bytes=sys.maxsize)
        confinement.confine(installation, request.memory, request.card, template)
        used = confinement.usage(os.getpid())
        channel.send(used and used.memory)  # says that it is confined
        pkgutil.resolve_name(request.function)(channel)
        status = 0
    except BaseException as error:
        # torch reports a failed allocation as a RuntimeError.
        if isinstance(error.__cause__ or error, MemoryError) or "allocate memory" in str(error):
            status = OUT_OF_MEMORY
        traceback.print_exc()
    finally:
        os._exit(status)
