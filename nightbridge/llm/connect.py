"""From a study's settings to its model, for a user who may have the run folder from a stranger."""

from nightbridge.db.schema import calls, study
from nightbridge.db.writer import Writer
from nightbridge.errors import InputError
from nightbridge.llm.backends.interface import Model
from nightbridge.llm.keys import fingerprint, key_variable, matches, read_key
from nightbridge.study.llm_settings import LLM


def connect(settings: LLM, writer: Writer, *, from_study_file: bool) -> tuple[Model, bool]:
    """The model, and whether it has answered in this run with the same key and URL.

    Only a study file, which the user hands over knowingly, can send a key somewhere new.
    """
    key = read_key(settings)
    is_known = matches(writer.study.key_check, key, settings.base_url)
    if from_study_file and not is_known:
        writer.change(study, key_check=fingerprint(key, settings.base_url))
    elif key and not is_known:
        raise InputError(
            f"This run would send {key_variable(settings)} to {settings.base_url}, but it was not started with the "
            "key that is in it now, so nothing was sent. Set the key that it started with. Or, if you trust that "
            f"server, carry on from a study file that names it: `nightbridge run STUDY --dir {writer.folder.path}`."
        )
    has_worked = is_known and writer.last(calls, calls.c.status == "ok", calls.c.model == settings.model) is not None
    if settings.is_local:
        from nightbridge.llm.backends.local import LocalModel

        return LocalModel(settings, is_trusted=from_study_file), has_worked
    from nightbridge.llm.backends.server import ServerModel

    return ServerModel(settings, key), has_worked
