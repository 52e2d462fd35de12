"""Working through many rows in bounded memory."""

from collections.abc import Iterator

BLOCK_VALUES = 1 << 22


def blocks(count: int, values_each: int) -> Iterator[slice]:
    """Runs of rows that are small enough to hold at once."""
    step = max(1, BLOCK_VALUES // max(1, values_each))
    return (slice(start, min(count, start + step)) for start in range(0, count, step))
