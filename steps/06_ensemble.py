"""Combine the baseline and the fine-tunes, by vote and by weighted logits.

Models that were trained differently make different mistakes. A table under [ensemble] in the profile's file combines
all the candidates, unless it names its own `runs`.
Each table is a command like one of these:

    python ensemble.py --runs save/small/baseline-01 save/small/eda-01 --save-dir save/small/vote
    python ensemble_weighted.py --runs save/small/baseline-01 save/small/eda-01 --save-dir save/small/weighted

Cost: seconds, because the members' dev logits are saved.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.tables("ensemble").items():
        table.setdefault("runs", [f"@{candidate}" for candidate in pipeline.candidates])
        weighs_on_dev = table.get("script") == "ensemble_weighted" and "weights" not in table
        pipeline.add(name, table, title=f"{name} *" if weighs_on_dev else name)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
