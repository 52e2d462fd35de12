"""A model folder, checked, and what can be done with it without torch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nightbridge.errors import InputError
from nightbridge.features.chunking import Chunking
from nightbridge.features.encoders.queries import QueryEncoder
from nightbridge.features.progress import say
from nightbridge.features.store import TEXT, Store, open_store
from nightbridge.model import layout as files
from nightbridge.model.index import Hit, Index
from nightbridge.model.kept_index import KeptIndex
from nightbridge.model.matching import require_arrays, require_finite, require_no_local_paths, require_same_encoders
from nightbridge.search_space.family_file import read_family
from nightbridge.search_space.shape import arrays_read
from nightbridge.search_space.space import Space
from nightbridge.text import one_line, printable

MAX_QUERY_CHARACTERS = 10_000
_WEIGHTS_ALLOWED = 1 << 23  # that a description may claim beyond the bytes of its weights


class ModelFolder:
    """It imports torch only when a store must be translated, so that a repeated query is quick."""

    def __init__(self, path: Path | str, device: str = "cpu", *, trust_code: bool = False) -> None:
        self.path, self._device_name, self._trust_code = Path(path), device, trust_code
        self.description = files.read_description(self.path)
        self.encoders = files.read_file(self.path, files.ENCODERS)
        self.weights = files.read_weights(self.path, self.description)
        self._vouched = False  # whether a store of the user's has named the same encoders
        source, shape = files.read_source(self.path, self.description), self.description.shape
        try:
            name = str(self.description.config.get("family"))
            space = Space(shape, None, [read_family(name, source, "user", trusted=trust_code)] if source else [])
            self.config = space.validate(self.description.config, widest=True)
            self.family = space.family_of(self.config)
            self.arrays = {name: shape.size(name) for name in arrays_read(self.config)}
            if self.family.is_built_in and space.cost(self.config).weights() > len(self.weights) + _WEIGHTS_ALLOWED:
                raise InputError(f"it describes a far larger network than {files.WEIGHTS} holds.")
        except (InputError, LookupError, ValueError, OverflowError) as error:
            cause = one_line(error, 400)
            raise InputError(f"{self.path / files.DESCRIPTION} is damaged: {cause} Export the model again.") from None

    def open(self, store: Store | Path | str, *, captions: bool = False) -> Store:
        """A store that this model can read, with its `captions` if it has any. Any other store is refused."""
        if not isinstance(store, Store):
            has_captions = all(Path(store, name).exists() for name in ("captions.csv", f"{TEXT}.npy"))
            store = open_store(store, need_captions=captions and has_captions)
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
        return self.translate(store, self.chunking(moments, chunk_seconds))

    def translate(self, store: Store, chunking: Chunking | None = None) -> Index:
        """`embed` without its checks of the store."""
        from nightbridge.model.model import Model

        return Model(self.path, self._device_name, trust_code=self._trust_code).translate(store, chunking)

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
        """The best videos, or spans, for a sentence. A store's folder is translated once, and its index is kept."""
        _queries([text])
        if isinstance(store, Index):
            if video is not None or chunk_seconds is not None or (moments and store.spans is None):
                raise InputError("An index is searched as it was made. Pass the store, or these options to `embed`.")
            return store.search(self.encode_text([text])[0], top)
        opened, chunking = self.open(store, captions=True), self.chunking(moments, chunk_seconds)
        if video is not None:
            if video not in opened.videos["video_id"].to_numpy():
                example = opened.videos["video_id"].iloc[0]
                raise InputError(f"{opened.folder} has no video {one_line(video)!r}. Its ids look like {example!r}.")
            opened = opened.select([video])
        is_whole_folder = not isinstance(store, Store) and video is None
        kept = KeptIndex(self.description, opened, self.arrays, chunking) if is_whole_folder else None
        index = kept.load() if kept else None
        if index is None:
            require_finite(opened, self.arrays)
            index = self.translate(opened, chunking)
            if kept:
                kept.save(index)
        return _described(self.query(index, text, top), opened)

    def chunking(self, moments: bool, chunk_seconds: float | None = None) -> Chunking | None:
        """How videos are cut into spans; None for whole videos."""
        if not moments:
            if chunk_seconds is not None:
                raise InputError("--chunk-seconds cuts videos into spans, so it needs --moments.")
            return None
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
    def _clip(self) -> QueryEncoder:
        return QueryEncoder(self.trusted_encoders()["clip"], self._device_name)


def _described(hits: list[Hit], store: Store) -> list[Hit]:
    """With each video's path and first caption, where the store has them."""
    ids = list(dict.fromkeys(hit.video for hit in hits))
    found = store.select(ids)
    paths = dict(zip(ids, found.videos["path"], strict=True))
    firsts = found.captions.drop_duplicates("video")
    captions = {ids[video]: text for video, text in zip(firsts["video"], firsts.get("caption", []), strict=True)}
    return [replace(hit, path=paths[hit.video] or None, caption=captions.get(hit.video)) for hit in hits]


def _queries(texts: Sequence[str]) -> list[str]:
    if not len(texts) or not all(text.strip() for text in texts):
        raise InputError("The query is empty. Describe in a sentence what you are looking for.")
    if max(map(len, texts)) > MAX_QUERY_CHARACTERS:
        raise InputError(f"A query may have {MAX_QUERY_CHARACTERS:,} characters, of which CLIP reads about 60 words.")
    return [printable(text) for text in texts]
