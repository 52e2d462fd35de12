"""The trained families. Each maps a view to features, which its branch projects into CLIP's space."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightbridge.trials.reader import View

HEADS = 8


class Dropout(nn.Module):
    """Like nn.Dropout with the rate rounded to 1/32768, but it draws four units' lots at once, which a CPU feels."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.cut = round(rate * 32768)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.cut:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.cut / 32768)
        lots = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_().view(torch.int16)[: x.numel()]
        kept = (lots & 32767).sub_(self.cut - 1).clamp_(0, 1).view(x.shape).to(x.dtype)
        return x * kept.mul_(32768 / (32768 - self.cut))


class Network(nn.Module):
    width: int  # of its output

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int) -> None:
        super().__init__()
        self.width = config.get("width", inputs)


class Linear(Network):
    def forward(self, view: View) -> Tensor:
        return view.local


class MLP(Network):
    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int) -> None:
        super().__init__(config, steps, inputs)
        gated, layers = config["gated"], []
        for layer in range(config["depth"]):
            projection = nn.Linear(self.width if layer else inputs, self.width * (2 if gated else 1))
            layers += [projection, nn.GLU() if gated else nn.GELU(), Dropout(config["dropout"])]
        self.layers = nn.Sequential(*layers)

    def forward(self, view: View) -> Tensor:
        return self.layers(view.local)


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), Dropout(dropout), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Residual(Network):
    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int) -> None:
        super().__init__(config, steps, inputs)
        layers = [Block(self.width, self.width, config["dropout"]) for _ in range(config["depth"])]
        self.layers = nn.Sequential(nn.Linear(inputs, self.width), *layers)

    def forward(self, view: View) -> Tensor:
        return self.layers(view.local) if view.tokens is None else view.pool(self.layers(view.tokens))


class Attention(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = math.gcd(width, HEADS)
        self.enter = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.leave = nn.Sequential(nn.Linear(width, width), Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.enter(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return x + self.leave(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class Transformer(Network):
    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int) -> None:
        super().__init__(config, steps, inputs)
        width, dropout = self.width, config["dropout"]
        self.enter = nn.Linear(inputs, width)
        self.positions = nn.Parameter(0.3 * torch.randn(steps, width))
        layers: list[nn.Module] = [Block(width, width, dropout) for _ in range(config["blocks"])]
        for _ in range(config["depth"]):
            layers += [Attention(width, dropout), Block(width, 2 * width, dropout)]
        self.layers = nn.Sequential(*layers)

    def forward(self, view: View) -> Tensor:
        assert view.tokens is not None
        return view.pool(self.layers(self.enter(view.tokens) + self.positions[: view.tokens.shape[1]]))


class Context(Network):
    """Hendricks et al. 2017: local, context and time-span features. The first layer is shared by the first two."""

    def __init__(self, config: Mapping[str, Any], steps: int, inputs: int) -> None:
        super().__init__(config, steps, inputs)
        self.shared = nn.Sequential(nn.Linear(inputs, self.width), nn.ReLU(), Dropout(config["dropout"]))
        self.time_span = config["time_span"]
        self.width = self.width * (1 + config["context"]) + 2 * self.time_span

    def forward(self, view: View) -> Tensor:
        size = math.sqrt(view.local.shape[1])  # unit length would start the layer far below its biases
        parts = [self.shared(size * F.normalize(x, dim=1)) for x in (view.local, view.whole) if x is not None]
        if self.time_span:
            whole = torch.arange(2, device=view.local.device).expand(len(view.local), 2)
            parts.append((whole if view.bounds is None else view.bounds).to(parts[0].dtype))
        return torch.cat(parts, 1)


NETWORKS: dict[str, type[Network]] = {
    "linear": Linear,
    "mlp": MLP,
    "residual": Residual,
    "transformer": Transformer,
    "context": Context,
}
