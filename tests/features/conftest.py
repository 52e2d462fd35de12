import json

import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`extract`'s settings for both real architectures at toy size, with random weights."""
    import open_clip
    import torch
    from safetensors.torch import save_file
    from transformers import VJEPA2Config, VJEPA2Model

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("encoders")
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


@pytest.fixture
def tiny_flags(tiny):
    return [word for name, value in tiny.items() for word in (f"--{name.replace('_', '-')}", str(value))]
