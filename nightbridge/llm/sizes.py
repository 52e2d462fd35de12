"""How much the next request asks of the server: the prompt's length, the reply's limit and the reply's format.

A refusal is answered by the next simpler request. Whatever was given up is tried again later, ever more rarely.
"""

from dataclasses import dataclass, replace

from nightbridge.llm.backends.interface import FORMATS, Answer, Fault, Request, estimate_tokens
from nightbridge.llm.budget import CallBudget
from nightbridge.study.llm_settings import LLM

SERVER_PROMPT, CODE_PROMPT = 24_000, 48_000
SHORT_PROMPT = 700  # up to here a prompt has the short form, for tiny models
SERVER_REPLY, LONGEST_REPLY = 16_000, 64_000  # reasoning models count their thinking as reply
REPLY_A_PROPOSAL = 300
_SHORTEST_PROMPT, _SHORTEST_REPLY = 400, 100
_LARGEST_PART = 1 / 5  # of the budget, for one call
_MOST_CHARACTERS = 4.2  # for each token of a prompt that was read whole; its figures make it nearer three
_TIMEOUTS = 3  # in a row, before the prompt's length is blamed
_LONGEST_PATIENCE = 64  # answers between two tries of something that the server has refused


@dataclass(frozen=True)
class Limits:
    """In each field, less is simpler."""

    prompt: int  # tokens
    strictness: int  # how many formats are simpler than the one that is asked for
    reply: int  # tokens

    @property
    def format(self) -> str | None:
        return FORMATS[-1 - self.strictness]


