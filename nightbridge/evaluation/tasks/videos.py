"""Finding whole videos by text, and text by video."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.metrics import CUTOFFS, SMALL_POOL, direction_of, pool_size
from nightbridge.evaluation.protocol import EvaluationProtocol
from nightbridge.evaluation.rank_counts import RankCounts
from nightbridge.evaluation.ranking import one_hot, rank_counts, score_blocks
from nightbridge.evaluation.tasks.task import Embedded, Gallery, captions_of, extremes
from nightbridge.translators.algebra import product
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.training_set import TrainingSet, mixed

MIX_TEXT_SHARE = 0.7
HUB_SHARE = 0.05
CURVE_POOLS = (25, 50, 250, 500)  # further sizes at which t2v is measured, for Recall against pool size
ROUGH_QUERIES = 1600  # enough to know a Recall to about a point
MAX_KEPT_PRODUCTS = 1 << 25  # captions x videos: up to here all measures share one matrix


class VideoTask:
    """An example is a video with all of its captions."""

    def __init__(self, features: FeatureCache, protocol: EvaluationProtocol) -> None:
        self._features, self._protocol = features, protocol

    def training_set(self, videos: np.ndarray, key: Hashable = None) -> TrainingSet:
        store = self._features.store
        captions, owner = captions_of(store.captions["video"].to_numpy(), videos, len(store.videos))
        return TrainingSet(self._features, key, self._features.whole(videos), captions, owner)

    def gallery(self, videos: np.ndarray, *, rough: bool = False) -> VideoGallery:
        order = np.random.default_rng(0).permutation(len(videos))
        described = self.training_set(videos[order])
        if rough and direction_of(self._protocol.objective) == "t2v":
            described = _with_some_captions(described, math.ceil(ROUGH_QUERIES / len(videos)))
        return VideoGallery(videos, order, described, self._protocol)

    def references(self, training_set: TrainingSet, gallery: Gallery, clip: dict[str, Embedded]) -> dict[str, Embedded]:
        return {}


def _with_some_captions(described: TrainingSet, most: int) -> TrainingSet:
    """With at most so many of each video's, drawn at random."""
    captions, owner = described.captions.cpu().numpy(), described.owner.cpu().numpy()
    is_kept = pd.Series(np.random.default_rng(0).random(len(owner))).groupby(owner).rank().to_numpy() <= most
    return TrainingSet(described.features, described.key, described.spans, captions[is_kept], owner[is_kept])


class _Pool(NamedTuple):
    """Some queries and the candidates that compete for them, as runs of rows."""

    queries: slice
    candidates: slice
    truth: csr_array  # queries x candidates


