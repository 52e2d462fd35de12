"""The search space, declared once. Validation, Optuna, the LLM's schema and the manual's table all come from here."""

from typing import Any

from nightbridge.features.samplers import SAMPLERS
from nightbridge.search_space.parameter import Parameter as P

CLOSED_FORMS = ("ridge", "cca", "kernel")
TRAINED = ("linear", "mlp", "residual", "transformer", "context")
FAMILIES = (*CLOSED_FORMS, *TRAINED)
_MAIN_LOSSES = ("cosine", "mse", "infonce", "sigmoid", "ranking")
_MIXES = ("infonce+cosine", "infonce+mse", "sigmoid+cosine", "sigmoid+mse", "ranking+cosine", "cosine+mse")
LOSSES = (*_MAIN_LOSSES, *_MIXES)
BOTH = (True, False)


def _family(*families: str) -> dict[str, tuple[str, ...]]:
    return {"family": families}


def _loss(*parts: str) -> dict[str, tuple[str, ...]]:
    return {"loss": tuple(loss for loss in LOSSES if set(parts) & set(loss.split("+")))}


_TRAINED = _family(*TRAINED)
_DEEP = _family("mlp", "residual", "transformer")
_HIDDEN = _family("mlp", "residual", "transformer", "context")
_LINEAR_START = _family("ridge", "cca", *TRAINED)

# A condition may name only parameters above it. `variant`'s choices come from the store.
# fmt: off
PARAMETERS = (
    P("family", "ridge", "the kind of translator", FAMILIES),
    P("variant", "", "the encoder array to read; a+b joins two layers", ("",)),
    P("sampler", "all", "picks among the cached time steps", SAMPLERS),
    P("tokens", 4, "how many time steps the sampler keeps", span=(1, 4096), limits=(1, 4096),
      when={"sampler": SAMPLERS[1:]}),
    P("standardise", True, "scale each input feature by its training mean and deviation", BOTH),
    P("target", "mix", "what is predicted", ("mix", "caption_mean", "frame_mean", "single")),
    P("text_share", 0.7, "the captions' share of the mixed target", span=(0.3, 1), limits=(0, 1),
      when={"target": ("mix",)}),
    P("centre", True, "subtract the mean training target", BOTH),
    P("whiten", 0.15, "power that damps the directions in which one video's captions differ", span=(0, 0.4),
      limits=(0, 1)),
    P("whiten_query", 0.0, "further power, on the query's side alone", span=(0, 0.3), limits=(0, 1)),
    P("whiten_floor", 0.3, "added to every variance before whitening, in mean variances", span=(0.03, 3), log=True,
      limits=(1e-4, 1e3)),
    P("bank", "plain", "lower the videos that training captions favour; balanced first evens out the captions",
      ("plain", "balanced", "none")),
    P("beta", 20.0, "the bank's sharpness", span=(8, 80), log=True, limits=(0.1, 200),
      when={"bank": ("plain", "balanced")}),
    P("fusion", 0.3, "the translator's weight beside CLIP's frames, which weigh 1", span=(0.1, 1.5), log=True,
      limits=(0, 100)),
    P("appearance", "untrained", "CLIP's frames as they are, or through a translator of the same kind",
      ("untrained", "trained")),
    P("clip_centre", 0.5, "how much of the mean training frame is subtracted from CLIP's", span=(0, 1), limits=(0, 1),
      when={"appearance": ("untrained",)}),
    P("clip_whiten", 0.0, "whitening power for CLIP's frames", span=(0, 0.25), limits=(0, 1),
      when={"appearance": ("untrained",)}),
    P("start", "ridge", "train from the ridge solution or from scratch", ("ridge", "scratch"), when=_TRAINED),
    P("penalty", 0.3, "the closed form's ridge penalty", span=(0.01, 30), log=True, limits=(1e-4, 1e6)),
    P("steadiness", 0.0, "weight of each time step's deviation from its video's mean, as a further example",
      span=(0, 3), limits=(0, 100), when=_LINEAR_START),
    P("distil", 0.0, "how much of that step's CLIP frame deviation is its target", span=(0, 1.5), limits=(0, 10),
      when=_LINEAR_START),
    P("rank", 256, "canonical directions kept", span=(16, 512), log=True, limits=(1, 8192), when=_family("cca")),
    P("power", 1.0, "exponent on the canonical correlations", span=(0, 4), limits=(0, 16), when=_family("cca")),
    P("gamma", 0.2, "the Gaussian kernel's sharpness", span=(0.02, 2), log=True, limits=(1e-3, 100),
      when=_family("kernel")),
    P("width", 256, "hidden width", (128, 256, 512, 1024), log=True, limits=(8, 16384), when=_HIDDEN),
    P("depth", 1, "hidden layers or blocks", span=(1, 3), limits=(1, 48), when=_DEEP),
    P("gated", False, "gated hidden layers", BOTH, when=_family("mlp")),
    P("per_token", False, "residual blocks before pooling", BOTH, when=_family("residual")),
    P("blocks", 0, "residual blocks before attention", (0, 1), limits=(0, 48), when=_family("transformer")),
    P("context", True, "read the whole video's mean too", BOTH, when=_family("context")),
    P("time_span", True, "read the span's start and end too", BOTH, when=_family("context")),
    P("dropout", 0.1, "on hidden layers", span=(0, 0.5), limits=(0, 0.95), when=_HIDDEN),
    P("loss", "infonce", "the objective, or a weighted sum of two", LOSSES, when=_TRAINED),
    P("second_loss", 0.5, "the weight of a mix's second part", span=(0.05, 0.95), limits=(0, 1),
      when={"loss": _MIXES}),
    P("temperature", 0.1, "divides the similarities", span=(0.02, 0.5), log=True, limits=(1e-3, 10),
      when=_loss("infonce", "sigmoid")),
    P("margin", 0.2, "of the ranking loss", span=(0.05, 0.6), limits=(0, 2), when=_loss("ranking")),
    P("same_video", 0.5, "the ranking loss's weight on other spans of the same video", span=(0, 1), limits=(0, 1),
      when=_loss("ranking")),
    P("optimiser", "adamw", "sgd has momentum and takes 100 times lr", ("adamw", "sgd"), when=_TRAINED),
    P("lr", 1e-3, "peak learning rate", span=(3e-5, 1e-2), log=True, limits=(1e-9, 1e9), when=_TRAINED),
    P("weight_decay", 0.01, "decoupled", span=(1e-4, 0.3), log=True, limits=(0, 100), when=_TRAINED),
    P("schedule", "cosine", "of the learning rate", ("cosine", "warmup_cosine", "constant"), when=_TRAINED),
    P("batch", 128, "examples in a step, at most", (64, 128, 256), log=True, limits=(2, 65536), when=_TRAINED),
    P("epochs", 20, "at most", span=(5, 60), log=True, limits=(1, 1_000_000), when=_TRAINED),
    P("patience", 10, "epochs without a better validation score before stopping", (10,), limits=(1, 1_000_000),
      when=_TRAINED),
)
# fmt: on

# What each family's default configuration changes. Every arm starts from these.
DEFAULTS: dict[str, dict[str, Any]] = {
    "linear": {"lr": 1e-4},
    "transformer": {"start": "scratch", "width": 128},
    "context": {"start": "scratch", "loss": "ranking"},
}
# The parameters that only a closed form reads: a network that starts from scratch has none of them.
CLOSED_FORM_ONLY = ("penalty", "steadiness", "distil")
