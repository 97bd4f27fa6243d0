"""Run every numbered step in order, from the data to a checked leaderboard CSV.

    robustqa run --profile demo     the built-in sample, in minutes
    robustqa run --profile small    the report's recipe at laptop size, from plain DistilBERT as the course requires
    robustqa run --profile full     the same at the report's size; it needs a GPU
    robustqa run --profile best     the highest score, on a laptop, from the public SQuAD DistilBERT
    robustqa run --profile cpu      the report's stages without the in-domain training, from the same

A finished step is skipped and an interrupted one resumes, so it is always right to run the same command again.
"""

import sys

import args
import util


def main() -> None:
    args.pipeline(__doc__)

    from robustqa.cli import steps
    from robustqa.pipeline.ledger import launch

    for step in steps():
        launch([f"steps/{step.name}", *sys.argv[1:]])


if __name__ == "__main__":
    util.run(main)
