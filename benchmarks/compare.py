"""Time robustqa beside other tools and beside its last release, and print one table of ratios.

    python benchmarks/compare.py --data-dir datasets --release ../robustqa-release --pipeline ../transformers-4

Each measurement has a process of its own, and they run one after another. Leave the machine otherwise idle.
The two sides of a row take turns, because a shared or throttled processor changes its speed from minute to minute.
A row whose other side is not installed, or not given, is marked as unmeasured.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import commands

from robustqa.errors import UserError

PUBLIC_MODEL = "distilbert/distilbert-base-uncased-distilled-squad"
RIVALS = {
    "course": "The course's way",
    "stock": "The stock `Trainer`",
    "peers.openvino": "OpenVINO",
    "peers.onnxruntime": "ONNX Runtime",
    "workloads.at_matmul_rate": "The matmul rate",
    "ours.predict": "Plain prediction",
    "pipeline": "The QA pipeline",
    "release": "The last release",
}


@dataclass(frozen=True)
class Row:
    title: str
    function: str  # of ours.py, or with no batches of commands.py
    rivals: list[str]  # keys of RIVALS; without --all, only the first
    target: str = ""  # without --all, only the rows that have one are timed
    batches: int | None = None  # to time
    data: str = "oodomain_test"
    precision: str | None = None  # in the place of --precision
    in_time: bool = False  # whether the ratio is of the times, and not of the speeds


ROWS = {
    "predict": Row("Predicting the test set", "predict", ["peers.openvino", "stock", "course"], "1.0", 8),
    "fp32": Row("Training on SQuAD", "train", ["stock"], "1.3", 4, "indomain_train", "fp32"),
    "tapt": Row("TAPT", "tapt", ["workloads.at_matmul_rate", "stock", "course"], "0.70", 24, "corpus"),
    "pcl": Row("PCL", "pcl", ["ours.predict"], "2.15", 16, in_time=True),
    "short": Row("`Reader`, a short question", "short_question", ["pipeline"], "2.5"),
    "long": Row("`Reader`, a long document", "long_document", ["pipeline"], "3.8"),
    "cold": Row("`ask.py` from a cold start", "cold_start", ["pipeline"], "1.0"),
    "demo": Row("The demo, outside training and prediction", "demo", ["release"], "0.5", in_time=True),
    "windows": Row("Windows for {questions:,} questions", "windows", ["release"], "0.5", in_time=True),
    "onnx": Row("Predicting the test set", "predict", ["peers.onnxruntime"], batches=6, precision="fp32"),
    "squad": Row("Training on SQuAD", "train", ["course", "stock"], batches=6, data="indomain_train"),
    "ood": Row("Training on the target domains", "train", ["course", "stock"], batches=6, data="oodomain_train"),
    "features": Row("Windows for SQuAD dev", "features", ["course"], batches=0, data="indomain_val"),
    "decode": Row("Decoding the test set", "decode", ["course"], batches=0),
}


def call(name: str, *arguments: Any) -> Any:
    module, function = name.split(".")
    importlib.import_module("transformers").logging.disable_progress_bar()
    return getattr(importlib.import_module(module), function)(*arguments)


def apart(name: str, *arguments: Any) -> Any:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["transformers.trainer", "robustqa.training.qa"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(call, name, *arguments).result()


def time_commands(row: Row, flags: argparse.Namespace) -> Iterator[list[str]]:
    """The cells of a row whose sides are whole programs, each with libraries of its own."""
    (rival,), measure = row.rivals, getattr(commands, row.function)
    title = row.title.format(questions=commands.question_count(flags))
    if not getattr(flags, rival):
        yield [title, RIVALS[rival], f"Unmeasured: give --{rival}", row.target, "", ""]
        return
    rounds = 1 if rival == "release" else flags.rounds  # these take minutes, so their noise is small
    turns = [[measure(flags, folder) for folder in (None, getattr(flags, rival))] for _ in range(rounds)]
    ours, theirs = map(min, zip(*turns, strict=True))
    yield [title, RIVALS[rival], ratio(row, ours, theirs), row.target, f"{ours:.3g} s", f"{theirs:.3g} s"]


def time_functions(row: Row, flags: argparse.Namespace) -> Iterator[list[str]]:
    """The cells for each rival of a row whose sides get the same batches, after a warm-up."""
    from workloads import TARGETS, Workload

    assert row.batches is not None
    batches = max(1, round(row.batches * flags.scale * (1 if flags.device == "cpu" else 8)))
    folder, names = flags.data_dir / row.data, ["squad"] if row.data.startswith("indomain") else TARGETS
    if row.data == "corpus":
        folder, names = Path.cwd(), ["corpus.txt"]
        commands.run("aug_context.py", "--train-dir", flags.data_dir / "oodomain_train", "--out-file", "corpus.txt")
    work = Workload(flags.model, flags.device, batches, folder, names, flags.test_run, row.precision or flags.precision)
    title = f"{row.title} in {work.precision}" if row.batches else row.title

    sides = {"ours": (f"ours.{row.function}", work)}
    for rival in row.rivals if flags.all else row.rivals[:1]:
        if rival.startswith("peers."):
            if flags.device != "cpu" or not (find_spec(rival.removeprefix("peers.")) and find_spec("onnxscript")):
                yield [title, RIVALS[rival], "Unmeasured: it needs a CPU and the extra `peers`", row.target, "", ""]
                continue
            apart("peers.export", work)
        name = rival if "." in rival else f"{rival}.{row.function}"
        sides[rival] = name, replace(work, precision="fp32") if rival == "course" else work
    if len(sides) == 1:
        return
    turns = [[apart(*side) for side in sides.values()] for _ in range(flags.rounds)]
    ours, *others = (max(tries, key=lambda result: result.speed) for tries in zip(*turns, strict=True))
    for rival, theirs in zip(list(sides)[1:], others, strict=True):
        figures = [
            f"{one.speed:,.0f} tokens/s" + f", {one.peak_mb:,.0f} MB" * bool(one.peak_mb) for one in (ours, theirs)
        ]
        if ours.answers and theirs.answers:
            same = sum(one == other for one, other in zip(ours.answers, theirs.answers, strict=True))
            figures[1] += f", the same best positions in {same} of {len(ours.answers)}"
        target = row.target if rival == row.rivals[0] else ""
        yield [title, RIVALS[rival], ratio(row, 1 / ours.speed, 1 / theirs.speed), target, *figures]


def ratio(row: Row, our_time: float, their_time: float) -> str:
    return f"{our_time / their_time:.2f} of its time" if row.in_time else f"{their_time / our_time:.2f} of its speed"


def compare(flags: argparse.Namespace) -> None:
    import torch

    from robustqa.models.hardware import choose_hardware
    from robustqa.results.evaluations import saved_evaluations

    hardware = choose_hardware(flags.device, flags.precision)
    flags.device, flags.precision = hardware.device.type, hardware.precision
    if run := flags.test_run:
        tests = [place for place, header in saved_evaluations(run).items() if header["split"] == "test"]
        if not tests:
            raise UserError(f"{run} has not answered the test set.")
        flags.test_run = tests[0]
    print(f"{hardware}, {torch.get_num_threads()} threads\n")
    print("| Work | Against | Ratio | Target | Ours | Theirs |\n|---|---|--:|--:|--:|--:|")
    for key in flags.rows or [key for key, row in ROWS.items() if row.target or flags.all]:
        for cells in (time_commands if ROWS[key].batches is None else time_functions)(ROWS[key], flags):
            print(f"| {' | '.join(cells)} |", flush=True)


def existing(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=existing, default="datasets", help="data in the course's layout")
    parser.add_argument("--model", default=PUBLIC_MODEL, help="a hub name, or a model folder's absolute path")
    parser.add_argument("--release", type=existing, help="a checkout of the last release")
    parser.add_argument("--pipeline", type=existing, help="a folder with transformers 4.57, from pip install --target")
    parser.add_argument("--test-run", type=existing, help="a run whose test logits to decode, instead of random ones")
    parser.add_argument("--device", choices=["auto", "cuda", "mps", "cpu"], default="auto", help="where to compute")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto", help="of the products")
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="the work to time (default: all that has a target)")
    parser.add_argument("--all", action="store_true", help="add the course's way, and all other rivals and rows")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of work that is timed")
    parser.add_argument("--rounds", type=int, default=2, help="turns for each side, of which its fastest counts")
    flags = parser.parse_args()
    # The stock Trainer crashes if the working directory holds a folder named datasets.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(ROBUSTQA_CACHE=folder, TRANSFORMERS_VERBOSITY="error", USE_HUB_KERNELS="NO")
        try:
            compare(flags)
        except UserError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
