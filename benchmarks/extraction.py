"""`extract` beside the plain recipe, with equal outputs: python -m benchmarks.extraction DATA

The plain recipe takes one clip at a time, makes the model's default call in float32 and pads every caption.
Both sides start from the files and load their own models; importing the libraries is not timed.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import av
import numpy as np
import open_clip
import torch
from transformers import AutoVideoProcessor, VJEPA2Model

from nightbridge.features.encoders.clip import Clip
from nightbridge.features.encoders.settings import CLIP, VJEPA, layer_name
from nightbridge.features.extract import extract
from nightbridge.features.precision import Precision
from nightbridge.features.store import FRAMES, TEXT, Store, open_store

LAYERS = (16, 20, 24)


@torch.inference_mode()
def plain_captions(model: Any, texts: list[str], device: str) -> np.ndarray:
    tokens = open_clip.get_tokenizer(CLIP["model"])(texts).to(device)
    return torch.cat([model.encode_text(batch) for batch in tokens.split(64)]).cpu().numpy()


@torch.inference_mode()
def plain(paths: list[Path], texts: list[str], options: argparse.Namespace) -> tuple[dict[str, np.ndarray], float]:
    """The arrays, and the seconds spent on the captions."""
    frames, size, device = options.frames, options.resolution, options.device
    vjepa = VJEPA2Model.from_pretrained(VJEPA, crop_size=size).to(device).eval()
    processor = AutoVideoProcessor.from_pretrained(VJEPA)
    sizes = {"size": {"shortest_edge": int(size * 256 / 224)}, "crop_size": {"height": size, "width": size}}
    clip, preprocess = open_clip.create_model_from_pretrained(CLIP["model"], CLIP["pretrained"], device=device)
    rows: dict[str, list[torch.Tensor]] = {name: [] for name in (*map(layer_name, LAYERS), FRAMES)}
    for path in paths:
        with av.open(path) as container:
            decoded = list(container.decode(video=0))
        images = [decoded[int((j + 0.5) * len(decoded) / frames)].to_image() for j in range(frames)]
        pixels = processor([images], return_tensors="pt", **sizes)["pixel_values_videos"]
        output = vjepa(pixels.to(device), output_hidden_states=True)
        for layer in LAYERS:
            hidden = output.hidden_states[layer]
            normal = output.last_hidden_state if layer == 24 else torch.layer_norm(hidden, hidden.shape[-1:])
            rows[layer_name(layer)].append(normal[0].unflatten(0, (frames // 2, -1)).mean(1))
        rows[FRAMES].append(clip.eval().encode_image(torch.stack([preprocess(i) for i in images[::2]]).to(device)))
    arrays = {name: torch.stack(values).cpu().numpy() for name, values in rows.items()}
    start = time.perf_counter()
    return arrays | {TEXT: plain_captions(clip, texts, device)}, time.perf_counter() - start


def centred_cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each token, after subtracting the mean, which would make any two look alike."""
    one, other = (torch.tensor(array.reshape(-1, array.shape[-1]), dtype=torch.float32) for array in (ours, theirs))
    return torch.cosine_similarity(one - other.mean(0), other - other.mean(0)).numpy()


def compare_with_reference(store: Store, reference: Store) -> None:
    ids = store.videos["video_id"].tolist()
    ours, same = store.select(ids), reference.select(ids)
    print("| array | mean cosine | lowest | own nearest neighbour |\n|---|---|---|---|")
    for name, whole in reference.arrays.items():
        mean = whole.reshape(-1, whole.shape[-1]).mean(0, dtype=np.float32)
        mine, pool = (
            torch.nn.functional.normalize(torch.tensor(rows - mean).flatten(1))
            for rows in (ours.arrays[name][ours.rows(name)], whole)
        )
        scores = mine @ pool.T
        own = scores[np.arange(len(mine)), same.rows(name).copy()]
        nearest = int((own >= scores.amax(1) - 1e-5).sum())  # identical captions tie
        print(f"| {name} | {own.mean():.4f} | {own.min():.4f} | {nearest} of {len(own)} |")


def race(reference: Store, paths: list[Path], options: argparse.Namespace) -> None:
    captions = reference.select([path.stem for path in paths]).captions
    texts = captions["caption"].tolist()
    start = time.perf_counter()
    expected, padded = plain(paths, texts, options)
    baseline = time.perf_counter() - start
    print(f"{len(paths)} clips, {len(texts)} captions, {options.frames} frames at {options.resolution} px")
    print(f"plain: {baseline:.1f} s, of which captions {padded:.1f} s")

    clip = Clip(CLIP, Precision.of(options.device))
    start = time.perf_counter()
    vectors = clip.encode_text(texts)
    seconds = time.perf_counter() - start
    print(f"captions: {seconds:.2f} s, {padded / seconds:.1f}x, differing by {abs(vectors - expected[TEXT]).max():.1e}")

    with tempfile.TemporaryDirectory() as scratch:
        videos, table = Path(scratch, "videos"), Path(scratch, "captions.csv")
        videos.mkdir()
        for path in paths:
            shutil.copy(path, videos)
        captions.assign(video_id=[paths[i].stem for i in captions["video"]])[["video_id", "caption"]].to_csv(table)
        settings = {"frames": options.frames, "resolution": options.resolution, "device": options.device}
        for precision in ("auto", "float32"):
            start = time.perf_counter()
            done = extract(
                videos, Path(scratch, precision), table, layers=LAYERS, crops=0, precision=precision, **settings
            )
            seconds = time.perf_counter() - start
            arrays = open_store(done.store).arrays
            cosines = [centred_cosines(arrays[name], expected[name]) for name in expected]
            print(
                f"extract on {Precision.of(options.device, precision)}: {seconds:.1f} s, {baseline / seconds:.2f}x; "
                f"centred cosine of the worst array {min(c.mean() for c in cosines):.5f}, "
                f"of the worst token {min(c.min() for c in cosines):.5f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("NIGHTBRIDGE_DATA", "."))
    parser.add_argument("--clips", type=int, default=20)
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compare", type=Path, metavar="STORE", help="only compare this store with msrvtt800")
    options = parser.parse_args()
    reference = open_store(options.data / "msrvtt800")
    if options.compare:
        compare_with_reference(open_store(options.compare), reference)
    else:
        race(reference, sorted((options.data / "msrvtt" / "videos").iterdir())[: options.clips], options)


if __name__ == "__main__":
    main()