class Sizes:
    """The limits that this server is known or hoped to take."""

    def __init__(self, settings: LLM, budget: CallBudget) -> None:
        self._budget, self._batch = budget, settings.batch
        usual = SHORT_PROMPT if settings.is_local else CODE_PROMPT if settings.code else SERVER_PROMPT
        prompt = settings.prompt_tokens or usual
        self._bare_reply = REPLY_A_PROPOSAL * settings.batch + 100
        reply = self._bare_reply if prompt <= SHORT_PROMPT else 2 * self._bare_reply if settings.is_local else None
        self._wanted = Limits(prompt, len(FORMATS) - 1, settings.reply_tokens or reply or SERVER_REPLY)
        self._longest_reply = settings.reply_tokens or LONGEST_REPLY
        self._now = self._wanted
        self._accepted: Limits | None = None
        self._on_trial: str | None = None  # the field that the last request grew back
        self._patience = dict.fromkeys(Limits.__dataclass_fields__, 1)
        self._waited = dict.fromkeys(Limits.__dataclass_fields__, 0)
        self._cut_off_at, self._refused_at = 0, 2 * LONGEST_REPLY  # reply limits that were too low and too high
        self._refusals = self._timeouts = 0  # in a row
        self._last = Request("", None, 0)
        self._last_prompt = self._last_billed = 0

    def limits(self) -> Limits:
        """For the next request. A small budget buys several short calls, not one long one."""
        limits = self._now
        while self._budget.part(limits.prompt, limits.reply) > _LARGEST_PART:
            least_reply = min(limits.reply, _SHORTEST_REPLY * self._batch)
            prompt, reply = max(limits.prompt * 9 // 10, _SHORTEST_PROMPT), max(limits.reply * 9 // 10, least_reply)
            if (prompt, reply) == (limits.prompt, limits.reply):
                break
            limits = replace(limits, prompt=prompt, reply=reply)
        return limits

    def sent(self, request: Request, billed: int) -> None:
        self._last, self._last_prompt, self._last_billed = request, estimate_tokens(request.prompt), billed

    def worst(self) -> tuple[int, int]:
        """The next call's tokens at most, if its schema is as long as the last one's."""
        limits = self.limits()
        return max(limits.prompt, self._last_prompt) + self._last_billed - self._last_prompt, limits.reply

    def answered(self, answer: Answer) -> None:
        self._refusals = self._timeouts = 0
        self._on_trial = None
        if answer.usage and self._was_truncated(answer.usage[0]):
            self._now = replace(self._now, prompt=answer.usage[0] * 3 // 4)
            self._postpone("prompt")
        self._accepted = self._now
        self._grow_back()

    def adapt(self, fault: Fault | None) -> bool:
        """Change the limits after a fault. False if asking again at once cannot help."""
        if fault is Fault.CUT_OFF:
            return self._make_room()
        if fault is Fault.SLOW:
            self._timeouts += 1
            if self._timeouts >= _TIMEOUTS:
                self._now = self._shorter_prompt()
            return False
        if fault not in (Fault.REFUSED, Fault.FORMAT, Fault.OVERFLOW):
            return False
        if self._on_trial and self._accepted:
            self._postpone(self._on_trial)
            self._now, self._on_trial = self._accepted, None
            return True
        self._refusals += 1
        if fault is Fault.REFUSED and self._refusals == 1 and self._now == self._accepted:
            return False  # it has taken the like before, so this may be a single mishap
        if simpler := self._simpler(fault):
            self._now = simpler
            return True
        self._now, self._refusals = self._wanted, 0  # the request was not to blame
        return False

    def _was_truncated(self, counted: int) -> bool:
        """Ollama cuts a prompt to its context without a word. Only the count of tokens shows it."""
        is_a_context_size = any(abs(counted - 2**power) <= 8 for power in range(11, 16))
        return is_a_context_size and counted * _MOST_CHARACTERS < len(self._last.prompt)

    def _postpone(self, field: str) -> None:
        self._patience[field] = min(4 * self._patience[field], _LONGEST_PATIENCE)
        self._waited[field] = 0

    def _grow_back(self) -> None:
        """One field at a time, so that a refusal names its cause."""
        for field, patience in self._patience.items():
            now, wanted = getattr(self._now, field), getattr(self._wanted, field)
            self._waited[field] = self._waited[field] + 1 if now < wanted else 0
            if self._waited[field] >= patience and not self._on_trial:
                grown = now + 1 if field == "strictness" else min(2 * now, wanted)
                self._now, self._on_trial = replace(self._now, **{field: grown}), field

    def _simpler(self, fault: Fault) -> Limits | None:
        """The reply's limit and the format take turns, unless the server has said which it is. The prompt is last."""
        plainer = replace(self._now, strictness=self._now.strictness - 1)
        can_be_plainer = bool(self._last.schema and self._now.strictness)
        is_formats_turn = fault is Fault.FORMAT or (fault is Fault.REFUSED and self._refusals % 2 == 0)
        if can_be_plainer and is_formats_turn:
            return plainer
        self._refused_at = reply = self._last.reply_tokens
        lower = max((reply + self._cut_off_at) // 2, self._bare_reply)
        if lower < 0.95 * reply:
            return replace(self._now, reply=lower)
        if can_be_plainer and fault is not Fault.OVERFLOW:
            return plainer
        shorter = self._shorter_prompt()
        return shorter if shorter.prompt < min(self._now.prompt, self._last_prompt) else None

    def _shorter_prompt(self) -> Limits:
        return replace(self._now, prompt=max(min(self._now.prompt, self._last_prompt) * 2 // 3, _SHORTEST_PROMPT))

    def _make_room(self) -> bool:
        """A higher limit for the reply: fourfold, or halfway to one that was refused."""
        self._cut_off_at = reply = self._last.reply_tokens
        self._refusals, self._on_trial = 0, None
        if self._refused_at < 1.1 * reply:  # the prompt and the reply may share one context
            self._now, self._refused_at = self._shorter_prompt(), 2 * reply
        higher = min(4 * reply, (reply + self._refused_at) // 2, self._longest_reply)
        self._now = replace(self._now, reply=higher)
        self._wanted = replace(self._wanted, reply=max(self._wanted.reply, higher))
        return self.limits().reply > 1.04 * reply
