"""The cached copy of the text tower gives open_clip's vectors, and long texts are counted for every tower."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import open_clip
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from nightbridge.features.encoders.clip import Clip
from nightbridge.features.encoders.queries import QueryEncoder
from nightbridge.features.encoders.text_tower import TextTower
from nightbridge.features.precision import Precision

FLOAT32 = Precision.of("cpu", "float32")
TEXTS = ["a dog runs", "", "dog " * 75, "dog " * 76, "Ein Bär!!! &lt;3 🐻", "a <end_of_text> b", "dog " * 500]


@pytest.fixture
def copies(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: list((tmp_path / "cache").rglob("*.safetensors"))


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(Path(tiny["model"]).with_name("clip"), tmp_path / "clip")


@pytest.fixture(scope="module")
def clip(tiny):
    return Clip({"model": tiny["clip_model"]}, FLOAT32)


@pytest.mark.parametrize(
    ("change", "text_change", "copied"),
    [
        ({}, {}, True),
        ({"quick_gelu": True}, {}, True),
        ({}, {"no_causal_mask": True, "pool_type": "last"}, False),
        ({}, {"act_kwargs": {"approximate": "tanh"}, "tokenizer_kwargs": {"clean": "whitespace"}}, False),
    ],
)
def test_queries_get_the_vectors_that_captions_got(folder, copies, change, text_change, copied):
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["model_cfg"] |= change
    config["model_cfg"]["text_cfg"] |= text_change
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    settings = {"model": f"local-dir:{folder}"}
    clip, queries = Clip(settings, FLOAT32), QueryEncoder(settings)
    np.testing.assert_allclose(queries.encode_text(TEXTS), clip.encode_text(TEXTS), atol=1e-5, strict=True)
    assert queries.cut_short == clip.cut_short == 2
    assert len(copies()) == copied


def test_the_copy_cuts_any_text_into_open_clips_tokens(clip):
    tower = TextTower.copied_from(clip)

    @given(st.text() | st.text("abe 'st!<>&;#1é\n"))
    def check(text):
        assert tower.tokenize(text) == clip.tokenizer.encode(text, add_special_tokens=True)

    check()


def test_a_repeated_query_imports_no_torch(tiny, clip, copies):
    settings = {"model": tiny["clip_model"]}
    first = QueryEncoder(settings).encode_text(["a dog"])
    code = f"""
import sys
from nightbridge.features.encoders.queries import QueryEncoder
print(QueryEncoder({settings}).encode_text(["a dog"]).tolist())
assert not {{"torch", "open_clip", "transformers"}} & set(sys.modules)
"""
    np.testing.assert_allclose(json.loads(subprocess.check_output([sys.executable, "-c", code])), first, atol=1e-6)


def test_a_damaged_or_outdated_copy_is_made_again(folder, copies):
    def vector():
        return QueryEncoder({"model": f"local-dir:{folder}"}).encode_text(["a dog"])

    first = vector()
    [copy] = copies()
    whole = copy.read_bytes()
    copy.write_bytes(whole[:10_000] + bytes(len(whole) - 10_000))
    np.testing.assert_array_equal(vector(), first)
    assert copy.read_bytes() == whole
    weights = load_file(folder / "open_clip_model.safetensors")
    save_file(weights | {"text_projection": -weights["text_projection"]}, folder / "open_clip_model.safetensors")
    np.testing.assert_array_equal(vector(), -first)


def test_long_texts_are_counted_with_a_tokenizer_that_pads_with_its_end_token(clip, tmp_path, monkeypatch):
    """As SigLIP's does."""
    words = Tokenizer(models.WordLevel({"?": 0, "</s>": 1, "dog": 2}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", pad_token="</s>").save_pretrained(tmp_path)
    monkeypatch.setattr(clip, "tokenizer", open_clip.tokenizer.HFTokenizer(str(tmp_path), 77))
    before = clip.cut_short
    clip.encode_text(["dog " * count for count in (1, 76, 77, 300)])
    assert clip.cut_short - before == 2
