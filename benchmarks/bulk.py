"""Time ask.py on a file of questions beside train.py --do-eval on the same file. For Linux.

python benchmarks/bulk.py --file DATA/mrqa/SQuAD.jsonl.gz

Each passage is cut down to the words around its answer. That saves time, and makes the cost of each row weigh more.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from robustqa.files.readers import read_file

ROOT = Path(__file__).parent.parent


def write_questions(source: Path, count: int, characters: int, path: Path) -> int:
    examples = read_file(source)[:count]
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "question", "context"])
        for number, example in enumerate(examples):
            start = max(0, sum(start for start, _ in example.training_place) - characters // 2)
            table.writerow([number, example.question, example.context[start : start + characters]])
    return len(examples)


def measure(script: str, *flags: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of the whole command."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, ROOT / script, *map(str, flags)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {script} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--file", type=Path, required=True, help="labelled questions")
    parser.add_argument("--model", default="deepset/tinyroberta-squad2", help="a hub name, model folder or run")
    parser.add_argument("--questions", type=int, default=10_000, help="how many of the file's to take")
    parser.add_argument("--characters", type=int, default=120, help="of each passage")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROBUSTQA_CACHE"] = folder
        path, model = Path(folder, "questions.csv"), ["--model", flags.model]
        count = write_questions(flags.file, flags.questions, flags.characters, path)
        questions = ["--eval-dir", folder, "--eval-datasets", path.name]
        plain = measure("train.py", "--do-eval", *model, *questions, "--save-dir", folder, "--recompute-features")
        bulk = measure("ask.py", *model, "--questions", path, "--out-file", Path(folder, "answers.csv"))
    for name, (seconds, megabytes) in {"train.py --do-eval": plain, "ask.py --questions": bulk}.items():
        print(f"{name}: {count:,} questions in {seconds:.1f} s ({seconds / plain[0]:.2f}x), peak {megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
