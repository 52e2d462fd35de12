"""The model card. The program owns the part between two marks, and leaves what the user wrote around it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nightbridge.evaluation.judge import gain_outcome, verdict_of
from nightbridge.files import inside, write_atomically
from nightbridge.model import layout as files
from nightbridge.model.layout import Description, Estimate, Origin
from nightbridge.model.matching import flat_settings
from nightbridge.search_space.parameter import spelled
from nightbridge.text import one_line, percent

BEGIN, END = "<!-- nightbridge rewrites this part -->", "<!-- end of nightbridge's part -->"
CHOSEN = {
    "cross-validation": "It won cross-validation of the search's finalists.",
    "validation": "It led on validation; cross-validation has not confirmed it.",
    "user": "It was named at export, and is not the search's winner.",
}
USE = """\
```sh
nightbridge query MODEL STORE "a dog runs on a beach"
nightbridge embed MODEL STORE -o vectors.npz
```

A caption's score for a video is its unit CLIP embedding . vector + bias."""


def write_card(folder: Path) -> None:
    """Write or update README.md. The Hub's front matter is written once, and is then the user's to add to."""
    encoders = files.read_file(folder, files.ENCODERS)
    description, path = files.read_description(folder), inside(folder, files.CARD)
    parts = [
        *_summary(description),
        *_scores(description),
        *_audit(files.read_audit(folder, description)),
        "## Use",
        USE,
        *_contents(description, encoders),
    ]
    old = path.read_bytes() if path.is_file() else b""
    before, _, rest = old.partition(BEGIN.encode())
    after = rest.partition(END.encode())[2] or b"\n"
    before = before or _front_matter(encoders).encode()
    write_atomically(path, before + "\n\n".join([BEGIN, *parts, END]).encode() + after)


def _front_matter(encoders: dict[str, object]) -> str:
    lines = [
        "library_name: nightbridge",
        "pipeline_tag: feature-extraction",
        "tags: [nightbridge, text-to-video-retrieval, video, clip]",
    ]
    encoder = str(flat_settings(encoders).get("vjepa2.model"))
    if re.fullmatch(r"[A-Za-z0-9][\w-]*/[\w.-]+", encoder, re.ASCII):  # a repository, and no path
        lines += [f"base_model: {encoder}", "base_model_relation: adapter"]
    return "\n".join(["---", *lines, "---", "", ""])


def _plain(text: object) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|&#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", one_line(text, 2000))


