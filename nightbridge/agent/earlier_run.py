"""Starting a run from what an earlier one learnt: its leaders, its written families and its LLM's notebook."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nightbridge.db import schema
from nightbridge.db.record import read_run
from nightbridge.db.rows import Trial
from nightbridge.db.writer import Writer, now
from nightbridge.search_space.parameter import Config
from nightbridge.search_space.space import Space

LEADERS = 5


@dataclass(frozen=True)
class EarlierRun:
    """Nothing in it comes from that run's test videos."""

    path: Path
    splits: dict[str, list[str]]
    leaders: list[Trial]  # the winner first
    families: list[dict[str, Any]]  # rows of the table `families`
    notebook: str | None

    @classmethod
    def read(cls, path: Path) -> EarlierRun:
        with read_run(path) as record:
            confirmation, best = record.confirmation(), record.best(20 * LEADERS)
            confirmed = [record.trial(row["trial"]) for row in confirmation.finalists] if confirmation else []
            leaders = [*confirmed[:1], *best[:1], *confirmed[1:], *best[1:]]
            rows = sorted(record.rows(schema.families), key=lambda row: row.created_at)
            return cls(path.resolve(), record.splits(), leaders, [row._asdict() for row in rows], record.notebook())

    def hand_on_writing(self, writer: Writer) -> None:
        """The written families and the notebook. The calls that they came from stay behind."""
        for row in self.families:
            origin = {name: row[name] for name in ("parent", "parent_version", "repairs", "hypothesis")}
            writer.save_family(row["name"], row["source"], row["author"], **origin)
        if self.notebook:
            writer.add(schema.notebooks, created_at=now(), trials_seen=0, text=self.notebook)

    def hand_on_leaders(self, writer: Writer, space: Space) -> None:
        """Queue the first few that this study's space has a family for."""
        queued: dict[str, Config] = {}
        for trial in self.leaders:
            config = _nearest(space, trial.config)
            if config and space.key(config) not in queued and len(queued) < LEADERS:
                queued[space.key(config)] = config
                note = f"{'' if config == trial.config else 'As near as this study allows to '}trial {trial.number}"
                row = {"config": config, "hypothesis": f"{note[0].upper()}{note[1:]} of the run {self.path.name}."}
                writer.add(schema.proposals, source="earlier", status="waiting", **row)


def _nearest(space: Space, config: Config) -> Config | None:
    if config["family"] not in space.families:
        return None
    parameters = [parameter for parameter in space.of_family(config["family"]) if parameter.name in config]
    values = {parameter.name: parameter.nearest(config[parameter.name]) for parameter in parameters}
    return space.resolve(values | {"family": config["family"]})
