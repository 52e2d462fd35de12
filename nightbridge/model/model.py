"""An exported translator as a torch module."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from nightbridge.devices import open_device
from nightbridge.errors import InputError
from nightbridge.evaluation.tasks.moments import spans_of
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import candidates_of
from nightbridge.features.store import FRAMES, Store
from nightbridge.model import layout as files
from nightbridge.model.folder import ModelFolder
from nightbridge.model.index import Index
from nightbridge.model.matching import require_arrays
from nightbridge.search_space.shape import arrays_of
from nightbridge.text import one_line
from nightbridge.trials.feature_cache import FeatureCache, Spans
from nightbridge.trials.translator import Translator
from nightbridge.workers.sandboxed_head import Heads

if TYPE_CHECKING:
    from nightbridge.features.encoders.video import VideoEncoder


class Embedding(NamedTuple):
    """A caption's score for video i is its unit CLIP embedding . vectors[i] + bias[i]."""

    vectors: Tensor  # videos x CLIP's width
    bias: Tensor  # videos


class Model(ModelFolder, torch.nn.Module):
    """A frozen module: its weights are buffers, which `to` moves, and no gradient flows through it.

    A written family's code runs in the sandbox, unless `trust_code` lets it into this process.
    """

    def __init__(self, path: Path | str, device: str = "cpu", *, trust_code: bool = False) -> None:
        torch.nn.Module.__init__(self)
        ModelFolder.__init__(self, path, device, trust_code=trust_code)
        self._heads, self._tensors = Heads(), torch.nn.Module()
        try:
            tensors = safetensors.torch.load(self.weights)
            self._names = list(tensors)
            for name, tensor in tensors.items():
                self._tensors.register_buffer(name.replace(".", "/"), tensor)
        except (SafetensorError, KeyError) as error:
            raise self._unusable(error) from None
        self.to(open_device(device)).eval()

    @property
    def device(self) -> torch.device:
        return next((tensor.device for tensor in self.buffers()), torch.device("cpu"))

    def forward(self, tokens: Tensor, frames: Tensor | None = None) -> Embedding:
        """`tokens` is videos x steps x width, as in a store; for a variant `a+b`, the two joined along the width.

        `frames`, videos x steps x CLIP's width, is needed if `arrays` names clip_frames beside the variant.
        """
        names = arrays_of(self.config["variant"])
        widths = [self.arrays[name][1] for name in names]
        _require_shape("tokens", tokens, None, self.arrays[names[0]][0], sum(widths))
        given = dict(zip(names, tokens.split(widths, -1), strict=True))
        if FRAMES in self.arrays and FRAMES not in given:
            _require_shape("frames", frames, len(tokens), *self.arrays[FRAMES])
            assert frames is not None
            given[FRAMES] = frames
        arrays = {name: tensor.detach().to("cpu", torch.float32).numpy() for name, tensor in given.items()}
        features = FeatureCache(self._in_memory([""] * len(tokens), arrays), self.device)
        return self._embed(features, features.whole(np.arange(len(tokens))))

    def embed(self, store: Store | Path | str, *, moments: bool = False, chunk_seconds: float | None = None) -> Index:
        """Every video of a store, or one video file. With `moments`, every candidate span."""
        if not isinstance(store, Store) and Path(store).is_file():
            return self.embed_files([store], moments=moments, chunk_seconds=chunk_seconds)
        return super().embed(store, moments=moments, chunk_seconds=chunk_seconds)

    def embed_files(
        self, paths: Sequence[Path | str], *, moments: bool = False, chunk_seconds: float | None = None
    ) -> Index:
        """Encode video files as `extract` would, and translate them. A file's id is its name without the extension."""
        from nightbridge.features.decoding import BrokenVideo, Video

        chunking, encoded, seconds = self.chunking(moments, chunk_seconds), [], []
        if not paths:
            raise InputError("There are no video files to embed. Name at least one.")
        for path in map(Path, paths):
            try:
                video = Video(path)
                encoded.append(self._video_encoder.encode([self._video_encoder.prepare(video)]))
            except BrokenVideo as reason:
                raise InputError(f"{path} is not a usable video: {reason}. Name a video file or a store.") from None
            seconds.append(video.seconds)
        arrays = {name: np.concatenate([each[name] for each in encoded]) for name in self.arrays}
        store = self._in_memory([Path(path).stem for path in paths], arrays, seconds)
        require_arrays(self.arrays, store)
        return self.translate(store, chunking)

    def translate(self, store: Store, chunking: Chunking | None = None) -> Index:
        """`embed` without its checks of the store."""
        features, ids, seconds = FeatureCache(store, self.device), store.videos["video_id"].to_numpy(str), None
        spans = features.whole(np.arange(len(ids)))
        if chunking:
            candidates = candidates_of(store, chunking)
            spans = spans_of(candidates, np.arange(len(candidates.video)), self.device)
            ids, seconds = ids[candidates.video], candidates.seconds
        vectors, bias = self._embed(features, spans)
        return Index(ids, vectors.cpu().numpy(), bias.cpu().numpy(), seconds)

    def _embed(self, features: FeatureCache, spans: Spans) -> Embedding:
        width = self.description.shape.clip_width
        try:
            translator = Translator(self.family, self.config, features, width, make_head=self._heads)
            translator.restore({name: self._tensors.get_buffer(name.replace(".", "/")) for name in self._names})
            return Embedding(*translator.embed(spans))
        except (LookupError, RuntimeError, FloatingPointError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> InputError:
        path = self.path / files.WEIGHTS
        return InputError(f"{path} could not be applied: {one_line(error)}. Export the model again.")

    def _in_memory(self, ids: list[str], arrays: Mapping[str, np.ndarray], seconds: Sequence[float] = ()) -> Store:
        videos = pd.DataFrame({"video_id": ids, "row": np.arange(len(ids)), "seconds": seconds or np.nan})
        return Store(self.path, videos, pd.DataFrame({"video": [], "row": []}), dict(arrays), self.encoders, {})

    @cached_property
    def _video_encoder(self) -> VideoEncoder:
        from nightbridge.features.encoders.video import VideoEncoder  # slow to import

        return VideoEncoder(self.trusted_encoders(), list(self.arrays), str(self.device))


def _require_shape(name: str, given: object, videos: int | None, steps: int, width: int) -> None:
    shape = tuple(given.shape) if isinstance(given, Tensor) else ()
    if shape[1:] != (steps, width) or shape[0] != (videos or max(1, shape[0])):
        wanted, found = f"{videos or 'videos'} x {steps} x {width}", shape or type(given).__name__
        raise InputError(f"This model needs `{name}` as a tensor of {wanted}, not {found}.")
    if isinstance(given, Tensor) and not given.isfinite().all():
        raise InputError(f"`{name}` holds NaN or infinite values. Encode those videos again.")


def load_model(path: Path | str, device: str = "cpu", *, trust_code: bool = False) -> Model:
    """Read a folder that `export` wrote. Loading executes nothing in it."""
    return Model(path, device, trust_code=trust_code)
