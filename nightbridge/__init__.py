"""Search overnight for a small translator from frozen video features into CLIP's space."""

import importlib
from typing import Any

# Each name is imported when it is first used, so that no command pays for another's libraries.
_NAMES = {
    "InputError": "errors:InputError",
    "init": "study.init:init",
    "run": "api.runs:run",
    "resume": "api.runs:resume",
    "stop": "api.runs:stop",
    "queue": "agent.proposers.user:queue",
    "verdict": "agent.verdict:verdict",
    "race": "api.race:race",
    "ablate": "api.ablation:ablate",
    "compare": "report.two_runs:compare",
    "status": "api.reading:status",
    "show": "api.reading:show",
    "leaderboard": "report.table:trials_frame",
    "write_report": "report.page:write_report",
    "export": "agent.export:export",
    "load_model": "model:load_model",
    "evaluate": "model.evaluating:evaluate",
    "extract": "features.extract:extract",
    "sample_keyframes": "features.keyframes:sample_keyframes",
    "doctor": "checkup.checks:doctor",
}
__all__ = list(_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'nightbridge' has no attribute {name!r}")
    module, attribute = _NAMES[name].split(":")
    return getattr(importlib.import_module(f"nightbridge.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
