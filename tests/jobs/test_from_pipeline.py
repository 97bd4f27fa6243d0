"""sweep.py --from builds a grid on a pipeline's runs, with its settings."""

import shlex
import sys
from pathlib import Path

import sweeping
from runs import board, manifest

from robustqa.results.evaluation_files import parse_header

PROFILE = """
model = "unused"
[windows]
max-length = 96
overlap = 8
[augment.corpus]
script = "aug_context"
num-aug = 0
[baseline.baseline]
script = "train"
train-dir = "indomain_train"
val-dir = "indomain_val"
crop = [16]
eval-every = 1
[tapt.tapt]
script = "tapt"
model = "@baseline"
corpus = "@corpus"
[finetune.plain]
script = "train"
model = "@baseline"
answers = "all"
lr = 0.02
"""
GRID = """
include = '{experiments}/shared/report.toml'
cells.Baseline = {{script = "evaluate", model = "@in-domain run"}}
cells.same = {{script = "train", model = "@in-domain run"}}
cells.other = {{script = "train", model = "@tapt", lr = 0.01, answers = false}}
"""


def value(words, flag):
    return words[words.index(flag) + 1] if flag in words else None


def test_the_reports_grids_build_on_a_pipeline(pipeline, script, refusal, deep_base, tmp_path, monkeypatch):
    def planned(grid):
        lines = script("sweep.py", grid, "--from", "save", "--dry-run").stdout.splitlines()
        return [shlex.split(line) for line in lines if "--do-train" in line or "--corpus" in line]

    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text(PROFILE)
    assert "pipeline.json" in refusal("sweep.py", "table1", "--from", "save")
    pipeline("--profile", "mine.toml", "--model", deep_base, "--no-backtranslation", only="23")
    assert "04_tapt" in refusal("sweep.py", "table2", "--from", "save")
    pipeline(only="45")

    assert len(board(Path("save/baseline-01"))["dev/F1"]) > 1

    # A sweep does not start in steps/, as a step does.
    monkeypatch.delitem(sys.modules, "launcher")
    monkeypatch.setattr(sys, "path", [place for place in sys.path if Path(place).name != "steps"])

    # Only fine-tunes are left, and table1's on the original questions is the pipeline's own.
    for grid, model, count in (("table1", "baseline-01", 3), ("table2", "tapt-01", 4)):
        wanted = {"--model": str(Path("save", model)), "--lr": "0.02", "--answers": "all", "--max-length": "96"}
        assert [{flag: value(words, flag) for flag in wanted} for words in planned(grid)] == [wanted] * count
    in_domain = [words for words in planned("appendix_e") if "indomain_train" in value(words, "--train-dir")]
    assert [(value(words, "--crop"), value(words, "--reinit-layers")) for words in in_domain] == [
        ("16", blocks) for blocks in "123"
    ]

    Path("grid.toml").write_text(GRID.format(experiments=Path(__file__).parents[2] / "experiments"))
    launched = sweeping.in_process(script, monkeypatch)
    for save_dir, trainings in (([], 1), (["--save-dir", "elsewhere"], 2)):
        launched.clear()
        printed = script("sweep.py", "grid.toml", "--from", "save", *save_dir).stdout
        assert sum("--do-train" in words for words in launched) == trainings and "\nother  " in printed
        cells = sweeping.cells(Path(save_dir[-1] if save_dir else "save"), "grid")
        system = parse_header(cells["Baseline"]["evaluation"]).system
        assert Path(system.sources[0]["run"]).name == "baseline-01" and system.settings["windows"]["max_length"] == 96
        other = manifest(cells["other"]["folder"])
        assert Path(other["parent"]["run"]).name == "tapt-01" and "--answers" not in other["command"]
    assert pipeline(only="345")[0] == []