class VideoGallery:
    """Held-out videos and their captions. They are held in a random `order`, so a smaller pool is a run of rows."""

    def __init__(
        self, videos: np.ndarray, order: np.ndarray, described: TrainingSet, protocol: EvaluationProtocol
    ) -> None:
        """`described` holds `videos[order]`."""
        self.videos, self.spans = videos, described.features.whole(videos)
        self._order, self._described, self._protocol = order, described, protocol
        self._text, self._owner = described.text(slice(None)), described.owner.cpu().numpy()
        self._first_caption = np.searchsorted(self._owner, np.arange(len(videos) + 1))
        self._pools: dict[tuple[str, int | None], list[_Pool]] = {}
        self._sides: dict[str, Tensor] = {"t2v": self._text, "v2t": self._text}

    def tally(self, vectors: Tensor, bias: Tensor, name: str) -> Tally:
        direction, size = direction_of(name), pool_size(name)
        counts = self._rank_counts(vectors[self._order], bias[self._order], direction, size)
        return self._recalls(counts, direction, size)[name]

    def measure(self, vectors: Tensor, bias: Tensor) -> tuple[dict[str, Tally], dict[str, float]]:
        vectors, bias = vectors[self._order], bias[self._order]
        products = product(self._text, vectors.T) if len(self._text) * len(vectors) <= MAX_KEPT_PRODUCTS else None
        tallies: dict[str, Tally] = {}
        plain: dict[str, Any] = {}
        for direction, size in self._measured():
            counts = self._rank_counts(vectors, bias, direction, size, products)
            tallies |= self._recalls(counts, direction, size)
            if size is None:
                ranks = counts.rank()
                plain |= {f"{direction}_median_rank": np.median(ranks), f"{direction}_mean_rank": ranks.mean()}
        means = self._other_side("v2mean")
        cosines = (F.normalize(vectors, dim=1) * means).sum(1).cpu().double().numpy()
        tallies["cosine"] = Tally.of(cosines, self._order, len(vectors))
        wins = np.sort(np.bincount(self._tops(vectors, bias, products), minlength=len(vectors)))
        plain["cosine_constant"] = means.mean(0).norm().item()
        plain["hubness"] = wins[-max(1, round(HUB_SHARE * len(wins))) :].sum() / wins.sum()
        return tallies, {name: float(value) for name, value in plain.items()}

    def shown_queries(self, vectors: Tensor, bias: Tensor) -> list[dict[str, Any]]:
        vectors, bias = vectors[self._order], bias[self._order]
        ranks = self._rank_counts(vectors, bias, "t2v", None).rank()
        shown = extremes(ranks, self._owner)
        tops = product(self._text[shown], vectors.T, bias).argmax(1).tolist()
        ids = self._described.features.store.videos["video_id"].iloc[self.videos[self._order]].tolist()
        return [
            {
                "caption": self._captions.iloc[query][:500],
                "video": ids[self._owner[query]],
                "rank": float(ranks[query]),
                "top": ids[top],
                "top_caption": self._captions.iloc[self._first_caption[top]][:500],
            }
            for query, top in zip(shown, tops, strict=True)
        ]

    def _measured(self) -> list[tuple[str, int | None]]:
        """Directions and pool sizes; None is the whole gallery."""
        protocol = self._protocol
        wanted = [(direction, size) for size in (None, SMALL_POOL) for direction in protocol.directions]
        wanted += [("t2v", size) for size in CURVE_POOLS if size < len(self.videos)]
        wanted += [(direction_of(n), pool_size(n)) for n in (protocol.objective, *protocol.thresholds) if pool_size(n)]
        return [(direction, size) for direction, size in dict.fromkeys(wanted) if (size or 0) <= len(self.videos)]

    def _recalls(self, counts: RankCounts, direction: str, size: int | None) -> dict[str, Tally]:
        recalls = {f"r{k}": counts.recall(k) for k in CUTOFFS}
        recalls["mean"] = np.mean(list(recalls.values()), 0)
        owner = self._order[self._owner] if direction == "t2v" else self._order
        suffix = f"_pool{size}" if size else ""
        return {f"{direction}_{n}{suffix}": Tally.of(hits, owner, len(self.videos)) for n, hits in recalls.items()}

    def _rank_counts(
        self, vectors: Tensor, bias: Tensor, direction: str, size: int | None, products: Tensor | None = None
    ) -> RankCounts:
        """Of every query. `products` is captions x videos, if that is at hand."""
        if direction == "t2v":
            queries, candidates = self._text, vectors
        else:  # a video's bias is the same for all that it ranks
            queries, candidates = vectors, self._other_side(direction)
            bias = bias.new_zeros(len(candidates))
            products = products.T if products is not None and direction == "v2t" else None
        parts = []
        for rows, columns, truth in self._pools_of(direction, size):
            known = None if products is None else products[rows, columns]
            found = rank_counts(queries[rows], candidates[columns], bias[columns], truth, known)
            parts.append((found.better, found.tied, found.true))
        return RankCounts(*np.concatenate(parts, 1))

    def _pools_of(self, direction: str, size: int | None) -> list[_Pool]:
        """Fixed pools that hold each query once. The last one's candidates are filled up from the one before."""
        if (direction, size) not in self._pools:
            videos, truth, pools = len(self.videos), self._truth(direction), []
            for start in range(0, videos, size or videos):
                end = min(start + (size or videos), videos)
                queries = self._rows(start, end, of_captions=direction == "t2v")
                candidates = self._rows(max(0, end - (size or videos)), end, of_captions=direction == "v2t")
                pools.append(_Pool(queries, candidates, truth[queries, candidates]))
            self._pools[direction, size] = pools
        return self._pools[direction, size]

    def _rows(self, start: int, end: int, *, of_captions: bool) -> slice:
        """A run of videos, or of their captions."""
        return slice(*self._first_caption[[start, end]].tolist()) if of_captions else slice(start, end)

    def _truth(self, direction: str) -> csr_array:
        """queries x candidates, with an entry for each right answer."""
        if direction not in ("t2v", "v2t"):
            is_by_words = direction == "v2mean" and self._protocol.same_words_hit
            kinds = one_hot(self._caption_sets if is_by_words else np.arange(len(self.videos)))
            return csr_array(kinds @ kinds.T)
        words = one_hot(self._wordings)
        truth = words @ (words.T @ one_hot(self._owner, len(self.videos)))  # captions x videos
        return csr_array(truth if direction == "t2v" else truth.T)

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

    def _tops(self, vectors: Tensor, bias: Tensor, products: Tensor | None) -> np.ndarray:
        """Each caption's first video."""
        runs = score_blocks(self._text, vectors, bias, products)
        # On a CPU, NumPy's `argmax` is the quicker.
        return np.concatenate([each.numpy().argmax(1) if each.is_cpu else each.argmax(1).cpu() for _, each in runs])
