"""Families as users write them. The tutorial's is taken from the manual."""

import re
from pathlib import Path

TUTORIAL = (Path(__file__).parents[2] / "docs" / "families.md").read_text()
ATTENTION = re.search(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)[1]

SHRUNK = """\
import torch

PARAMETERS = {"shrink": {"low": 0.01, "high": 10, "log": True, "default": 1}}


def fit(train, config):
    x = train.tokens.mean(1)
    scatter = x.T @ x + config["shrink"] * torch.eye(x.shape[1], device=x.device)
    return {"weight": torch.linalg.solve(scatter, x.T @ train.targets), "steps": torch.tensor(train.tokens.shape[1])}


def translate(state, tokens, config):
    return tokens[:, : state["steps"]].mean(1) @ state["weight"]
"""

NORMED = """\
import torch

PARAMETERS = {
    "lr": {"low": 1e-3, "high": 0.1, "log": True, "default": 0.03},
    "power": {"choices": [1, 2], "default": 2},
}


class Network(torch.nn.Module):
    def __init__(self, config, steps, inputs, outputs):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(inputs), torch.nn.Linear(inputs, outputs))
        self.unused = torch.nn.Parameter(torch.zeros(steps))

    def forward(self, tokens):
        return self.layers(tokens.mean(1))


def loss(outputs, targets, config):
    return (outputs - targets).abs().pow(config["power"]).sum(1).mean()
"""


def write_families(folder, **sources):
    """The `families` key of a study."""
    sources = sources or {"attention": ATTENTION, "shrunk": SHRUNK, "normed": NORMED}
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return {name: str(folder / f"{name}.py") for name in sources}
