"""The kinds of value in a study file: times, sizes, shares, words and lists."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nightbridge.text import one_line

_SECONDS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_BYTES = {"": 1.0, "b": 1.0, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9, "t": 1e12, "tb": 1e12}
_AMOUNT = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+) ?([a-z]*) ?"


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


def beyond_doubt(thresholds: object) -> object:
    """Refuse numbers without a % sign that could be read as shares or as per cent."""
    if not isinstance(thresholds, Mapping):
        return thresholds
    shares = {}
    for name, given in thresholds.items():
        with suppress(ValueError):  # the value's own check says what is wrong with it
            shares[str(name).strip().lower()] = fraction_of(given), given
    shares.pop("cosine", None)  # nobody writes it in per cent
    bare = {name: float(str(given).replace(",", ".")) for name, (_, given) in shares.items() if "%" not in str(given)}
    for name, number in bare.items():
        # A stored study holds floats, and there 1.0 is 100%.
        is_one = number == 1 and not isinstance(shares[name][1], float)
        beside_per_cent = any(other > 1 for other in bare.values())
        looser = [other for other in shares if other not in bare and _is_looser(other, name)]
        out_of_order = any(shares[other][0] < number for other in looser)
        if 0 < number <= 1 and (is_one or beside_per_cent or out_of_order):
            raise ValueError(
                f"{one_line(name, 40)}: {number:g} could mean {number:g}% or {100 * number:g}%. Write each with %"
            )
    return thresholds


def _is_looser(name: str, than: str) -> bool:
    """Whether `name` is the same Recall at a later cutoff, which cannot be lower."""
    first, second = (re.fullmatch(r"(\w+)_r(\d\d?)(\w*)", text) for text in (name, than))
    return bool(first and second and first.group(1, 3) == second.group(1, 3) and int(first[2]) > int(second[2]))


def lowered(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _listed(given: object) -> object:
    return [part.strip() for part in re.split("[,;]", given)] if isinstance(given, str) else given


Seconds = Annotated[float, BeforeValidator(seconds_of), Field(gt=0, le=1e9)]
Fraction = Annotated[float, BeforeValidator(fraction_of)]
type Word[Choice] = Annotated[Choice, BeforeValidator(lowered)]
Bytes = Annotated[float, BeforeValidator(lambda given: _amount(given, _BYTES, "500MB or 2GB")), Field(gt=0)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Paths = Annotated[list[Path], BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given)]


class Section(BaseModel):
    """A part of a study file. A key that it does not declare is a mistake."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
