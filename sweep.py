"""Find out whether an idea helps, or run a grid of experiments from a small TOML file.

    python sweep.py quick --idea loss=mine.py:loss --idea lr=1e-4 warmup=0.1    # two ideas, each against no change
    python sweep.py experiments/laptop.toml --dry-run                # the commands, and an estimate of the time
    python sweep.py table1 --from save/small                         # on that pipeline's baseline and TAPT runs
    python sweep.py experiments/table2.toml --seeds 1 2 3            # on every GPU that is visible
    python sweep.py my_grid.toml --cluster slurm --cluster-options slurm_partition=gpu

Finished work is skipped, also that of other grids in the same --save-dir, and an interrupted run resumes. A failure
stops only what depends on it. docs/extending.md describes `quick`, and docs/profiles.md the grids. report.py draws
their results.
"""

import json
import re
import sys
import tomllib
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import args
import robustqa as rq
import util


def read_idea(words: Sequence[str]) -> dict[str, Any]:
    """The flags of one --idea, as a table of a grid would have them."""
    idea: dict[str, Any] = {}
    # One pair of quotes may hold several flags. A space within a plug-in's brackets does not part them.
    for word in (part for typed in words for part in re.split(r"\s+(?=[\w-]+=)(?![^()]*\))", typed.strip())):
        key, has_value, text = (part.strip() for part in word.partition("="))
        if (flag := key.lstrip("-").replace("_", "-")) in idea:
            raise rq.UserError(f"One idea sets `{flag}` twice. To try both values, give each its own --idea.")
        idea[flag] = text if has_value else True
        with suppress(tomllib.TOMLDecodeError):
            if isinstance(value := tomllib.loads(f"value = {text.lower()}")["value"], bool | int | float):
                idea[flag] = value
    return idea


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group()
    add("grid", type=args.path, help="a TOML file, or the name of one in experiments/, such as laptop")
    add("--data-dir", type=args.path, help="the folder that the grid's data paths start from (default: datasets)")
    add("--save-dir", type=args.path, help="where everything goes; grids can share one (default: save/experiments)")
    add(
        "--from",
        type=args.path,
        dest="pipeline",
        metavar="FOLDER",
        help="build on the baseline and TAPT runs of the pipeline there, with its data, settings and save folder",
    )
    add("--dry-run", action="store_true", help="print the commands and an estimate of the time, and run nothing")
    add = parser.group("for quick")
    add(
        "--idea",
        action="append",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="one or more flags of train.py, without their dashes, or script=FILE for an edited copy of it",
    )
    add("--indomain-questions", type=args.positive, help="train each run on this many (default: as the grid says)")
    add("--profile", help="the profile whose in-domain training is the recipe (default: small)")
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
    args.add_edits(parser)
    args.add_overwrite(parser)
    flags = parser.parse_args()
    flags.save_dir = flags.save_dir or flags.pipeline or args.path("save/experiments")
    flags.data_dir = flags.data_dir or (None if flags.pipeline else args.path("datasets"))
    if flags.cluster and flags.gpus:
        parser.error("--gpus is for this machine; ask a cluster with --cluster-options gpus_per_node=1")
    if flags.cluster_options and not flags.cluster:
        parser.error("--cluster-options needs --cluster")
    flags.idea = [read_idea(words) for words in flags.idea]
    return flags


def log_what_next(quick: rq.Quick) -> None:
    """The lines that put each idea into a profile, and the typed command with more seeds and with more questions."""
    for name, idea in quick.typed.items():
        lines = [
            f"# delete the line of {flag}" if value is False else f"{flag} = {json.dumps(value, ensure_ascii=False)}"
            for flag, value in (quick.own_script_keys.get(name, {}) | idea).items()
            if flag != "seed"
        ]
        if lines:
            util.log.info("\n    ".join([f"To put `{name}` into a profile, set under [{quick.table_name}]:", *lines]))
    for wanted, flag, values in (
        ("seeds, which narrows the interval", "--seeds", [*quick.seeds, *(max(quick.seeds) + n for n in (1, 2, 3))]),
        ("questions, which is nearer the real training", "--indomain-questions", [3 * quick.recipe["train-questions"]]),
    ):
        replaced = ArgumentParser(add_help=False)
        replaced.add_argument(flag, nargs="+")
        command = ["sweep.py", *replaced.parse_known_args(sys.argv[1:])[1], flag, *values]
        util.log.info(f"To try it with more {wanted}:\n    {rq.spell(command)}")


def main() -> None:
    flags = parse_flags()
    is_quick = rq.Quick.runs(flags.grid)
    if not is_quick and (flags.idea or flags.indomain_questions or flags.profile):
        raise rq.UserError(f"--idea, --indomain-questions and --profile are for `quick`, and not for {flags.grid}.")
    if is_quick and flags.pipeline:
        raise rq.UserError(f"{flags.grid} trains its own runs, so it takes no --from. --profile names its recipe.")
    sweep = (rq.Quick if is_quick else rq.Sweep)(flags, args.parse)
    if flags.dry_run:
        return sweep.log_plan()
    sweep.run()
    sweep.log_results()
    sweep.check()
    if isinstance(sweep, rq.Quick) and flags.idea:
        log_what_next(sweep)


if __name__ == "__main__":
    util.run(main)
