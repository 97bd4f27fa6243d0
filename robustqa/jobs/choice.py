"""Step 8's choice: what --members and --add-runs may name, and what the step says about the system it takes."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from robustqa.catalogue.rows import grouped, ranked
from robustqa.catalogue.scores import tables_of
from robustqa.errors import UserError
from robustqa.jobs.commands import quoted
from robustqa.jobs.job import Job, flat
from robustqa.models.sources import find_model
from robustqa.results.evaluation_files import parse_header
from robustqa.results.evaluations import saved_evaluations
from robustqa.results.job_records import SWEEP, RowRecord, read_sweep_file
from robustqa.results.runs import manifest_if_readable

if TYPE_CHECKING:
    from robustqa.jobs.pipeline import Pipeline

log = logging.getLogger(__name__)


def bring_in(pipeline: Pipeline, runs: Sequence[str]) -> list[str]:
    def row_of(folders: Sequence[Path]) -> str | None:
        rows = {name: [pipeline.ledger.path(job)] for name, job in pipeline.scored.items()} | pipeline.brought_in
        wanted = {folder.resolve() for folder in folders}
        return next((name for name, theirs in rows.items() if {path.resolve() for path in theirs} == wanted), None)

    def find(run: str) -> Sequence[str | Path]:
        """The row of this name, or else the folders that it stands for."""
        folder = Path(run).expanduser()
        run = pipeline.meant(f"@{run}")[1:] if run in pipeline.names and run not in pipeline.scored else run
        if run in pipeline.scored:
            return [run]
        for name, job in pipeline.scored.items():  # a training with no score stands for the row that evaluates it
            if job.script == "evaluate" and run in [parent.name for parent in job.parents]:
                return [name]
        if row := row_of([folder]) or row_of([pipeline.save_dir / run]):
            return [row]
        if folders := [folder] if folder.is_dir() else _folders_of_cell(run, pipeline.save_dir):
            return folders
        known = ", ".join(pipeline.scored)
        raise UserError(f"{run} is neither a folder nor one of this pipeline's {known}, nor a sweep's cell.")

    named, rows = [item for run in runs for item in find(run)], dict[Path, str]()
    for label, seeds in _by_system({item.resolve(): item for item in named if isinstance(item, Path)}.values()):
        rows |= dict.fromkeys((seed.resolve() for seed in seeds), row_of(seeds) or _add_row(pipeline, label, seeds))
    return list(dict.fromkeys(rows[item.resolve()] if isinstance(item, Path) else item for item in named))


def _add_row(pipeline: Pipeline, label: str, seeds: list[Path]) -> str:
    for folder in seeds:
        if not saved_evaluations(folder):
            find_model(folder)
    name = "added-" + re.sub(r"[^\w.-]+", "-", label)
    name += f"-{len(pipeline.brought_in) + 1}" if name in pipeline.scored else ""
    title = name if len(seeds) == 1 else f"{name}, a vote of {len(seeds)} seeds"
    # An ensemble of one gives its member's answers, be that a model or an adaptation.
    pipeline.add(name, {"script": "ensemble", "runs": [*map(str, seeds)]}, title)
    pipeline.brought_in[name] = seeds
    return name


def _folders_of_cell(name: str, save_dir: Path) -> list[Path]:
    """A folder for each seed of the cell LABEL or GRID/LABEL, in this save folder or else in one beside it."""
    for places in ([save_dir], sorted(save_dir.resolve().parent.glob("*/"))):
        found: dict[str, list[RowRecord]] = {}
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


def _by_system(folders: Iterable[Path]) -> list[tuple[str, list[Path]]]:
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


def _cells_in(save_dirs: Iterable[Path]) -> Iterator[tuple[Path, RowRecord]]:
    for save_dir in save_dirs:
        for file in sorted(save_dir.glob(f"sweeps/*/{SWEEP}")):
            yield from ((file.parent, cell) for cell in read_sweep_file(file.parent).cells if not cell.earlier)


def log_choice(pipeline: Pipeline, name: str) -> None:
    flags, save_dir = pipeline.flags, pipeline.save_dir
    if flags.max_steps and "max_steps" not in flags.typed:
        whole = quoted(["robustqa", "run", "--save-dir", save_dir, "--forget", "max-steps"])
        log.warning(f"This is a trial: {save_dir} remembers --max-steps {flags.max_steps}. For the real run: {whole}")
    if name in pipeline.reasons:
        log.info(pipeline.reasons[name])
    system = parse_header(pipeline.ledger.outputs(pipeline.scored[name])[0].parent).system
    members, settings = [Path(source["name"]).name for source in system.sources], system.settings
    for dataset, shares in settings.get("weights_by_dataset", {"weights": settings.get("weights")}).items():
        if shares:
            team = (f"{share:.2f} {member}" for member, share in zip(members, shares, strict=True) if share)
            log.info(f"  {dataset}: {' + '.join(team)}")
    if rival := _log_rival(pipeline, name):
        # A row that was brought in is there only for as long as its folders are named.
        typed = flat(pipeline.brought_in.get(row, row) for row in rival)
        command = ["robustqa", "08_submit", "--save-dir", save_dir, "--members", *typed]
        log.info(f"To take it instead: {quoted(command)}")


def _log_rival(pipeline: Pipeline, chosen: str) -> list[str]:
    """Name the best system that is ahead beyond noise, or else the best that is ahead at all. Give its rows."""
    records = {record.name: record for record in pipeline.records(pipeline.scored)}  # the current ones come last
    if lacking := [name for name, record in records.items() if not record.evaluation]:
        log.info(f"Not compared, because they are out of date or have not run: {', '.join(lacking)}.")
    others = [name for name in records if name not in (chosen, *lacking)]
    seeds = grouped(others, lambda name: _apart_from_seed(pipeline.scored[name]))
    systems = {names[0]: names for names in ([chosen], *seeds.values())}
    table = [replace(records[name], label=first) for first, names in systems.items() for name in names]
    rows = [row for comparison in tables_of(pipeline.save_dir, pipeline.table(table)) for row in comparison.rows]
    if not (ours := next((row for row in rows if row.cell == chosen and row.first.questions.labelled), None)):
        return []
    higher = (row for row in rows if row.first.setting == ours.first.setting and ranked([ours, row])[0] is not ours)
    ahead = [(gain, row) for row in higher if (gain := row.gain_over(ours))]
    if not ahead:
        log.info("No other system has a higher F1 on dev.")
        return []
    gain, row = max(ahead, key=lambda rival: (rival[0].noise is False, rival[1].f1))
    names = systems[row.cell]
    who = f"`{names[0]}`" if len(names) == 1 else f"The mean of the seeds {', '.join(names)}"
    verdict = "scored clearly higher on dev" if gain.noise is False else "is ahead on dev, but that may be noise"
    caveat = " It is transductive." if row.first.system.transductive else ""
    log.info(f"{who} {verdict}: F1 {row.f1:.2f}, a gain of {gain.in_words}.{caveat}")
    return names


def _apart_from_seed(job: Job) -> object:
    """What the seeds of one recipe have in common. They are one system, or the luckiest would stand out."""
    maker = job.home or job
    if maker.script not in ("train", "adapt"):
        return job
    flags = {flag: value for flag, value in maker.flags.items() if flag != "seed"}
    return maker.script, str({flag: value.key if isinstance(value, Job) else value for flag, value in flags.items()})
