"""A training set as one configuration's family sees it. It holds no held-out video and no caption of one."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from nightbridge.blocks import blocks
from nightbridge.features.samplers import spaced
from nightbridge.features.store import FRAMES
from nightbridge.search_space.declaration import AFTER_THE_FIT
from nightbridge.translators.algebra import product, scatter_of
from nightbridge.translators.interface import Batch, Extra, Moments
from nightbridge.translators.least_squares import centred
from nightbridge.trials.batch_loader import BatchLoader, zoomed
from nightbridge.trials.extras import ExtraGroup, ExtraRows, fit_map, step_sums, teacher
from nightbridge.trials.feature_cache import Spans, spread
from nightbridge.trials.training_set import OtherSpans, TrainingSet

MAX_STEPS = 16_384  # time steps whose scatter is taken, of each store
MAX_EXTRA_VALUES = 1 << 24  # numbers in the tokens of each kind of extra example that is handed over whole


class TrainingData:
    """The fields of `translators.interface.Train`, which documents them, and then those that the trainer reads."""

    def __init__(self, training_set: TrainingSet, loader: BatchLoader, config: Mapping[str, Any]) -> None:
        self._set, self._loader, self._config = training_set, loader, config
        self._features, self._variant = training_set.features, loader.variant
        usable = (rows for rows in training_set.extras if rows.group.has(self._variant) and len(rows) > 1)
        self._extras = [rows for rows in usable if config.get(rows.group.weight_name)]
        self._maps: dict[tuple[bool, bool], Tensor] = {}

    @cached_property
    def tokens(self) -> Tensor:
        return self._whole(self.tokens_of, self._loader.steps, self._loader.width)

    def tokens_of(self, videos: Tensor) -> Tensor:
        return self.batch(videos).tokens

    @cached_property
    def means(self) -> Tensor:
        return self._loader.standardised(self._loader.raw_means(self._set.spans))

    @cached_property
    def targets(self) -> Tensor:
        targets = self._raw_targets - self.target_centre
        if self._config.get("scale_targets"):
            lengths = targets.norm(dim=1, keepdim=True).clamp_min(1e-12)
            targets *= lengths.mean() / lengths
        return targets

    @cached_property
    def _raw_targets(self) -> Tensor:
        return self._set.targets(self._config)

    @cached_property
    def frames(self) -> Tensor | None:
        first = self.frames_of(torch.arange(1))
        return None if first is None else self._whole(self.frames_of, *first.shape[1:])

    def frames_of(self, videos: Tensor) -> Tensor | None:
        if FRAMES not in self._features.store.arrays:
            return None
        spans, picks = self._set.spans[videos], self._loader.picks
        frames = self._features.tokens(FRAMES, spans.video)
        frames = frames[:, spaced(frames.shape[1], self._loader.stored_steps)]
        if spans.bounds is not None:
            return zoomed(frames, spans.bounds)
        return frames if picks is None else frames.take_along_dim(picks[spans.video][:, :, None], 1)

    @cached_property
    def captions(self) -> Tensor:
        return self._set.text(slice(None))

    @cached_property
    def owner(self) -> Tensor:
        return self._set.owner.clone()

    @cached_property
    def whitening(self) -> Tensor:
        return self._set.whitening(self._config["whiten"], self._config.get("whiten_floor", 0))

    @cached_property
    def query_whitening(self) -> Tensor:
        power = self._config["whiten"] + self._config["whiten_query"]
        return self._set.whitening(power, self._config.get("whiten_floor", 0))

    @cached_property
    def scatter(self) -> Tensor:
        key = ("scatter", self._set.key, self._variant, self._loader.sampling, self._config["standardise"])
        return self._features.cached(key, lambda: scatter_of(centred(self.means))).clone()

    @cached_property
    def step_moments(self) -> Moments:
        most, outputs = max(1, MAX_STEPS // self._loader.stored_steps), self._set.width

        def of_captioned() -> tuple[Tensor, Tensor]:
            videos = self._set.spans.video.unique()
            return step_sums(self._features, self._variant, videos[spread(len(videos), most)], outputs)

        key = ("steps", self._set.key, self._variant)
        scatter, cross = self._features.cached(key, of_captioned)
        for rows in self._extras:
            if not rows.group.is_stills:
                features, share = rows.group.features, self._weight(rows) * len(rows) / len(self._set)
                compute = partial(step_sums, features, self._variant, torch.from_numpy(rows.sample(most)), outputs)
                more_scatter, more_cross = features.cached(key, compute)
                scatter, cross = scatter + share * more_scatter, cross + share * more_cross
        return self._standardised(scatter, cross)

    @cached_property
    def extra_moments(self) -> Moments | None:
        if not self._extras:
            return None
        scatter = self.means.new_zeros(self._loader.width, self._loader.width)
        cross = self.means.new_zeros(self._loader.width, self._set.width)
        for rows in self._extras:
            own_scatter, with_teachers = rows.moments(self._variant)
            scatter.add_(own_scatter, alpha=self._weight(rows))
            cross.add_(product(with_teachers, self._map(rows.group)), alpha=self._weight(rows))
        return self._standardised(scatter, cross)

    @cached_property
    def extras(self) -> list[Extra]:
        kinds = [[rows for rows in self._extras if rows.group.is_stills == is_stills] for is_stills in (False, True)]
        return [self._sample(kind) for kind in kinds if kind]

    def _whole(self, part_of: Callable[[Tensor], Any], steps: int, width: int) -> Tensor:
        """examples x steps x width, filled in block by block."""
        whole = torch.empty(len(self._set), steps, width, device=self._features.device)
        for block in blocks(len(whole), self._loader.stored_steps * width):
            whole[block] = part_of(torch.arange(block.start, block.stop))
        return whole

    def _sample(self, kind: list[ExtraRows]) -> Extra:
        """The same share of each store's rows."""
        steps = 1 if kind[0].group.is_stills else self._loader.steps
        share = min(1, MAX_EXTRA_VALUES / (sum(map(len, kind)) * steps * self._loader.width))
        with_frames = steps > 1 and all(rows.group.has_frames for rows in kind)
        tokens, targets, frames = [], [], []
        for rows in kind:
            group, chosen = rows.group, rows.sample(max(2, int(share * len(rows))))
            parts = list(group.in_blocks(self._variant, chosen))
            own = torch.cat([_with_steps(group.features.tokens(self._variant, part), steps) for part in parts])
            own = self._loader.standardised(own)
            tokens.append(own.add_(self.means.mean(0) - own.mean((0, 1))))
            teachers = centred(torch.cat([group.teachers(part) for part in parts]))
            targets.append(product(teachers, self._map(group), self.targets.mean(0)))
            if with_frames:
                frames += [_with_steps(group.features.tokens(FRAMES, part), steps) for part in parts]
        weight = self._weight(kind[0]) / share
        return Extra(torch.cat(tokens), torch.cat(targets), torch.cat(frames) if frames else None, weight)

    def _weight(self, rows: ExtraRows) -> float:
        return float(self._config[rows.group.weight_name])

    def _map(self, group: ExtraGroup) -> Tensor:
        kind = group.has_frames, group.has_captions
        if kind not in self._maps:
            own_frames = FRAMES in self._features.store.arrays
            frames = self._set.frame_mean if group.has_frames and own_frames else None
            # Where the study has no frames, its captions are the nearest thing to fit the map on.
            captions = self._set.caption_mean if group.has_captions or frames is None else None
            fitted = fit_map(teacher(frames, captions), self.targets, self._config["map_penalty"])
            self._maps[kind] = self._config["map_gain"] * fitted
        return self._maps[kind]

    def _standardised(self, scatter: Tensor, cross: Tensor) -> Moments:
        scale = self._loader.scale if self._loader.scale is not None else torch.ones_like(scatter[0])
        return Moments(scatter / scale / scale[:, None], cross / scale[:, None])

    def shared_fit(self, seed: int, fit: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """A closed form's state, which trials share if they differ only in what is done with its outputs."""
        values = frozenset((name, value) for name, value in self._config.items() if name not in AFTER_THE_FIT)
        return self._features.recent_fit((self._set.key, self._variant, seed, values), fit)

    # For the trainer.

    def batch(self, rows: Tensor, bounds: Tensor | None = None) -> Batch:
        """Some examples, or with `bounds` other spans of their videos."""
        spans = self._set.spans[rows]
        return self._loader.batch(spans if bounds is None else Spans(spans.video, bounds))

    def caption_rows(self, rows: Tensor) -> Tensor:
        return self._set.text(rows)

    @cached_property
    def target_centre(self) -> Tensor:
        return self._raw_targets.mean(0) * self._config["centre"]

    @property
    def caption_counts(self) -> Tensor:
        """For each example, on the CPU."""
        return self._set.counts

    @property
    def other_spans(self) -> OtherSpans | None:
        return self._set.other_spans

    @property
    def caption_sets(self) -> Tensor:
        """A number for each example, equal where all their captions are."""
        return self._set.kinds

    @property
    def wordings(self) -> Tensor:
        return self._set.wordings

    @property
    def shared_wordings(self) -> Tensor:
        return self._set.shared_wordings

    @property
    def unlabelled(self) -> int:
        """How many videos without captions train."""
        return sum(len(rows) for rows in self._extras if not rows.group.is_stills)

    @property
    def is_resident(self) -> bool:
        """Whether batches come from the device's own memory, as a CUDA graph needs."""
        return self._features.all_resident


def _with_steps(tokens: Tensor, steps: int) -> Tensor:
    """Their mean if one step is wanted, otherwise evenly spaced ones."""
    return tokens.mean(1, keepdim=True) if steps == 1 else tokens[:, spaced(tokens.shape[1], steps)]
