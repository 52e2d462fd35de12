"""Locking a freshly forked process in, for good."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from nightbridge.workers.sandbox import paths, syscalls

MAX_OPEN_FILES = 1024
_SPARE_ADDRESS_SPACE = 4 << 30  # for libraries that are loaded later, and what allocators reserve and never use
_PR_SET_PDEATHSIG = 1
_CAPABILITY_VERSION = 0x20080522
_READ_ANY_OWNERS_FILES = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH, over which Landlock still rules


@cache
def unavailable() -> str | None:
    """Why no sandbox can be enforced on this machine, or None if one can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    import landlockpy

    try:
        landlockpy.abi_version()
    except OSError:
        return "this kernel offers no Landlock, which needs Linux 5.13 or later with `landlock` in its `lsm=` list"
    try:
        import pyseccomp
    except RuntimeError, OSError:
        return "libseccomp is not installed (the package is libseccomp2 or libseccomp)"
    if pyseccomp.get_api() < 2:
        return "this kernel offers no seccomp filters"
    return None


class Usage(NamedTuple):
    """What a process holds: its threads, and the bytes of memory that no file backs."""

    memory: int
    threads: int


def usage(pid: int) -> Usage | None:
    """None once the process, or its main thread, has ended."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().split(b"\n")[1:]  # the first is a name of its own choosing
        fields = {name: value.split() for name, _, value in (line.partition(b":") for line in lines)}
        kilobytes = sum(int(fields[name][0]) for name in (b"RssAnon", b"RssShmem", b"VmPTE", b"VmSwap"))
    except OSError, KeyError:
        return None
    return Usage(1024 * kilobytes, int(fields[b"Threads"][0]))


def confine(installation: list[Path], memory: int, card: int | None, parent: int) -> None:
    """Leave this process `installation` to read, `memory` more bytes, and the GPU `card` if there is one."""
    if psutil.Process().num_threads() > 1:
        raise RuntimeError("a library started a thread that Landlock would not cover")
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if the machine runs out of memory, this goes first
    _drop_capabilities()
    _call_libc("prctl", _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        raise RuntimeError("the sandbox was closed")
    # Short of memory, the kernel forgets this file and makes it anew, which Landlock's rule would not cover.
    held_open = os.open("/proc/self/statm", os.O_PATH)
    paths.restrict(installation, gpu=card is not None)
    if card is not None:
        _start_cuda(card)  # after Landlock, which its threads inherit, and before seccomp, since it makes a socket
    _limit_resources(memory, gpu=card is not None)
    os.close(held_open)
    syscalls.restrict(gpu=card is not None)


def _start_cuda(card: int) -> None:
    import torch

    torch.cuda.set_device(card)
    torch.zeros(1, device="cuda")


def _drop_capabilities() -> None:
    """Root keeps only what it needs to read a Python that another user installed."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    held = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable: their low halves, then their high halves
    _call_libc("capget", header, held)
    kept = held[0] & _READ_ANY_OWNERS_FILES
    _call_libc("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _limit_resources(memory: int, gpu: bool) -> None:
    import resource

    used = psutil.Process().memory_info()
    limits = {
        resource.RLIMIT_DATA: used.data + memory,
        resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    if not gpu:  # CUDA reserves terabytes of addresses
        limits[resource.RLIMIT_AS] = used.vms + memory + _SPARE_ADDRESS_SPACE
    for kind, limit in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        resource.setrlimit(kind, (limit, limit))


def _call_libc(name: str, *arguments: object) -> None:
    if ctypes.CDLL(None, use_errno=True)[name](*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
