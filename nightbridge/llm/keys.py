"""Which key may go to which server, and keeping it out of everything that is recorded."""

import hashlib
import os
import re
from urllib.parse import urlsplit

from nightbridge.errors import InputError
from nightbridge.study.llm_settings import LLM, OPENAI_KEY, OPENAI_URL, gateway_url

_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and removing it would garble replies


def is_openai(url: str) -> bool:
    return f".{urlsplit(url).hostname}".rstrip(".").endswith(".openai.com")


def key_variable(settings: LLM) -> str | None:
    """The environment variable whose key the study's server is to get."""
    if settings.is_local:
        return None
    return settings.api_key_env or (OPENAI_KEY if settings.base_url in (OPENAI_URL, gateway_url()) else None)


def headers(settings: LLM, key: str) -> dict[str, str]:
    """The key, and with OPENAI_API_KEY at its own server, the organisation and project that it belongs to."""
    found = {"authorization": f"Bearer {key}"} if key else {}
    if key_variable(settings) == OPENAI_KEY and settings.base_url == (gateway_url() or OPENAI_URL):
        for header, name in (("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")):
            if value := os.environ.get(name, "").strip():
                found[header] = value
    return found


def _refuse_foreign_key(settings: LLM) -> None:
    """People keep a gateway's or Azure's key in OPENAI_API_KEY, and say so in the variables beside it."""
    gateway = gateway_url()
    if gateway and not is_openai(gateway):
        sign = "OPENAI_BASE_URL (or OPENAI_API_BASE) names another server"
    elif os.environ.get("OPENAI_API_TYPE", "").lower().startswith("azure"):
        sign = "OPENAI_API_TYPE names Azure"
    else:
        return
    raise InputError(
        f"This run would send {OPENAI_KEY} to {settings.base_url}, but {sign}, so the key may be that server's and "
        "nothing was sent. To use that server, name it in llm.base_url and `run` the study file. To use OpenAI, unset "
        "the variable, or keep OpenAI's key in another and name that in llm.api_key_env."
    )


def read_key(settings: LLM) -> str:
    """The key that the study names, or "" where it names none."""
    name = key_variable(settings)
    if name is None:
        return ""
    if name == OPENAI_KEY and is_openai(settings.base_url):
        _refuse_foreign_key(settings)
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
