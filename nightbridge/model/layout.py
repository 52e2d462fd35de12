"""The files of a model folder. It may come from a stranger, so all that is read from it is checked."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from nightbridge.errors import InputError
from nightbridge.evaluation.signatures import mark as mark
from nightbridge.features.store import read_json
from nightbridge.files import inside, sha256, write_atomically
from nightbridge.search_space.shape import DataShape
from nightbridge.text import one_line

FORMAT = 3
DESCRIPTION, WEIGHTS, ENCODERS = "model.json", "weights.safetensors", "encoders.json"
CARD, AUDIT, SPLITS = "README.md", "audit.json", "splits.json"
Scores = dict[str, float | None]
Signature = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Estimate(BaseModel):
    """A value with its 95% interval."""

    value: float | None
    low: float | None
    high: float | None


class Judged(BaseModel):
    """The recorded verdict on these very weights."""

    metrics: dict[str, Estimate | None]
    references: dict[str, dict[str, Estimate | None]]
    reads_clip: bool = False
    gain: Estimate | None = None  # over the same model without the translator
    openings: int
    notes: list[str]


class Origin(BaseModel):
    """Where the model comes from and how it was measured."""

    study: str  # when it was created, which tells one run from another
    trial: int
    seed: int
    source: str
    chosen_by: Literal["cross-validation", "validation", "user"]
    trials: int
    retrained: bool
    refit: bool = False  # whether the validation videos trained too; `validation` is then from before that
    ridge_in_effect: bool = False  # a network that kept epoch 0
    openings: int | None = None  # of the test videos, in any run, at the time of export
    objective: str
    same_words_hit: bool = False
    any_window_hits: bool = False
    group_by_id: bool = True
    thresholds: dict[str, float]
    headline: list[str]
    videos: dict[str, int]  # in each split
    validation: Scores
    references: dict[str, Scores]
    verdict: Judged | None
    notes: list[str]


class Chunks(BaseModel):
    """How videos were cut into spans."""

    chunk_seconds: Annotated[float, Field(ge=1e-3, allow_inf_nan=False)] = 5.0
    max_chunks: PositiveInt = 6
    chunks: PositiveInt | None = None


class Description(BaseModel):
    """model.json"""

    format: int = FORMAT
    nightbridge: str
    config: dict[str, Any]
    arrays: list[str]  # those that it reads
    shape: DataShape
    moments: Chunks | None
    weights_sha256: str
    training_captions: int  # how many of their embeddings the weights hold
    training_videos: int  # how many rows of their features
    stand_ins: int = 0  # how many vectors the query bank holds in place of captions
    origin: Origin


class Signatures(BaseModel):
    """See `evaluation.signatures`."""

    array: str
    centre: list[float]
    videos: dict[str, Signature]  # of all that trained or validated, by the `mark` of their ids
    test: dict[str, Signature] = {}


class Splits(BaseModel):
    """splits.json: `mark` of each id, so that `audit` and `evaluate` can tell which videos the model has seen."""

    train: list[str] = []  # with the validation videos, after a refit
    val: list[str] = []
    test: list[str] = []
    signatures: Signatures | None = None


class Audit(BaseModel):
    """audit.json, and a row of the run's `audits` table."""

    sentences: list[str]
    rows: list[list[str]]  # a table, the heading first
    figures: dict[str, Any]
    weights: str  # their hash


def read_file(folder: Path, name: str) -> dict[str, Any]:
    path = inside(folder, name)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Export the model again.")
    return read_json(path)


def checked[Checked: BaseModel](kind: type[Checked], content: Mapping[str, Any], path: Path) -> Checked:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = one_line(".".join(map(str, first["loc"])), 80)
        raise InputError(f"{path} is damaged at {place}: {first['msg']}. Export the model again.") from None


def read_description(folder: Path) -> Description:
    if not (content := read_file(folder, DESCRIPTION) if folder.is_dir() else None):
        run = f"It is a run: `nightbridge export {folder} -o MODEL`" if (folder / "study.db").exists() else None
        raise InputError(
            f"{folder} is not a model folder: it has no {DESCRIPTION}. {run or '`nightbridge export`'} makes one."
        )
    if isinstance(found := content.get("format"), int) and found > FORMAT:
        raise InputError(
            f"{folder} has format {found}, from a newer nightbridge; this one reads up to {FORMAT}. "
            "Upgrade nightbridge."
        )
    return checked(Description, content, folder / DESCRIPTION)


def read_weights(folder: Path, description: Description) -> bytes:
    path = inside(folder, WEIGHTS)
    content = path.read_bytes() if path.is_file() else b""
    if sha256(content) != description.weights_sha256:
        raise InputError(f"{path} is missing or is not the file that was exported. Copy or export the model again.")
    return content


def source_name(description: Description) -> str | None:
    """The file that holds a written family's code; None for a built-in family."""
    version = description.config.get("version")
    return None if version is None else f"family-{re.sub('[^0-9a-f]', '', str(version))[:12]}.py"


def read_source(folder: Path, description: Description) -> str | None:
    if not (name := source_name(description)):
        return None
    path = inside(folder, name)
    content = path.read_bytes() if path.is_file() else b""
    if sha256(content)[:12] != description.config["version"]:
        raise InputError(f"{path} is missing or is not the file that was exported. Copy or export the model again.")
    return content.decode(errors="replace")


def read_splits(folder: Path) -> Splits:
    return checked(Splits, read_file(folder, SPLITS), folder / SPLITS)


def read_audit(folder: Path, description: Description) -> Audit | None:
    content = read_file(folder, AUDIT)
    return checked(Audit, content, folder / AUDIT) if content.get("weights") == description.weights_sha256 else None


def write_json(folder: Path, name: str, content: Mapping[str, Any]) -> None:
    write_atomically(inside(folder, name), (json.dumps(content, indent=1) + "\n").encode())
