"""A family's head in the sandbox. The child asks for the training data field by field, and gets nothing else."""

import itertools
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from nightbridge import resources
from nightbridge.errors import InputError
from nightbridge.search_space.family import Family
from nightbridge.text import printable
from nightbridge.translators.interface import Batch
from nightbridge.trials.family_code import FamilyError
from nightbridge.trials.heads import Head, HeadPlan, Part, Tensors, local_head
from nightbridge.trials.training_data import TrainingData
from nightbridge.workers.channel import ChannelError
from nightbridge.workers.head_protocol import Ask, Call, Raised, Returned, pack, unpack
from nightbridge.workers.messages import FamilySource
from nightbridge.workers.sandbox import Child, Sandbox, unavailable

SERVER = "nightbridge.workers.head_server"
KEPT_CHILDREN = 3
MEMORY_SHARE = 0.25  # of this machine's, unless the caller knows better
CALL_SECONDS = 600.0
_FIELDS = {name for name in vars(TrainingData) if not name.startswith("_")}


class Heads:
    """Makes each head where its family's code may run: here if it is trusted, and otherwise in the sandbox.

    A child serves one version of one family on one training set, so it never meets what another has been shown.
    """

    def __init__(self) -> None:
        self.scope: object = None  # names the training set
        self.seconds = CALL_SECONDS  # that one call may take
        self.memory = MEMORY_SHARE * resources.total_memory()
        self._sandbox: Sandbox | None = None
        self._children: OrderedDict[tuple[str, object], _Connection] = OrderedDict()

    def __call__(self, family: Family, plan: HeadPlan) -> Head:
        if family.trusted:
            return local_head(family, plan)
        key = family.version, self.scope
        if key not in self._children or self._children[key].is_broken:
            self._children[key] = _Connection(self._start(family, torch.device(plan.device)), family)
        self._children.move_to_end(key)
        while len(self._children) > KEPT_CHILDREN:
            self._children.popitem(last=False)  # it ends when its last head does
        return SandboxedHead(self._children[key], family, plan, self.seconds)

    def _start(self, family: Family, device: torch.device) -> Child:
        if reason := unavailable():
            raise InputError(
                f"{family.filename} is code from a run or a model, and no sandbox can be enforced here: {reason}. "
                "If you have read it and trust it, pass --trust-code."
            )
        if self._sandbox is None:
            self._sandbox = Sandbox(preload=[SERVER])
            weakref.finalize(self, self._sandbox.close)
        on_gpu = device.type == "cuda"
        return self._sandbox.start(f"{SERVER}:serve", memory=int(self.memory), gpu=on_gpu, card=device.index or 0)


class _Connection:
    def __init__(self, child: Child, family: Family) -> None:
        self._child, self._family, self.is_broken = child, family, False
        self.numbers = itertools.count()
        self.dropped: list[int] = []  # heads that the child may forget
        weakref.finalize(self, child.close)

    def call(self, call: Call, train: TrainingData | None, device: str, seconds: float) -> Any:
        channel, name = self._child.channel, self._family.filename
        try:
            channel.send(call, seconds)
            while isinstance(answer := channel.receive(Ask | Returned | Raised, seconds), Ask):
                channel.send(pack(_field(train, answer, device)), seconds)
            if isinstance(answer, Returned):
                return unpack(answer.value, device)
        except TimeoutError:
            cause = f"it did not answer within {seconds:.0f} s"
        except ChannelError:
            cause = self._child.cause()
        except (LookupError, TypeError, ValueError, IndexError) as error:
            cause = f"it broke the protocol ({error})"
        else:
            self.is_broken = answer.is_fatal
            raise FamilyError(printable(answer.message[:4000]))
        self.is_broken = True
        with suppress(OSError):
            self._child.close()
        raise FamilyError(f"{name} was stopped: {cause}")


def _field(train: TrainingData | None, ask: Ask, device: str) -> Any:
    if train is None or ask.name not in _FIELDS:
        raise LookupError("there is no such training data")
    value = getattr(train, ask.name)
    return value(*unpack(ask.arguments, device)) if callable(value) else value


class SandboxedHead:
    """The `Head` interface, passed on to a child. What comes back is checked, since the child may be anything."""

    def __init__(self, connection: _Connection, family: Family, plan: HeadPlan, seconds: float) -> None:
        self._connection, self._family, self._plan, self._seconds = connection, family, plan, seconds
        self._number = next(connection.numbers)
        weakref.finalize(self, connection.dropped.append, self._number)
        source = FamilySource.of(family)
        assert source
        self._call("build", source.name, source.text, source.author, plan)

    def _call(self, method: str, *arguments: Any, train: TrainingData | None = None) -> Any:
        dropped = [self._connection.dropped.pop() for _ in range(len(self._connection.dropped))]
        call = Call(self._number, method, pack(list(arguments)), dropped)
        return self._connection.call(call, train, self._plan.device, self._seconds)

    def _require(self, is_sound: bool) -> None:
        if not is_sound:
            raise FamilyError(f"{self._family.filename} was stopped: it broke the protocol.")

    def fit(self, train: TrainingData) -> None:
        self._call("fit", train=train)

    def epoch(self, train: TrainingData, epoch: int) -> float:
        loss = self._call("epoch", epoch, train=train)
        self._require(isinstance(loss, float) and abs(loss) < float("inf"))
        return float(loss)

    def translate(self, batch: Batch) -> Tensor:
        outputs = self._call("translate", batch)
        self._require(isinstance(outputs, Tensor) and outputs.shape == (len(batch.tokens), self._plan.outputs))
        return outputs.float()

    def tensors(self, part: Part) -> Tensors:
        found = self._call("tensors", part)
        self._require(isinstance(found, dict) and all(isinstance(value, Tensor) for value in found.values()))
        return {str(name): value for name, value in found.items()}

    def restore(self, tensors: Tensors, part: Part) -> None:
        self._call("restore", tensors, part)

    def end_training(self) -> None:
        if not self._connection.is_broken:
            self._call("end_training")
