"""CLIP's standard text tower in numpy, which loads in a fraction of the time that importing open_clip takes."""

import html
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import ftfy
import msgspec
import numpy as np
import regex
import safetensors.numpy
import tokenizers

if TYPE_CHECKING:
    from nightbridge.features.encoders.clip import Clip

_WEIGHTS = ("token_embedding.", "positional_embedding", "transformer.", "ln_final.", "text_projection")


class Architecture(msgspec.Struct):
    """What the weights' shapes do not tell."""

    layers: int
    heads: int
    quick_gelu: bool
    epsilon: float
    word_pattern: str
    special_tokens: dict[str, int]  # the start of a text, its end, and any others


class TextTower:
    """A causal transformer over byte-pair tokens, read out at the end-of-text token."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        """`arrays` has open_clip's weights by name, and `architecture` and `tokenizer` as the bytes of JSON."""
        self._arrays = arrays
        self._architecture = msgspec.json.decode(arrays["architecture"].tobytes(), type=Architecture)
        self._tokenizer = tokenizers.Tokenizer.from_buffer(arrays["tokenizer"].tobytes())
        self.context = len(arrays["positional_embedding"])

    @classmethod
    def copied_from(cls, clip: Clip) -> TextTower | None:
        """None for another kind of tower or tokenizer. The caller still has to compare the copy's results."""
        import open_clip
        import torch

        source = clip.tokenizer
        if not clip.is_causal or type(source) is not open_clip.SimpleTokenizer:
            return None
        if source.reduction_fn or source.clean_fn is not open_clip.tokenizer.get_clean_fn("lower"):
            return None
        if not isinstance(clip.model.ln_final, torch.nn.LayerNorm):
            return None
        pieces = tokenizers.models.BPE(source.encoder, list(source.bpe_ranks), end_of_word_suffix="</w>")
        tokenizer = tokenizers.Tokenizer(pieces)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        blocks = clip.model.transformer.resblocks
        architecture = Architecture(
            layers=len(blocks),
            heads=blocks[0].attn.num_heads,
            quick_gelu=any(type(module).__name__ == "QuickGELU" for module in blocks[0].modules()),
            epsilon=clip.model.ln_final.eps,
            word_pattern=source.pat.pattern,
            special_tokens={source.decoder[token]: token for token in source.all_special_ids},
        )
        weights = clip.model.state_dict()
        arrays = {name: weights[name].cpu().contiguous().numpy() for name in weights if name.startswith(_WEIGHTS)}
        arrays["architecture"] = np.frombuffer(msgspec.json.encode(architecture), np.uint8)
        arrays["tokenizer"] = np.frombuffer(tokenizer.to_str().encode(), np.uint8)
        return cls(arrays)

    @classmethod
    def load(cls, path: Path) -> TextTower | None:
        """None if the file is missing or damaged."""
        try:
            arrays = safetensors.numpy.load_file(path)
            intact = arrays.pop("checksum").item() == _checksum(arrays)
        except OSError, safetensors.SafetensorError, KeyError:
            return None
        return cls(arrays) if intact else None

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._arrays | {"checksum": np.array([_checksum(self._arrays)])})

    def tokenize(self, text: str) -> list[int]:
        """The tokens of the whole text, from its start token to its end token."""
        special = self._architecture.special_tokens
        cleaned = " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower()
        start, end, *_ = special.values()
        tokens = [start]
        for word in regex.findall(self._architecture.word_pattern, cleaned, regex.IGNORECASE):
            tokens += [special[word]] if word in special else self._tokenizer.encode(word).ids
        return [*tokens, end]

    def encode(self, tokens: list[int]) -> np.ndarray:
        """One text's vector, not normalised. What lies beyond the context is left out."""
        tokens = [*tokens[:-1][: self.context - 1], tokens[-1]]
        arrays = self._arrays
        hidden = arrays["token_embedding.weight"][tokens] + arrays["positional_embedding"][: len(tokens)]
        for layer in range(self._architecture.layers):  # hidden: tokens x width
            block = f"transformer.resblocks.{layer}"
            hidden = hidden + self._attend(f"{block}.attn", self._normalise(f"{block}.ln_1", hidden))
            wide = self._linear(f"{block}.mlp.c_fc.", self._normalise(f"{block}.ln_2", hidden))
            hidden = hidden + self._linear(f"{block}.mlp.c_proj.", self._gelu(wide))
        return self._normalise("ln_final", hidden[np.argmax(tokens)]) @ arrays["text_projection"]

    def _attend(self, name: str, hidden: np.ndarray) -> np.ndarray:
        count = len(hidden)
        projected = self._linear(f"{name}.in_proj_", hidden).reshape(count, 3, self._architecture.heads, -1)
        queries, keys, values = projected.transpose(1, 2, 0, 3)  # each heads x tokens x head width
        scores = queries @ keys.transpose(0, 2, 1) * queries.shape[-1] ** -0.5
        scores = np.where(np.tri(count, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values
        return self._linear(f"{name}.out_proj.", mixed.transpose(1, 0, 2).reshape(count, -1))

    def _linear(self, prefix: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self._arrays[f"{prefix}weight"].T + self._arrays[f"{prefix}bias"]

    def _normalise(self, name: str, hidden: np.ndarray) -> np.ndarray:
        deviation = np.sqrt(hidden.var(-1, keepdims=True) + self._architecture.epsilon)
        standard = (hidden - hidden.mean(-1, keepdims=True)) / deviation
        return standard * self._arrays[f"{name}.weight"] + self._arrays[f"{name}.bias"]

    def _gelu(self, inputs: np.ndarray) -> np.ndarray:
        if self._architecture.quick_gelu:
            return inputs * (1 + np.tanh(0.851 * inputs)) / 2  # x * sigmoid(1.702 x), without overflow
        from scipy.special import ndtr

        return inputs * ndtr(inputs)


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(f"{name}{arrays[name].shape}".encode(), checksum))
    return checksum
