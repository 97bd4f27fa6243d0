"""Answer dev and test with the final ensemble, and check both CSVs.

The table under [submit] in the profile's file takes the `members` best candidates on dev, or all of them, or the `runs`
that it names. `full` votes over all three models, as the report does.
Cost: 8 to 23 minutes on 2 cores for a member that reads the whole test set.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.tables("submit").items():
        title = name
        if "members" in table:
            members = pipeline.best(table.pop("members"))
            table["runs"] = [f"@{member}" for member in members]
            chosen_on_dev = " *" if len(members) < len(pipeline.candidates) else ""
            title = f"{name}: {' + '.join(members)}{chosen_on_dev}"
        elif "model" not in table:
            table.setdefault("runs", [f"@{candidate}" for candidate in pipeline.candidates])
        pipeline.add(name, table | {"answer-test": True}, title)


def check(pipeline: rq.Pipeline) -> None:
    for name in pipeline.tables("submit"):
        for csv, questions in pipeline.leaderboard_files(name).items():
            pipeline.run(["submit.py", csv, *questions])


if __name__ == "__main__":
    launcher.main(__doc__, jobs, then=check)
