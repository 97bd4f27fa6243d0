"""Look at the data, and try all that the later steps will need.

A wrong offset, a misspelt model, a translator that refuses, a full disk or a broken GPU is far cheaper to find now than
after hours of training.
Cost: seconds, and the first time the model's download.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def check(pipeline: rq.Pipeline) -> None:
    rq.plan_steps(pipeline)  # every job of the profile, so that a mistake in the last one shows now
    pipeline.run(["prepare.py", pipeline.data_dir])
    if not pipeline.flags.dry_run:
        rq.check_machine(pipeline)


if __name__ == "__main__":
    launcher.main(__doc__, then=check)
