"""Look at the data, and try all that the later steps will need.

    python steps/01_prepare.py --profile small --archive datasets_50k.tar.gz

A wrong offset, a misspelt model, a translator that refuses, a full disk or a broken GPU is far cheaper to find now than
after hours of training.
Cost: seconds, and the first time the model's download.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def check(pipeline: rq.Pipeline) -> None:
    pipeline.prepare_data()  # prepare.py unpacks any --archive, and audits the files
    rq.plan_steps(pipeline)  # every job of the profile, so that a mistake in the last one shows now
    if not pipeline.flags.dry_run:
        rq.check_machine(pipeline)


if __name__ == "__main__":
    launcher.main(__doc__, then=check)
