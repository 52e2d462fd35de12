"""Making small inputs for `extract`, and looking at the stores that come of them."""

import json
import zlib

import numpy as np
import pandas as pd

from nightbridge.features.store import TEXT, open_store
from tests.features.videos import write_video


def make_tiny_encoders(folder):
    """`extract`'s settings for both real architectures at toy size, with random weights."""
    import open_clip
    import torch
    from safetensors.torch import save_file
    from transformers import VJEPA2Config, VJEPA2Model

    torch.manual_seed(0)
    small = {"pred_hidden_size": 24, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}
    config = VJEPA2Config(hidden_size=32, num_attention_heads=2, num_hidden_layers=3, initializer_range=0.2, **small)
    VJEPA2Model(config).save_pretrained(folder / "vjepa")
    for name, text in (("clip", {}), ("two-way", {"no_causal_mask": True, "pool_type": "last"})):
        shape = {
            "embed_dim": 16,
            "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 32, "head_width": 16, "layers": 1},
            "text_cfg": {"width": 16, "heads": 2, "layers": 2, **text},
        }
        (folder / name).mkdir()
        (folder / name / "open_clip_config.json").write_text(json.dumps({"model_cfg": shape}))
        save_file(open_clip.CLIP(**shape).state_dict(), folder / name / "open_clip_model.safetensors")
    names = {"model": str(folder / "vjepa"), "clip_model": f"local-dir:{folder / 'clip'}"}
    return names | {"frames": 4, "resolution": 32, "precision": "float32"}


def noise(name, *shape):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(*shape, 3), dtype=np.uint8)


def add_clips(folder, *names, seconds=1, content=""):
    """A clip NAME.mkv for each name. Its pictures depend on the name and on `content`."""
    for name in names:
        write_video(folder / f"{name}.mkv", list(noise(name + content, 4 * seconds, 16, 24)), rate=4)
    return folder


def edit(path, change, **options):
    """Save a table anew, as a spreadsheet would."""
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False, **options)


def values_of(path, need_captions=True):
    """Each row's bytes, by video id and by array or caption."""
    store = open_store(path, need_captions=need_captions)
    ids = store.videos["video_id"]
    values = {
        (id, name): store.arrays[name][row].tobytes()
        for name in store.arrays.keys() - {TEXT}
        for id, row in zip(ids, store.videos["row"], strict=True)
    }
    for caption in store.captions.itertuples():
        values[ids[caption.video], caption.caption] = store.arrays[TEXT][caption.row].tobytes()
    return values


def files_of(store):
    return {path.name: path.read_bytes() for path in store.glob("[!.]*") if path.is_file()}


def column(store, name):
    return open_store(store, need_captions=False).videos.set_index("video_id")[name].to_dict()


def captions_of(store):
    opened = open_store(store)
    return list(zip(opened.videos["video_id"][opened.captions["video"]], opened.captions["caption"], strict=True))
