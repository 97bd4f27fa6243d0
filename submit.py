"""Check a leaderboard CSV before an upload is spent on it, and score it if the questions have labels.

    python submit.py save/baseline-01/test_baseline.csv
    python submit.py save/baseline-01/validation_baseline.csv --eval-dir datasets/oodomain_val

A file that passes goes into uploads.json beside it, with the run that made it. report.py lists them all.
"""

from argparse import Namespace

import args
import robustqa as rq
import util


def parse_flags() -> Namespace:
    parser = args.Parser(__doc__)
    parser.add_argument("csv", type=args.path, help="the file of answers to check, as --sub-file writes it")
    args.add_eval_data(parser.add_argument)
    args.add_reading(parser)
    add = parser.group("the ledger of uploads")
    add("--save-dir", type=args.path, help="look for the file's run anywhere in here, and keep the ledger here")
    add("--note", default="", help="words to keep with the entry, such as the leaderboard's score")
    add("--no-ledger", action="store_true", help="only check the file")
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    reading = args.settings(flags, rq.ReadSettings)
    examples = rq.read_datasets(flags.eval_dir, flags.eval_datasets, unique_ids=True, settings=reading)
    submission = rq.check_submission(flags.csv, examples)
    util.log.info(f"{flags.csv}: {len(submission.answers):,} rows, one for each question in {flags.eval_dir}.")
    for note in submission.notes:
        util.log.warning(note)

    scores = rq.score(examples, submission.answers)
    rq.trace_upload(flags.csv, submission.answers, scores, flags.save_dir, flags.note, ledger=not flags.no_ledger)
    if scores is None:
        util.log.info("These questions have no labels, so the file cannot be scored here.")
        return
    if scores.overall.count < len(examples):
        util.log.info(f"The scores cover the labelled questions: {scores.overall.count:,} of {len(examples):,}.")
    rq.log_scores(scores)


if __name__ == "__main__":
    util.run(main)
