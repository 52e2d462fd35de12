"""Reading a study file. Every value is taken as text, so YAML's guesses (`no`, `007`, `1e-4`, `1:30`) do no harm."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from nightbridge.errors import InputError
from nightbridge.features.tables import read_text
from nightbridge.study.settings import Settings
from nightbridge.text import one_line

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 100_000, 10_000, 8
_NEEDED = {
    "features": "name the feature store",
    "thresholds": "register at least one Recall threshold, like `thresholds: {t2v_r1: 25%}`",
    "extra": "list further stores, like `extra: [photos, store/crops]`",
    "families": "give each family's name and file, like `families: {attention: attention.py}`",
    "refit": "write true or false",
    "llm": "write `llm: none`, or a section with `model: NAME`",
}


def read_study(path: Path) -> Settings:
    try:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise InputError(f"a study file may hold {MAX_BYTES:,} bytes at most.")
        text = read_text(path).replace("\xa0", " ").expandtabs(2)
        node = yaml.compose(text, yaml.SafeLoader)
        return settings_of(_Plain().of(node) if node else {}, path.parent)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"{path}, line {line}: not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML ({one_line(error)}).") from None
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None


def settings_of(given: object, base: Path = Path()) -> Settings:
    """A study's keys as settings. Relative paths start from `base`."""
    if not isinstance(given, Mapping):
        raise InputError("a study is lines of `key: value`. `nightbridge init STORE` writes one.")
    try:
        settings = Settings.model_validate(given)
    except ValidationError as error:
        found = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise InputError(" ".join(map(_explained, found[:4]))) from None
    shares = settings.random_share + (settings.baseline_share or 0)
    if shares > 1 + 1e-9:
        raise InputError("baseline_share and random_share may add up to 100% at most.")
    if settings.llm and "agent" not in settings.arm_shares():
        raise InputError("baseline_share and random_share leave the LLM no compute. Lower them, or write `llm: none`.")

    def resolved(path: Path) -> Path:
        return (base / path.expanduser()).resolve()

    paths = {
        "features": resolved(settings.features),
        "extra": list(dict.fromkeys(map(resolved, settings.extra))),
        "families": {name: resolved(path) for name, path in settings.families.items()},
    }
    return settings.model_copy(update=paths)


def _explained(problem: Mapping[str, Any]) -> str:
    path = [str(part) for part in problem["loc"]]
    key = one_line(".".join(path), 80)
    if problem["type"] == "extra_forbidden":
        allowed = _keys_of(path[:-1])
        close = difflib.get_close_matches(path[-1][:50], allowed, 1)
        return f"Unknown key {key}{f' (did you mean {close[0]}?)' if close else ''}; allowed: {', '.join(allowed)}."
    if problem["type"] == "missing":
        return f"{key} is required: {_NEEDED.get(key, 'give it a value')}."
    if problem["type"] == "model_type":
        return f"{key} must be a section with keys from: {', '.join(_keys_of(path))}."
    message = re.sub(r"^Value error, ", "", problem["msg"]).replace("Input should", "it should")
    return f"{key}: {_NEEDED.get(key, message) if problem['type'] != 'value_error' else message}."


def _keys_of(path: list[str]) -> list[str]:
    section: Any = Settings
    for name in path:
        kind = section.model_fields[name].annotation
        section = next(k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel))
    return list(section.model_fields)


class _Plain:
    """YAML nodes as dictionaries, lists and text. It counts them, since aliases can multiply without bound."""

    def __init__(self) -> None:
        self._values = 0

    def of(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"a study may hold {MAX_VALUES:,} values, nested {MAX_DEPTH} deep, at most.")
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value.strip()
        found: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            key, line = str(self.of(key_node, depth + 1)).lower().replace("-", "_"), key_node.start_mark.line + 1
            if key in lines:
                raise InputError(f"{one_line(key, 40)} is given twice, on lines {lines[key]} and {line}.")
            lines[key], value = line, self.of(value_node, depth + 1)
            if value is None and node.flow_style:  # such as {t2v_r1: 25,5%} or {t2v_r1:25%}
                raise InputError(f"line {line}: {one_line(key, 40)} has no value. Write `key: value`, decimals as 0.5.")
            if value is not None:
                found[key] = value
        return found
