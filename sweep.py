"""Run a grid of experiments from a small TOML file, and print its table.

    python sweep.py experiments/laptop.toml --dry-run                # the commands, and an estimate of the time
    python sweep.py experiments/table2.toml --seeds 1 2 3            # on every GPU that is visible
    python sweep.py my_grid.toml --cluster slurm --cluster-options slurm_partition=gpu

Finished work is skipped, also that of other grids in the same --save-dir, and an interrupted run resumes. A failure
stops only what depends on it. docs/profiles.md describes the grids; report.py draws their results.
"""

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.sweep(__doc__)
    sweep = rq.Sweep(flags, args.parse)
    if flags.dry_run:
        return sweep.log_plan()
    sweep.run()
    sweep.log_results()
    sweep.check()


if __name__ == "__main__":
    util.run(main)
