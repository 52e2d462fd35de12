"""`local:HUB_ID`: a chat model that needs no key and no server. It runs in a child process, see `generation`."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from nightbridge.llm.backends.interface import FREE, Answer, Fault, Request, too_slow
from nightbridge.study.llm_settings import LLM, LOCAL
from nightbridge.text import one_line

_EXAMPLE = "Name a chat model in llm.model, like local:HuggingFaceTB/SmolLM2-1.7B-Instruct"


class LocalModel:
    """A run folder may come from a stranger, so only a study file can have a model downloaded or read from a path."""

    def __init__(self, settings: LLM, *, is_trusted: bool) -> None:
        self._name, self._timeout = settings.model.removeprefix(LOCAL).strip(), settings.timeout
        self._is_trusted = is_trusted
        self._process: subprocess.Popen[str] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def ask(self, request: Request, seed: int) -> Answer:
        if request.is_check:
            return self._find()
        asked = {"prompt": request.prompt, "schema": request.schema, "reply_tokens": request.reply_tokens}
        said = self._load() or self._exchange(asked | {"seed": seed})
        if "crash" in said:
            error = f"the local model {self._name} failed: {one_line(said['crash'], 300).rstrip('.')}"
            return Answer(usage=FREE, fault=Fault.PASSING, error=error)
        fault = Fault[said["fault"]] if "fault" in said else None
        return Answer(said.get("text"), tuple(said.get("usage", FREE)), fault, said.get("error"))

    def warm_up(self) -> None:
        """A failure here comes again with the first request, which has a row to record it in."""
        self._load()

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _find(self) -> Answer:
        """The check reads two small files at most, so that the search need not wait for the weights."""
        fault, error = Fault.SETTINGS, f"{self._name} has no chat template. {_EXAMPLE}"
        try:
            if "chat_template" in self._text("tokenizer_config.json") or self._text("chat_template.jinja"):
                return Answer("", FREE)
        except PermissionError:
            error = (
                f"this run names the model {one_line(self._name)}, which is not among your downloaded models. If you "
                "trust it, carry on from a study file that names it: `nightbridge run STUDY --dir RUN`"
            )
        except errors.GatedRepoError:
            error = f"{self._name} is gated. Accept its terms on the Hugging Face Hub, then run `hf auth login`"
        except errors.HfHubHTTPError, errors.HFValidationError:
            error = f"{one_line(self._name)} is neither a folder nor a model on the Hugging Face Hub. {_EXAMPLE}"
        except errors.LocalEntryNotFoundError:
            fault = Fault.UNREACHABLE
            error = f"{self._name} could not be downloaded. Check the name in llm.model, and the network"
        return Answer(usage=FREE, fault=fault, error=error)

    def _text(self, file: str) -> str:
        """One of the model's files, or "" if it has none of that name."""
        folder = Path(self._name)
        is_cached = not folder.is_dir() and isinstance(try_to_load_from_cache(self._name, "config.json"), str)
        if not (self._is_trusted or is_cached):
            raise PermissionError
        if folder.is_dir():
            return (folder / file).read_text("utf-8") if (folder / file).is_file() else ""
        path = try_to_load_from_cache(self._name, file)
        with suppress(errors.RemoteEntryNotFoundError):
            path = path or (self._is_trusted and hf_hub_download(self._name, file))
        return Path(path).read_text("utf-8") if isinstance(path, str) else ""

    def _load(self) -> dict[str, Any]:
        """Empty once the model is ready. A download may take any time, so no timeout applies."""
        with self._lock:
            if self._closed or (self._process and self._process.poll() is None):
                return {}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nightbridge.llm.backends.generation", self._name, str(self._is_trusted)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
        return self._next_line()

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self._stop()

        timer = threading.Timer(self._timeout, give_up)
        timer.daemon = True
        timer.start()
        said = self._next_line(json.dumps(request) + "\n")
        timer.cancel()
        return {"fault": "SLOW", "error": too_slow(self._timeout)} if late.is_set() else said

    def _next_line(self, sent: str = "") -> dict[str, Any]:
        said = {"crash": "its process ended, perhaps for lack of memory"}
        if (process := self._process) and process.stdin and process.stdout:
            with suppress(OSError, ValueError):
                print(sent, end="", file=process.stdin, flush=True)
                said = json.loads(process.stdout.readline())
        if "crash" in said:
            self._stop()
        return said

    def _stop(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._process.wait()
