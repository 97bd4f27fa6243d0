"""Run a grid of experiments from a small TOML file, and print its table.

    python sweep.py experiments/laptop.toml --dry-run                # the commands, and an estimate of the time
    python sweep.py experiments/table2.toml --seeds 1 2 3            # on every GPU that is visible
    python sweep.py my_grid.toml --cluster slurm --cluster-options slurm_partition=gpu

Finished work is skipped, also that of other grids in the same --save-dir, and an interrupted run resumes. A failure
stops only what depends on it. docs/profiles.md describes the grids; report.py draws their results.
"""

from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group()
    add("grid", type=args.path, help="a TOML file, or the name of one in experiments/, such as laptop")
    add("--data-dir", type=args.path, default="datasets", help="the folder that the grid's data paths start from")
    add("--save-dir", type=args.path, default="save/experiments", help="where everything goes; grids can share one")
    add("--dry-run", action="store_true", help="print the commands and an estimate of the time, and run nothing")
    add = parser.group("in place of the grid's settings")
    add("--model", help="the model that the grid starts from")
    add("--datasets", type=args.names, help="the target domains' files")
    add("--indomain-datasets", type=args.names, help="the in-domain files")
    add("--seeds", type=args.seed, nargs="+", help="repeat each cell with these")
    add("--max-steps", type=args.positive, help="cap every training, to try a grid out")
    args.add_precision(add)
    args.add_trust_code(add)
    args.add_language(add)
    args.add_translators(add, can_go_without=True)
    add = parser.group("where the jobs run")
    add(
        "--gpus",
        type=args.names,
        help="one job at a time on each of these, such as 0,1 (default: all that are visible)",
    )
    add("--cluster", choices=["slurm", "local"], help="submit the jobs through submitit; local rehearses that here")
    add("--cluster-jobs", type=args.positive, default=8, help="the most jobs that are submitted at a time")
    add("--cluster-options", nargs="+", default=[], metavar="KEY=VALUE", help="submitit's, such as slurm_partition=gpu")
    args.add_overwrite(parser)
    flags = parser.parse_args()
    if flags.cluster and flags.gpus:
        parser.error("--gpus is for this machine; ask a cluster with --cluster-options gpus_per_node=1")
    if flags.cluster_options and not flags.cluster:
        parser.error("--cluster-options needs --cluster")
    return flags


def main() -> None:
    flags = parse_flags()
    sweep = rq.Sweep(flags, args.parse)
    if flags.dry_run:
        return sweep.log_plan()
    sweep.run()
    sweep.log_results()
    sweep.check()


if __name__ == "__main__":
    util.run(main)
