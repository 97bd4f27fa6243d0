import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import tiny

from robustqa.data.layout import SAMPLE

ROOT = Path(__file__).parents[2]
PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}


def test_the_benchmark_times_every_way_and_they_agree(tiny_qa, tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    for split in ("indomain_train", "indomain_val"):
        tiny.write_dataset(tmp_path / split / "squad", tiny.examples(40))
    flags = ["--data-dir", tmp_path, "--model", tiny_qa, "--device", "cpu", "--precision", "fp32"]
    flags += ["--scale", "0.01", "--rounds", "1"]
    result = subprocess.run([sys.executable, "benchmarks/compare.py", *flags], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if line.startswith("| ")]
    ways = [row[1] for row in rows]
    assert [ways.count(f"{way}, fp32") for way in ("the course's way", "stock Trainer", "robustqa")] == [4, 4, 4]
    peers = [f"{title}, fp32" for title, name in PEERS.items() if find_spec(name) and find_spec("onnxscript")]
    agreeing = [row[1] for row in rows if row[-1] == "16 of 16 |"]
    assert {"stock Trainer, fp32", "robustqa, fp32", *peers} <= set(agreeing)
    assert ways.count("robustqa") == 2  # features and decoding, which have no precision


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
