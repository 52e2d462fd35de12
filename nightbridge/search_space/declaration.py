"""The parameters that the product supplies around a family. Each family's own are declared in its file."""

from nightbridge.features.samplers import SAMPLERS
from nightbridge.search_space.parameter import Parameter as P

_MAIN_LOSSES = ("cosine", "mse", "infonce", "sigmoid", "ranking")
_MIXES = ("infonce+cosine", "infonce+mse", "sigmoid+cosine", "sigmoid+mse", "ranking+cosine", "cosine+mse")
LOSSES = (*_MAIN_LOSSES, *_MIXES)
OWN_LOSS = "own"  # the choice that a family's `loss` function adds
BOTH = (True, False)
_WITH_EXTRAS = ("unlabelled_weight", "still_weight")


def _loss(*parts: str) -> dict[str, tuple[str, ...]]:
    return {"loss": tuple(loss for loss in LOSSES if set(parts) & set(loss.split("+")))}


# A condition in `when` may name only parameters above it. `variant`'s choices come from the store.
# fmt: off
SHARED = (
    P("variant", "", "the encoder array to read; a+b joins two layers", ("",)),
    P("sampler", "all", "picks among the cached time steps", SAMPLERS, off="all"),
    P("tokens", 4, "how many time steps the sampler keeps", span=(1, 4096), limits=(1, 4096),
      when={"sampler": SAMPLERS[1:]}),
    P("standardise", True, "scale each input feature by its training mean and deviation", BOTH, off=False),
    P("target", "mix", "what is predicted; `single` draws one caption at each step, so it is for networks",
      ("mix", "caption_mean", "frame_mean", "single"), off="caption_mean"),
    P("text_share", 0.7, "the captions' share of the mixed target", span=(0.3, 1), limits=(0, 1),
      when={"target": ("mix",)}),
    P("centre", True, "subtract the mean training target", BOTH, off=False),
    P("scale_targets", False, "give every video's target the same length", BOTH, off=False),
    P("unlabelled_weight", 0.7, "what a video without captions weighs, beside one with", span=(0.05, 2), log=True,
      limits=(0, 100), off=0.0),
    P("still_weight", 0.3, "what a photo or a crop weighs, beside a video", span=(0.05, 1.5), log=True,
      limits=(0, 100), off=0.0),
    P("map_penalty", 2.0, "ridge penalty of the map from an extra example's CLIP frames to its target",
      span=(0.3, 30), log=True, limits=(1e-4, 1e6), needs=_WITH_EXTRAS),
    P("map_gain", 1.5, "multiplies that map, which its penalty has shrunk", span=(0.7, 3), log=True, limits=(0, 100),
      needs=_WITH_EXTRAS),
    P("whiten", 0.15, "power that damps the directions in which one video's captions differ", span=(0, 0.4),
      limits=(0, 1), off=0.0),
    P("whiten_query", 0.0, "further power, on the query's side alone", span=(0, 0.3), limits=(0, 1), off=0.0),
    P("whiten_floor", 0.3, "added to every variance before whitening, in mean variances", span=(0.03, 3), log=True,
      limits=(1e-4, 1e3), needs=("whiten", "whiten_query", "clip_whiten", "clip_ridge")),
    P("bank", "plain", "lower the videos that training captions favour; balanced first evens out the captions",
      ("plain", "balanced", "none"), off="none"),
    P("beta", 20.0, "the bank's sharpness", span=(8, 80), log=True, limits=(0.1, 200),
      when={"bank": ("plain", "balanced")}),
    P("prior", 0.0, "weight of the log of how often such a span is the answer in training", span=(0, 0.1),
      limits=(0, 100), off=0.0),
    P("fusion", 0.3, "the translator's weight beside CLIP's frames, which weigh 1", span=(0.1, 1.5), log=True,
      limits=(0, 100), off=0.0),
    P("appearance", "untrained", "CLIP's frames as they are, or through a translator of the same kind",
      ("untrained", "trained"), off="untrained"),
    P("clip_centre", 0.5, "how much of the mean training frame is subtracted from CLIP's", span=(0, 1), limits=(0, 1),
      when={"appearance": ("untrained",)}, off=0.0),
    P("clip_whiten", 0.0, "whitening power for CLIP's frames", span=(0, 0.25), limits=(0, 1),
      when={"appearance": ("untrained",)}, off=0.0),
    P("clip_damp", 0.0, "power that damps the directions in which CLIP's frames vary most", span=(0, 0.4),
      limits=(0, 1), when={"appearance": ("untrained",)}, off=0.0),
    P("clip_ridge", 0.0, "the share of CLIP's frames that goes through a ridge towards the captions", span=(0, 0.7),
      limits=(0, 1), when={"appearance": ("untrained",)}, off=0.0),
    P("clip_distinct", 0, "above 0, frames that look alike share one vote; higher asks for a closer likeness", (0, 6),
      limits=(0, 100), when={"appearance": ("untrained",)}, off=0),
)

