"""A run's search space."""

from nightbridge.db.record import Record
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from nightbridge.study.settings import Settings


def space_of(record: Record, settings: Settings) -> Space:
    return Space(DataShape(**record.study.facts["shape"]), settings.space)
