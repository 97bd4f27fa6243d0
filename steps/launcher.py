"""What every step starts with: it makes the checkout importable, reads the flags and runs the step."""

import sys
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import args
import robustqa as rq
import util

log = util.log
Part = Callable[["rq.Pipeline"], None]


def main(description: str | None, jobs: Part | None = None, then: Part | None = None) -> None:
    """Run the jobs that `jobs` adds to the pipeline, and `then` whatever else the step does."""

    def run() -> None:
        flags = args.pipeline(description)
        if flags.print_profile:
            return print(
                rq.profile_text(flags.profile, flags.save_dir if "profile" not in flags.typed else None), end=""
            )
        rq.run_step(Path(sys.argv[0]), flags, args.parse, jobs, then)

    util.run(run)
