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
from robustqa.inference._bulk import check_out_file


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
    check_out_file(flags.out_file, inputs=[file for file in (flags.questions_file, flags.calibrate) if file])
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
    flags = args.ask(__doc__)
    if flags.questions_file:
        answer_file(flags)
    elif flags.questions:
        answer_questions(flags)
    else:
        load_reader(flags, flags.dataset)


if __name__ == "__main__":
    util.run(main)
