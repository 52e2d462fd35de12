"""The messages between a sandboxed head and its worker, and tensors as plain data."""

from typing import Any

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor

from nightbridge.translators.interface import Batch, Extra, Moments, Span
from nightbridge.trials.heads import HeadPlan
from nightbridge.trials.training_set import OtherSpans

_TUPLES = {kind.__name__: kind for kind in (Batch, Extra, Moments, Span, HeadPlan, OtherSpans)}


class Call(Struct, tag=True):
    """From the worker: build a head, or call one of its methods."""

    head: int
    method: str
    arguments: Any
    dropped: list[int]  # heads that are no longer needed


class Ask(Struct, tag=True):
    """From the child, during a call: a field or a method of the training data."""

    name: str
    arguments: Any


class Returned(Struct, tag=True):
    """From the child: a call's result."""

    value: Any


class Raised(Struct, tag=True):
    """From the child: why a call failed."""

    message: str
    is_fatal: bool  # the child is of no more use


def pack(value: Any) -> Any:
    """Every container becomes a list that starts with its kind."""
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if isinstance(value, dict):
        return ["dict", {name: pack(item) for name, item in value.items()}]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(pack, value)]
    return value


def unpack(value: Any, device: str) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value).to(device)
    if not isinstance(value, list):
        return value
    kind, *items = value
    if kind == "dict":
        return {name: unpack(item, device) for name, item in dict(items[0]).items()}
    items = [unpack(item, device) for item in items]
    return items if kind == "list" else _TUPLES[kind](*items)
