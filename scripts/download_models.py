"""Fetch the models that the tests use, so that no test's time limit is spent on a download."""

import open_clip
from huggingface_hub import snapshot_download

from nightbridge.features.encoders.settings import CLIP, VJEPA

LLMS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
FILES = ["*.json", "*.txt", "model.safetensors"]


def download_encoders() -> None:
    snapshot_download(VJEPA, allow_patterns=FILES)
    open_clip.create_model(CLIP["model"], pretrained=CLIP["pretrained"])


if __name__ == "__main__":
    download_encoders()
    for model in LLMS:
        snapshot_download(model, allow_patterns=FILES)
