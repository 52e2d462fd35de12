"""Choosing and preparing the device that trials run on."""

import torch

from nightbridge.errors import InputError


def open_device(name: str = "auto", slot: int = 0) -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU. Where no card is named, workers take them in turn by `slot`."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, found in present.items() if found)
    kind, _, index = name.partition(":")
    if not present.get(kind) or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"There is no device {name} here. Use --device auto or --device cpu.")
    if kind == "cuda":
        name = f"cuda:{index or slot % torch.cuda.device_count()}"
        torch.cuda.set_device(name)
    return torch.device(name)
