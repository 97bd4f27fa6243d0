from pathlib import Path

from robustqa.jobs._plan import Plan
from robustqa.jobs.flags import Parse
from robustqa.jobs.grid import Grid
from robustqa.jobs.job import AUGMENTING, TRAINING, Cell, Job, data_files, in_order


def make_cells(grid: Grid, data_dir: Path, parse: Parse) -> list[Cell]:
    return Plan(grid.settings, data_dir, parse, grid.entries).all_cells()
