"""Finding whole videos by text, and text by video."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.metrics import CUTOFFS, SMALL_POOL, direction_of, pool_size
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.evaluation.ranking import one_hot, rank_counts
from nightbridge.evaluation.tasks.task import Embedded, Gallery, captions_of, extremes
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.training_set import TrainingSet, mixed

MIX_TEXT_SHARE = 0.7
HUB_SHARE = 0.05
CURVE_POOLS = (25, 50, 250, 500)  # further sizes at which t2v is measured, for Recall against pool size


class VideoTask:
    """An example is a video with all of its captions."""

    def __init__(self, features: FeatureCache, protocol: EvaluationProtocol) -> None:
        self._features, self._protocol = features, protocol

    def training_set(self, videos: np.ndarray, key: Hashable = None) -> TrainingSet:
        store = self._features.store
        captions, owner = captions_of(store.captions["video"].to_numpy(), videos, len(store.videos))
        return TrainingSet(self._features, key, self._features.whole(videos), captions, owner)

    def gallery(self, videos: np.ndarray) -> "VideoGallery":
        return VideoGallery(videos, self.training_set(videos), self._protocol)

    def references(self, training_set: TrainingSet, gallery: Gallery, clip: dict[str, Embedded]) -> dict[str, Embedded]:
        return {}


class _Pool(NamedTuple):
    """Videos that compete with each other, in one direction."""

    videos: Tensor | slice  # rows of the gallery
    others: Tensor | slice  # the rows of the other side: captions, or one vector for each video
    truth: csr_array  # queries x candidates
    owner: np.ndarray  # each query's video


class VideoGallery:
    """Held-out videos and their captions."""

    def __init__(self, videos: np.ndarray, described: TrainingSet, protocol: EvaluationProtocol) -> None:
        self.videos, self.spans, self._described, self._protocol = videos, described.spans, described, protocol
        self._text, self._owner = described.text(slice(None)), described.owner.cpu().numpy()
        self._pools: dict[tuple[str, int | None], list[_Pool]] = {}
        self._sides: dict[str, Tensor] = {"t2v": self._text, "v2t": self._text}

    def tally(self, vectors: Tensor, bias: Tensor, name: str) -> Tally:
        return self._direction(vectors, bias, direction_of(name), pool_size(name))[0][name]

    def measure(self, vectors: Tensor, bias: Tensor) -> tuple[dict[str, Tally], dict[str, float]]:
        tallies: dict[str, Tally] = {}
        plain: dict[str, Any] = {}
        for direction, size in self._measured():
            found, ranks = self._direction(vectors, bias, direction, size)
            tallies |= found
            if size is None:
                plain |= {f"{direction}_median_rank": np.median(ranks), f"{direction}_mean_rank": ranks.mean()}
        means, unit = self._other_side("v2mean"), F.normalize(vectors, dim=1)
        tallies["cosine"] = Tally((unit * means).sum(1).cpu().double().numpy(), np.ones(len(unit)))
        wins = np.sort(np.bincount(self._tops(vectors, bias), minlength=len(unit)))
        plain["cosine_constant"] = means.mean(0).norm().item()
        plain["hubness"] = wins[-max(1, round(HUB_SHARE * len(wins))) :].sum() / wins.sum()
        return tallies, {name: float(value) for name, value in plain.items()}

    def shown_queries(self, vectors: Tensor, bias: Tensor) -> list[dict[str, Any]]:
        ranks, tops = self._direction(vectors, bias, "t2v", None)[1], self._tops(vectors, bias)
        ids = self._described.features.store.videos["video_id"].iloc[self.videos].tolist()
        first_caption = np.searchsorted(self._owner, np.arange(len(ids)))
        return [
            {
                "caption": self._captions.iloc[query][:500],
                "video": ids[self._owner[query]],
                "rank": float(ranks[query]),
                "top": ids[tops[query]],
                "top_caption": self._captions.iloc[first_caption[tops[query]]][:500],
            }
            for query in extremes(ranks, self._owner)
        ]

    def _measured(self) -> list[tuple[str, int | None]]:
        """Directions and pool sizes; None is the whole gallery."""
        protocol = self._protocol
        wanted = [(direction, size) for size in (None, SMALL_POOL) for direction in protocol.directions]
        wanted += [("t2v", size) for size in CURVE_POOLS if size < len(self.videos)]
        wanted += [(direction_of(n), pool_size(n)) for n in (protocol.objective, *protocol.thresholds) if pool_size(n)]
        return [(direction, size) for direction, size in dict.fromkeys(wanted) if (size or 0) <= len(self.videos)]

    def _direction(
        self, vectors: Tensor, bias: Tensor, direction: str, size: int | None
    ) -> tuple[dict[str, Tally], np.ndarray]:
        """Its Recalls, and each query's rank. A query counts in the first pool that holds it."""
        counted = np.zeros(len(self.videos), bool)
        counts, owners = [], []
        for found, owner in self._rank_counts(vectors, bias, direction, size):
            is_new = ~counted[owner]
            counted[owner] = True
            counts.append(np.stack([found.better, found.tied, found.true])[:, is_new])
            owners.append(owner[is_new])
        every, owner = RankCounts(*np.concatenate(counts, 1)), np.concatenate(owners)
        recalls = {f"r{k}": every.recall(k) for k in CUTOFFS}
        recalls["mean"] = np.mean(list(recalls.values()), 0)
        suffix = f"_pool{size}" if size else ""
        tallies = {f"{direction}_{n}{suffix}": Tally.of(credit, owner, len(counted)) for n, credit in recalls.items()}
        return tallies, every.rank()

    def _rank_counts(
        self, vectors: Tensor, bias: Tensor, direction: str, size: int | None
    ) -> Iterator[tuple[RankCounts, np.ndarray]]:
        if (direction, size) not in self._pools:
            self._pools[direction, size] = [self._pool(direction, members) for members in self._members(size)]
        for pool in self._pools[direction, size]:
            videos, others = vectors[pool.videos], self._other_side(direction)[pool.others]
            if direction == "t2v":
                yield rank_counts(others, videos, bias[pool.videos], pool.truth), pool.owner
            else:  # a video's bias is the same for all that it ranks
                yield rank_counts(videos, others, bias.new_zeros(1), pool.truth), pool.owner

    def _members(self, size: int | None) -> list[np.ndarray]:
        """Fixed pools that cover every video. The last is filled up from the one before."""
        order = np.random.default_rng(0).permutation(len(self.videos))
        size = min(size or len(order), len(order))
        return [np.sort(order[min(start, len(order) - size) :][:size]) for start in range(0, len(order), size)]

    def _pool(self, direction: str, members: np.ndarray) -> _Pool:
        def index(rows: np.ndarray) -> Tensor | slice:
            return slice(None) if len(members) == len(self.videos) else torch.tensor(rows, device=self._text.device)

        if direction not in ("t2v", "v2t"):
            is_by_words = direction == "v2mean" and self._protocol.same_words_hit
            kinds = one_hot(self._caption_sets[members] if is_by_words else members)
            return _Pool(index(members), index(members), csr_array(kinds @ kinds.T), members)
        captions, places = captions_of(self._owner, members, len(self.videos))
        words = one_hot(self._wordings[captions])
        truth = words @ (words.T @ one_hot(places, len(members)))  # captions x videos
        if direction == "t2v":
            return _Pool(index(members), index(captions), csr_array(truth), members[places])
        return _Pool(index(members), index(captions), csr_array(truth.T), members)

    @cached_property
    def _captions(self) -> pd.Series:
        return self._described.features.store.captions["caption"].iloc[self._described.captions.cpu().numpy()]

    @cached_property
    def _wordings(self) -> np.ndarray:
        """A number for each caption, equal where one caption's video is a right answer to the other."""
        own = np.arange(len(self._owner))
        if not self._protocol.same_words_hit:
            return own
        words = self._captions.str.strip().str.casefold()
        return np.where(words == "", len(own) + own, pd.factorize(words)[0])

    @cached_property
    def _caption_sets(self) -> np.ndarray:
        return pd.factorize(pd.Series(self._wordings).groupby(self._owner).agg(frozenset))[0]

    def _other_side(self, direction: str) -> Tensor:
        if direction not in self._sides:
            described = self._described
            if direction == "v2mix":
                self._sides[direction] = mixed(described.caption_mean, described.frame_mean, MIX_TEXT_SHARE)
            else:
                means = described.caption_mean if direction == "v2mean" else described.frame_mean
                self._sides[direction] = F.normalize(means, dim=1)
        return self._sides[direction]

    def _tops(self, vectors: Tensor, bias: Tensor) -> np.ndarray:
        """Each caption's first video."""
        scores = (torch.addmm(bias, self._text[run], vectors.T) for run in blocks(len(self._text), len(bias)))
        return np.concatenate([part.cpu().numpy().argmax(1) for part in scores])
