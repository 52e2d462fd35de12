"""A quick study with an LLM, and what its run recorded."""

from types import SimpleNamespace

from tests.tools import nightbridge, sql, write_study

KEY = "sk-test-4f9a1c7e2b8d6035aa"


class Study:
    """Closed forms on a generated store, so that a trial takes milliseconds."""

    def __init__(self, store, folder):
        self.store, self.file, self.run = store, folder / "study.yaml", folder / "run"

    def write(self, url, trials, keys=None, **llm):
        llm = {"model": "scripted", **({"base_url": url} if url else {}), **llm}
        quick = {"space": {"family": ["ridge"]}, "confirmation": {"finalists": 0}, "budget": {"trials": trials}}
        write_study(self.file, self.store, llm=llm, **quick | (keys or {}))
        return ["run", self.file, "--dir", self.run, "--workers", 1, "--device", "cpu"]

    def search(self, url, trials, keys=None, status=0, **llm):
        return nightbridge(*self.write(url, trials, keys, **llm), status=status)

    def resume(self, trials, status=0):
        return nightbridge("resume", self.run, "--trials", trials, "--workers", 1, "--device", "cpu", status=status)

    def read(self, command):
        return nightbridge(command, self.run, "--format", "json").json()

    def prose(self, *command):
        """A command's text, with its line breaks undone."""
        return " ".join(nightbridge(command[0], self.run, *command[1:]).stdout.split())

    def rows(self, table, where="1"):
        names = [column[1] for column in sql(self.run, f"PRAGMA table_info({table})")]
        found = sql(self.run, f"SELECT * FROM {table} WHERE {where} ORDER BY 1") if names else []
        return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in found]

    @property
    def log(self):
        return (self.run / "run.log").read_text()
