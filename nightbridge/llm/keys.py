"""Which key may go to which server, and keeping it out of everything that is recorded."""

import hashlib
import os
import re

from nightbridge.errors import InputError
from nightbridge.study.llm_settings import LLM, OPENAI_URL

_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and removing it would garble replies


def key_variable(settings: LLM) -> str | None:
    if settings.is_local:
        return None
    return settings.api_key_env or ("OPENAI_API_KEY" if settings.base_url == OPENAI_URL else None)


def read_key(settings: LLM) -> str:
    """The key that the study names, or "" where it names none."""
    name = key_variable(settings)
    if name is None:
        return ""
    key = os.environ.get(name, "").strip()
    if not key:
        raise InputError(
            f"The environment variable {name} is not set, and {settings.base_url} is to get its key from it. "
            "Set it, name another with llm.api_key_env, or write `llm: none` in the study file."
        )
    if not re.fullmatch("[!-~]+", key):
        raise InputError(f"{name} holds spaces or characters outside ASCII, so it is no key. Copy the key again.")
    return key


def fingerprint(key: str, url: str, salt: str | None = None) -> str:
    """Only someone who has the key can make this, so a run folder that holds it has sent that key there before."""
    salt = os.urandom(16).hex() if salt is None else salt
    digest = hashlib.scrypt(f"{key}\n{url}".encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=32)
    return f"{salt}:{digest.hex()}"


def matches(recorded: str | None, key: str, url: str) -> bool:
    return isinstance(recorded, str) and recorded == fingerprint(key, url, recorded.partition(":")[0])


def scrubbed(text: str, key: str) -> str:
    """Servers echo keys, whole or masked with stars. Lone surrogates go too, since SQLite cannot store them."""
    if len(key) >= _SHORTEST_SECRET:
        text = re.sub(rf"{re.escape(key[:3])}[\w-]{{0,20}}\*{{3,}}[\w-]*", "[key]", text.replace(key, "[key]"))
    return text.encode(errors="replace").decode()
