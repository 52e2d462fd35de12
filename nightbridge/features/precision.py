"""Where the encoders run, and in which arithmetic."""

from dataclasses import dataclass

import torch

from nightbridge.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Precision:
    """A device, and whether matrix products may be reduced to bfloat16 on it."""

    device: torch.device
    reduced: bool

    @classmethod
    def of(cls, device: str = "auto", precision: str = "auto") -> "Precision":
        """`auto` takes bfloat16 only where the hardware has it, since emulating it is slower than float32."""
        if precision not in PRECISIONS:
            raise InputError(f"There is no precision named {precision!r}. Choose from {', '.join(PRECISIONS)}.")
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            place = torch.ones(1, device=device).device
        except (RuntimeError, AssertionError, ImportError):
            raise InputError(f"The device {device!r} is not available here. Use auto, cpu, cuda or cuda:N.") from None
        if precision != "auto":
            return cls(place, precision == "bfloat16")
        if place.type == "cuda":
            return cls(place, torch.cuda.is_bf16_supported(including_emulation=False))
        return cls(place, place.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16")))

    def __str__(self) -> str:
        return f"{self.device} in {'bfloat16' if self.reduced else 'float32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced)
