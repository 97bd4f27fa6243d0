"""Fine-tune a second time, on the target-domain questions.

    python steps/05_finetune.py --save-dir save/small --reinit-layers 0 1 --num-epochs 3 6

This is the only stage that sees the target domains' labels. Each table under [finetune] in the profile's file is a
model, with its epochs, rate and re-initialised blocks. With the flags above, each is trained in all four combinations.
All of them are candidates for the ensembles, and the step ends with their table.
Each is trained by a command like this one, and scored as in step 3. After an edit to the code it is trained again.

    python train.py --do-train --model save/small/baseline-01 --train-dir save/small/data/eda --run-name eda

Cost: up to 13 minutes a run on 2 cores, and twice that for the larger model of `open`.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    tables = {}
    for name, table in pipeline.tables("finetune").items():
        passages = table.pop("each-dataset-with-passages", None)
        if passages is None:
            tables[name] = table
            continue
        # An expert trains on one dataset, and is scored on all of them like any other candidate.
        for short_name, dataset in pipeline.datasets_with(passages).items():
            tables[f"{name}-{short_name}"] = table | {
                "train-datasets": dataset,
                "val-datasets": pipeline.flags.datasets,
            }

    for name, table in pipeline.combinations(tables).items():
        pipeline.add(name, table, title=f"fine-tune {name}", candidate=True)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
