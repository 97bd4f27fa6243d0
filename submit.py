"""Check a leaderboard CSV before an upload is spent on it, and score it if the questions have labels.

    python submit.py save/baseline-01/test_baseline.csv
    python submit.py save/baseline-01/validation_baseline.csv --eval-dir datasets/oodomain_val

A file that passes goes into uploads.json beside it, with the run that made it. report.py lists them all.
"""

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.submit(__doc__)
    reading = args.settings(flags, rq.ReadSettings)
    examples = rq.read_datasets(flags.eval_dir, flags.eval_datasets, unique_ids=True, settings=reading)
    submission = rq.check_submission(flags.csv, examples)
    util.log.info(f"{flags.csv}: {len(submission.answers):,} rows, one for each question in {flags.eval_dir}.")
    for note in submission.notes:
        util.log.warning(note)

    scores = rq.score(rq.mark_familiar(examples, flags.eval_dir, reading), submission.answers)
    rq.trace_upload(flags.csv, submission.answers, scores, flags.save_dir, flags.note, ledger=not flags.no_ledger)
    if scores is None:
        util.log.info("These questions have no labels, so the file cannot be scored here.")
        return
    if scores.overall.count < len(examples):
        util.log.info(f"The scores cover the labelled questions: {scores.overall.count:,} of {len(examples):,}.")
    rq.log_scores(scores)


if __name__ == "__main__":
    util.run(main)
