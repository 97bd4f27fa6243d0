"""The measurements that need a whole program. Each gives the seconds of this checkout, or of the `other` side.

That is a folder which goes first on Python's path: the last release, or an older transformers with its QA pipeline.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from robustqa.errors import UserError

ROOT = Path(__file__).resolve().parent.parent
QUESTION = "Who keeps the lighthouse?"
PASSAGE = "Ines keeps the lighthouse on the northern cape, and her brother mends the nets in the old port of Tavira."


def run(script: str | Path, *arguments: object, first: Path | None = None) -> tuple[float, str]:
    """The script's seconds and its output. It starts with an empty cache, and with compiled modules as a user has."""
    path = os.pathsep.join(filter(None, [str(first or ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": path, "ROBUSTQA_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
        command, start = [sys.executable, str(ROOT / script), *map(str, arguments)], time.perf_counter()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise UserError(f"{script} failed: {''.join(done.stderr.splitlines()[-1:])}")
    return seconds, done.stdout


def _ask(flags: Namespace, other: Path | None, question: str, passage: str, times: float) -> tuple[float, str]:
    Path("passage.txt").write_text(passage, encoding="utf-8")
    way = "pipeline" if other else "reader"
    return run("benchmarks/programs.py", way, flags.model, question, "passage.txt", round(times), first=other)


def short_question(flags: Namespace, other: Path | None) -> float:
    return float(_ask(flags, other, QUESTION, PASSAGE, 1 + 50 * flags.scale)[1].split()[-1])


def long_document(flags: Namespace, other: Path | None) -> float:
    """The first 40,000 characters of the test set's passages."""
    from robustqa.files.readers import read_datasets

    examples = read_datasets(flags.data_dir / "oodomain_test", ["race", "duorc"])
    document = "\n\n".join(dict.fromkeys(example.context for example in examples))[: round(40_000 * flags.scale)]
    return float(_ask(flags, other, examples[0].question, document, 1)[1].split()[-1])


def cold_start(flags: Namespace, other: Path | None) -> float:
    if other:
        return _ask(flags, other, QUESTION, PASSAGE, 0)[0]
    return run("ask.py", QUESTION, "--context", PASSAGE, "--model", flags.model)[0]


def demo(flags: Namespace, other: Path | None) -> float:
    save_dir = Path(tempfile.mkdtemp(dir=Path.cwd()))
    seconds, _ = run((other or ROOT) / "run.py", "--profile", "demo", "--save-dir", save_dir, first=other)
    return seconds - recorded_seconds(save_dir)


def recorded_seconds(save_dir: Path) -> float:
    """Those of the folder's training steps, predictions and adaptations. An evaluation's copies count once."""
    records = [json.loads(path.read_bytes()).get("results") for path in save_dir.rglob("manifest.json")]
    records += [json.loads(path.read_bytes()).get("notes") for path in save_dir.rglob("evaluation.json")]
    return sum({record.get("seconds", 0) for record in records if record})


def question_count(flags: Namespace) -> int:
    return max(1, round(150_000 * flags.scale))


def windows(flags: Namespace, other: Path | None) -> float:
    """In processor time, on the training files' questions, repeated as often as it takes."""
    from scaling import build

    if not (path := Path("questions.json")).exists():
        build(flags.data_dir, question_count(flags), path)
    return float(run("benchmarks/programs.py", "windows", flags.model, path, first=other)[1].split()[-1])
