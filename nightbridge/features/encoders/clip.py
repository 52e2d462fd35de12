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
    def __init__(self, settings: Mapping[str, Any], arithmetic: Precision) -> None:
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
        self.arithmetic = arithmetic
        self.model.to(arithmetic.device).eval()
        self.cut_short = 0  # texts so far that filled the whole context

    @torch.inference_mode()
    def encode_pixels(self, pixels: torch.Tensor) -> np.ndarray:
        """Preprocessed images to images x width. In float32, because bfloat16 moves a rare frame by 0.05 in cosine."""
        return self.model.encode_image(pixels.to(self.arithmetic.device)).float().cpu().numpy()

    def encode_images(self, images: Iterable[Image.Image]) -> Iterator[np.ndarray]:
        """For the samplers, which look at many frames and store none, so reduced precision will do."""
        pixels = map(self.preprocess, images)
        while batch := list(islice(pixels, IMAGE_BATCH)):
            with self.arithmetic.autocast():
                vectors = self.encode_pixels(torch.stack(batch))
            yield from vectors

    @torch.inference_mode()
    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """Texts x width, not normalised. Always float32, so that a query gets the vector that a caption got."""
        tokens = self.tokenizer(list(texts))
        model, context = self.model, tokens.shape[1]
        # A causal tower that pools at the end-of-text token never sees the padding, so it can be left out.
        causal = type(model) is open_clip.CLIP and model.attn_mask is not None and model.text_pool_type == "argmax"
        lengths = tokens.argmax(1) + 1 if causal else torch.full((len(tokens),), context)
        self.cut_short += int((lengths == context).sum()) if causal else 0
        order, parts, done = lengths.argsort(descending=True, stable=True), [], 0
        while done < len(order):
            length = int(lengths[order[done]])
            rows = order[done : done + max(1, TOKENS_PER_BATCH // length)]
            rows = rows[lengths[rows] >= 0.85 * length]
            batch = tokens[rows, :length].to(self.arithmetic.device)
            parts.append((self._trimmed(batch) if causal else model.encode_text(batch)).float().cpu())
            done += len(rows)
        return torch.cat(parts)[order.argsort()].numpy()

    def _trimmed(self, tokens: torch.Tensor) -> torch.Tensor:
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
