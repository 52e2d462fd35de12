from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.errors import InputError
from nightbridge.evaluation.metrics import MOMENT_MEASURES
from nightbridge.evaluation.moments import score_moments, score_windows
from nightbridge.evaluation.tasks.moments import MomentTask
from nightbridge.features.captions.annotations import read_annotations
from nightbridge.features.chunking import DIDEMO, Chunking
from nightbridge.features.moments import answers_of, candidates_of, describe_chunks, has_separate_windows
from nightbridge.features.store import TEXT, Store
from nightbridge.trials.feature_cache import FeatureCache

SPANS = DIDEMO.spans(30)


def store_of(seconds, video, start, end, query_id="", benchmark=None):
    videos = pd.DataFrame({"video_id": [f"v{n}" for n in range(len(seconds))], "seconds": seconds})
    captions = pd.DataFrame({"video": video, "start": start, "end": end, "query_id": query_id, "caption": "a"})
    videos, captions = (table.assign(row=np.arange(len(table))) for table in (videos, captions))
    arrays = {TEXT: np.ones((len(captions), 1), np.float32), "vjepa2": np.ones((len(videos), 8, 1), np.float32)}
    return Store(Path("store"), videos, captions, arrays, {}, benchmark or {})


def test_the_frequency_prior_has_didemos_known_scores(data):
    given = read_annotations([data / "didemo" / "val_data.json", data / "didemo" / "test_data.json"])
    split, rows = given.videos()["split"], given.captions
    times = (rows[name].to_numpy(float) for name in ("start", "end"))
    store = store_of([30.0] * len(split), split.index.get_indexer(rows["video_id"]), *times, rows["query_id"].tolist())
    task = MomentTask(FeatureCache(store, torch.device("cpu")), DIDEMO)
    pool = task.gallery(np.flatnonzero(split == "test"))
    prior = task.references(task.training_set(np.flatnonzero(split == "val")), pool, {})["frequency prior"][1]
    tallies, _ = pool.measure(torch.zeros(len(prior), 1), prior)
    assert [round(100 * tallies[name].value, 2) for name in MOMENT_MEASURES] == [19.40, 68.12, 25.42]


def by_the_book(order, answers):
    """DiDeMo's rule for one query and one ranking, in chunks as sets."""
    chunks = [set(range(int(start), int(end), 5)) for start, end in SPANS]
    rank = np.mean(sorted(order.index(answer) + 1 for answer in answers)[:3])
    top = chunks[order[0]]
    return [rank <= 1, rank <= 5, np.mean(sorted(len(top & chunks[a]) / len(top | chunks[a]) for a in answers)[-3:])]


def scored(scores, marks, rule=score_moments):
    answers = np.array([row + [-1] * (max(map(len, marks)) - len(row)) for row in marks])
    credits = rule(np.array(scores, float), np.broadcast_to(SPANS, (len(marks), 21, 2)), answers)
    return np.stack([credits[name] for name in MOMENT_MEASURES], 1)


MARKS = st.lists(st.integers(0, 20), min_size=1, max_size=7)


@given(st.lists(st.tuples(st.permutations(range(21)), MARKS), min_size=1, max_size=5))
def test_scores_follow_didemos_rule(queries):
    found = scored([-np.argsort(order) for order, _ in queries], [marks for _, marks in queries])
    np.testing.assert_allclose(found, [by_the_book(order, marks) for order, marks in queries])


@given(st.permutations(range(21)), st.integers(0, 4), st.integers(0, 8))
def test_a_tie_scores_the_mean_over_its_orders(order, first, place):
    scores, tied = -np.argsort(order), order[first : first + 4]
    scores[tied] = -first
    orders = [[*order[:first], *middle, *order[first + 4 :]] for middle in permutations(tied)]
    expected = np.mean([by_the_book(each, [order[place]]) for each in orders], axis=0)
    np.testing.assert_allclose(scored([scores], [[order[place]]])[0], expected)