# After a family that fits itself.
SECOND_STAGE = (
    P("refine", 0, "Adam steps of a second stage: a residual map, trained to rank videos for captions", (0, 10, 20),
      limits=(0, 10_000), off=0),
    P("refine_lr", 3e-4, "its learning rate", span=(5e-5, 1e-3), log=True, limits=(1e-9, 1), needs=("refine",)),
)

# No built-in closed form reads these.
AFTER_THE_FIT = {"whiten", "whiten_query", "bank", "beta", "prior", "fusion", "clip_centre", "clip_whiten", "clip_damp",
                 "clip_ridge", "clip_distinct", "refine", "refine_lr"}

# Before a network. With `ridge` it also has that family's parameters.
START = P("start", "ridge", "train from the ridge solution or from scratch", ("ridge", "scratch"), off="scratch")

# For a network. A family may declare any of the numbers anew.
TRAINING = (
    P("loss", "infonce", "the objective, or a weighted sum of two", LOSSES),
    P("second_loss", 0.5, "the weight of a mix's second part", span=(0.05, 0.95), limits=(0, 1),
      when={"loss": _MIXES}),
    P("temperature", 0.1, "divides the similarities", span=(0.02, 0.5), log=True, limits=(1e-3, 10),
      when=_loss("infonce", "sigmoid")),
    P("margin", 0.2, "of the ranking loss", span=(0.05, 0.6), limits=(0, 2), when=_loss("ranking")),
    P("same_video", 0.5, "the ranking loss's weight on other spans of the same video", span=(0, 1), limits=(0, 1),
      when=_loss("ranking"), off=0.0),
    P("optimiser", "adamw", "sgd has momentum and takes 100 times lr", ("adamw", "sgd")),
    P("lr", 1e-3, "peak learning rate", span=(3e-5, 1e-2), log=True, limits=(1e-9, 1e9)),
    P("weight_decay", 0.01, "decoupled", span=(1e-4, 0.3), log=True, limits=(0, 100)),
    P("schedule", "cosine", "of the learning rate", ("cosine", "warmup_cosine", "constant")),
    P("batch", 128, "examples in a step, at most", (64, 128, 256), log=True, limits=(2, 65536)),
    P("epochs", 20, "at most", span=(5, 60), log=True, limits=(1, 1_000_000)),
    P("patience", 10, "epochs without a better validation score before stopping", (10,), limits=(1, 1_000_000)),
)

# A family has those that it names in USES.
OPTIONAL = (
    P("penalty", 0.3, "the closed form's ridge penalty", span=(0.01, 30), log=True, limits=(1e-4, 1e6)),
    P("steadiness", 0.0, "weight of each time step's deviation from its video's mean, as a further example",
      span=(0, 3), limits=(0, 100), off=0.0),
    P("distil", 0.0, "how much of that step's CLIP frame deviation is its target", span=(0, 1.5), limits=(0, 10),
      needs=("steadiness",), off=0.0),
    P("gamma", 0.2, "the Gaussian kernel's sharpness", span=(0.02, 2), log=True, limits=(1e-3, 100)),
    P("width", 256, "hidden width", (128, 256, 512, 1024), log=True, limits=(8, 16384)),
    P("depth", 1, "hidden layers or blocks", span=(1, 3), limits=(1, 48)),
    P("dropout", 0.1, "on hidden layers", span=(0, 0.5), limits=(0, 0.95), off=0.0),
)

# One more default trial: ridge with the parts switched on that are off by default. Chosen by cross-validation on
# MSR-VTT clips. Beside CLIP's frames, a translator adds most when it learns from the captions alone.
RECIPE = {"steadiness": 1.5, "distil": 0.8, "scale_targets": True, "whiten": 0.2, "whiten_query": 0.2,
          "whiten_floor": 0.8, "beta": 26.0, "refine": 10, "prior": 0.01}
FUSED_RECIPE = {"target": "caption_mean", "distil": 0.2, "whiten": 0.25, "whiten_query": 0.25, "bank": "balanced",
                "beta": 37.0, "refine": 0, "map_gain": 1.0, "fusion": 0.45, "clip_centre": 0.65, "clip_whiten": 0.15,
                "clip_damp": 0.2, "clip_ridge": 0.35, "clip_distinct": 6}
# fmt: on
