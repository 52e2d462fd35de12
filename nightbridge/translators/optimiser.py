"""AdamW and SGD over plain tensors. torch's classes import its compiler, which takes longer than most trials."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_SGD_FACTOR, _MOMENTUM = 100, 0.9


class Optimiser:
    """Its state and `rate` are tensors that never move, so that a step can be replayed as a CUDA graph."""

    def __init__(self, parameters: list[Tensor], kind: str, weight_decay: float) -> None:
        self.parameters, self._kind, self._decay = parameters, kind, weight_decay
        device = parameters[0].device
        self._means = [torch.zeros_like(each) for each in parameters]
        self._squares = [torch.zeros_like(each) for each in parameters]
        self._counts = [torch.zeros((), device=device) for _ in parameters]
        self.rate = torch.zeros((), device=device)

    def tensors(self) -> dict[str, Tensor]:
        lists = {"means": self._means, "squares": self._squares, "counts": self._counts}
        return {f"{name}.{index}": tensor for name, tensors in lists.items() for index, tensor in enumerate(tensors)}

    def step(self, loss: Tensor) -> None:
        self.update(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    def update(self, found: Sequence[Tensor]) -> None:
        """Take a step, given each parameter's gradient."""
        gradients = [gradient.contiguous() for gradient in found]
        with torch.no_grad():
            if self._kind == "sgd":
                self._sgd(gradients)
            else:
                self._adamw(gradients)

    def _sgd(self, gradients: list[Tensor]) -> None:
        for parameter, velocity, gradient in zip(self.parameters, self._means, gradients, strict=True):
            velocity.mul_(_MOMENTUM).add_(gradient)
            parameter.mul_(1 - self.rate * self._decay).addcmul_(velocity, self.rate, value=-_SGD_FACTOR)

    def _adamw(self, gradients: list[Tensor]) -> None:
        on_gpu = self.rate.is_cuda
        adamw(
            *(self.parameters, gradients, self._means, self._squares, [], self._counts),
            fused=True,
            capturable=on_gpu,
            lr=self.rate if on_gpu else self.rate.item(),
            weight_decay=self._decay,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            maximize=False,
        )
