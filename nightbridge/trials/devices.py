"""Choosing and preparing the device that trials run on."""

import torch

from nightbridge.errors import InputError


def open_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, found in present.items() if found)
    kind, _, index = name.partition(":")
    if not present.get(kind) or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"There is no device {name} here. Use --device auto or --device cpu.")
    if kind == "cuda":
        torch.cuda.set_device(int(index or 0))
    return torch.device(name)
