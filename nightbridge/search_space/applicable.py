"""The parameters that a family has, and what becomes of them on one study's data."""

from dataclasses import replace

from nightbridge.features.samplers import NEEDS_CLIP
from nightbridge.search_space.declaration import OWN_LOSS, SECOND_STAGE, SHARED, START, TRAINING
from nightbridge.search_space.family import Family
from nightbridge.search_space.family_file import FIRST, built_in_families
from nightbridge.search_space.parameter import Parameter
from nightbridge.search_space.shape import DataShape

_STILLS_A_VIDEO, _FEW_VIDEOS = 12, 500  # beyond so many stills for each video, each one's default weight falls
Parameters = dict[str, Parameter]


def parameters_of(family: Family) -> Parameters:
    """Those that the product supplies and the family's own, in the order of a configuration."""
    own = {parameter.name: parameter for parameter in family.parameters}
    if not family.is_network:
        return _named(SHARED) | own | _named(SECOND_STAGE)
    of_ridge = [replace(each, when={START.name: (FIRST,)}) for each in built_in_families()[FIRST].parameters]
    training = _named(TRAINING)
    if family.has_loss:
        training["loss"] = replace(training["loss"], choices=(OWN_LOSS, *training["loss"].choices), default=OWN_LOSS)
    first = {name: each for name, each in own.items() if name not in training}
    return _named((*SHARED, START, *of_ridge)) | first | training | own


def parameters_on(shape: DataShape, family: Family) -> Parameters:
    """Those that can have an effect on this data, with the values that it allows."""
    found, singles = parameters_of(family), list(shape.variants)
    own = {each.name for each in family.parameters if not family.is_built_in}
    variants = tuple(shape.all_variants())
    found["variant"] = replace(found["variant"], choices=variants, default=singles[len(singles) // 2])
    steps = max(steps for steps, _ in shape.variants.values())
    absent = []
    if steps == 1 or shape.task == "moments":
        found["sampler"] = replace(found["sampler"], choices=("all",))
        absent.append("tokens")
    else:
        found["tokens"] = replace(found["tokens"].adjusted({"low": 1, "high": steps - 1}), default=steps // 2)
    if not shape.frames:
        samplers = tuple(name for name in found["sampler"].choices if name not in NEEDS_CLIP)
        found["sampler"] = replace(found["sampler"], choices=samplers)
        found["target"] = replace(found["target"], choices=("caption_mean", "single"), default="caption_mean")
        absent += ["text_share", "distil"]
    if steps == 1:
        absent += ["steadiness", "distil"]
    if not shape.fused:
        absent += ["fusion", "appearance", "clip_centre", "clip_whiten", "clip_damp", "clip_ridge", "clip_distinct"]
    if shape.task == "moments":
        absent.append("clip_distinct")
    if shape.task != "moments":
        absent += ["prior", *(["same_video"] if family.is_network else [])]
    if not shape.unlabelled:
        absent.append("unlabelled_weight")
    if shape.stills:
        share = _STILLS_A_VIDEO * max(shape.examples, _FEW_VIDEOS) / shape.stills
        found["still_weight"] = _scaled(found["still_weight"], min(1, share))
    else:
        absent.append("still_weight")
    if not shape.unlabelled and not shape.stills:
        absent += ["map_penalty", "map_gain"]
    return {name: parameter for name, parameter in found.items() if name not in absent or name in own}


def _named(parameters: tuple[Parameter, ...]) -> Parameters:
    return {parameter.name: parameter for parameter in parameters}


def _scaled(parameter: Parameter, factor: float) -> Parameter:
    assert parameter.span
    lowered = replace(parameter, span=(float(f"{factor * parameter.span[0]:.3g}"), parameter.span[1]))
    return replace(lowered, default=lowered.nearest(factor * float(parameter.default)))
