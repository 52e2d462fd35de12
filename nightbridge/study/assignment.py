"""Each captioned video's split: given splits are kept, the rest are drawn, and related videos stay together."""

import numpy as np

from nightbridge.errors import InputError
from nightbridge.features.store import Store
from nightbridge.study.drawing import MIN_GROUPS, MIN_VIDEOS, draw, held_out_share, is_enough, lots
from nightbridge.study.groups import Groups, counted, effective_groups

SPLITS = ("train", "val", "test")
LENT_SHARE = 1 / 3  # of validation, which trains where no training video has a caption
_MOST_HELD_OUT = 0.45  # the share of the videos that one drawn split may take


class Assignment:
    """The steps of `make_splits`. Each changes `split`, which has a name, or "", for every video of the store."""

    def __init__(self, store: Store, groups: Groups, seed: int, split: np.ndarray) -> None:
        self.store, self.groups, self.seed = store, groups, seed
        self.captions = np.bincount(store.captions["video"], minlength=len(store.videos))
        self.captioned = self.captions > 0
        self.split = np.where(self.captioned, split, "").astype("U8")
        self.given = {name for name in SPLITS if (self.split == name).any()}
        self.notes: list[str] = []

    def join_relatives(self, *, official: bool) -> None:
        """A video without a split takes that of its group, but never enters an official pool."""
        for name in reversed(SPLITS):
            joining = self._without_split() & self._related_to(self.split == name, self.groups.number)
            self.split[joining] = "left out" if official and name != "train" else name

    def draw_missing(self) -> None:
        """From the videos without a split; if those are too few, from the training videos as well."""
        missing = [name for name in ("test", "val") if name not in self.given]
        free = self._without_split()
        if not self._draw(missing, free):
            held = self._related_to(np.isin(self.split, ["val", "test"]), self.groups.number)
            self._draw(missing, (free | (self.split == "train")) & ~held, even_if_short=True)
        self.split[self._without_split()] = "train"

    def lend_from_validation(self) -> None:
        """The map from CLIP's frames to captions must be learnt from something."""
        if "val" not in self.given or (self.split == "train").sum() >= MIN_VIDEOS:
            return
        numbers, videos, captions = self._sizes(self.split == "val")
        order = np.argsort(self._lots(numbers), kind="stable")
        wanted = max(MIN_VIDEOS, LENT_SHARE * videos.sum())
        is_lent = np.cumsum(videos[order]) - videos[order] < wanted
        lent, kept = order[is_lent], order[~is_lent]
        if is_enough(videos[kept], captions[kept]):
            self.split[(self.split == "val") & np.isin(self.groups.number, numbers[lent])] = "train"
            self.notes.append(
                f"Too few training videos have captions, so {videos[lent].sum()} validation videos train."
            )

    def separate(self, *, official: bool) -> None:
        """Held-out videos that were found to be related to an earlier split's are left out, or else counted."""
        for name, earlier, words in (
            ("test", ["train", "val"], "test videos are copies or clips of the same source as training or validation"),
            ("val", ["train"], "validation videos are copies or clips of the same source as training"),
        ):
            leaking = (self.split == name) & self._related_to(np.isin(self.split, earlier), self.groups.found)
            if not leaking.any():
                continue
            if official:
                self.notes.append(f"{leaking.sum()} {words} videos; the official splits stay whole.")
            else:
                self.split[leaking] = "left out"
                where = "the verdict" if name == "test" else "validation"
                self.notes.append(f"{leaking.sum()} {words} videos, and are left out of {where}.")
        splits_met = sum(np.bincount(self.groups.number, self.split == name) > 0 for name in SPLITS)
        if crossing := np.count_nonzero(splits_met > 1):
            self.notes.append(f"{crossing} groups of videos cross the given splits.")

    def require_enough(self) -> None:
        counts = {name: int((self.split == name).sum()) for name in SPLITS}
        remedy = "Add videos from other sources"
        if self.given and self.captioned.sum() >= 3 * MIN_VIDEOS:
            remedy += ", or draw new splits with `splits: random` in the study file"
        if any("ids that name" in note for note in self.groups.notes):
            remedy += "; if those ids name no source, write `group_by_id: false` in the study file"
        ending = " ".join([*self.groups.notes, *self.notes, f"{remedy}."])
        path = self.store.folder / "videos.csv"
        for name in ("test", "val"):
            _, videos, captions = self._sizes(self.split == name)
            if counts[name] >= MIN_VIDEOS and not is_enough(videos, captions):
                effective = effective_groups(captions)
                uneven = f", so uneven that they count as {effective:.1f}" if effective < len(videos) - 0.05 else ""
                raise InputError(
                    f"{path}: too few independent groups to measure on. The {counts[name]} {name} videos form "
                    f"{counted(len(videos))}{uneven}; validation and test need {MIN_GROUPS} each. {ending}"
                )
        for name, count in counts.items():
            if count < MIN_VIDEOS:
                sizes = ", ".join(f"{size} {label}" for label, size in counts.items())
                raise InputError(
                    f"{path}: the {name} split is too small to measure ({sizes}). Each split needs {MIN_VIDEOS} "
                    f"videos with captions, and a group stays in one split. {ending}"
                )

    def ids(self) -> dict[str, list[str]]:
        return {name: sorted(self.store.videos["video_id"][self.split == name].tolist()) for name in SPLITS}

    def _draw(self, names: list[str], pool: np.ndarray, *, even_if_short: bool = False) -> bool:
        """Test takes the lowest lots and validation the highest, so that growth never moves a video between them."""
        numbers, videos, captions = self._sizes(pool)
        lot, share, total = self._lots(numbers), held_out_share(videos.sum()), self.captioned.sum()
        spare = total - np.isin(self.split, ["val", "test"]).sum() - MIN_VIDEOS
        most = min(max(MIN_VIDEOS, _MOST_HELD_OUT * total), spare / max(1, len(names)))
        left, drawn = np.arange(len(numbers)), {}
        for name in names:
            lot_here = lot[left] if name == "test" else 1 - lot[left]
            drawn[name] = left[draw(lot_here, videos[left], captions[left], share, most)]
            left = np.setdiff1d(left, drawn[name])
        if not even_if_short and not all(is_enough(videos[chosen], captions[chosen]) for chosen in drawn.values()):
            return False
        for name, chosen in drawn.items():
            self.split[pool & np.isin(self.groups.number, numbers[chosen])] = name
        return True

    def _without_split(self) -> np.ndarray:
        return self.captioned & (self.split == "")

    def _sizes(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These videos' groups: their numbers, and how many of the videos and their captions each has."""
        numbers, group, videos = np.unique(self.groups.number[members], return_inverse=True, return_counts=True)
        return numbers, videos, np.bincount(group, self.captions[members])

    def _lots(self, numbers: np.ndarray) -> np.ndarray:
        return lots([self.groups.names[number] for number in numbers], self.seed)

    @staticmethod
    def _related_to(members: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.isin(groups, groups[members])
