"""Choosing between workers on this machine and workers on a Ray cluster."""

import re

from nightbridge.errors import InputError
from nightbridge.workers.interface import Executor
from nightbridge.workers.local import LocalExecutor

MAX_WORKERS = 1024


def make_executor(device: str, workers: int | None, ray: str | None, spare_cores: int = 0) -> Executor:
    """From the options --device, --workers and --ray. `spare_cores` are left to others on this machine."""
    device = device.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", device):
        raise InputError("The device must be auto, cpu, mps, cuda or cuda:N.")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"The number of workers must be from 1 to {MAX_WORKERS}.")
    if ray:
        from nightbridge.workers.ray import RayExecutor

        return RayExecutor(ray, device, workers)
    return LocalExecutor(device, workers, spare_cores)
