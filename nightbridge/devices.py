"""Choosing and preparing the device that trials and encoders run on."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import torch

from nightbridge.errors import InputError
from nightbridge.text import one_line

DEVICE_FILES = Path("/dev")


def open_device(name: str = "auto", slot: int = 0) -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU. Where no card is named, workers take them in turn by `slot`.

    A card that is there but cannot be used is an error, since the CPU would silently take all night.
    """
    kind, _, index = name.strip().lower().partition(":")
    if kind == "cpu":
        return torch.device("cpu")
    cards = _count_cards() if kind in ("auto", "cuda") else 0
    if cards and (not index or (index.isdecimal() and int(index) < cards)):
        return _open_card(int(index) if index else slot % cards)
    if kind in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if kind == "auto":
        return torch.device("cpu")
    raise InputError(f"There is no device {one_line(name, 40)} here. Use --device auto or --device cpu.")


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def _count_cards() -> int:
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.cuda.device_count()
    if _has_card():
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        raise _unusable(complaints[0].message if complaints else f"this torch is built for {built_for}")
    return 0


def _has_card() -> bool:
    """Whether the driver offers this process a card, whatever torch makes of it."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    for path in () if hidden else DEVICE_FILES.glob("nvidia[0-9]*"):
        with suppress(OSError):  # a scheduler forbids the cards of other jobs
            os.close(os.open(path, os.O_RDONLY))
            return True
    return False


def _open_card(index: int) -> torch.device:
    device = torch.device("cuda", index)
    try:
        torch.cuda.set_device(device)
        torch.ones(2, device=device).sum().item()  # a card that torch has no kernels for fails only here
    except RuntimeError as error:
        raise _unusable(error) from None
    return device


def _unusable(cause: object) -> InputError:
    return InputError(
        f"There is a GPU here, but torch cannot use it: {one_line(cause, 300).rstrip('.')}. If no other program holds "
        "the card, install a torch that fits it and its driver (https://pytorch.org/get-started) or update the driver. "
        "To go on without it, pass --device cpu, or hide it with CUDA_VISIBLE_DEVICES=-1."
    )
