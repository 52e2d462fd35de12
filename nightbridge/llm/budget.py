"""What the LLM may still spend, and when."""

import math
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from nightbridge.db.rows import Spend
from nightbridge.study.llm_settings import LLM

LAST_TENTH = 0.9
HEAD_START = 0.05  # of the budget, free at once
Pricing = Callable[[int, int], float]


def pricing(settings: LLM) -> Pricing | None:
    """Dollars for prompt and reply tokens. A known model at an unknown URL may be behind a proxy, so it is priced."""
    if price := settings.price:
        return lambda prompt, reply: (prompt * price.prompt + reply * price.reply) / 1e6
    is_on_this_machine = urlsplit(settings.base_url).hostname in ("localhost", "127.0.0.1", "::1")
    if settings.is_local or (is_on_this_machine and ":" in settings.model):  # a tag of Ollama's
        return None
    from genai_prices import Usage, calc_price

    def listed(model: str, url: str | None) -> Pricing:
        def usd(prompt: int, reply: int) -> float:
            usage = Usage(input_tokens=prompt, output_tokens=reply)
            return float(calc_price(usage, model, provider_api_url=url).total_price)

        usd(1, 1)
        return usd

    plain_name = settings.model.removeprefix("models/").partition(":")[0]
    for url in (settings.base_url, None):
        for model in (settings.model, plain_name):
            with suppress(LookupError):
                return listed(model, url)
    return None


class CallBudget:
    """The caps on tokens and dollars, against what the run has spent so far."""

    def __init__(self, settings: LLM, spent: Spend) -> None:
        self._settings = settings
        self._pricing = pricing(settings)
        self._rates: tuple[float, float] | None = None  # dollars for a prompt token and a reply token, at most
        self.spent = spent

    def billed(self, prompt: int, reply: int, usd: float) -> None:
        """Learn from a cost that the server stated. Neither kind of token can have cost more than the whole call."""
        known = self._rates or (math.inf, math.inf)
        if prompt and reply and (usd or not self._rates):
            rates = usd / prompt, usd / reply
            self._rates = (min(known[0], rates[0]), min(known[1], rates[1])) if any(known) else rates

    def usd(self, prompt: int, reply: int) -> float | None:
        """What a call of this size costs at most. None if nothing tells."""
        if self._pricing:
            return self._pricing(prompt, reply)
        return prompt * self._rates[0] + reply * self._rates[1] if self._rates else None

    def _part(self, tokens: int, usd: float | None) -> float:
        return max(tokens / self._settings.max_tokens, (usd or 0) / self._settings.max_usd)

    @property
    def used(self) -> float:
        return self._part(self.spent.tokens, self.spent.usd)

    def part(self, prompt: int, reply: int) -> float:
        """How much of the whole budget a call of this size takes."""
        return self._part(prompt + reply, self.usd(prompt, reply))

    def affords(self, prompt: int, reply: int) -> bool:
        return self.used + self.part(prompt, reply) <= 1

    def due_at(self, prompt: int, reply: int, *, first: bool) -> float:
        """The search's progress from which a call of this size may start; infinite if it would pass a cap.

        Spending is spread evenly up to the last tenth, and one call is kept back for that tenth.
        """
        used, call = self.used, self.part(prompt, reply)
        if used + call > 1:
            return math.inf
        if first:
            return 0
        if used + 2 * call > 1:
            return LAST_TENTH
        return LAST_TENTH * (used / (1 - call) - HEAD_START) / (1 - HEAD_START)

    def describe(self) -> str:
        tokens = f"{self.spent.tokens:,} of {self._settings.max_tokens:,} tokens"
        return tokens if self.spent.usd is None else f"{tokens}, ${self.spent.usd:.2f} of ${self._settings.max_usd:g}"
