"""Get the in-domain model, and score it on the target domains.

Every later gain is measured from here. `small` and `full` train it on SQuAD, NewsQA and Natural Questions; the other
profiles take the public SQuAD DistilBERT, or your own run through --model. See [baseline] in the profile's file.
Where it is trained, --reinit-layers, --num-epochs and --lr take several values each, as in step 5.
Cost on 2 cores: 20 to 45 minutes for `small`, and 3 without training. For `full`, hours on a GPU.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.combinations(pipeline.tables("baseline")).items():
        pipeline.add(name, table, candidate=True)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
