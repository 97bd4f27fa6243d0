"""Ask a trained model about a passage of any length.

    python ask.py "Who keeps the lighthouse?" --model save/eda-01 --context "Ines keeps the lighthouse."
    python ask.py "Who?" "Where?" --model save/eda-01 --context-file story.txt --top-k 3 --json

Offsets count characters from 0, and the end is exclusive.
"""

import json
import sys
from contextlib import redirect_stdout

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.ask(__doc__)

    if flags.context is not None:
        context = flags.context
    elif str(flags.context_file) == "-":
        context = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    else:
        context = rq.read_text(flags.context_file)

    with redirect_stdout(sys.stderr):  # standard output is for the answers alone
        reader = rq.Reader(flags.model, device=flags.device, precision=flags.precision, **args.decoding_changes(flags))
    answers = reader.answer_all([(question, context) for question in flags.questions], flags.top_k)
    for question, found in zip(flags.questions, answers, strict=True):
        if flags.json:
            print(json.dumps({"question": question, "answers": [answer.record() for answer in found]}))
            continue
        print(question)
        for answer in found:
            print(f"  {answer.probability:6.1%}  [{answer.start}, {answer.end})  {' '.join(answer.text.split())}")


if __name__ == "__main__":
    util.run(main)
