"""Finding whole videos by text, and text by video."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.metrics import CUTOFFS, POOLED, SMALL_POOL, direction_of
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.evaluation.ranking import standing
from nightbridge.evaluation.tasks.task import Pool, captions_of, extremes
from nightbridge.trials.examples import Examples, mixed
from nightbridge.trials.feature_cache import FeatureCache, blocks

MIX_TEXT_SHARE = 0.7
HUB_SHARE = 0.05


class VideoTask:
    def __init__(self, clips: FeatureCache, directions: list[str]) -> None:
        self.clips, self.directions = clips, directions

    def examples(self, videos: np.ndarray, key: Hashable = None) -> Examples:
        store = self.clips.store
        captions, owner = captions_of(store.captions["video"].to_numpy(), videos, len(store.videos))
        return Examples(self.clips, key, self.clips.whole(videos), captions, owner)

    def pool(self, videos: np.ndarray) -> "VideoPool":
        return VideoPool(videos, self.examples(videos), self.directions)

    def priors(self, examples: Examples, pool: Pool) -> dict[str, Tensor]:
        return {"chance": torch.zeros(len(pool.spans), device=self.clips.device)}


class VideoPool:
    def __init__(self, videos: np.ndarray, examples: Examples, directions: list[str]) -> None:
        self.videos, self.spans, self._examples, self._directions = videos, examples.spans, examples, directions
        self._text = examples.text(slice(None))

    def _candidates(self, direction: str) -> Tensor:
        examples = self._examples
        if direction == "v2mix":
            return mixed(examples.caption_mean, examples.frame_mean, MIX_TEXT_SHARE)
        return F.normalize(examples.caption_mean if direction == "v2mean" else examples.frame_mean, dim=1)

    @cached_property
    def _small_pools(self) -> list[np.ndarray]:
        """Fixed pools that cover every video. The last is filled up from the one before."""
        order = np.random.default_rng(0).permutation(len(self.videos))
        starts = range(0, len(order), SMALL_POOL) if len(order) >= SMALL_POOL else ()
        return [np.sort(order[min(start, len(order) - SMALL_POOL) :][:SMALL_POOL]) for start in starts]

    def _standings(
        self, vectors: Tensor, bias: Tensor, direction: str, small: bool
    ) -> Iterator[tuple[RankCounts, np.ndarray]]:
        """For each pool, its queries' standing and the video of each query."""
        for members in self._small_pools if small else [np.arange(len(self.videos))]:
            chosen = torch.tensor(members, device=vectors.device)
            text, owner, own = self._text, self._examples.owner, torch.arange(len(chosen), device=chosen.device)
            if small and direction in ("t2v", "v2t"):
                captions, places = captions_of(owner.cpu().numpy(), members, len(self.videos))
                text, owner = text[torch.tensor(captions)], torch.tensor(places, device=chosen.device)
            if direction == "t2v":
                yield standing(text, vectors[chosen], bias[chosen], owner), members[owner.cpu().numpy()]
            else:  # a video's bias is the same for all that it ranks
                candidates, owners = (
                    (text, owner) if direction == "v2t" else (self._candidates(direction)[chosen], None)
                )
                yield standing(vectors[chosen], candidates, bias.new_zeros(1), own, owners), members

    def _direction(
        self, vectors: Tensor, bias: Tensor, direction: str, small: bool
    ) -> tuple[dict[str, Tally], np.ndarray]:
        counted = np.zeros(len(self.videos), bool)
        credits, owners = [], []
        for found, owner in self._standings(vectors, bias, direction, small):
            new = ~counted[owner]
            counted[owner] = True
            credits.append(np.stack([*(found.recall(k) for k in CUTOFFS), found.rank()])[:, new])
            owners.append(owner[new])
        *recalls, ranks = np.concatenate(credits, 1)
        named = {f"r{k}": recall for k, recall in zip(CUTOFFS, recalls, strict=True)} | {"mean": np.mean(recalls, 0)}
        owner, suffix = np.concatenate(owners), POOLED if small else ""
        return {f"{direction}_{n}{suffix}": Tally.of(c, owner, len(counted)) for n, c in named.items()}, ranks

    def tally(self, vectors: Tensor, bias: Tensor, name: str) -> Tally:
        return self._direction(vectors, bias, direction_of(name), name.endswith(POOLED))[0][name]

    def measure(self, vectors: Tensor, bias: Tensor) -> tuple[dict[str, Tally], dict[str, float]]:
        tallies: dict[str, Tally] = {}
        plain: dict[str, Any] = {}
        for small in (False, True) if self._small_pools else (False,):
            for direction in self._directions:
                found, ranks = self._direction(vectors, bias, direction, small)
                tallies |= found
                if not small:
                    plain |= {f"{direction}_median_rank": np.median(ranks), f"{direction}_mean_rank": ranks.mean()}
        means, unit = self._candidates("v2mean"), F.normalize(vectors, dim=1)
        tallies["cosine"] = Tally((unit * means).sum(1).cpu().double().numpy(), np.ones(len(unit)))
        wins = np.sort(np.bincount(self._tops(vectors, bias), minlength=len(unit)))
        plain["cosine_constant"] = means.mean(0).norm().item()
        plain["hubness"] = wins[-max(1, round(HUB_SHARE * len(wins))) :].sum() / wins.sum()
        return tallies, {name: float(value) for name, value in plain.items()}

    def _tops(self, vectors: Tensor, bias: Tensor) -> np.ndarray:
        parts = [
            torch.addmm(bias, self._text[b], vectors.T).cpu().numpy().argmax(1)
            for b in blocks(len(self._text), len(bias))
        ]
        return np.concatenate(parts)

    def shown_queries(self, vectors: Tensor, bias: Tensor) -> list[dict[str, Any]]:
        found, owner = next(self._standings(vectors, bias, "t2v", False))
        store, ranks, tops = self._examples.clips.store, found.rank(), self._tops(vectors, bias)
        ids = store.videos["video_id"].iloc[self.videos].tolist()
        text = store.captions["caption"].iloc[self._examples.captions.cpu().numpy()]
        return [
            {"caption": text.iloc[q][:500], "video": ids[owner[q]], "rank": float(ranks[q]), "top": ids[tops[q]]}
            for q in extremes(ranks, owner)
        ]
