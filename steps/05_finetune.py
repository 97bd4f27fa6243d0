"""Fine-tune a second time, on the target-domain questions.

This is the only stage that sees the target domains' labels. Each table under [finetune] in the profile's file is a
model, with its epochs, rate and re-initialised blocks. All of them are candidates for the ensembles.
Cost: 7 to 13 minutes a run on 2 cores; for `best`, under 30 in all.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.tables("finetune").items():
        passages = table.pop("each-dataset-with-passages", None)
        if passages is None:
            pipeline.add(name, table, title=f"fine-tune {name}", candidate=True)
            continue
        # An expert trains on one dataset, and is scored on all of them like any other candidate.
        for short_name, dataset in pipeline.datasets_with(passages).items():
            expert = table | {"train-datasets": dataset, "val-datasets": pipeline.flags.datasets}
            pipeline.add(f"{name}-{short_name}", expert, title=f"fine-tune {name}-{short_name}", candidate=True)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
