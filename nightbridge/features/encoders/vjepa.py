"""V-JEPA 2 through transformers: several layers from one pass, averaged over space."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch.nn import functional

from nightbridge.errors import InputError
from nightbridge.features.precision import Precision
from nightbridge.text import one_line

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


def read_config(name: str) -> Any:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        values, _ = transformers.VJEPA2Config.get_config_dict(name)
    except (OSError, ValueError) as error:
        raise InputError(f"{one_line(name)!r} could not be loaded: {one_line(error)} Check the name.") from None
    if values.get("model_type") != "vjepa2":
        raise InputError(f"{one_line(name)!r} is not a V-JEPA 2 checkpoint. Try facebook/vjepa2-vitl-fpc64-256.")
    # Only the architecture is taken. Other keys can name kernels, quantisers or weight files to load.
    names = transformers.VJEPA2Config.__annotations__
    return transformers.VJEPA2Config(**{key: value for key, value in values.items() if key in names})


def crop(image: Image.Image, resolution: int) -> np.ndarray:
    """The model's own preparation: a short side of 256/224 of the resolution, then the centre."""
    short = int(resolution * 256 / 224)
    scaled = [side * short // min(image.size) for side in image.size]
    left, top = (round((side - resolution) / 2) for side in scaled)
    across, down = image.width / scaled[0], image.height / scaled[1]
    box = (left * across, top * down, (left + resolution) * across, (top + resolution) * down)
    return np.asarray(image.resize((resolution, resolution), Image.Resampling.BILINEAR, box))


class Vjepa:
    """The encoder up to the last of `layers`, for clips of at most `frames` frames."""

    def __init__(self, name: str, frames: int, resolution: int, layers: Sequence[int], arithmetic: Precision) -> None:
        config = read_config(name)
        check_shape(config, frames, resolution, layers)
        config.crop_size = resolution  # positions come from this, not from the input
        self.encoder = _load_encoder(name, config)
        self.layers, self.depth, self.arithmetic = sorted(layers), config.num_hidden_layers, arithmetic
        self.tokens = frames // 2 * (resolution // config.patch_size) ** 2
        del self.encoder.layer[max(layers) :]
        self.encoder.to(arithmetic.device).eval().requires_grad_(False)
        rotate = _Rotation(self.encoder.layer[0].attention, self.tokens, arithmetic.device)
        for block in self.encoder.layer:
            block.attention.apply_rotary_embeddings = rotate
        for module in self.encoder.modules():
            if isinstance(module, torch.nn.Linear):
                _speed_up(module, arithmetic)

    @torch.inference_mode()
    def encode(self, clips: np.ndarray) -> dict[int, np.ndarray]:
        """uint8 clips x frames x height x width x 3, to clips x time x width for each layer.

        Clips may have fewer frames than the model was made for, as stills do.
        """
        pixels = torch.from_numpy(clips).to(self.arithmetic.device) / 255
        pixels = (pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(DEVIATION)
        hidden = self.encoder.embeddings(pixels.permute(0, 1, 4, 2, 3)).contiguous()
        kept = {}
        for number, block in enumerate(self.encoder.layer, 1):
            with self.arithmetic.autocast():
                hidden = block(hidden)[0]
            if number in self.layers:
                last = number == self.depth
                normal = self.encoder.layernorm(hidden) if last else functional.layer_norm(hidden, hidden.shape[-1:])
                kept[number] = normal.unflatten(1, (clips.shape[1] // 2, -1)).mean(2)
        return {number: tokens.cpu().numpy() for number, tokens in kept.items()}

    @torch.inference_mode()
    def seconds_per_clip(self) -> float:
        """An estimate from one block, since a whole pass can take a minute."""
        hidden = torch.ones(1, self.tokens, self.encoder.config.hidden_size, device=self.arithmetic.device)
        with self.arithmetic.autocast():
            for _ in range(2):  # the first call also prepares kernels
                start = time.perf_counter()
                self.encoder.layer[0](hidden)[0].cpu()
        return (time.perf_counter() - start) * len(self.encoder.layer)


def check_shape(config: Any, frames: int, resolution: int, layers: Sequence[int]) -> None:
    if config.tubelet_size != 2:
        raise InputError(f"This checkpoint fuses {config.tubelet_size} frames to a token; only pairs are supported.")
    if resolution % config.patch_size:
        raise InputError(f"The resolution must be a multiple of {config.patch_size}, not {resolution}.")
    if not layers or not all(1 <= layer <= config.num_hidden_layers for layer in layers):
        raise InputError(f"This model's layers are 1 to {config.num_hidden_layers}, not {one_line(list(layers))}.")
    if (tokens := frames // 2 * (resolution // config.patch_size) ** 2) > 65536:
        raise InputError(f"{frames} frames at {resolution} px are {tokens} tokens; the limit is 65536. Use fewer.")


def _load_encoder(name: str, config: Any) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.VJEPA2Model.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            attn_implementation="sdpa",
            output_loading_info=True,
        )
    except Exception as error:  # the hub, the config and the weights each have error types of their own
        raise InputError(f"{one_line(name)!r} could not be loaded from safetensors: {one_line(error)}") from None
    if missing := sorted(key for key in report["missing_keys"] if key.startswith("encoder.")):
        raise InputError(f"{one_line(name)!r} lacks weights such as {missing[0]}. Name a whole checkpoint.")
    return model.encoder


class _Rotation:
    """The model's rotary positions as two float32 tables.

    transformers works them out again in every block and in the input's type, which in bfloat16 shifts the angles.
    The rotation mixes only neighbouring channels, so its own answers to two probes determine it.
    """

    def __init__(self, attention: Any, tokens: int, device: torch.device) -> None:
        even = (torch.arange(attention.attention_head_size, device=device) % 2 == 0).expand(1, 1, tokens, -1)
        positions = attention.get_position_ids(even[0])
        from_even, from_odd = (attention.apply_rotary_embeddings(probe.float(), positions) for probe in (even, ~even))
        self.own, self.other = torch.where(even, from_even, from_odd), torch.where(even, from_odd, from_even)

    def __call__(self, heads: torch.Tensor, _positions: object) -> torch.Tensor:
        wide = heads.float()
        swapped = torch.complex(wide[..., 1::2], wide[..., ::2])  # the fastest way to interleave two tensors
        own, other = (table[:, :, : heads.shape[2]] for table in (self.own, self.other))  # tokens run in time order
        return (wide * own).addcmul_(torch.view_as_real(swapped).flatten(-2), other).to(heads.dtype)


def _speed_up(linear: torch.nn.Linear, arithmetic: Precision) -> None:
    """Only the matrix products change. Residual sums, norms and positions stay in float32."""
    if arithmetic.reduced:
        linear.bfloat16()  # now, or autocast would cast the weights on every call
    elif arithmetic.device.type == "cpu" and torch.backends.mkl.is_available():
        # oneDNN instead of torch's default, MKL, which runs at about half the speed on AMD processors
        linear.register_forward_pre_hook(lambda _, inputs: inputs[0].to_mkldnn())
        linear.register_forward_hook(lambda _, __, output: output.to_dense())