def _table(rows: Sequence[Sequence[object]]) -> str:
    lines = [[_plain(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [*lines[:1], ["---"] * len(rows[0]), *lines[1:]])


def _bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_plain(sentence)}" for sentence in sentences)


def _estimate(found: Estimate | None) -> str:
    return f"{percent(found.value)} ({percent(found.low)} to {percent(found.high)})" if found else "-"


def _judgement(origin: Origin) -> str:
    count = max(origin.openings or 0, origin.verdict.openings if origin.verdict else 0)
    opened = f"had been opened {'once' if count == 1 else f'{count:,} times'} at the time of export, in any run"
    if not origin.verdict:
        said = "**Not judged.** The scores below are from validation, on which the search chose: they run high."
        return f"{said} The test split {opened}." if count else said
    result = origin.verdict.model_dump() | {"thresholds": origin.thresholds}
    said = f"**{verdict_of(result)}** on the test split, which {opened}."
    if gain := origin.verdict.gain:
        said += f" The translator adds {_estimate(gain)} points to CLIP alone."
    return said if gain_outcome(result) == "PASS" else f"{said} It is not shown to help, which a PASS needs."


def _summary(description: Description) -> list[str]:
    config, origin = description.config, description.origin
    finds = "the moment in a video" if description.moments else "videos"
    fused = ", fused with CLIP's frames," if "fusion" in config else ""
    title = f"{config['family']} on {config['variant']}"
    said = (
        f"A translator from video features{fused} into CLIP's space, to find {finds} by text. It is trial "
        f"{origin.trial} of a nightbridge search, which had finished {origin.trials:,}. {CHOSEN[origin.chosen_by]}"
    )
    if origin.ridge_in_effect:
        title += ", in effect a ridge"
        said += " The network kept epoch 0: no training step improved on the ridge that it started from."
    return ["# " + _plain(title), said, _judgement(origin)]


def _scores(description: Description) -> list[str]:
    origin, videos = description.origin, description.origin.videos
    names, fused = origin.headline, "clip_alone" in origin.validation
    rows = [["per cent", *names]]
    rows += [["threshold, on test", *(percent(origin.thresholds.get(name)) for name in names)]]
    if verdict := origin.verdict:
        for system, found in {"this model": verdict.metrics, **verdict.references}.items():
            rows.append([f"test: {system}", *(_estimate(found.get(name)) for name in names)])
    validated = "before the refit" if origin.refit else "this model"
    for system, scores in {validated: origin.validation, **origin.references}.items():
        rows.append([f"validation: {system}", *(percent(scores.get(name)) for name in names)])
    task = (
        "Each sentence ranks the spans of its own video."
        if description.moments
        else "In t2v each single caption ranks all of its split's videos, so scores depend on the split's size."
    )
    train, val, test = (videos.get(name, 0) for name in ("train", "val", "test"))
    trained = f"Trained on {train:,} videos; validation has {val:,} and test {test:,}."
    if origin.refit:
        trained = (
            f"Chosen with {train:,} training and {val:,} validation videos, then fitted again on all {train + val:,}; "
            f"test has {test:,}. The validation scores are those of the weights from before that refit."
        )
    said = [
        f"{trained} {task}",
        f"The objective, {origin.objective}, and the thresholds were registered before the first trial.",
    ]
    if verdict:
        said.append("Brackets hold 95% intervals, over independent groups of videos with the pool fixed.")
    if fused:
        said.append(f"CLIP alone has {origin.objective} {percent(origin.validation['clip_alone'])}% on validation.")
    if origin.retrained:
        said.append(
            "The checkpoint was gone, so these weights were trained again from the configuration and seed, and "
            "scored again on validation."
        )
    notes = dict.fromkeys([*origin.notes, *(verdict.notes if verdict else ())])
    return ["## Scores and protocol", _table(rows), _bullets([*said, *notes])]


def _audit(audit: files.Audit | None) -> list[str]:
    heading = "## What it keeps of motion and order"
    if not audit:
        return [heading, "Not audited. `nightbridge audit MODEL` measures it and writes the result here."]
    return [heading, _bullets(audit.sentences), *([_table(audit.rows)] if audit.rows else [])]


def _contents(description: Description, encoders: dict[str, object]) -> list[str]:
    captions, videos = description.training_captions, description.training_videos
    said = [
        f"It reads these arrays of a store: {', '.join(description.arrays)}.",
        f"The weights hold CLIP embeddings of {captions:,} training captions, as a query bank. Text can be partly "
        "recovered from embeddings: share this folder only where you may share the captions."
        if captions
        else "The weights hold no embeddings of single training captions.",
    ]
    if description.stand_ins:
        said.append(
            f"Their query bank is {description.stand_ins:,} made-up vectors, which stand in for the training captions. "
            "Test scores are taken with it, and validation scores with the captions themselves."
        )
    if source := files.source_name(description):
        said.append(
            f"Its family is not built in: {source} holds its code, which nightbridge runs in a sandbox unless you "
            "pass --trust-code. That code decides what else the weights hold of the training data, so read it first."
        )
    if videos:
        said.append(f"They hold {videos:,} rows of training videos' features, such as a kernel's landmarks.")
    said.append(f"{files.SPLITS} holds short hashes of the videos' ids and features, by which a copy can be known.")
    if not encoders:
        said.append("Its store did not say which encoders made it, so only the arrays' shapes can be checked.")
    settings = flat_settings(encoders) | description.config | {"seed": description.origin.seed}
    rows = [("setting", "value"), *((name, spelled(value)) for name, value in settings.items())]
    return ["## Contents", _bullets(said), _table(rows)]
