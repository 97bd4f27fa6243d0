"""Time robustqa beside the course's way, the stock Trainer and any peers that are installed, and print a table.

    python benchmarks/compare.py --data-dir datasets

Each measurement has a process of its own, and they run one after another. Leave the machine otherwise idle.
The ways take turns, because a shared or throttled processor changes its speed from minute to minute.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa.cli import scripts_folder
from robustqa.errors import UserError

PUBLIC_MODEL = "distilbert/distilbert-base-uncased-distilled-squad"

# Each row's title, the contenders' function, batches to time, and passes through the linear layers per token.
ROWS = {
    "squad": ("Training on SQuAD", "train", 6, 3),
    "ood": ("Training on the out-of-domain sets", "train", 6, 3),
    "predict": ("Predicting the test set", "predict", 6, 1),
    "pcl": ("Adapting to the test set", "predict", 16, 1),
    "tapt": ("TAPT", "tapt", 24, 3),
    "features": ("Features for SQuAD dev", "features", 0, 0),
    "decode": ("Decoding the test set", "decode", 0, 0),
}
WAYS = {"course": "the course's way", "stock": "stock Trainer", "ours": "robustqa"}


def call(name: str, *arguments: Any) -> Any:
    module, function = name.split(".")
    importlib.import_module("transformers").logging.disable_progress_bar()
    return getattr(importlib.import_module(module), function)(*arguments)


def apart(name: str, *arguments: Any) -> Any:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["transformers.trainer", "robustqa.training.qa"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(call, name, *arguments).result()


def seconds_to_run(script: str, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, scripts_folder() / script, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def contenders(key: str, device: str, precision: str) -> list[tuple[str, str, str, int]]:
    """Each way of doing a row's work: its label, function, precision and passes through the linear layers."""
    import peers

    _, function, _, passes = ROWS[key]
    if key == "pcl":
        return [("robustqa, plain", "ours.predict", precision, 1), ("robustqa, PCL", "ours.pcl", precision, 2)]
    ways = [(WAYS["course"], f"course.{function}", "fp32", passes)]
    for kind in dict.fromkeys(["fp32", precision] if key == "predict" else [precision]):
        if passes:
            ways.append((WAYS["stock"], f"stock.{function}", kind, passes))
        if key == "predict" and device == "cpu":
            ways += [(label, f"peers.{name}", kind, passes) for label, name in peers.installed(kind).items()]
        ways.append((WAYS["ours"], f"ours.{function}", kind, passes))
    return ways


def compare(flags: argparse.Namespace, folder: str) -> None:
    from transformers import AutoConfig
    from workloads import TARGETS, Workload

    from robustqa.models.hardware import choose_hardware
    from robustqa.results.evaluations import saved_evaluations

    hardware, data = choose_hardware(flags.device, flags.precision), flags.data_dir
    device, config = hardware.device.type, AutoConfig.from_pretrained(flags.model)
    squad_dev = data / "mrqa" / "SQuAD.jsonl.gz"
    sources = {
        "squad": (data / "indomain_train", ["squad"]),
        "ood": (data / "oodomain_train", TARGETS),
        "tapt": (Path(folder), ["corpus.txt"]),
        "features": (squad_dev.parent, [squad_dev.name]) if squad_dev.exists() else (data / "indomain_val", ["squad"]),
    }
    saved = saved_evaluations(flags.test_run) if flags.test_run else {}
    evaluation = next((place for place, header in saved.items() if header["split"] == "test"), None)
    if flags.test_run and not evaluation:
        raise UserError(f"{flags.test_run} has not answered the test set.")
    if "tapt" in flags.rows:
        seconds_to_run("aug_context.py", "--train-dir", data / "oodomain_train", "--out-file", f"{folder}/corpus.txt")
    flops = 2 * 12 * config.hidden_size**2 * config.num_hidden_layers  # of a token's pass through the linear layers
    blank = Workload(flags.model, device, 0, data, [])
    rates = {kind: apart("workloads.matmul_rate", blank, kind) for kind in dict.fromkeys(["fp32", hardware.precision])}
    in_words = " and ".join(f"{rate / 1e9:,.0f} in {kind}" for kind, rate in rates.items())
    print(f"{hardware}, {os.cpu_count()} cores. GFLOP/s in matmul: {in_words}\n")
    print("| Work | Way | Speed | Tokens a second | Peak MB | Share of the matmul rate | Same best positions |")
    print("|---|---|--:|--:|--:|--:|--:|")

    for key in flags.rows:
        title, _, batches, _ = ROWS[key]
        batches = max(1, round(batches * flags.scale * (1 if device == "cpu" else 8)))
        place, names = sources.get(key, (data / "oodomain_test", TARGETS))
        work = Workload(flags.model, device, batches, place, names, evaluation)
        ways = contenders(key, device, hardware.precision)
        if any(name.startswith("peers.") for _, name, _, _ in ways):
            apart("peers.export", work)
        turn = [(name, replace(work, precision=kind)) for _, name, kind, _ in ways]
        rounds = [[apart(name, its_work) for name, its_work in turn] for _ in range(flags.rounds)]
        results = [min(tries, key=lambda result: result.seconds) for tries in zip(*rounds, strict=True)]
        for (label, name, kind, passes), result in zip(ways, results, strict=True):
            first, speed = results[0], result.tokens / result.seconds
            ratio = f"{first.seconds / result.seconds:.2f}x"
            if name == "ours.pcl":
                ratio = f"{result.seconds / first.seconds:.2f} times as long"
            share = f"{passes * flops * speed / rates[kind]:.0%}" if passes else ""
            label += f", {kind}" if passes else ""
            pairs = list(zip(first.answers, result.answers, strict=True)) if result.answers else []
            same = f"{sum(theirs == ours for theirs, ours in pairs)} of {len(pairs)}" if pairs else ""
            cells = [title * (result is first), label, ratio, f"{speed:,.0f}", f"{result.peak_mb:,.0f}", share, same]
            print(f"| {' | '.join(cells)} |", flush=True)

    print(f"\ntrain.py --help: {seconds_to_run('train.py', '--help'):.2f} s")
    print(f"submit.py on the test set: {time_submit(data / 'oodomain_test', TARGETS, Path(folder, 'a.csv')):.2f} s")


def time_submit(test: Path, names: list[str], csv: Path) -> float:
    from robustqa.files.readers import read_datasets
    from robustqa.results.leaderboard import write_submission

    write_submission(csv, {example.id: example.context[:20] for example in read_datasets(test, names)})
    return seconds_to_run("submit.py", csv, "--eval-dir", test)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=absolute, default="datasets", help="data in the course's layout")
    parser.add_argument("--model", default=PUBLIC_MODEL, help="a hub name, or a model folder's absolute path")
    parser.add_argument("--test-run", type=absolute, help="a run whose test logits to decode, instead of random ones")
    parser.add_argument("--device", choices=["auto", "cuda", "mps", "cpu"], default="auto", help="where to compute")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto", help="of the products")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="the work to time")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of batches timed")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each way, of which its fastest counts")
    flags = parser.parse_args()
    # The stock Trainer crashes if the working directory holds a folder named datasets.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(ROBUSTQA_CACHE=folder, TRANSFORMERS_VERBOSITY="error", USE_HUB_KERNELS="NO")
        try:
            compare(flags, folder)
        except UserError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
