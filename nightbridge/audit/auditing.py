"""Running an audit, and writing its result into the model card and the run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nightbridge.audit import parts, sentences
from nightbridge.audit.cache import ProbeCache
from nightbridge.db import schema
from nightbridge.db.record import read_run
from nightbridge.db.run_folder import RunFolder
from nightbridge.db.writer import write_run
from nightbridge.errors import InputError
from nightbridge.features.encoders.settings import check_video_settings, layers_of
from nightbridge.features.progress import say
from nightbridge.model import Model, load_model
from nightbridge.model import layout as files
from nightbridge.model.card import write_card
from nightbridge.model.matching import require_arrays

CLIPS, MIN_CLIPS, MAX_CLIPS = 60, 12, 1000


def audit(
    model: Model | Path | str,
    *,
    videos: Path | str | None = None,
    store: Path | str | None = None,
    labels: Sequence[str] = (),
    rendered: bool = True,
    clips: int = CLIPS,
    run: Path | str | None = None,
    cache: Path | str | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> files.Audit:
    """Probe rendered clips, a folder of `videos` against their reverses, and the label columns of a `store`.

    `clips` is how many are rendered, and how many of the videos are used at most. The result replaces the last one in
    the model's folder and card, and in `run` if that is given.
    """
    model = model if isinstance(model, Model) else load_model(model, trust_code=trust_code)
    if not MIN_CLIPS <= clips <= MAX_CLIPS:
        raise InputError(f"--clips must be from {MIN_CLIPS} to {MAX_CLIPS}, not {clips}.")
    if labels and store is None:
        raise InputError("--label names a column of a store's videos.csv. Give the store with --store.")
    if run is not None:
        _require_origin(model, Path(run))
    opened = None if store is None else model.open(store, captions=videos is not None)
    columns = [] if opened is None else parts.label_columns(opened, [labels] if isinstance(labels, str) else labels)
    if not (rendered or videos or columns):
        raise InputError("There is nothing to audit. Give --videos, or a --store with label columns in its videos.csv.")
    splits = files.read_splits(model.path)
    variants, figures = model.description.shape.variants, dict[str, Any]()

    if rendered or videos:
        subject = parts.Subject(model, _layers_to_encode(model), splits)
        probes = ProbeCache(model.trusted_encoders(), subject.layers, cache, device)
    if opened is not None and columns:
        layers = [name for name in variants if name in opened.arrays]
        require_arrays({name: model.description.shape.size(name) for name in layers}, opened)
        figures["store"] = parts.labelled(parts.Subject(model, layers, splits), opened, columns)
    if videos:
        chosen, left_out = parts.usable_videos(subject, Path(videos), opened, clips)
        figures["videos"] = parts.own_videos(subject, probes, chosen, opened) | {"left_out": left_out}
    if rendered:
        figures["rendered"] = parts.rendered(subject, probes, clips)

    weights = model.description.weights_sha256
    result = files.Audit(
        sentences=sentences.sentences(figures), rows=sentences.rows(figures), figures=figures, weights=weights
    )
    try:
        files.write_json(model.path, files.AUDIT, result.model_dump())
        write_card(model.path)
    except OSError as error:
        say(f"The result is not in the model card: {error}.")
    if run is not None:
        _record(result, model, RunFolder(run))
    return result


def _layers_to_encode(model: Model) -> list[str]:
    try:
        check_video_settings(model.encoders.get("vjepa2"))
        layers_of(model.arrays)
    except InputError as error:
        raise InputError(
            f"{error} A store's label columns can still be audited: --store STORE --no-rendered."
        ) from None
    variants = model.description.shape.variants
    return [name for name in variants if name in model.arrays or name.startswith("vjepa2_layer")]


def _require_origin(model: Model, run: Path) -> None:
    origin = model.description.origin
    with read_run(run) as record:
        same = record.study.created_at == origin.study and origin.trial <= sum(record.counts().values())
        if not (same and record.trial(origin.trial).config == model.description.config):
            raise InputError(f"{model.path} was not exported from {run}. Name its own run, or leave --run out.")


def _record(result: files.Audit, model: Model, run: RunFolder) -> None:
    if run.is_alive():
        say(f"A search is running in {run.path}, so the result is not in its report. Audit again when it has ended.")
        return
    trial = model.description.origin.trial
    with run.locked(), write_run(run) as writer, writer.transaction():
        writer.remove(schema.audits, schema.audits.c.trial == trial)
        writer.add(schema.audits, trial=trial, result=result.model_dump())
