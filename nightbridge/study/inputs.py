"""The arrays and the label columns of a store that a study's `inputs` and `labels` name."""

from nightbridge.errors import InputError
from nightbridge.evaluation.probes import MAX_CLASSES
from nightbridge.features.store import FRAMES, LABEL, TEXT, Store
from nightbridge.text import one_line

USUAL_LABELS = ("direction", "speed", "order")


def encoders_in(store: Store) -> list[str]:
    return list(dict.fromkeys(name.partition("_")[0] for name in store.arrays if name not in (TEXT, FRAMES)))


def variants_for(store: Store, inputs: list[str]) -> list[str]:
    """The arrays that a translator may read. CLIP's frames are one only if nothing else is."""
    spelled = {name.lower(): name for name in (*encoders_in(store), *store.arrays)}
    variants: list[str] = []
    for name in inputs:
        if name == "clip":
            found = [FRAMES] if FRAMES in store.arrays else []
        else:
            found = store.variants(spelled.get(name, ""))
        if not found:
            offered = [*encoders_in(store), *(["clip"] if FRAMES in store.arrays else [])]
            raise InputError(
                f"inputs: {store.folder} has no arrays for {one_line(name, 40)}; it has {', '.join(offered) or 'none'}."
            )
        variants += found
    if odd := [name for name in variants if "+" in name]:
        raise InputError(
            f"{store.folder / odd[0]}.npy: a + in an array's name is read as two joined arrays. Rename it."
        )
    return [name for name in dict.fromkeys(variants) if name != FRAMES] or [FRAMES]


def labels_for(store: Store, wanted: list[str] | None) -> list[str]:
    """The columns whose retention is measured: those asked for, or else the usual ones that the store has."""
    columns = {name.removeprefix(LABEL): store.videos[name] for name in store.videos.columns if name.startswith(LABEL)}
    usable = [name for name, values in columns.items() if 1 < values.nunique() <= MAX_CLASSES and (values != "").all()]
    for name in wanted or ():
        if name not in usable:
            raise InputError(
                f"labels: {store.folder / 'videos.csv'} has no column {one_line(name, 40)} with one of 2 to "
                f"{MAX_CLASSES} values for every video. Usable columns: {', '.join(usable) or 'none'}."
            )
    return [name for name in USUAL_LABELS if name in usable] if wanted is None else wanted
