import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import tiny

from robustqa.data.layout import SAMPLE
from robustqa.storage import write_versioned

ROOT = Path(__file__).parents[2]


def test_the_benchmark_times_every_way_and_they_agree(tiny_qa, tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    for split in ("indomain_train", "indomain_val"):
        tiny.write_dataset(tmp_path / split / "squad", tiny.examples(40))
    flags = ["--data-dir", tmp_path, "--model", tiny_qa, "--device", "cpu", "--precision", "fp32", "--release", ROOT]
    flags += ["--scale", "0.001", "--rounds", "1", "--all"]
    flags += ["--rows", "predict", "tapt", "pcl", "squad", "features", "decode", "windows", "cold"]
    result = subprocess.run([sys.executable, "benchmarks/compare.py", *flags], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if line.startswith("| ")][1:]
    ratios = [float(row[2].split()[0]) for row in rows if row[4].strip(" |")]
    assert len(rows) == 13 and len(ratios) == 11 + bool(find_spec("openvino")) and max(ratios) > 0
    assert all(row[-1].endswith("16 of 16 |") for row in rows[1:3])


def test_the_demos_work_is_the_sum_of_what_its_folder_records(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    records = {
        "run/manifest.json": {"results": {"seconds": 8}},
        "soup/manifest.json": {},
        "run/a/evaluation.json": {"notes": {"seconds": 1.5}},
        "copy/a/evaluation.json": {"notes": {"seconds": 1.5}},
        "vote/a/evaluation.json": {"notes": {}},
    }
    for name, record in records.items():
        write_versioned(tmp_path / name, 1, record)
    assert import_module("commands").recorded_seconds(tmp_path) == 9.5


def test_the_bulk_benchmark_runs_both_commands(script, data, tiny_qa, monkeypatch):
    monkeypatch.setenv("ROBUSTQA_CACHE", "")  # so that it is put back afterwards
    printed = script("benchmarks/bulk.py", "--model", tiny_qa, "--file", data / "train" / "towns").stdout
    assert printed.count("24 questions in") == 2


def test_the_adaptation_benchmark_times_every_method(script, data, tiny_qa):
    lines = script(
        "benchmarks/adaptation.py", "--model", tiny_qa, "--file", data / "train" / "towns"
    ).stdout.splitlines()
    methods = [line[:20].strip() for line in lines if "tokens a second" in line]
    assert methods == ["none", "tent", "tent --dropout 0.1", "eata", "pcl", "oil"]
