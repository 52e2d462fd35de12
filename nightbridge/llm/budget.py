"""What the LLM may still spend, and when."""

import math
from collections.abc import Callable
from contextlib import suppress

from nightbridge.db.rows import Spend
from nightbridge.study.llm_settings import LLM

LAST_TENTH = 0.9
HEAD_START = 0.05  # of the allowance, free at once
Pricing = Callable[[int, int], float]


def pricing(settings: LLM) -> Pricing | None:
    """Dollars for prompt and reply tokens. A known model at an unknown URL may be behind a proxy, so it is priced."""
    if price := settings.price:
        return lambda prompt, reply: (prompt * price.prompt + reply * price.reply) / 1e6
    if settings.is_local:
        return None
    from genai_prices import Usage, calc_price

    def listed(url: str | None) -> Pricing:
        def usd(prompt: int, reply: int) -> float:
            usage = Usage(input_tokens=prompt, output_tokens=reply)
            return float(calc_price(usage, settings.model, provider_api_url=url).total_price)

        usd(1, 1)
        return usd

    for url in (settings.base_url, None):
        with suppress(LookupError):
            return listed(url)
    return None


class CallBudget:
    def __init__(self, settings: LLM, spent: Spend) -> None:
        self._settings = settings
        self._pricing = pricing(settings)
        self.spent = spent

    def usd(self, prompt: int, reply: int) -> float | None:
        return self._pricing(prompt, reply) if self._pricing else None

    def _part(self, tokens: int, usd: float | None) -> float:
        return max(tokens / self._settings.max_tokens, (usd or 0) / self._settings.max_usd)

    @property
    def used(self) -> float:
        return self._part(self.spent.tokens, self.spent.usd)

    def part(self, prompt: int, reply: int) -> float:
        """How much of the whole allowance a call of this size takes."""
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
