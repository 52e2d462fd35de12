"""Finding the span of one video that a sentence describes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.moments import scoring_rule
from nightbridge.evaluation.ranking import require_finite
from nightbridge.evaluation.tasks.task import Embedded, Gallery, captions_of, extremes
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import Candidates, answers_of, candidates_of, queries_of
from nightbridge.features.store import TEXT
from nightbridge.translators.span_prior import fit_log_rates
from nightbridge.trials.feature_cache import FeatureCache, Spans
from nightbridge.trials.training_set import OtherSpans, TrainingSet

USUAL_SHARE = 0.5  # a length is usual if it is the answer at least half as often as the commonest
_BEHIND_ALL = 8.0  # more than CLIP's scores can differ


def spans_of(candidates: Candidates, rows: np.ndarray, device: torch.device) -> Spans:
    bounds = torch.tensor(candidates.shares[rows], dtype=torch.float32, device=device)
    start, end = candidates.chunks[rows].T
    cells = torch.tensor(np.stack([start, np.maximum(end - start, 0)], 1), device=device)
    return Spans(torch.tensor(candidates.video[rows], device=device), bounds, cells)


class MomentTask:
    """An example is a candidate span that some sentence was given to."""

    def __init__(self, features: FeatureCache, chunking: Chunking, *, any_window_hits: bool = False) -> None:
        self.features, self.any_window_hits = features, any_window_hits
        self.candidates = candidates_of(features.store, chunking)
        self.answers = answers_of(features.store, self.candidates)

    def captions(self, videos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        store = self.features.store
        return captions_of(store.captions["video"].to_numpy(), videos, len(store.videos))

    def rows_of(self, videos: np.ndarray) -> np.ndarray:
        """These videos' candidates."""
        return np.concatenate([self.candidates.first[v] + np.arange(self.candidates.count[v]) for v in videos])

    def training_set(self, videos: np.ndarray, key: Hashable = None) -> TrainingSet:
        candidates, device, (captions, place) = self.candidates, self.features.device, self.captions(videos)
        captions = captions[np.argsort(self.answers[captions], kind="stable")]
        own, owner = np.unique(self.answers[captions], return_inverse=True)
        found = TrainingSet(self.features, key, spans_of(candidates, own, device), captions, owner)
        first, count = candidates.first[candidates.video[own]], candidates.count[candidates.video[own]]
        bounds = torch.tensor(candidates.shares, dtype=torch.float32)
        found.other_spans = OtherSpans(bounds, *map(torch.tensor, (own, first, count)))
        rows = self.rows_of(videos)
        answered = np.bincount(self.answers[captions], minlength=len(candidates.video))[rows]
        asked = np.repeat(np.bincount(place, minlength=len(videos)), candidates.count[videos])
        cells = spans_of(candidates, rows, torch.device("cpu")).cells
        assert cells is not None
        found.span_log_rates = fit_log_rates(cells, torch.tensor(answered).float(), torch.tensor(asked).float()).to(
            device
        )
        return found

    def gallery(self, videos: np.ndarray, *, rough: bool = False) -> MomentGallery:
        return MomentGallery(self, videos)

    def references(self, training_set: TrainingSet, gallery: Gallery, clip: dict[str, Embedded]) -> dict[str, Embedded]:
        """Each span by how often it is the answer in training, and CLIP held to the lengths that usually are."""
        cells, device = gallery.spans.cells, self.features.device
        assert cells is not None
        assert training_set.spans.cells is not None
        answers = training_set.spans.cells[training_set.owner]
        seen = Counter(map(tuple, answers.tolist()))
        prior = torch.tensor([float(seen[tuple(cell)]) for cell in cells.tolist()], device=device)
        found = {"frequency prior": (torch.zeros(len(prior), training_set.width, device=device), prior)}
        lengths = answers[:, 1].bincount(minlength=int(cells[:, 1].max()) + 1)
        is_unusual = lengths[cells[:, 1]] < USUAL_SHARE * lengths.max()
        for name, (vectors, bias) in clip.items():
            found[f"{name}, usual lengths"] = vectors, bias - _BEHIND_ALL * is_unusual
        return found


class MomentGallery:
    """Held-out videos' candidate spans, and the sentences that look for them."""

    def __init__(self, task: MomentTask, videos: np.ndarray) -> None:
        self.videos, self._task = videos, task
        candidates, store = task.candidates, task.features.store
        self.rows = task.rows_of(videos)
        self.spans = spans_of(candidates, self.rows, task.features.device)
        captions, owner = task.captions(videos)
        query = queries_of(store.captions.iloc[captions])
        annotator = pd.Series(query).groupby(query).cumcount().to_numpy()
        self._answers = np.full((query.max() + 1, annotator.max() + 1), -1)
        self._answers[query, annotator] = task.answers[captions] - candidates.first[videos[owner]]
        self._captions, self._owner = captions[annotator == 0], owner[annotator == 0]
        counts = candidates.count[videos]
        self._first, self._count = (np.cumsum(counts) - counts)[self._owner], counts[self._owner]

    def _scored(self, vectors: Tensor, bias: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Queries with equally many candidates, their scores, and those candidates in seconds."""
        text = self._task.features.rows(TEXT)
        for count in np.unique(self._count):
            alike = np.flatnonzero(self._count == count)
            for block in blocks(len(alike), int(count) * vectors.shape[1]):
                queries = alike[block]
                columns = self._first[queries, None] + np.arange(count)
                index, asked = torch.tensor(columns, device=bias.device), text[torch.tensor(self._captions[queries])]
                scores = (vectors[index] @ asked[:, :, None])[:, :, 0] + bias[index]
                require_finite(scores)
                yield queries, scores.cpu().numpy(), self._task.candidates.seconds[self.rows[columns]]

    def measure(self, vectors: Tensor, bias: Tensor) -> tuple[dict[str, Tally], dict[str, float]]:
        credits: dict[str, np.ndarray] = {}
        score = scoring_rule(self._task.any_window_hits)
        for queries, scores, spans in self._scored(vectors, bias):
            for name, credit in score(scores, spans, self._answers[queries]).items():
                credits.setdefault(name, np.zeros(len(self._owner)))[queries] = credit
        return {name: Tally.of(credit, self._owner, len(self.videos)) for name, credit in credits.items()}, {}

    def tally(self, vectors: Tensor, bias: Tensor, name: str) -> Tally:
        return self.measure(vectors, bias)[0][name]

    def shown_queries(self, vectors: Tensor, bias: Tensor) -> list[dict[str, Any]]:
        ranks, ends = np.zeros(len(self._owner)), np.zeros((len(self._owner), 2, 2))
        for queries, scores, spans in self._scored(vectors, bias):
            rows, answers = np.arange(len(queries)), self._answers[queries]
            answer = answers[:, 0]
            if self._task.any_window_hits:
                answer = answers[rows, np.where(answers >= 0, scores[rows[:, None], answers], -np.inf).argmax(1)]
            ranks[queries] = (scores >= scores[rows, answer, None]).sum(1)
            ends[queries] = np.stack([spans[rows, answer], spans[rows, scores.argmax(1)]], 1)
        store, shown = self._task.features.store, []
        for query in extremes(ranks, self._owner):
            name = store.videos["video_id"].iloc[self.videos[self._owner[query]]]
            true, top = (f"{name} {start:g}-{end:g} s" for start, end in ends[query])
            caption = store.captions["caption"].iloc[self._captions[query]]
            shown.append({"caption": caption[:500], "video": true, "rank": float(ranks[query]), "top": top})
        return shown
