"""Loading a model folder, and embedding and searching stores with it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from nightbridge.devices import open_device
from nightbridge.errors import InputError
from nightbridge.evaluation.tasks.moments import spans_of
from nightbridge.features.chunking import Chunking
from nightbridge.features.moments import candidates_of
from nightbridge.features.progress import say
from nightbridge.features.store import Store, open_store
from nightbridge.model import layout as files
from nightbridge.model.index import Hit, Index
from nightbridge.model.matching import require_arrays, require_finite, require_no_local_paths, require_same_encoders
from nightbridge.search_space.shape import arrays_read
from nightbridge.search_space.space import Space
from nightbridge.text import one_line, printable
from nightbridge.trials.feature_cache import FeatureCache
from nightbridge.trials.translator import Translator
from nightbridge.workers.sandboxed_head import Heads

MAX_QUERY_CHARACTERS = 10_000
_WEIGHTS_ALLOWED = 1 << 23  # that a description may claim beyond the bytes of its weights


class Model:
    def __init__(self, path: Path | str, device: str = "cpu") -> None:
        self.path, self.device = Path(path), open_device(device)
        self.description = files.read_description(self.path)
        self.encoders = files.read_file(self.path, files.ENCODERS)
        self._weights = files.read_weights(self.path, self.description)
        self._heads = Heads()
        self._vouched = False  # whether a store of the user's has named the same encoders
        shape = self.description.shape
        try:
            space = Space(shape)
            self.config = space.validate(self.description.config, widest=True)
            self.family = space.family_of(self.config)
            self.arrays = {name: shape.size(name) for name in arrays_read(self.config)}
            if self.family.is_built_in and space.cost(self.config).weights() > len(self._weights) + _WEIGHTS_ALLOWED:
                raise InputError(f"it describes a far larger network than {files.WEIGHTS} holds.")
        except (InputError, LookupError, ValueError, OverflowError) as error:
            cause = one_line(error, 400)
            raise InputError(f"{self.path / files.DESCRIPTION} is damaged: {cause} Export the model again.") from None

    def open(self, store: Store | Path | str, *, captions: bool = False) -> Store:
        """A store that this model can read. Any other is refused."""
        if not isinstance(store, Store):
            store = open_store(store, need_captions=captions and Path(store, "captions.csv").exists())
        require_same_encoders(self.encoders, store)
        require_arrays(self.arrays, store)
        self._vouched = True
        return store

    def trusted_encoders(self) -> dict[str, Any]:
        """The encoders' settings, for loading them."""
        if not isinstance(self.encoders.get("clip"), dict):
            raise InputError(
                f"The store that this model was trained on did not say which encoders made it, so nothing new can be "
                f"encoded. Write their settings into {self.path / files.ENCODERS}, and into the store's own."
            )
        if not self._vouched:
            require_no_local_paths(self.encoders)
        return self.encoders

    def embed(self, store: Store | Path | str, *, moments: bool = False, chunk_seconds: float | None = None) -> Index:
        """Every video of a store, or with `moments` every candidate span. The store needs no captions."""
        store = self.open(store)
        require_finite(store, self.arrays)
        if chunk_seconds is not None and not moments:
            raise InputError("--chunk-seconds cuts videos into spans, so it needs --moments.")
        return self.translate(store, self._chunking(chunk_seconds) if moments else None)

    def translate(self, store: Store, chunking: Chunking | None = None) -> Index:
        """`embed` without its checks of the store."""
        clips, ids, seconds = FeatureCache(store, self.device), store.videos["video_id"].to_numpy(str), None
        spans = clips.whole(np.arange(len(ids)))
        if chunking:
            candidates = candidates_of(store, chunking)
            spans = spans_of(candidates, np.arange(len(candidates.video)), self.device)
            ids, seconds = ids[candidates.video], candidates.seconds
        try:
            width = self.description.shape.clip_width
            translator = Translator(self.family, self.config, clips, width, make_head=self._heads)
            vectors, bias = translator.load(self._weights).embed(spans)
        except (SafetensorError, LookupError, RuntimeError, FloatingPointError) as error:
            raise InputError(
                f"{self.path / files.WEIGHTS} could not be applied: {one_line(error)}. Export the model again."
            ) from None
        return Index(ids, vectors.cpu().numpy(), bias.cpu().numpy(), seconds)

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """Unit CLIP embeddings, texts x width: the queries for `embed`'s vectors."""
        texts = _queries([texts] if isinstance(texts, str) else texts)
        before, vectors = self._clip.cut_short, self._clip.encode_text(texts)
        if self._clip.cut_short > before:
            say("The text fills CLIP's context; the words beyond it are not read.")
        if vectors.shape[1] != self.description.shape.clip_width:
            raise InputError(
                f"{self.path / files.ENCODERS} names a CLIP of another width than the model's. Correct it."
            )
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def query(
        self,
        store: Store | Index | Path | str,
        text: str,
        top: int = 10,
        *,
        moments: bool = False,
        video: str | None = None,
        chunk_seconds: float | None = None,
    ) -> list[Hit]:
        """The best videos, or spans, for a sentence. To ask many, pass what `embed` returned in place of the store."""
        _queries([text])
        if isinstance(store, Index):
            if video is not None or chunk_seconds is not None or (moments and store.spans is None):
                raise InputError("An index is searched as it was made. Pass the store, or these options to `embed`.")
            return store.search(self.encode_text([text])[0], top)
        store = self.open(store)
        if video is not None:
            if video not in store.videos["video_id"].to_numpy():
                example = store.videos["video_id"].iloc[0]
                raise InputError(f"{store.folder} has no video {one_line(video)!r}. Its ids look like {example!r}.")
            store = store.select([video])
        return self.query(self.embed(store, moments=moments, chunk_seconds=chunk_seconds), text, top)

    def _chunking(self, chunk_seconds: float | None) -> Chunking:
        video, trained = self.encoders.get("vjepa2"), self.description.moments
        if isinstance(video, dict) and video.get("sampler", "uniform") != "uniform":
            raise InputError("Moments need evenly spaced frames, and this model's store was made with another sampler.")
        if not trained:
            say("This model was trained on whole videos; a study with `task: moments` ranks spans better.")
        chunking = Chunking(**trained.model_dump()) if trained else Chunking()
        if chunk_seconds is None:
            return chunking
        if not 1e-3 <= chunk_seconds < np.inf:
            raise InputError(f"--chunk-seconds must be at least 0.001, not {chunk_seconds}.")
        return replace(chunking, chunk_seconds=chunk_seconds, chunks=None)

    @cached_property
    def _clip(self) -> Any:
        settings = self.trusted_encoders()["clip"]
        from nightbridge.features.encoders.clip import Clip  # slow to import, and `embed` needs none of it
        from nightbridge.features.precision import Precision

        return Clip(settings, Precision(self.device, reduced=False))


def _queries(texts: Sequence[str]) -> list[str]:
    if not len(texts) or not all(text.strip() for text in texts):
        raise InputError("The query is empty. Describe in a sentence what you are looking for.")
    if max(map(len, texts)) > MAX_QUERY_CHARACTERS:
        raise InputError(f"A query may have {MAX_QUERY_CHARACTERS:,} characters, of which CLIP reads about 60 words.")
    return [printable(text) for text in texts]


def load_model(path: Path | str, device: str = "cpu") -> Model:
    """Read a folder that `export` wrote. Nothing in it is executed."""
    return Model(path, device)