@given(st.lists(st.tuples(st.lists(st.integers(0, 3), min_size=21, max_size=21), MARKS), min_size=2, max_size=4))
def test_a_query_scores_the_same_alone_and_among_others(queries):
    alone = [scored([scores], [marks])[0] for scores, marks in queries]
    np.testing.assert_allclose(scored(*map(list, zip(*queries, strict=True))), alone)


@given(st.lists(st.tuples(st.permutations(range(21)), MARKS), min_size=1, max_size=3), st.integers(0, 4))
def test_of_several_windows_the_best_counts_and_ties_are_averaged(queries, first):
    scores, expected = [], []
    for order, marks in queries:
        tied = order[first : first + 3]
        scores.append(np.where(np.isin(range(21), tied), -first, -np.argsort(order)))
        orders = [[*order[:first], *middle, *order[first + 3 :]] for middle in permutations(tied)]
        expected.append(np.mean([np.max([by_the_book(each, [m]) for m in marks], 0) for each in orders], 0))
    np.testing.assert_allclose(scored(scores, [marks for _, marks in queries], score_windows), expected)


@pytest.mark.parametrize(
    ("start", "end", "query_id", "expected"),
    [
        ([10, 0, 5, 5], [15, 10, 10, 10], ["a", "a", "b", "c"], True),
        ([10, 0, 5, 5], [15, 5, 10, 10], ["a", "a", "b", "b"], False),  # annotators, two of whom disagree
        ([0, 10, 20, 25], [30, 15, 25, 30], ["a", "a", "a", "b"], False),
        ([0, 10, 20, 25], [5, 15, 25, 30], "", False),
    ],
)
def test_rows_are_separate_windows_only_if_none_of_any_query_overlap(start, end, query_id, expected):
    assert has_separate_windows(store_of([30.0], 0, start, end, query_id)) is expected


def test_a_constant_score_is_chance_however_many_annotators_agree():
    for annotators in (1, 4):
        credits = scored(np.zeros((21, 21)), [[span] * annotators for span in range(21)])
        assert credits.mean(0)[:2] == pytest.approx([1 / 21, 5 / 21])


@given(st.floats(0.01, 200), st.floats(0.5, 20), st.integers(1, 8))
def test_candidates_cover_the_video_and_each_counts_as_itself(seconds, chunk, longest):
    chunking = Chunking(chunk, longest)
    start, end = chunking.spans(seconds).T
    assert (start.min(), end.max()) == (0, seconds)
    assert (end - start).max() <= (longest + 0.2001) * chunk
    store = store_of([3.0, seconds], 1, start[:50], end[:50])
    candidates = candidates_of(store, chunking)
    assert (answers_of(store, candidates) - candidates.first[1]).tolist() == list(range(len(start[:50])))


@pytest.mark.parametrize(
    ("seconds", "start", "end", "message"),
    [
        (np.nan, 0, 5, "need each video's `seconds`"),
        (30, np.nan, np.nan, "need a `start`"),
        (30, 9, 4, "has start 9 and end 4"),
        (30, 31, 40, "lasts 30 s"),
        (1e6, 0, 5, "Raise moments.chunk_seconds"),
    ],
)
def test_unusable_times_are_refused(seconds, start, end, message):
    with pytest.raises(InputError, match=message):
        MomentTask(FeatureCache(store_of([seconds], [0], start, end), torch.device("cpu")), Chunking())


def test_coarse_time_steps_and_other_spans_than_didemos_are_noted():
    store = store_of([30.0, 300.0], [0], 0, 5, benchmark={"name": "DiDeMo moments"})
    coarse, spans = describe_chunks(store, ["vjepa2"], Chunking())
    assert "In 1 videos" in coarse
    assert "21 spans" in spans
    assert not describe_chunks(store.take(np.array([0])), ["vjepa2"], DIDEMO)
