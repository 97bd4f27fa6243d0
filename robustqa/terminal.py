"""Progress bars and tables, for a terminal and a log alike."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def is_first_process() -> bool:
    """Of those that torchrun or accelerate started, only the first prints and writes."""
    return os.environ.get("RANK", "0") == "0"


def progress_bar(title: str, total: int, unit: str, done: int = 0) -> "tqdm":
    """A bar that appears once the work has taken a while. Off a terminal it is a plain line now and then."""
    from tqdm import tqdm

    class Lines(tqdm):
        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if msg is None:
                print(self, file=sys.stderr, flush=True)

    live = sys.stderr.isatty()
    return (tqdm if live else Lines)(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=total >= 10_000,
        delay=1.0 if live else 20.0,
        mininterval=0.2 if live else 20.0,
        miniters=1,
        smoothing=0.05,
        dynamic_ncols=True,
        leave=False,
        disable=not is_first_process(),
    )


def aligned(rows: Sequence[Sequence[str]], gap: int = 2) -> list[str]:
    """A line for each row, all equally long, with the first column to the left and the others to the right."""
    from tabulate import simple_separated_format, tabulate

    cells = [[cell.replace("\n", " ") for cell in row] for row in rows]
    layout = simple_separated_format(" " * gap)
    lines = tabulate(cells, tablefmt=layout, stralign="right", colalign=["left"], disable_numparse=True).split("\n")
    width = max(map(len, lines))
    return [line.ljust(width) for line in lines]
