"""Adapt the best model at test time, with PCL.

It learns from the unlabelled questions while it answers them, so its result is transductive, and it stays out of the
final ensemble unless step 8 names it. The test set gets this pass in `demo`, and otherwise with --adapt-test.
It runs this command, with the flags under [adapt] in the profile's file:

    python adapt.py --method pcl --model save/small/eda-01 --eval-dir datasets/oodomain_val --save-dir save/small/pcl

Cost: 3 to 6 minutes on 2 cores; up to 50 more for the test set.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.tables("adapt").items():
        if table.pop("only-if-asked", False) and not pipeline.flags.adapt_test:
            continue
        if pipeline.flags.adapt_test:
            table["answer-test"] = True
        title = name
        if "model" not in table:
            (best,) = pipeline.best(1)
            table["model"], title = f"@{best}", f"{name.upper()} on {best} *"
        pipeline.add(name, table, title)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
