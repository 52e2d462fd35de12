"""Which of a study's videos each extra row was made from, by its name and by its features."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import compress

import numpy as np
import pandas as pd

from nightbridge.features.store import FRAMES, TEXT, Store
from nightbridge.study.groups import components, pairs_alike
from nightbridge.study.measures import same_words
from nightbridge.study.neighbours import CopyIndex
from nightbridge.study.sketches import sketch_of_direction, sketch_of_mean, unit
from nightbridge.study.source_ids import bare, sources_of
from nightbridge.study.splits import Splits

# A row's source is a position among the training and then the validation videos, or one of these:
FREE, BARRED = -1, -2
MAX_FRAMES = 100_000  # searched for stills: of the held-out videos, and again of the training videos
FRAMES_ASKED = 4  # of an extra video, each of which is sought among those
_BLOCK_ROWS = 1 << 15

Links = tuple[np.ndarray, np.ndarray]  # rows, and a source that each is tied to; a row may come up many times


class Screen:
    """The study's videos, in the forms in which an extra row could repeat them."""

    def __init__(self, store: Store, splits: Splits, variants: list[str], *, by_id: bool) -> None:
        self._store, self._variants, self._by_id = store, variants, by_id
        places = pd.Index(store.videos["video_id"])
        train, val, test = (places.get_indexer(pd.Index(splits.ids[name])) for name in ("train", "val", "test"))
        self._train, self._held = train, np.concatenate([val, test, np.flatnonzero(splits.withheld)])
        self._known = np.concatenate([train, self._held])
        seen = np.concatenate([train, val])
        self._group_at = splits.groups.number[seen]
        # For each video of the store: the source of a row that is made from it, and of one that is of its group.
        own = np.full(len(places), FREE)
        own[self._known] = BARRED
        own[seen] = np.arange(len(seen))
        group = splits.groups.number
        self._of_group = self._merged(len(places), (group[self._known], own[self._known]))[group]
        self._own = np.where(own == FREE, self._of_group, own)
        self.spare = np.setdiff1d(
            np.arange(len(places)), self._known
        )  # the store's videos that could train uncaptioned
        self._mean_index = cache(self._make_mean_index)

    def sources(self, own: Store, extras: list[Store]) -> list[np.ndarray]:
        """For each row of `own`, which holds the `spare` videos, and then of each extra store, its source."""
        parts = [own, *extras]
        starts = np.cumsum([0, *(len(part.videos) for part in parts)])
        links = [(np.arange(len(self.spare)), self._own[self.spare])]
        for part, start in zip(parts, starts, strict=False):
            links += [(start + rows, sources) for rows, sources in self._by_features(part)]
            if part is not own:
                marked = np.flatnonzero(part.videos["split"].isin(["val", "test"]))
                links.append((start + marked, np.full(len(marked), BARRED)))
        if starts[-1]:
            named, family = self._by_names(parts)
            direct = self._merged(starts[-1], *links, *named)
            # What holds for a row holds for those cut from it or from the same video, unless that is in a split.
            links = [(np.arange(starts[-1]), self._merged(starts[-1], (family, direct))[family])]
        return np.split(self._merged(starts[-1], *links), starts[1:-1])

    def _merged(self, count: int, *links: Links) -> np.ndarray:
        """Each row's one source. A row that is tied to two groups could leak across folds, so it is barred."""
        rows, sources = (np.concatenate(part) for part in zip(*links, strict=True))
        merged, tied = np.full(count, FREE), sources >= 0
        tied_rows, their_sources = rows[tied], sources[tied]
        np.maximum.at(merged, tied_rows, their_sources)  # validation comes last, and so prevails
        prevailing = merged[tied_rows]
        torn = self._group_at[prevailing] != self._group_at[their_sources]
        merged[tied_rows[torn]] = BARRED
        merged[rows[sources == BARRED]] = BARRED
        return merged

    def _by_names(self, parts: list[Store]) -> tuple[list[Links], np.ndarray]:
        """Links by id, `source` and `group`; and for each row, the first of the rows that those relate it to."""
        table = pd.concat([part.videos[["video_id", "source", "group"]] for part in parts])
        with_source = np.flatnonzero(table["source"] != "")
        with_group = np.flatnonzero(table["group"] != table["video_id"])
        study_ids, sources = self._store.videos["video_id"].tolist(), table["source"].iloc[with_source].tolist()
        written = [*table["video_id"].tolist(), *sources]
        rows = np.concatenate([np.arange(len(table)), with_source])  # the row of each written name

        # A name may be that of one of the study's videos. A source may also be a path, or lack the video's folder.
        names, study_names = _folded(map(bare, written)), _folded(map(bare, study_ids))
        exact = self._looked_up(names, study_names, self._own)
        by_file = self._looked_up(_file_names(names[len(table) :]), _file_names(study_names), self._own)
        exact[len(table) :] = np.where(exact[len(table) :] == FREE, by_file, exact[len(table) :])
        has_split = np.zeros(len(table), bool)
        has_split[rows[pd.Index(names).isin([study_names[video] for video in self._known])]] = True

        # The other rows go by the source that their names point to, and by their group.
        roots = _folded(sources_of([*study_ids, *written])) if self._by_id else [*study_names, *names]
        study_keys = [*roots[: len(study_ids)], *_folded(self._store.videos["group"].tolist())]
        keys = [*roots[len(study_ids) :], *_folded(table["group"].iloc[with_group].tolist())]
        key_rows = np.concatenate([rows, with_group])
        keys, key_rows = list(compress(keys, ~has_split[key_rows])), key_rows[~has_split[key_rows]]
        related = self._looked_up(keys, study_keys, np.tile(self._of_group, 2))
        return [(rows, exact), (key_rows, related)], components(len(table), key_rows[pairs_alike(keys)])

    def _looked_up(self, names: list[str], known: list[str], sources: np.ndarray) -> np.ndarray:
        """For each name, the source that goes with it among the `known` names, or FREE."""
        codes, unique = pd.factorize(np.array([*known, *names], object))
        return self._merged(len(unique), (codes[: len(known)], sources))[codes[len(known) :]]

    def _by_features(self, part: Store) -> Iterator[Links]:
        shared = [name for name in (*self._variants, FRAMES) if name in part.arrays]
        for start in range(0, len(part.videos), _BLOCK_ROWS):
            block = part.take(np.arange(start, min(start + _BLOCK_ROWS, len(part.videos))))
            row, video = self._mean_index(shared[0]).matches(sketch_of_mean(block, shared[0])).T
            yield start + row, self._own[self._known[video]]
            if FRAMES in part.arrays:
                frames, rows = part.arrays[FRAMES], block.rows(FRAMES)
                for step in _spaced(frames.shape[1], FRAMES_ASKED):
                    sketch = sketch_of_direction(frames[rows, step])
                    for index, sources in (self._frame_index, self._target_index):
                        row, match = index.matches(sketch).T
                        yield start + row, sources[match]
        if TEXT in part.arrays:
            index, sources = self._target_index
            owner, rows = part.captions["video"].to_numpy(), part.rows(TEXT)
            for start in range(0, len(rows), _BLOCK_ROWS):
                row, match = index.matches(sketch_of_direction(part.arrays[TEXT][rows[start : start + _BLOCK_ROWS]])).T
                particular = self._is_particular[match]
                yield owner[start + row[particular]], sources[match[particular]]

    def _make_mean_index(self, name: str) -> CopyIndex:
        return CopyIndex(sketch_of_mean(self._store.take(self._known), name))

    @cached_property
    def _frame_index(self) -> tuple[CopyIndex, np.ndarray]:
        """CLIP's frames, and each one's source."""
        frames, rows = self._store.arrays[FRAMES], self._store.rows(FRAMES)
        sketches, owners = [], []
        for videos in (self._held, self._train):
            for step in _spaced(frames.shape[1], max(1, MAX_FRAMES // len(videos))):
                sketches.append(sketch_of_direction(frames[rows[videos], step]))
                owners.append(videos)
        owner = np.concatenate(owners)
        return CopyIndex(np.concatenate(sketches), owner), self._own[owner]

    @cached_property
    def _held_captions(self) -> tuple[Store, np.ndarray]:
        """The held-out videos that have captions, and their places in the store."""
        videos = np.intersect1d(self._held, self._store.captions["video"])
        return self._store.take(videos), videos

    @cached_property
    def _target_index(self) -> tuple[CopyIndex, np.ndarray]:
        """Held-out captions, then each video's mean of them as they are, and of unit length; and each one's source."""
        held, videos = self._held_captions
        text, owner = held.arrays[TEXT][held.rows(TEXT)].astype(np.float32), held.captions["video"].to_numpy()
        firsts = np.searchsorted(owner, np.arange(len(videos)))
        vectors = np.concatenate([text, np.add.reduceat(text, firsts), np.add.reduceat(unit(text), firsts)])
        owner = np.concatenate([videos[owner], videos, videos])
        return CopyIndex(sketch_of_direction(vectors), owner), self._own[owner]

    @cached_property
    def _is_particular(self) -> np.ndarray:
        """For each vector of `_target_index`, whether it is one video's own. Any store may use a class's name."""
        held, _ = self._held_captions
        captions = self._store.captions
        videos_with = captions["video"].groupby(same_words(captions["caption"])).nunique()
        particular = same_words(held.captions["caption"]).map(videos_with) == 1
        of_video = particular.groupby(held.captions["video"]).any()
        return np.concatenate([particular, of_video, of_video])


def _folded(names: Iterable[str]) -> list[str]:
    return [name.casefold() for name in names]


def _file_names(paths: list[str]) -> list[str]:
    return [path.replace("\\", "/").rpartition("/")[2] for path in paths]


def _spaced(count: int, most: int) -> np.ndarray:
    taken = min(count, most)
    return (2 * np.arange(taken) + 1) * count // (2 * taken)
