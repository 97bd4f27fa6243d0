"""What each part of the small profile's in-domain recipe is worth, and how soon it learns beside the course's way.

    python benchmarks/learning.py --data-dir DATA                      the ablation: every short training, and a table
    python benchmarks/learning.py --data-dir DATA recipe "no gaps"     some of them
    python benchmarks/learning.py --data-dir DATA course --figure learning.png --with-runs save/small/baseline-01

Each training takes one core. A finished one is not repeated, so two of these commands can share the work.
"""

import argparse
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib.pyplot as plt
import torch

import robustqa as rq
from robustqa.data.layout import COURSE_TARGETS, DEV, INDOMAIN_TRAIN, INDOMAIN_VAL, TRAIN
from robustqa.jobs.job import words
from robustqa.results import metrics
from robustqa.results.intervals import paired_gain
from robustqa.results.runs import manifest_if_readable
from robustqa.terminal import aligned

ROOT = Path(__file__).parent.parent
PROFILE = tomllib.loads((ROOT / "profiles" / "small.toml").read_text(encoding="utf-8"))
RECIPE = {flag: value for flag, value in PROFILE["baseline"]["baseline"].items() if flag != "script"}
RECIPE |= {"train-questions": 4000, "val-questions": 300, "num-epochs": 1, "batch-size": 8}

# False takes a flag away. Whole windows have twice the tokens of crops, so they get half of the questions.
ABLATION: dict[str, dict[str, Any]] = {
    "recipe": RECIPE,
    "whole windows": RECIPE | {"crop": False, "train-questions": 2000, "batch-size": 4},
    "no gaps": RECIPE | {"position-gap": 0},
    "one frozen block fewer": RECIPE | {"freeze-layers": RECIPE["freeze-layers"] - 1},
}
# train.py's defaults. Its rate is constant, so each evaluation on the way stands for a shorter training.
COURSE = {"train-questions": 4000, "max-steps": 160, "eval-every": 80, "val-datasets": ",".join(COURSE_TARGETS)}


def trained(name: str, flags: argparse.Namespace) -> Path:
    settings = COURSE if name == "course" else ABLATION[name]
    run = flags.save_dir / f"{name.replace(' ', '-')}-01"
    if manifest_if_readable(run).get("status") != "finished":
        settings = settings | {
            "train-dir": flags.data_dir / INDOMAIN_TRAIN,
            "train-datasets": flags.indomain_datasets,
            "val-dir": flags.data_dir / (DEV if name == "course" else INDOMAIN_VAL),
            "model": flags.model,
            "save-dir": flags.save_dir,
            "run-name": run.name.removesuffix("-01"),
        }
        command = [sys.executable, ROOT / "train.py", "--do-train", *words(settings)]
        subprocess.run(list(map(str, command)), check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return run


def marks(run: Path, questions: list[rq.Example]) -> list[float]:
    """The run's F1 on each question, from 0 to 100."""
    result = rq.Evaluator(rq.choose_hardware()).evaluate(rq.find_model(run), questions, run)
    pairs = zip(questions, result.predictions, strict=True)
    return [100 * metrics.marks(question, answer.text)[0] for question, answer in pairs]


def print_ablation(runs: dict[str, Path], dev: list[rq.Example], others: list[rq.Example]) -> None:
    """An in-domain run has not seen the target domains' training questions, so they count beside dev."""
    found = {name: marks(run, dev) + marks(run, others) for name, run in runs.items()}
    rows = [["Training", "Minutes", "In-domain F1", "Target F1", "Change"]]
    for name, f1s in found.items():
        results = manifest_if_readable(runs[name])["results"]
        figures = (results["seconds"] / 60, results["best_score"], fmean(f1s))
        change = paired_gain(f1s, found["recipe"], dev + others) if name != "recipe" and "recipe" in found else ""
        rows.append([name, *(f"{figure:.1f}" for figure in figures), change])
    print(*aligned(rows), sep="\n")


def draw(course: Path, runs: list[Path], dev: list[rq.Example], file: Path) -> None:
    results = manifest_if_readable(course)["results"]
    minutes_a_step = results["seconds"] / 60 / results["step"] / 2  # as if a second core had doubled its speed
    slow = [(point["step"] * minutes_a_step, point["val/F1"]) for point in results["validations"]]
    fast = [(manifest_if_readable(run)["results"]["seconds"] / 60, fmean(marks(run, dev))) for run in runs]

    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for label, points in {"The small profile": fast, "The course's way": slow}.items():
        print(label, [(round(minutes, 1), round(f1, 2)) for minutes, f1 in points])
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.set(xscale="log", xlabel="Minutes of in-domain training on 2 cores")
    axes.set(ylim=(0, 60), ylabel="Dev F1, before any fine-tune")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xticks([1, 2, 5, 10, 20, 50])
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ABLATION), help=f"of {', '.join(ABLATION)} and course")
    parser.add_argument("--data-dir", type=Path, default="datasets")
    parser.add_argument("--indomain-datasets", default="squad,nat_questions")
    parser.add_argument("--model", default=PROFILE["model"])
    parser.add_argument("--save-dir", type=Path, default="save/learning")
    parser.add_argument("--figure", type=Path, help="draw dev F1 against minutes, for the course's way and --with-runs")
    parser.add_argument("--with-runs", type=Path, nargs="+", default=[], help="baselines of small, trained on 2 cores")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    dev, others = (rq.read_datasets(flags.data_dir / split, COURSE_TARGETS) for split in (DEV, TRAIN))
    if runs := {name: trained(name, flags) for name in flags.names if name != "course"}:
        print_ablation(runs, dev, others)
    if "course" in flags.names:
        course = trained("course", flags)
        if flags.figure:
            draw(course, flags.with_runs, dev, flags.figure)


if __name__ == "__main__":
    main()
