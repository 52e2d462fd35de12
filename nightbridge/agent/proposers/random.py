"""Random search, the control that any other proposer should beat."""

from collections.abc import Collection

import numpy as np

from nightbridge.agent.proposers.interface import Proposer, Suggestion
from nightbridge.search_space.space import Space

TRIES = 1000  # to find a configuration that is new


class RandomProposer(Proposer):
    """Draws every parameter independently."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self._space, self._rng = space, rng

    def ask(self, seen: Collection[str], **fixed: str) -> Suggestion | None:
        for _ in range(TRIES):
            config = self._space.draw(self._rng, **fixed)
            if self._space.key(config) not in seen:
                return Suggestion(config, "random")
        return None
