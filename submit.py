"""Check a leaderboard CSV before an upload is spent on it, and score it if the questions have labels.

    python submit.py save/baseline-01/test_baseline.csv
    python submit.py save/baseline-01/validation_baseline.csv --eval-dir datasets/oodomain_val

A file that passes goes into uploads.json beside it, with the run that made it. report.py lists them all.
"""

import os
from argparse import Namespace

import args
import util
from robustqa._parent import LAUNCHER
from robustqa.data.readers import read_datasets
from robustqa.errors import UserError
from robustqa.results import leaderboard, metrics, uploads


def record(flags: Namespace, submission: leaderboard.Submission, scores: metrics.Scores | None) -> None:
    folder = flags.save_dir or flags.csv.parent
    upload = uploads.describe(flags.csv, submission.answers, scores, flags.save_dir, flags.note)
    if maker := upload.maker:
        util.log.info(f"Made by {os.path.normpath(folder / maker.folder)}, with the {maker.decoder} decoder.")
    else:
        hint = "" if flags.save_dir else " If the file was moved, --save-dir says where to look."
        util.log.info(f"No evaluation in {folder} gave these answers, so their run is unknown.{hint}")
    uploads.record(folder, upload)
    util.log.info(f"Recorded in {folder / uploads.LEDGER}.")


def main() -> None:
    flags = args.submit(__doc__)
    if flags.save_dir and not flags.save_dir.is_dir():
        raise UserError(f"{flags.save_dir} is not a folder. Set --save-dir to the folder that holds your runs.")
    examples = read_datasets(flags.eval_dir, flags.eval_datasets, unique_ids=True, language=flags.language)
    submission = leaderboard.check_submission(flags.csv, examples)
    util.log.info(f"{flags.csv}: {len(submission.answers):,} rows, one for each question in {flags.eval_dir}.")
    for note in submission.notes:
        util.log.warning(note)

    scores = metrics.score(examples, submission.answers)
    if not LAUNCHER:  # a pipeline says so once, at its end
        uploads._log_rules(flags.csv, submission.answers, flags.save_dir)
    if not flags.no_ledger and flags.csv.is_file():  # a pipe cannot be uploaded
        try:
            record(flags, submission, scores)
        except UserError as error:
            util.log.warning(f"The file passed, but is not in the ledger: {error}")
    if scores is None:
        util.log.info("These questions have no labels, so only the leaderboard can score them.")
        return
    if scores.overall.count < len(examples):
        util.log.info(f"The scores cover the labelled questions: {scores.overall.count:,} of {len(examples):,}.")
    metrics.log_scores(scores)


if __name__ == "__main__":
    util.run(main)
