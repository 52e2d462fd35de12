"""Fetch the models that the tests use, so that no test's time limit is spent on a download."""

import open_clip
from huggingface_hub import snapshot_download

MODELS = (
    "facebook/vjepa2-vitl-fpc64-256",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
)

for model in MODELS:
    snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
open_clip.create_model("ViT-B-32-quickgelu", pretrained="openai")
