"""sweep.json: the cells of a sweep, and where each one's result lies. sweep.py writes it, and report.py reads it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.storage import read_versioned, write_versioned

SWEEP, SWEEP_VERSION = "sweep.json", 1


@dataclass(frozen=True)
class Cell:
    label: str
    axes: dict[str, Any]
    seed: int | None
    folder: Path | None
    evaluation: Path | None  # which of the folder's evaluations it is, if the sweep says so
    status: str


@dataclass(frozen=True, eq=False)
class Sweep:
    folder: Path
    title: str
    baseline: str | None
    cells: list[Cell]


def write_sweep_file(folder: Path, content: Mapping[str, Any]) -> None:
    """`content` has a name, a title, a baseline and cells, whose paths are relative to `folder`."""
    write_versioned(folder / SWEEP, SWEEP_VERSION, content)


def read_sweep_file(folder: Path) -> Sweep:
    def path(relative: str | None) -> Path | None:
        return None if relative is None else Path(os.path.normpath(folder / relative))

    saved = read_versioned(folder / SWEEP, SWEEP_VERSION)
    cells = [
        Cell(
            str(cell["label"]),
            dict(cell["axes"]),
            cell["seed"],
            path(cell["folder"]),
            path(cell.get("evaluation")),
            str(cell["status"]),
        )
        for cell in saved["cells"]
    ]
    return Sweep(folder, str(saved["title"] or saved["name"]), saved["baseline"], cells)
