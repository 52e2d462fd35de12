"""Untrained CLIP's Recall under each sampler, on single and on joined clips: python -m benchmarks.samplers DATA"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from nightbridge.evaluation.intervals import Tally, difference
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.features.encoders.clip import Clip
from nightbridge.features.keyframes import pixel_changes, sample_keyframes
from nightbridge.features.precision import Precision
from nightbridge.features.samplers import SAMPLERS, pick
from nightbridge.features.store import FRAMES, TEXT, Store, open_store

COMPARED = [name for name in SAMPLERS if name != "all"]
JOININGS = 10
Pool = list[list[tuple[int, slice]]]  # each video's shots, as a clip and the frames taken from it


@dataclass(frozen=True)
class FeatureCache:
    frames: list[np.ndarray]  # unit CLIP embeddings
    captions: list[np.ndarray]
    groups: np.ndarray
    thumbnails: list[list[Image.Image]] | None = None  # without them, `motion` compares embeddings

    def single(self) -> Pool:
        return [[(clip, slice(None))] for clip in range(len(self.frames))]

    def joined(self, lengths: tuple[int, ...], seed: int) -> Pool:
        """Every clip once: its middle, cut to one of the lengths, in a random order."""
        rng, pool = np.random.default_rng(seed), []
        for clips in rng.permutation(len(self.frames)).reshape(-1, len(lengths)):
            cuts = rng.permutation(lengths)
            starts = [max(0, (len(self.frames[clip]) - cut) // 2) for clip, cut in zip(clips, cuts, strict=True)]
            pool.append([(c, slice(s, s + n)) for c, s, n in zip(clips, starts, cuts, strict=True)])
        return pool


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def captions_of(store: Store) -> list[np.ndarray]:
    return [unit(store.arrays[TEXT][rows.to_numpy()]) for _, rows in store.captions.groupby("video")["row"]]


def decoded_clips(paths: list[Path], store: Store) -> FeatureCache:
    clip, frames, thumbnails = Clip(store.encoders["clip"], Precision.of()), [], []
    for path in paths:
        images = [key.image for key in sample_keyframes(path, "all") if key.image]
        frames.append(unit(np.array(list(clip.encode_images(images)))))
        thumbnails.append([image.resize((64, 64), Image.Resampling.BOX) for image in images])
    part = store.select([path.stem for path in paths])
    return FeatureCache(frames, captions_of(part), part.videos["group"].to_numpy(), thumbnails)


def score(clips: FeatureCache, pools: list[Pool], sampler: str, k: int) -> tuple[Tally, float]:
    """Recall@1 of every clip's captions for the video that holds it, and the share of videos with no shot missed."""
    hits, counts, whole = np.zeros(len(clips.frames)), np.zeros(len(clips.frames)), []
    for pool in pools:
        vectors = []
        for seed, shots in enumerate(pool):
            parts = [clips.frames[clip][cut] for clip, cut in shots]
            frames, change = np.concatenate(parts), None
            if clips.thumbnails and sampler == "motion":
                change = np.array(list(pixel_changes(i for clip, cut in shots for i in clips.thumbnails[clip][cut])))
            chosen = pick(sampler, len(frames), k, embeddings=frames, change=change, seed=seed)
            vectors.append(frames[chosen].mean(0))
            whole.append(len(set(np.searchsorted(np.cumsum([len(p) for p in parts]), chosen, "right"))) == len(shots))
        candidates = unit(np.array(vectors))
        for video, shots in enumerate(pool):
            for clip, _ in shots:
                scores = clips.captions[clip] @ candidates.T
                own = scores[:, [video]]
                standing = RankCounts((scores > own).sum(1), (scores == own).sum(1), np.ones(len(own), int))
                hits[clip] += standing.recall(1).sum()
                counts[clip] += len(own)
    return Tally(hits, counts).by(clips.groups), float(np.mean(whole))


def report(title: str, clips: FeatureCache, lengths: tuple[int, ...], counts: tuple[int, ...]) -> None:
    header = f"| videos | frames | {' | '.join(COMPARED)} |\n" + "|---" * (len(COMPARED) + 2) + "|"
    print(f"\n{title}: t2v_r1 in per cent, and the paired difference from uniform\n\n{header}")
    coverage = []
    for kind, pools in (("single", [clips.single()]), ("joined", [clips.joined(lengths, s) for s in range(JOININGS)])):
        for k in counts:
            results = [score(clips, pools, sampler, k) for sampler in COMPARED]
            uniform = results[0][0]
            gaps = [[100 * value for value in difference(tally, uniform).values()] for tally, _ in results[1:]]
            cells = " | ".join("{:+.1f} ({:+.1f} to {:+.1f})".format(*gap) for gap in gaps)
            print(f"| {len(pools[0])} {kind} | {k} | {100 * uniform.value:.1f} | {cells} |")
            if kind == "joined" and k >= len(lengths):
                shares = " | ".join(f"{100 * share:.0f}" for _, share in results)
                coverage.append(f"| {JOININGS * len(pools[0])} joined | {k} | {shares} |")
    print(f"\nPer cent of videos, with shots of {lengths} frames, in which no shot is missed\n\n{header}")
    print("\n".join(coverage))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("NIGHTBRIDGE_DATA", "."))
    parser.add_argument("--clips", type=int, default=60, choices=range(6, 61, 3), help="how many files to decode")
    options = parser.parse_args()
    store = open_store(options.data / "msrvtt800")
    paths = sorted((options.data / "msrvtt" / "videos").iterdir())[: options.clips]
    report("Decoded frames", decoded_clips(paths, store), (2, 5, 30), (4, 8, 12))
    cached = FeatureCache(list(unit(store.arrays[FRAMES])), captions_of(store), store.videos["group"].to_numpy())
    report("Cached time steps", cached, (1, 2, 4, 8), (2, 4))


if __name__ == "__main__":
    main()
