"""The folder of the final system changes as a whole or not at all, so its two CSVs are always one system's.

Its jobs, for dev and for the test set, write into a hidden folder beside it. When both have ended, their files move in.
After a failure the hidden folder stays, and the same jobs go on from what it holds.
"""

import shutil
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from robustqa import outputs
from robustqa.jobs import ledger
from robustqa.jobs.commands import Command
from robustqa.jobs.job import Job
from robustqa.jobs.ledger import Product
from robustqa.results.evaluations import EVALUATION_VERSION, EVALUATIONS, HEADER, saved_evaluations
from robustqa.results.leaderboard import WRITER
from robustqa.storage import write_versioned

Launcher = Callable[[Job, Command, Command], None]  # it takes the command to show, and the one to run
_SAVED_WORK = (EVALUATIONS, "members")  # a script looks here for logits that it has computed before


def make_together(
    jobs: Sequence[Job], products: Mapping[Job, Product], save_dir: Path, launcher: Launcher
) -> dict[Job, Product]:
    """Run the job that owns the folder, and then those that write into it."""
    folder = products[jobs[0]].path
    draft = folder.with_name(f".next-{folder.name}-{jobs[0].key}")
    csvs = [folder / f"{split}_{job.flags['sub-file']}" for job in jobs for split in ("validation", "test")]
    outputs.check(csvs, WRITER)
    for part in _SAVED_WORK:
        if (folder / part).is_dir():
            shutil.copytree(folder / part, draft / part, dirs_exist_ok=True)

    for job in jobs:
        command = ledger.command_of(job, products, save_dir)
        drafting = [draft if flag == "--save-dir" else word for flag, word in pairwise(["", *command])]
        launcher(job, command, drafting)
        # An evaluation records the command that made it, and the ledger finds it by that.
        for evaluation, header in saved_evaluations(draft).items():
            if header["command"] == [*map(str, drafting)]:
                write_versioned(evaluation / HEADER, EVALUATION_VERSION, header | {"command": [*map(str, command)]})
    _move_in(draft, folder)

    made: dict[Job, Product] = {}
    for job in jobs:
        made[job] = ledger.make(job, {**products, **made}, save_dir, lambda command: None)
    return made


def _move_in(draft: Path, folder: Path) -> None:
    for log in draft.glob("log_*.txt"):
        log.write_bytes(log.read_bytes().replace(draft.name.encode(), folder.name.encode()))
    files = [path for path in draft.rglob("*") if path.is_file() and path.name != outputs.RECORD]
    moves = {folder / path.relative_to(draft): path for path in files}
    outputs.claim({target: path for target, path in moves.items() if path.suffix == ".csv"}, WRITER)
    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    # What makes a system the folder's own goes last, in one moment: its evaluations' headers and its CSVs.
    for target in sorted(moves, key=lambda target: (target.suffix == ".csv", target.name == HEADER)):
        target.parent.mkdir(parents=True, exist_ok=True)
        moves[target].replace(target)
    for other in folder.parent.glob(f".next-{folder.name}-????????"):
        shutil.rmtree(other)
