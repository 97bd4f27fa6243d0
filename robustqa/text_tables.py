"""A table as aligned text, for a terminal."""

from collections.abc import Sequence

from tabulate import simple_separated_format, tabulate


def aligned(rows: Sequence[Sequence[str]], gap: int = 2) -> list[str]:
    """A line for each row, all equally long, with the first column to the left and the others to the right."""
    cells = [[cell.replace("\n", " ") for cell in row] for row in rows]
    layout = simple_separated_format(" " * gap)
    lines = tabulate(cells, tablefmt=layout, stralign="right", colalign=["left"], disable_numparse=True).split("\n")
    width = max(map(len, lines))
    return [line.ljust(width) for line in lines]
