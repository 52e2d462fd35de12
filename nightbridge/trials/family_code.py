"""Running a family's file in this process, and saying where in it something went wrong."""

import importlib
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch

from nightbridge.errors import InputError
from nightbridge.search_space.family import Family
from nightbridge.text import one_line

SHOWN_FRAMES = 5


class FamilyError(InputError):
    """A written family's code failed, or broke a rule of the interface."""


def module_of(family: Family) -> ModuleType:
    if family.is_built_in:
        return importlib.import_module(f"nightbridge.translators.families.{family.name}")
    if not family.trusted:
        raise FamilyError(f"{family.filename} is not trusted, so it runs only in the sandbox.")
    name = f"nightbridge_family_{family.name}_{family.version}"
    lines = family.source.splitlines(keepends=True)
    linecache.cache[family.filename] = (len(family.source), None, lines, family.filename)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up while it runs
        try:
            with blamed_on(family):
                exec(compile(family.source, family.filename, "exec", dont_inherit=True), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def blamed_on(family: Family) -> Iterator[None]:
    """Turn what a written family raises into a message with its own lines of the traceback."""
    try:
        yield
    except FamilyError, FloatingPointError:
        raise
    except (Exception, SystemExit) as error:
        damages_the_worker = isinstance(error, RuntimeError) and str(error).startswith("CUDA error")
        if family.is_built_in or damages_the_worker:
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == family.filename]
        places = [f"{family.filename}, line {frame.lineno}: {one_line(frame.line, 160)}" for frame in frames]
        cause = f"{'out of memory' if is_out_of_memory(error) else type(error).__name__}: {one_line(error, 500)}"
        raise FamilyError("\n".join([cause, *(places[-SHOWN_FRAMES:] or [f"in {family.filename}"])])) from None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def place_of(family: Family, name: str) -> str:
    """Like `attention.py, line 7: Network`."""
    found = re.search(rf"^(?:def|class) {name}\b", family.source, re.MULTILINE)
    line = family.source.count("\n", 0, found.start()) + 1 if found else 1
    return f"{family.filename}, line {line}: {name}"
