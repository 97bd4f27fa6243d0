"""What --members and --add-runs may name beyond a pipeline's own jobs: a sweep's cells, and folders."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from robustqa.errors import UserError
from robustqa.results.runs import manifest_if_readable
from robustqa.results.sweeps import SWEEP, Cell, read_sweep_file


def folders_of_cell(name: str, save_dir: Path) -> list[Path]:
    """A folder for each seed of the cell LABEL or GRID/LABEL, in this save folder or else in one beside it."""
    for places in ([save_dir], sorted(save_dir.resolve().parent.glob("*/"))):
        found: dict[str, list[Cell]] = {}
        for grid, cell in _cells_in(places):
            if name in (cell.label, f"{grid.name}/{cell.label}"):
                found.setdefault(str(grid), []).append(cell)
        if len({tuple(cell.folder for cell in cells) for cells in found.values()}) > 1:
            example = f"{Path(next(iter(found))).name}/{name}"
            raise UserError(f"`{name}` is a cell of {' and of '.join(found)}. Name one, as `{example}` or by folder.")
        for grid_folder, cells in found.items():
            if any(cell.status != "finished" for cell in cells):
                raise UserError(f"The cell `{name}` of {grid_folder} is not finished. Run its sweep again.")
            return [cell.folder for cell in cells if cell.folder]
    return []


def by_system(folders: Iterable[Path]) -> list[tuple[str, list[Path]]]:
    """Each system's name and its folders. The seeds of one recipe are one system, or the luckiest would stand out."""
    systems: dict[object, tuple[str, list[Path]]] = {}
    seen: list[object] = []
    for folder in folders:
        place, manifest = folder.resolve(), manifest_if_readable(folder)
        cells = ((grid, cell.label) for grid, cell in _cells_in([place.parent]) if cell.folder == place)
        if cell := next(cells, None):
            key, name = tuple[object, ...](cell), cell[1]
        elif "seed" in manifest.get("settings", {}):
            pairs = pairwise(["", *manifest["command"]])
            recipe = tuple(word for flag, word in pairs if not {flag, word} & {"--seed", "--run-name"})
            # One command at one seed makes another system the second time, as its code or its data has changed.
            seen.append(run := (recipe, manifest["settings"]["seed"]))
            key, name = (recipe, seen.count(run)), place.name
        else:
            key, name = (place,), place.name
        systems.setdefault(key, (name, []))[1].append(folder)
    return list(systems.values())


def _cells_in(save_dirs: Iterable[Path]) -> Iterator[tuple[Path, Cell]]:
    for save_dir in save_dirs:
        for file in sorted(save_dir.glob(f"sweeps/*/{SWEEP}")):
            yield from ((file.parent, cell) for cell in read_sweep_file(file.parent).cells)
