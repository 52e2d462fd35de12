"""Finding the span of one video that a sentence describes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nightbridge.evaluation.intervals import Tally
from nightbridge.evaluation.moments import score_moments
from nightbridge.evaluation.tasks.task import Pool, captions_of, extremes
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import Candidates, answers_of, candidates_of
from nightbridge.features.store import TEXT
from nightbridge.trials.examples import Examples
from nightbridge.trials.feature_cache import FeatureCache, Spans, blocks


def spans_of(candidates: Candidates, rows: np.ndarray, device: torch.device) -> Spans:
    bounds = torch.tensor(candidates.shares[rows], dtype=torch.float32, device=device)
    return Spans(torch.tensor(candidates.video[rows], device=device), bounds)


class MomentExamples(Examples):
    """An example is a candidate span that some sentence was given to."""

    def __init__(self, task: "MomentTask", key: Hashable, captions: np.ndarray) -> None:
        captions = captions[np.argsort(task.answers[captions], kind="stable")]
        self.rows, owner = np.unique(task.answers[captions], return_inverse=True)
        super().__init__(task.clips, key, spans_of(task.candidates, self.rows, task.clips.device), captions, owner)
        self._candidates = task.candidates

    def draw_rivals(self, examples: Tensor) -> Tensor:
        candidates, own = self._candidates, self.rows[examples.numpy()]
        first, count = candidates.first[candidates.video[own]], candidates.count[candidates.video[own]]
        shift = 1 + torch.randint(1 << 40, examples.shape).numpy() % np.maximum(count - 1, 1)
        return torch.tensor(candidates.shares[first + (own - first + shift) % count], dtype=torch.float32)


class MomentTask:
    def __init__(self, clips: FeatureCache, chunking: Chunking) -> None:
        self.clips = clips
        self.candidates = candidates_of(clips.store, chunking)
        self.answers = answers_of(clips.store, self.candidates)

    def captions(self, videos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return captions_of(self.clips.store.captions["video"].to_numpy(), videos, len(self.clips.store.videos))

    def examples(self, videos: np.ndarray, key: Hashable = None) -> MomentExamples:
        return MomentExamples(self, key, self.captions(videos)[0])

    def pool(self, videos: np.ndarray) -> "MomentPool":
        return MomentPool(self, videos)

    def priors(self, examples: Examples, pool: Pool) -> dict[str, Tensor]:
        """Chance, and each span by how often it is the answer in training."""
        assert isinstance(pool, MomentPool)
        chunks = self.candidates.chunks
        seen = Counter(map(tuple, chunks[self.answers[examples.captions.cpu().numpy()]].tolist()))
        prior = torch.tensor(
            [float(seen[tuple(span)]) for span in chunks[pool.rows].tolist()], device=self.clips.device
        )
        return {"chance": torch.zeros_like(prior), "frequency prior": prior}


class MomentPool:
    def __init__(self, task: MomentTask, videos: np.ndarray) -> None:
        self.videos, self._task = videos, task
        candidates, store = task.candidates, task.clips.store
        self.rows = np.concatenate([candidates.first[video] + np.arange(candidates.count[video]) for video in videos])
        self.spans = spans_of(candidates, self.rows, task.clips.device)
        captions, owner = task.captions(videos)
        table = store.captions.iloc[captions]
        alone = np.where(table["query_id"] == "", np.arange(len(table)), -1)
        grouped = table.assign(alone=alone).groupby(["video", "query_id", "alone"], sort=False)
        query, annotator = grouped.ngroup().to_numpy(), grouped.cumcount().to_numpy()
        self._answers = np.full((query.max() + 1, annotator.max() + 1), -1)
        self._answers[query, annotator] = task.answers[captions] - candidates.first[videos[owner]]
        self._captions, self._owner = captions[annotator == 0], owner[annotator == 0]
        counts = candidates.count[videos]
        self._first, self._count = (np.cumsum(counts) - counts)[self._owner], counts[self._owner]

    def _scored(self, vectors: Tensor, bias: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Queries with equally many candidates, their scores, and those candidates in seconds."""
        text = self._task.clips.rows(TEXT)
        for count in np.unique(self._count):
            alike = np.flatnonzero(self._count == count)
            for block in blocks(len(alike), int(count) * vectors.shape[1]):
                queries = alike[block]
                columns = self._first[queries, None] + np.arange(count)
                index, asked = torch.tensor(columns, device=bias.device), text[torch.tensor(self._captions[queries])]
                scores = (vectors[index] @ asked[:, :, None])[:, :, 0] + bias[index]
                if not scores.isfinite().all():
                    raise FloatingPointError("some scores are not finite (NaN or infinity)")
                yield queries, scores.cpu().numpy(), self._task.candidates.seconds[self.rows[columns]]

    def measure(self, vectors: Tensor, bias: Tensor) -> tuple[dict[str, Tally], dict[str, float]]:
        credits: dict[str, np.ndarray] = {}
        for queries, scores, spans in self._scored(vectors, bias):
            for name, credit in score_moments(scores, spans, self._answers[queries]).items():
                credits.setdefault(name, np.zeros(len(self._owner)))[queries] = credit
        return {name: Tally.of(credit, self._owner, len(self.videos)) for name, credit in credits.items()}, {}

    def tally(self, vectors: Tensor, bias: Tensor, name: str) -> Tally:
        return self.measure(vectors, bias)[0][name]

    def shown_queries(self, vectors: Tensor, bias: Tensor) -> list[dict[str, Any]]:
        ranks, ends = np.zeros(len(self._owner)), np.zeros((len(self._owner), 2, 2))
        for queries, scores, spans in self._scored(vectors, bias):
            rows, answer = np.arange(len(queries)), self._answers[queries, 0]
            ranks[queries] = (scores >= scores[rows, answer, None]).sum(1)
            ends[queries] = np.stack([spans[rows, answer], spans[rows, scores.argmax(1)]], 1)
        store, shown = self._task.clips.store, []
        for query in extremes(ranks, self._owner):
            name = store.videos["video_id"].iloc[self.videos[self._owner[query]]]
            true, top = (f"{name} {start:g}-{end:g} s" for start, end in ends[query])
            caption = store.captions["caption"].iloc[self._captions[query]]
            shown.append({"caption": caption[:500], "video": true, "rank": float(ranks[query]), "top": top})
        return shown
