"""Where the encoders run, and in which arithmetic."""

from dataclasses import dataclass

import torch

from nightbridge.devices import open_device
from nightbridge.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Precision:
    """A device, and whether matrix products may be reduced to bfloat16 on it."""

    device: torch.device
    reduced: bool

    @classmethod
    def of(cls, device: str = "auto", precision: str = "auto") -> Precision:
        """`auto` takes bfloat16 only where the hardware has it, since emulating it is slower than float32."""
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision named {precision!r}. Choose from {', '.join(PRECISIONS)}.")
        place = open_device(device)
        if device == "auto" and place.type == "mps":  # the encoders have not been checked there
            place = torch.device("cpu")
        if precision != "auto":
            return cls(place, precision == "bfloat16")
        if place.type == "cuda":
            return cls(place, torch.cuda.is_bf16_supported(including_emulation=False))
        return cls(place, place.type == "cpu" and torch.cpu._is_avx512_bf16_supported())

    def __str__(self) -> str:
        return f"{self.device} in {'bfloat16' if self.reduced else 'float32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced)
