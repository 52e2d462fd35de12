"""The LLM's proposals that wait for a turn. They are rows of `proposals`, so a resume pays for none again."""

from collections.abc import Callable, Container
from dataclasses import asdict

from nightbridge.db.schema import proposals
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.llm.parser import Proposal
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space


class ProposalQueue:
    """First in, first out, but for proposals that are held back."""

    def __init__(self, writer: Writer, space: Space) -> None:
        self._writer, self._space = writer, space
        self.waiting: dict[int, Config] = {}  # by id
        for row in writer.rows(proposals, proposals.c.source == "llm", proposals.c.status == "waiting"):
            try:
                self.waiting[row.id] = space.validate(row.config)
            except InputError as error:
                self.drop(row.id, "invalid", str(error))

    def __len__(self) -> int:
        return len(self.waiting)

    def keys(self) -> set[str]:
        return {self._space.key(config) for config in self.waiting.values()}

    def add(self, call: int, found: list[Proposal]) -> None:
        """Record every proposal of a reply, and queue those that are new and valid."""
        for proposal in found:
            number = self._writer.add(proposals, call=call, source="llm", **asdict(proposal))
            if proposal.status == "waiting" and proposal.config:
                self.waiting[number] = proposal.config

    def take(self, seen: Container[str], is_held: Callable[[Config], bool]) -> tuple[int, Config] | None:
        """A proposal's id and configuration."""
        for number, config in list(self.waiting.items()):
            if self._space.key(config) in seen:
                self.drop(number, "repeated", "this configuration was tried while the proposal waited.")
            elif not is_held(config):
                return number, self.waiting.pop(number)
        return None

    def drop(self, number: int, status: str, reason: str) -> None:
        self.waiting.pop(number, None)
        self._writer.change(proposals, proposals.c.id == number, status=status, reason=reason)
