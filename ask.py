"""Ask a trained model or an ensemble about a passage of any length, or have it answer a whole file of questions.

    python ask.py "Who keeps the lighthouse?" --model save/eda-01 --context "Ines keeps the lighthouse."
    python ask.py "Who?" "Where?" --model save/eda-01 --context-file story.txt --top-k 3 --json
    python ask.py --model save/cpu/final --questions questions.csv --documents leases --out-file answers.csv
    python ask.py --model save/eda-01 --calibrate labelled.csv

Offsets count characters from 0, and the end is exclusive. After an interruption, the same command goes on with a file.
"""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout

import args
import robustqa as rq
import util


def parse_flags() -> Namespace:
    parser = args.Parser(__doc__)
    add = parser.group()
    add("--model", required=True, help="a run, an ensemble's folder, a pipeline's folder, a model folder or a hub name")
    add("--dataset", help="for an ensemble chosen per dataset: whose members answer (default: the file's, or all)")
    add(
        "--calibrate",
        type=args.path,
        metavar="FILE",
        help="fit the threshold and the confidence on these labelled questions",
    )
    add = parser.group("about one passage")
    add("questions", nargs="*", metavar="QUESTION", help="one or more")
    add("--context", help="the passage")
    add("--context-file", type=args.path, help="a text file that holds it, or - for standard input")
    add("--top-k", type=args.positive, default=1, help="answers to give to each question")
    add("--json", action="store_true", help="print a JSON object for each question")
    add = parser.group("in bulk")
    add("--questions", dest="questions_file", type=args.path, metavar="FILE", help="questions with their passages")
    add("--out-file", type=args.path, help="where to write them with their answers: a .csv or a .jsonl file")
    args.add_reading(parser)
    args.add_answers(parser)
    add = parser.group("hardware")
    args.add_device(add)
    args.add_precision(add)
    args.add_overwrite(parser)
    flags = parser.parse_args()
    passages = [value for value in (flags.context, flags.context_file) if value is not None]
    if flags.questions_file and (flags.questions or passages or flags.json or flags.top_k > 1):
        parser.error("--questions gives one answer a row: leave out QUESTION, --context, --top-k and --json")
    if bool(flags.questions_file) != bool(flags.out_file):
        parser.error("--questions and --out-file need each other")
    if not (flags.questions or flags.questions_file or flags.calibrate):
        parser.error("nothing to do: give a QUESTION, or a file of them with --questions")
    if len(passages) != bool(flags.questions):
        parser.error("a QUESTION goes with one passage, from --context or from --context-file")
    return flags


def load_reader(flags: Namespace, dataset: str | None) -> rq.Reader:
    """The system, after any fit that --calibrate asks for."""
    labelled, file = [], flags.calibrate
    if file:
        reading = args.settings(flags, rq.ReadSettings)
        labelled = rq.read_datasets(file.parent, [file.name], unique_ids=True, settings=reading)
    settings = args.given(flags, "device", "precision") | args.decoding_changes(flags)
    reader = rq.Reader(flags.model, dataset=dataset or (labelled[0].dataset if labelled else None), **settings)
    if labelled:
        reader.calibrate(labelled)
    util.log.info(reader.about_confidence)
    return reader


def answer_file(flags: Namespace) -> None:
    rq.check_out_file(flags.out_file, inputs=[file for file in (flags.questions_file, flags.calibrate) if file])
    rows = rq.read_rows(flags.questions_file, args.settings(flags, rq.ReadSettings))
    first_question, _ = rows[0]
    answers = load_reader(flags, flags.dataset or first_question.dataset).write_answers(rows, flags.out_file)
    empty = sum(not answer.text for answer in answers)
    util.log.info(f"Wrote {flags.out_file}: {len(answers):,} questions, {empty:,} of them with no answer.")


def answer_questions(flags: Namespace) -> None:
    with redirect_stdout(sys.stderr):  # standard output is for the answers alone
        context = rq.read_text(flags.context_file) if flags.context is None else flags.context
        reader = load_reader(flags, flags.dataset)
    answers = reader.answer_all([(question, context) for question in flags.questions], flags.top_k)
    for question, found in zip(flags.questions, answers, strict=True):
        if flags.json:
            print(json.dumps({"question": question, "answers": [answer.record() for answer in found]}))
            continue
        print(question)
        for answer in found:
            text = " ".join(answer.text.split()) or "(no answer)"
            print(f"  {answer.probability:6.1%}  [{answer.start}, {answer.end})  {text}")
        if found[0].confidence is not None:
            print(f"  Confidence in the best answer: {found[0].confidence:.0%}")


def main() -> None:
    flags = parse_flags()
    if flags.questions_file:
        answer_file(flags)
    elif flags.questions:
        answer_questions(flags)
    else:
        load_reader(flags, flags.dataset)


if __name__ == "__main__":
    util.run(main)
