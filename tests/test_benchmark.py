import shutil
import subprocess
import sys
from pathlib import Path

import tiny

from robustqa.pipeline.profiles import SAMPLE

ROOT = Path(__file__).parent.parent


def test_the_benchmark_times_every_way_and_they_agree(tiny_qa, tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    for split in ("indomain_train", "indomain_val"):
        tiny.write_dataset(tmp_path / split / "squad", tiny.examples(40))
    flags = ["--data-dir", tmp_path, "--model", tiny_qa, "--device", "cpu", "--scale", "0.01", "--rounds", "1"]
    result = subprocess.run([sys.executable, "benchmarks/compare.py", *flags], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if line.startswith("| ")]
    ways = [row[1] for row in rows]
    assert (ways.count("the course's way"), ways.count("stock Trainer"), ways.count("robustqa")) == (6, 4, 6)
    assert [row[-1] for row in rows].count("16 of 16 |") >= 3


def test_the_adaptation_benchmark_times_every_method(script, data, tiny_qa):
    lines = script(
        "benchmarks/adaptation.py", "--model", tiny_qa, "--file", data / "train" / "towns"
    ).stdout.splitlines()
    ratios = {line.split()[0]: float(line.split()[-4]) for line in lines}
    assert list(ratios) == ["none", "tent", "eata", "pcl", "oil"] and ratios["oil"] > ratios["none"] == 1
