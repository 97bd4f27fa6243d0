"""Get the in-domain model, and score it on the target domains.

It runs these commands, with the flags under [baseline] in the profile's file. --dry-run prints them in full.

    python train.py --do-train --train-dir datasets/indomain_train --run-name baseline --save-dir save/small
    python train.py --do-eval --eval-dir datasets/oodomain_val --save-dir save/small/baseline-01

Every later gain is measured from here. `small` and `full` train it on SQuAD, NewsQA and Natural Questions; the other
profiles take a public QA model, or your own run through --model. `small` trains on short crops of the passages, which
cost far less than whole ones.
Where it is trained, --reinit-layers, --num-epochs and --lr take several values each, as in step 5.
Cost: most of `small`'s time, and hours on a GPU for `full`. Without training, 3 minutes on 2 cores.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.combinations(pipeline.tables("baseline")).items():
        pipeline.add(name, table, candidate=True)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
