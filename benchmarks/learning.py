"""Draw how soon the small profile's in-domain training learns, beside the course's way.

    python benchmarks/learning.py save/small/baseline-01 save/short/baseline-01 --data-dir DATA

Give it runs of that recipe which were trained on one core, with OMP_NUM_THREADS=1. It trains the course's way itself.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

import robustqa as rq
from robustqa.data.layout import COURSE_TARGETS, DEV, INDOMAIN_TRAIN
from robustqa.jobs.job import words
from robustqa.results.runs import manifest_if_readable

ROOT = Path(__file__).parent.parent
# train.py's defaults. Its rate is constant, so each evaluation on the way stands for a shorter training.
COURSE = {"train-questions": 4000, "max-steps": 160, "eval-every": 80, "val-datasets": ",".join(COURSE_TARGETS)}
Point = tuple[float, float]  # minutes of training, and dev F1


def course_points(flags: argparse.Namespace) -> list[Point]:
    run = flags.save_dir / "course-01"
    if manifest_if_readable(run).get("status") != "finished":
        settings = COURSE | {
            "train-dir": flags.data_dir / INDOMAIN_TRAIN,
            "train-datasets": flags.indomain_datasets,
            "val-dir": flags.data_dir / DEV,
            "save-dir": flags.save_dir,
            "run-name": "course",
        }
        command = [sys.executable, ROOT / "train.py", "--do-train", *words(settings)]
        subprocess.run(list(map(str, command)), check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    results = manifest_if_readable(run)["results"]
    minutes_a_step = results["seconds"] / 60 / results["step"]
    return [(point["step"] * minutes_a_step, point["val/F1"]) for point in results["validations"]]


def point_of(run: Path, dev: list[rq.Example]) -> Point:
    result = rq.Evaluator(rq.choose_hardware()).evaluate(rq.find_model(run), dev, run)
    assert result.scores
    return manifest_if_readable(run)["results"]["seconds"] / 60, result.scores.overall.f1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--data-dir", type=Path, default="datasets")
    parser.add_argument("--indomain-datasets", default="squad,nat_questions")
    parser.add_argument("--save-dir", type=Path, default="save/learning")
    parser.add_argument("--figure", type=Path, default="learning.png")
    flags = parser.parse_args()

    dev = rq.read_datasets(flags.data_dir / DEV, COURSE_TARGETS)
    lines = {"The small profile": [point_of(run, dev) for run in flags.runs], "The course's way": course_points(flags)}
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for label, points in lines.items():
        print(label, [(round(minutes, 1), round(f1, 2)) for minutes, f1 in points])
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.set(xscale="log", xlabel="Minutes of in-domain training on one core")
    axes.set(ylim=(0, 60), ylabel="Dev F1, before any fine-tune")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xticks([2, 5, 10, 20, 50, 100])
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(flags.figure, dpi=130)


if __name__ == "__main__":
    main()
