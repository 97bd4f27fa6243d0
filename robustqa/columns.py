"""A table as aligned text, for a terminal."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], gap: int = 2) -> list[str]:
    """A line for each row, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [(" " * gap).join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
