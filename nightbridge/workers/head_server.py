"""What runs inside the sandbox: a family's heads, which get their data from the worker as they ask for it."""

from functools import cached_property
from typing import Any

import torch
import torch._dynamo  # torch.optim imports it, which would cost each child a second
from torch import Tensor

from nightbridge.search_space.family_file import read_family
from nightbridge.text import one_line
from nightbridge.translators.interface import Batch, Span
from nightbridge.trials.family_code import FamilyError, is_out_of_memory
from nightbridge.trials.heads import Head, HeadPlan, local_head
from nightbridge.trials.training_data import TrainingData
from nightbridge.workers.channel import Channel
from nightbridge.workers.head_protocol import Ask, Call, Raised, Returned, pack, unpack


class RemoteTrainingData:
    """`TrainingData`, fetched from the worker one field at a time."""

    def __init__(self, channel: Channel, device: str) -> None:
        self._channel, self._device = channel, device

    def _ask(self, name: str, *arguments: Any) -> Any:
        self._channel.send(Ask(name, pack(list(arguments))))
        return unpack(self._channel.receive(), self._device)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(TrainingData, name):
            raise AttributeError(f"train has no attribute {name!r}")
        setattr(self, name, self._ask(name))
        return getattr(self, name)

    @cached_property
    def _everything(self) -> Batch:
        batch: Batch = self._ask("batch", torch.arange(len(self.targets)))
        return batch

    def batch(self, rows: Tensor, bounds: Tensor | None = None) -> Batch:
        if bounds is not None:
            return Batch(*self._ask("batch", rows, bounds))
        tokens, means, span = self._everything
        if span:
            span = Span(span.video_mean[rows], span.bounds[rows], None if span.weights is None else span.weights[rows])
        return Batch(tokens.index_select(0, rows), means[rows], span)

    def tokens_of(self, videos: Tensor) -> Tensor:
        tokens: Tensor = self._ask("tokens_of", videos)
        return tokens

    def frames_of(self, videos: Tensor) -> Tensor | None:
        frames: Tensor | None = self._ask("frames_of", videos)
        return frames

    def caption_rows(self, rows: Tensor) -> Tensor:
        captions: Tensor = self.captions
        return captions[rows]


class _Served:
    def __init__(self, channel: Channel, name: str, source: str, author: str, plan: HeadPlan) -> None:
        self.device = plan.device
        self._head: Head = local_head(read_family(name, source, author, trusted=True), plan)  # this is the sandbox
        self._train = RemoteTrainingData(channel, plan.device)

    def call(self, method: str, arguments: list[Any]) -> Any:
        return getattr(self._head, method)(*([self._train] if method in ("fit", "epoch") else []), *arguments)


def serve(channel: Channel) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    heads: dict[int, _Served] = {}
    while True:
        call = channel.receive(Call)
        for number in call.dropped:
            heads.pop(number, None)
        answer: Returned | Raised
        try:
            if call.method == "build":
                heads[call.head] = _Served(channel, *unpack(call.arguments, "cpu"))
                answer = Returned(None)
            else:
                head = heads[call.head]
                answer = Returned(pack(head.call(call.method, unpack(call.arguments, head.device))))
        except (FamilyError, FloatingPointError) as error:
            answer = Raised(str(error), is_fatal=str(error).startswith("out of memory"))
        except Exception as error:
            cause = "out of memory" if is_out_of_memory(error) else type(error).__name__
            answer = Raised(f"{cause}: {one_line(error, 400)}", is_fatal=True)
        channel.send(answer)
