"""Go on pretraining on the target domains' text.

It runs this command with the flags under [tapt] in the profile's file, and scores the run as step 3 does.

    python tapt.py --model save/small/baseline-01 --corpus save/small/data/corpus.txt --save-dir save/small

Masked language modelling teaches the encoder their vocabulary and style without a label. `full` starts from plain
DistilBERT and then repeats the in-domain training (the report's variant 2). `small`, `demo` and `cpu` start from the
baseline and put its QA head back (variant 1), which needs no second in-domain training.
--reinit-layers, --num-epochs and --lr are for the in-domain training, and step 5 builds on the best combination. In
variant 1, which has no such training, the epochs and the rate are those of the masked language modelling.
Cost: minutes on 2 cores for variant 1. Variant 2 also takes the baseline's time again.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.combinations(pipeline.tables("tapt")).items():
        pipeline.add(name, table)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
