"""The program that holds a local chat model: one JSON request a line on stdin, one answer a line on stdout.

It is apart from the coordinator so that torch, and the interpreter lock that decoding holds, stay out of the search.
"""

import json
import os
import sys
import threading
from queue import SimpleQueue
from typing import Any

TEMPERATURE = 1.0  # colder, a small model copies the best trial
FEW_TOKENS = 3  # for so few, oneDNN takes longer to prepare a product than plain code takes to compute it


class Engine:
    """A chat model whose output is held to a JSON schema."""

    def __init__(self, name: str, *, may_download: bool) -> None:
        import llguidance.hf
        import torch
        import transformers

        from nightbridge.features.precision import Precision

        torch.set_num_threads(max(1, torch.get_num_threads() // 4))  # the other cores train
        precision = Precision.of()
        source = {"local_files_only": not may_download, "trust_remote_code": False}
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            name, use_safetensors=True, dtype=torch.bfloat16 if precision.reduced else torch.float32, **source
        ).to(precision.device)
        self._config = self._model.config.get_text_config()
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, self._config.vocab_size)

    def answer(self, prompt: str, schema: dict[str, Any], reply_tokens: int, seed: int) -> dict[str, Any]:
        """Tokens that the schema forces are fed in together with the one before, which saves a pass for each."""
        import torch
        from llguidance import LLMatcher

        chat = [{"role": "user", "content": prompt}]
        asked = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False)[
            "input_ids"
        ]
        if len(asked) + reply_tokens > (context := getattr(self._config, "max_position_embeddings", sys.maxsize)):
            return {"fault": "OVERFLOW", "error": f"the prompt overflows the model's context of {context} tokens"}
        grammar = LLMatcher.grammar_from_json_schema(schema, overrides={"whitespace_flexible": False})
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        generator = torch.Generator().manual_seed(seed)
        tokens, fed, cache = list(asked), 0, None
        while True:
            matcher.consume_tokens(forced := matcher.compute_ff_tokens())
            tokens += forced
            if matcher.is_stopped() or len(tokens) - len(asked) >= reply_tokens:
                break
            torch.backends.mkldnn.enabled = len(tokens) - fed > FEW_TOKENS  # type: ignore[assignment]
            with torch.inference_mode():
                new = torch.tensor([tokens[fed:]], device=self._model.device)
                output = self._model(new, cache=cache, use_cache=True, logits_to_keep=1)
            fed, cache = len(tokens), output.cache
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8).nonzero()[:, 0]
            chances = (output.logits[0, -1].float().cpu()[allowed] / TEMPERATURE).softmax(0)
            tokens.append(int(allowed[torch.multinomial(chances, 1, generator=generator)]))
            matcher.consume_token(tokens[-1])
        if matcher.is_error():
            raise RuntimeError(matcher.get_error())
        reply = tokens[len(asked) :][:reply_tokens]
        answer = {"text": self._vocabulary.decode_str(reply), "usage": (len(asked), len(reply))}
        if matcher.is_stopped() and len(asked) + len(reply) == len(tokens):
            return answer
        return answer | {"fault": "CUT_OFF", "error": f"the reply was cut off at {reply_tokens} tokens"}


def _listen(lines: SimpleQueue[str]) -> None:
    """The pipe closes however the coordinator ends, and this process goes with it, whatever it is doing."""
    for line in sys.stdin:
        lines.put(line)
    os._exit(0)


def main(name: str, may_download: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print is no answer
    lines: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_listen, args=(lines,), daemon=True).start()
    try:
        engine = Engine(name, may_download=may_download == "True")
        print("{}", file=answers, flush=True)
        while True:
            print(json.dumps(engine.answer(**json.loads(lines.get()))), file=answers, flush=True)
    except Exception as error:
        print(json.dumps({"crash": f"{type(error).__name__}: {error}"}), file=answers, flush=True)
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
