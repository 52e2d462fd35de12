"""What an exported folder gives away, and what exporting needs."""

import subprocess
import sys

import numpy as np
import safetensors.numpy
import yaml
from scipy.special import logsumexp

from nightbridge.model.stand_ins import VIDEOS, Bank, drawn_like, without_captions
from tests.tools import nightbridge
from tests.verdict.conftest import search


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def imports_torch(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "nightbridge", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return "torch" in {line.rpartition("|")[2].strip() for line in lines}


def test_the_export_holds_no_captions_embedding(searched):
    weights = safetensors.numpy.load_file(searched / "model" / "weights.safetensors")
    assert VIDEOS not in weights
    assert (
        unit(weights["bank"].astype(float)) @ unit(np.load(searched / "store" / "clip_captions.npy")).T
    ).max() < 0.97
    assert "no embeddings of single training captions" in (searched / "model" / "README.md").read_text()


def test_stand_ins_correct_hubs_as_the_captions_do_and_lie_no_nearer_to_them_than_new_captions():
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(12, 64))[rng.choice(12, 3200, p=np.arange(1, 13) / 78)]
    captions, new = np.split(unit(topics + rng.normal(size=topics.shape)), [3000])
    offsets = rng.normal(0, 0.3, 3000).astype(np.float32)
    bank, weights = drawn_like(Bank(captions, offsets), 3000, rng)
    true, found = logsumexp(10 * new @ captions.T + offsets, 1), logsumexp(10 * new @ bank.T + weights, 1)
    assert np.corrcoef(true, found)[0, 1] > 0.97
    assert np.median((bank @ captions.T).max(1)) < np.median((new @ captions.T).max(1)) + 0.05


def test_stand_ins_for_formulaic_captions_give_unseen_videos_the_same_bias():
    rng = np.random.default_rng(0)
    words = rng.normal(size=(3, 6, 48))  # a caption fills three slots, each with one of six words
    meanings = unit(words[np.arange(3), rng.integers(6, size=(300, 3))].sum(1))
    captions = unit(meanings[:200].repeat(4, 0) + 0.04 * rng.normal(size=(800, 48)))
    seen, unseen = np.split(unit(meanings + 0.04 * rng.normal(size=meanings.shape)), [200])
    checkpoint = {"bank": captions.astype(np.float16), "bank_offsets": np.zeros(800, np.float32)}

    def error_and_nearest(tensors):
        shared = safetensors.numpy.load(without_captions(safetensors.numpy.save(tensors), beta=8))
        bank = shared["bank"].astype(np.float32)
        errors = logsumexp(8 * unseen @ bank.T + shared["bank_offsets"], 1) - logsumexp(8 * unseen @ captions.T, 1)
        return errors.std(), (unit(bank) @ captions.T).max()

    (unfitted, _), (fitted, nearest) = error_and_nearest(checkpoint), error_and_nearest(checkpoint | {VIDEOS: seen})
    assert fitted < unfitted / 3
    assert nearest < 0.97


def test_a_kernels_landmarks_leave_only_with_consent(searched, tmp_path):
    search(searched / "store", tmp_path / "run", space={"family": "kernel"}, refit=False)
    arguments = ("export", tmp_path / "run", "-o", tmp_path / "model")
    assert "keeps 90 rows" in nightbridge(*arguments, status=2).stderr
    assert not (tmp_path / "model").exists()
    nightbridge(*arguments, "--include-features")
    assert "90 rows of training videos' features" in (tmp_path / "model" / "README.md").read_text()


def test_the_card_has_the_hubs_front_matter_and_keeps_what_the_user_adds_to_it(run, tmp_path):
    card = nightbridge("export", run, "-o", tmp_path / "model") and tmp_path / "model" / "README.md"
    card.write_text(card.read_text().replace("---\n", "---\nlicense: mit\n", 1))
    nightbridge("export", run, "-o", card.parent)
    nothing, front, _ = card.read_text().split("---\n", 2)
    assert not nothing and {"license": "mit", "library_name": "nightbridge"}.items() <= yaml.safe_load(front).items()


def test_export_imports_no_torch(run, tmp_path):
    assert not imports_torch("export", run, "-o", tmp_path / "model")
