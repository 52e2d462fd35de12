"""How long a prompt and its reply may be: within the model's context, and small beside the allowance."""

from nightbridge.llm.backends.interface import Fault, Request, estimate_tokens
from nightbridge.llm.budget import CallBudget
from nightbridge.study.llm_settings import LLM

SERVER_PROMPT, LOCAL_PROMPT = 3000, 700  # the first, with its reply, fits Ollama's context of 4,096 tokens
REPLY_A_PROPOSAL = 300
LONGEST_REPLY = 32_000  # reasoning models count their thinking as reply
_SHORTEST_PROMPT, _SHORTEST_REPLY = 400, 100
_QUICK = 10  # times within the timeout
_LARGEST_PART = 1 / 5  # of the allowance, for one call


class Sizes:
    def __init__(self, settings: LLM, allowance: CallBudget) -> None:
        self._allowance = allowance
        self._prompt = settings.prompt_tokens or (LOCAL_PROMPT if settings.is_local else SERVER_PROMPT)
        self._reply = REPLY_A_PROPOSAL * settings.batch + 100
        self._least_reply = _SHORTEST_REPLY * settings.batch
        self._last_prompt = self._last_billed = self._last_reply = 0
        self._timeout, self._has_answered, self._is_slow = settings.timeout, False, False

    def limits(self) -> tuple[int, int]:
        """Tokens for the next prompt and reply. A small allowance buys several short calls, not one long one."""
        prompt, reply = min(self._prompt, LOCAL_PROMPT) if self._is_slow else self._prompt, self._reply
        while self._allowance.part(prompt, reply) > _LARGEST_PART:
            smaller = max(prompt * 9 // 10, _SHORTEST_PROMPT), max(reply * 8 // 10, self._least_reply)
            if smaller == (prompt, reply):
                break
            prompt, reply = smaller
        return prompt, reply

    def sent(self, request: Request, billed: int) -> None:
        self._last_prompt, self._last_reply = estimate_tokens(request.prompt), request.reply_tokens
        self._last_billed = billed

    def worst(self) -> tuple[int, int]:
        """The next call's tokens at most, if its schema is as long as the last one's."""
        prompt, reply = self.limits()
        return max(prompt, self._last_prompt) + self._last_billed - self._last_prompt, reply

    def answered(self, seconds: float) -> None:
        """A quick answer shows that an earlier timeout was the server's trouble, and not the prompt's length."""
        self._has_answered = True
        self._is_slow &= seconds > self._timeout / _QUICK

    def adapt(self, fault: Fault | None) -> bool:
        """Change the limits after an overflow, a cut-off reply or a first timeout. False if that cannot help."""
        before = self.limits()
        if fault is Fault.OVERFLOW:
            self._prompt = max(min(before[0], self._last_prompt) * 2 // 3, _SHORTEST_PROMPT)
            self._reply = max(before[1] * 2 // 3, self._least_reply)
        elif fault is Fault.SLOW and not self._has_answered:
            self._is_slow = True
        elif fault is Fault.CUT_OFF:
            self._reply = min(4 * self._last_reply, LONGEST_REPLY)
            return self.limits()[1] > 1.5 * before[1]
        return self.limits() != before
