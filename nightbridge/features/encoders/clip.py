"""CLIP through open_clip. Its settings may come from a stranger, so nothing that they name can run code."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from transformers import dynamic_module_utils
from transformers.initialization import no_init_weights

from nightbridge.errors import InputError
from nightbridge.features.precision import Precision
from nightbridge.text import one_line

IMAGE_BATCH = 32
TOKENS_PER_BATCH = 2048
_WEIGHTS = "open_clip_model.safetensors"


class Clip:
    """Both of CLIP's towers, from the `clip` entry of encoders.json."""

    def __init__(self, settings: Mapping[str, Any], precision: Precision) -> None:
        name, pretrained = settings.get("model"), settings.get("pretrained")
        if not isinstance(name, str) or not isinstance(pretrained, str | None):
            raise InputError('CLIP settings must look like {"model": "ViT-B-32-quickgelu", "pretrained": "openai"}.')
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0  # refuse a repository's code, where the default is to ask
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            quick_gelu = _check_source(name, pretrained)
            with no_init_weights():
                self.model, self.preprocess = open_clip.create_model_from_pretrained(
                    name, pretrained, force_quick_gelu=quick_gelu
                )
            self.tokenizer = open_clip.get_tokenizer(name)
        except InputError:
            raise
        except Exception as error:  # the hub, the config and the weights each have error types of their own
            raise InputError(
                f"The CLIP model {one_line(name)!r} could not be loaded: {one_line(error)} "
                "Check its name and the network."
            ) from None
        self.precision = precision
        self.model.to(precision.device).eval()
        self.cut_short = 0  # texts so far that were too long for the context

    @property
    def is_causal(self) -> bool:
        """Whether the text tower looks only backwards and is read at the end token, so that it never sees padding."""
        model = self.model
        return type(model) is open_clip.CLIP and model.attn_mask is not None and model.text_pool_type == "argmax"

    @torch.inference_mode()
    def encode_pixels(self, pixels: torch.Tensor) -> np.ndarray:
        """Preprocessed images to images x width. In float32, because bfloat16 moves a rare frame by 0.05 in cosine."""
        return self.model.encode_image(pixels.to(self.precision.device)).float().cpu().numpy()

    def encode_images(self, images: Iterable[Image.Image]) -> Iterator[np.ndarray]:
        """For the samplers, which look at many frames and store none, so reduced precision will do."""
        pixels = map(self.preprocess, images)
        while batch := list(islice(pixels, IMAGE_BATCH)):
            with self.precision.autocast():
                vectors = self.encode_pixels(torch.stack(batch))
            yield from vectors

    @torch.inference_mode()
    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """Texts x width, not normalised. Always float32, so that a query gets the vector that a caption got."""
        tokens = self.tokenizer(list(texts))
        self.cut_short += self._count_too_long(texts, tokens)
        if self.is_causal:
            encode, lengths = self._trimmed, tokens.argmax(1) + 1
        else:
            encode, lengths = self.model.encode_text, torch.full((len(tokens),), tokens.shape[1])
        order = lengths.argsort(descending=True, stable=True)
        parts, done = [], 0
        while done < len(order):  # batches of about one length
            length = int(lengths[order[done]])
            rows = order[done : done + max(1, TOKENS_PER_BATCH // length)]
            rows = rows[lengths[rows] >= 0.85 * length]
            batch = tokens[rows, :length].to(self.precision.device)
            parts.append(encode(batch).float().cpu())
            done += len(rows)
        return torch.cat(parts)[order.argsort()].numpy()

    def _count_too_long(self, texts: Sequence[str], tokens: torch.Tensor) -> int:
        """Tokenizers pad and end a text in different ways, but with each a cut text gains tokens from more room."""
        context = tokens.shape[1]
        padding = self.tokenizer([""])[0, context // 2]
        lengths = (tokens != padding).sum(1)
        long = (lengths > context // 2).nonzero().flatten().tolist()
        if not long:
            return 0
        roomier = self.tokenizer([texts[row] for row in long], context_length=2 * context)
        return int(((roomier != padding).sum(1) > lengths[long]).sum())

    def _trimmed(self, tokens: torch.Tensor) -> torch.Tensor:
        """The vectors of texts x length tokens, without the padding up to the whole context."""
        model, length = self.model, tokens.shape[1]
        whole = model.positional_embedding, model.attn_mask
        model.positional_embedding = torch.nn.Parameter(whole[0][:length], requires_grad=False)
        model.attn_mask = whole[1][:length, :length]
        try:
            return model.encode_text(tokens)
        finally:
            model.positional_embedding, model.attn_mask = whole


def _check_source(name: str, pretrained: str | None) -> bool:
    """Refuse what could run code or give random weights. Returns whether the weights need QuickGELU."""
    schema, _, source = name.partition(":")
    if schema in ("hf-hub", "local-dir"):
        if schema == "hf-hub":
            hf_hub_download(source, _WEIGHTS)
        elif not (Path(source) / _WEIGHTS).is_file():
            raise InputError(f"{source} has no {_WEIGHTS}. Pickled weights are not loaded: save them as safetensors.")
        if "hf_model_name" in str(open_clip.get_model_config(name)):
            raise InputError(
                f"{name} builds its text tower from another repository, which could run code. "
                "Name it by open_clip's own model name and tag."
            )
        return False
    if name not in open_clip.list_models():
        raise InputError(
            f"open_clip has no model named {one_line(name)!r}. "
            "Use a name from open_clip.list_pretrained(), hf-hub:ORG/REPO or local-dir:FOLDER."
        )
    if tag := open_clip.get_pretrained_cfg(name, pretrained or ""):
        return bool(tag.get("quick_gelu"))
    if not (pretrained and pretrained.endswith(".safetensors") and Path(pretrained).is_file()):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(name))
        raise InputError(
            f"{name} has no weights named {one_line(pretrained)!r}. "
            f"Give a .safetensors file (pickled weights are not loaded) or one of its tags: {tags}."
        )
    return False
