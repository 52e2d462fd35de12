"""The kinds of value in a study file: times, sizes, shares, words and lists."""

import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_BYTES = {"": 1.0, "b": 1.0, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9, "t": 1e12, "tb": 1e12}
_AMOUNT = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+) ?([a-z]*) ?"
Choice = TypeVar("Choice")


def _amount(given: object, units: dict[str, Any], example: str) -> float:
    text = " ".join(str(given).lower().split())
    parts = re.findall(_AMOUNT, text) if len(text) < 40 and not re.sub(_AMOUNT, "", text) else []
    factors = [float(units.get(unit) or units.get(unit.removesuffix("s"), 0)) for _, unit in parts]
    if not parts or not all(factors) or (len(parts) > 1 and not all(unit for _, unit in parts)):
        raise ValueError(f"write it like {example}")
    return sum(float(number) * factor for (number, _), factor in zip(parts, factors, strict=True))


def seconds_of(given: object) -> float:
    return _amount(given, _SECONDS, "90s, 45m, 8h or 1h30m")


def fraction_of(given: object) -> float:
    """0.25, 25 and 25% are the same; 1 is 100%."""
    text = str(given).strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise ValueError("write a share from 0 to 100%, like 25%, 25 or 0.25")
    return number / 100 if text.endswith("%") or number > 1 else number


def lowered(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _listed(given: object) -> object:
    return [part.strip() for part in re.split("[,;]", given)] if isinstance(given, str) else given


Seconds = Annotated[float, BeforeValidator(seconds_of), Field(gt=0, le=1e9)]
Fraction = Annotated[float, BeforeValidator(fraction_of)]
Word = Annotated[Choice, BeforeValidator(lowered)]
Bytes = Annotated[float, BeforeValidator(lambda given: _amount(given, _BYTES, "500MB or 2GB")), Field(gt=0)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Paths = Annotated[list[Path], BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given)]


class Section(BaseModel):
    """A part of a study file. A key that it does not declare is a mistake."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
