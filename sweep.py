"""Run a grid of experiments from a small TOML file, and print its table.

    python sweep.py experiments/laptop.toml --dry-run                # the commands, and an estimate of the time
    python sweep.py experiments/table2.toml --seeds 1 2 3            # on every GPU that is visible
    python sweep.py my_grid.toml --cluster slurm --cluster-options slurm_partition=gpu

Finished work is skipped, also that of other grids in the same --save-dir, and an interrupted run resumes. A failure
stops only what depends on it. docs/sweeps.md describes the grids; report.py draws their results.
"""

import contextlib
import io
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import args
import util
from robustqa.errors import UserError

if TYPE_CHECKING:
    from robustqa.jobs.workers import Worker


def parse(script: str, arguments: Sequence[str]) -> dict[str, Any]:
    """What a script would make of these arguments, so that a mistake in the last cell shows before the first runs."""
    return _parse(script, *arguments)


@cache
def _parse(script: str, *arguments: str) -> dict[str, Any]:
    ours, sys.argv = sys.argv, [f"{script}.py", *arguments]
    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            return vars(getattr(args, script)(None))
    except SystemExit:
        raise UserError(complaint.getvalue().removeprefix("error: ")) from None
    finally:
        sys.argv = ours


def workers(flags: Namespace) -> list["Worker"]:
    from robustqa.jobs.workers import local_workers, visible_gpus

    if not flags.cluster:
        return local_workers(flags.gpus or visible_gpus())
    from robustqa.jobs.cluster import cluster_workers

    folder = flags.save_dir / "logs" / "submitit"
    return cluster_workers(flags.cluster, flags.cluster_options, flags.cluster_jobs, folder)


def main() -> None:
    flags = args.sweep(__doc__)

    from robustqa.jobs import store, summary
    from robustqa.jobs.estimate import estimate
    from robustqa.jobs.flags import script_defaults
    from robustqa.jobs.grid import Settings, find_grid, read_grid
    from robustqa.jobs.job import _without_translation, in_order, make_cells
    from robustqa.jobs.runner import Progress, run_jobs
    from robustqa.pipeline.ledger import spell

    grid = read_grid(find_grid(flags.grid))
    overrides = args.given(flags, *(field.name for field in fields(Settings)))
    grid = replace(grid, settings=replace(grid.settings, **overrides))
    if flags.no_backtranslation:
        grid, cells = _without_translation(grid, flags.data_dir, parse)
    else:
        cells = make_cells(grid, flags.data_dir, parse)
    progress = Progress(store.survey(in_order(cells), flags.save_dir))
    done = len(progress.products) - len(progress.due)
    util.log.info(f"{grid.name}: {len(cells)} cell(s) in {len(progress.products)} job(s), of which {done} are done.")

    if flags.dry_run:
        for job, product in progress.products.items():
            util.log.info(f"# {job.label}" + (f"\n{spell(product.due)}" if product.due else f": done, {product.path}"))
        if progress.due:
            util.log.info(estimate(progress.due, lambda script: script_defaults(script, parse), flags.save_dir))
        return

    def record() -> None:
        summary.write_sweep(grid, cells, progress, flags.save_dir)

    places = workers(flags)
    record()
    run_jobs(progress, flags.save_dir, places, record)

    util.log.info(f"\n{summary.score_table(grid, cells, progress)}\n")
    for cell in cells:
        if cell.test and not progress.products[cell.test].due:
            util.log.info(f"Leaderboard file of {cell.label}: {progress.products[cell.test].outputs[-1]}")
    util.log.info(f"Tables and figures: {spell(['report.py', '--save-dir', flags.save_dir])}")
    if progress.failures:
        failed = ", ".join(f"`{job.label}`" for job in progress.failures)
        waiting = len(progress.due) - len(progress.failures)
        raise UserError(f"{failed} failed, which held up {waiting} other job(s). The same command tries only those.")


if __name__ == "__main__":
    util.run(main)
