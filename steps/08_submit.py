"""Answer dev and test with the final system, and check both CSVs.

    python steps/08_submit.py --save-dir save/small                              as the profile says
    python steps/08_submit.py --save-dir save/small --ensemble weighted          all candidates' logits
    python steps/08_submit.py --save-dir save/small --add-runs save/mine-01 pcl  with more members
    python steps/08_submit.py --save-dir save/small --members pcl                step 7's system alone
    python steps/08_submit.py --save-dir save/small --members "TAPT + eda"       a sweep's cell, with all its seeds

The table under [submit] in the profile's file takes the `members` best candidates on dev, or all of them, or the `runs`
that it names, or the one of its `best-of` with the highest dev F1. `full` votes over three models, as the report does.
It runs ensemble.py or ensemble_weighted.py on dev and on the test set, into SAVE_DIR/final, and then submit.py.
Cost: 5 to 23 minutes on 2 cores for a member that reads the whole test set, once.
"""

from __future__ import annotations

from typing import Any

import launcher

import robustqa as rq

# The table that each --ensemble puts in the place of the profile's.
ENSEMBLES: dict[str, dict[str, Any]] = {
    "vote": {"script": "ensemble"},
    "weighted": {"script": "ensemble_weighted"},
    "per-dataset": {"script": "ensemble_weighted", "per-dataset": True, "val-dir": "oodomain_val"},
    "single": {"script": "ensemble"},  # a vote of one gives that member's answers
}


def choose_members(pipeline: rq.Pipeline, table: dict[str, Any]) -> tuple[list[str], str]:
    """The members, each as a folder or the "@NAME" of a job, and the reason for them."""
    flags = pipeline.flags
    # Two trainings that have kept the same weights count once, unless the table has a weight for each.
    candidates = pipeline.candidates if "weights" in table else pipeline.distinct(pipeline.candidates)
    named, added = pipeline.distinct(pipeline.bring_in(flags.members)), pipeline.bring_in(flags.add_runs)
    pool = list(dict.fromkeys([*(named or candidates), *added]))
    if flags.ensemble == "single" and len(pool) > 1:
        return [f"@{pipeline.best(1, pool)[0]}"], f"the best of {len(pool)} by dev F1"
    if named:
        runs, reason = [f"@{name}" for name in named], "what --members names"
    elif "best-of" in table and not flags.ensemble:
        rivals = pipeline.bring_in(table["best-of"])
        runs, reason = [f"@{pipeline.best(1, rivals)[0]}"], f"the best of {len(rivals)} by dev F1"
    elif "members" in table and flags.ensemble in (None, "vote"):
        runs = [f"@{name}" for name in pipeline.best(table["members"])]
        reason = f"the best {len(runs)} of {len(candidates)} by dev F1"
        reason = reason if len(runs) < len(candidates) else "all the candidates"
    elif "runs" in table and flags.ensemble != "single":
        runs, reason = table["runs"] if isinstance(table["runs"], list) else [table["runs"]], "the profile's `runs`"
    else:
        runs, reason = [f"@{name}" for name in candidates], "all the candidates"
    more = [f"@{name}" for name in added if f"@{name}" not in runs]
    return runs + more, f"what --add-runs names, and {reason}" if more else reason


def kind_of(table: dict[str, Any]) -> str:
    if table.get("per-dataset"):
        return "a choice for each dataset among"
    return "a weighted mean of" if "weighted" in str(table.get("script")) else "a vote of"


def jobs(pipeline: rq.Pipeline) -> None:
    flags, tables = pipeline.flags, pipeline.tables("submit")
    for name, table in tables.items():
        if "model" in table and not (flags.ensemble or flags.members or flags.add_runs):
            pipeline.add(name, table | {"answer-test": True})
            continue
        runs, reason = choose_members(pipeline, table)
        count = len(pipeline.meant(runs))  # a sweep's cell brings all its seeds
        if flags.ensemble or "model" in table or (flags.members and len(runs) == 1):
            table = dict(ENSEMBLES[flags.ensemble if flags.ensemble and count > 1 else "vote"])
        table = {key: value for key, value in table.items() if key not in ("members", "best-of")}

        members = " + ".join(str(run).removeprefix("@") for run in runs)
        system = f"{kind_of(table)} {members}" if count > 1 else f"{members} alone"
        system += ", with all seeds" if count > len(runs) else ""
        asker = f"--ensemble {flags.ensemble}" if flags.ensemble else "the profile"
        why = f"That is {reason}." if flags.members else f"That is {reason}, as {asker} says."
        pipeline.reasons[name] = f"Chosen: {system}. {why}"
        weighs = "weighted" in str(table.get("script"))
        title = f"{name}: {'weighted, ' if weighs else ''}{members if len(runs) <= 3 else f'{len(runs)} members'}"
        on_dev = "dev F1" in reason or (weighs and "weights" not in table)
        pipeline.add(name, table | {"runs": runs, "answer-test": True}, f"{title} *" if on_dev else title)

    # Where the test set has labels, it also scores the best model from before the fine-tune and the best from after.
    stages = [pipeline.rows_of("baseline"), pipeline.rows_of("finetune")]
    if tables:
        pipeline.score_test_set([*(pipeline.best(1, rows)[0] for rows in stages if rows), *tables])


def check(pipeline: rq.Pipeline) -> None:
    for name in pipeline.tables("submit"):
        for csv, questions in pipeline.leaderboard_files(name).items():
            pipeline.run(["submit.py", csv, *questions], lines=1)
        if not pipeline.flags.dry_run:
            pipeline.log_choice(name)
    if not pipeline.flags.dry_run and not pipeline.flags.all_steps:  # robustqa run leaves these to step 9
        for name in pipeline.tables("submit"):
            pipeline.log_rules(name)
        pipeline.log_test_scores()


if __name__ == "__main__":
    launcher.main(__doc__, jobs, then=check)
