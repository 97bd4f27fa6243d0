"""Run every numbered step in order, from the data to a checked CSV of answers.

    robustqa run --profile demo     the built-in sample, in minutes
    robustqa run --profile small    the recipe for a laptop, from plain DistilBERT as the course requires
    robustqa run --profile full     the report's recipe at its own size; it needs a GPU
    robustqa run --profile cpu      the report's stages without the in-domain training, from the public SQuAD DistilBERT
    robustqa run --profile best     the best recipe that we know for that model
    robustqa run --profile compact  one model that costs as little, and scores higher
    robustqa run --profile open     the highest score, from a larger public model; also for a domain of your own
    robustqa run --profile FILE     your edited copy of one of those, which are in profiles/

A finished step is skipped and an interrupted one resumes, so it is always right to run the same command again.
The save folder holds the flags and the profile, so `robustqa run --save-dir FOLDER` is enough for that.
After an edit to the code, the jobs that ran it run again. In-domain trainings are kept unless --rerun names them.
"""

import sys
from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    return args.pipeline(__doc__, argv)


def main() -> None:
    flags = parse_flags()
    if flags.print_profile:
        return print(rq.profile_text(flags.profile, flags.save_dir if "profile" not in flags.typed else None), end="")
    flags.all_steps = True
    with rq.alone_in(rq.Pipeline(flags, args.parse)):  # from the first step to the last, so no other can slip between
        for step in rq.steps():
            rq.launch([f"steps/{step.name}", *sys.argv[1:], "--all-steps"])


if __name__ == "__main__":
    util.run(main)
