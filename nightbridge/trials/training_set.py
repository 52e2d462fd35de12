"""A training set: spans with their captions, and the statistics that every trial on it shares."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.store import FRAMES, TEXT
from nightbridge.search_space.cost import MAX_BANK
from nightbridge.translators.algebra import add_by_owner, scatter_of
from nightbridge.translators.least_squares import centred
from nightbridge.translators.whitening import Whitening
from nightbridge.trials.batch_loader import span_means
from nightbridge.trials.extras import ExtraRows
from nightbridge.trials.feature_cache import FeatureCache, Spans, spread

MAX_SCATTER_CAPTIONS = 40_000
MAX_SHARED_WORDINGS = 128  # of one example
_SAME_EMBEDDING = 0.999


class OtherSpans(NamedTuple):
    """Where to find the other candidate spans of each example's video. They are its hard negatives."""

    bounds: Tensor  # every candidate x (start, end)
    own: Tensor  # for each example, its row of `bounds`
    first: Tensor  # the first row of its video
    choices: Tensor  # how many rows its video has


class TrainingSet:
    """`captions` are positions in the store, ordered by `owner`, the example that each describes."""

    def __init__(
        self, features: FeatureCache, key: Hashable, spans: Spans, captions: np.ndarray, owner: np.ndarray
    ) -> None:
        self.features, self.key, self.spans = features, key, spans
        self.captions = torch.tensor(captions, device=features.device)
        self.owner = torch.tensor(owner, device=features.device)
        self.counts = torch.from_numpy(np.bincount(owner, minlength=len(spans)))
        self._text = features.rows(TEXT)
        self.width = self._text.shape[1]
        self.extras: list[ExtraRows] = []  # the rows without captions that may train beside these
        self.other_spans: OtherSpans | None = None  # only moments have such
        self.span_log_rates: Tensor | None = None  # only moments: see translators/span_prior.py

    def __len__(self) -> int:
        return len(self.spans)

    def text(self, index: Tensor | slice) -> Tensor:
        return self._text[self.captions[index]]

    @cached_property
    def caption_mean(self) -> Tensor:
        total = torch.zeros(len(self), self.width, device=self.features.device)
        for block in blocks(len(self.captions), self.width):
            add_by_owner(total, self.owner[block], self.text(block))
        return total / self.counts.to(total)[:, None]

    @cached_property
    def frame_mean(self) -> Tensor:
        return span_means(self.features, FRAMES, self.spans)

    def targets(self, config: Mapping[str, Any]) -> Tensor:
        """One for each example. Least squares on single captions is least squares on their mean."""
        if config["target"] in ("single", "caption_mean"):
            return self.caption_mean
        if config["target"] == "frame_mean":
            return self.frame_mean
        return mixed(self.caption_mean, self.frame_mean, config["text_share"])

    @cached_property
    def _whitening(self) -> Whitening:
        """Of the captions' scatter around their own example's mean."""
        chosen = spread(len(self.captions), MAX_SCATTER_CAPTIONS).to(self.features.device)
        scatter = torch.zeros(self.width, self.width, device=self.features.device)
        for around in (self.caption_mean, self.caption_mean.mean(0).expand(len(self), -1)):
            for block in blocks(len(chosen), self.width):
                rest = self.text(chosen[block]) - around[self.owner[chosen[block]]]
                scatter += scatter_of(rest)
            if scatter.trace() > 1e-6 * len(chosen):  # with one caption each, only the scatter of all is left
                break
        return Whitening(scatter)

    @cached_property
    def frame_whitening(self) -> Whitening:
        """Of the scatter of CLIP's single frames."""
        videos = self.spans.video.unique()
        most = max(2, MAX_SCATTER_CAPTIONS // self.features.size(FRAMES)[0])
        frames = centred(self.features.tokens(FRAMES, videos[spread(len(videos), most)]).flatten(0, 1))
        return Whitening(frames.T @ frames)

    def whitening(self, power: float, floor: float) -> Tensor:
        if power == 0:
            return torch.eye(self.width, device=self.features.device)
        return self._whitening.matrix(power, floor)

    @cached_property
    def bank(self) -> tuple[Tensor, Tensor]:
        """Training captions, rounded as a checkpoint will hold them, and the example of each."""
        chosen = spread(len(self.captions), MAX_BANK).to(self.features.device)
        return self.text(chosen).half().float(), self.owner[chosen]

    @cached_property
    def wordings(self) -> Tensor:
        """A number for each caption, equal where text and embedding are."""
        text = self.features.store.captions["caption"].iloc[self.captions.cpu().numpy()].str.lower()
        _, first, code = np.unique(pd.factorize(text)[0], return_index=True, return_inverse=True)
        wordings = torch.tensor(first[code], device=self.features.device)
        repeats = (wordings != torch.arange(len(wordings), device=wordings.device)).nonzero()[:, 0]
        for block in blocks(len(repeats), self.width):
            rows = repeats[block]
            same = (self.text(rows) * self.text(wordings[rows])).sum(1) > _SAME_EMBEDDING
            wordings[rows] = torch.where(same, wordings[rows], rows)
        return wordings

    @cached_property
    def shared_wordings(self) -> Tensor:
        """Examples x some: the wordings that each has in common with another example, padded with -1."""
        pairs = self._pairs[self._pairs.duplicated("wording", keep=False)]
        pairs = pairs.assign(place=pairs.groupby("owner").cumcount())
        owner, wording, place = pairs[pairs["place"] < MAX_SHARED_WORDINGS].to_numpy().T
        table = np.full((len(self), place.max(initial=0) + 1), -1)
        table[owner, place] = wording
        return torch.tensor(table, device=self.features.device)

    @cached_property
    def kinds(self) -> Tensor:
        """A number for each example, equal where all their captions are."""
        sets = self._pairs.groupby("owner")["wording"].agg(frozenset)
        return torch.tensor(pd.factorize(sets)[0], device=self.features.device)

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"owner": self.owner.cpu().numpy(), "wording": self.wordings.cpu().numpy()}
        ).drop_duplicates()


def mixed(text: Tensor, image: Tensor, text_share: float) -> Tensor:
    return F.normalize(text_share * F.normalize(text, dim=-1) + (1 - text_share) * F.normalize(image, dim=-1), dim=-1)
