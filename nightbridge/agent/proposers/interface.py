"""What the scheduler needs from anything that proposes configurations."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from nightbridge.db.rows import Trial
from nightbridge.search_space.parameter import Config


@dataclass(frozen=True)
class Suggestion:
    """A configuration to try, and who it truly came from."""

    config: Config
    source: str
    proposal: int | None = None  # its row in `proposals`, for the user's and the LLM's


class Proposer(Protocol):
    """No method waits. One that learns nothing from trials inherits all but `ask`."""

    def ask(self, seen: Collection[str]) -> Suggestion | None:
        """A valid configuration whose key is not in `seen`, or None if it has none now."""

    def began(self, trial: Trial) -> None:
        """A trial of its arm has started."""
        return None

    def ended(self, trial: Trial) -> None:
        """A trial of its arm is complete, pruned or failed."""
        return None

    def cross_validated(self, trial: Trial, score: float) -> None:
        """A complete trial of its arm has this score over all folds."""
        return None
