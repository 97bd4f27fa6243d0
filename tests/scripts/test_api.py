"""The public names: their page, and that they are all that our scripts need."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import robustqa as rq

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
# Ours are listed by name, so that a student's own files may import whatever they like.
SCRIPTS = [
    *("adapt", "args", "ask", "aug", "aug_context", "ensemble", "ensemble_weighted", "prepare", "report", "run"),
    *("shift", "export", "status", "submit", "sweep", "tapt", "train", "examples/adversarial", "examples/typos"),
]


def imports(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def test_the_page_has_each_name_once_and_each_loads():
    first_cells = re.findall(r"^\| (.*?) \|", PAGE.partition("## The public names")[2], re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(rq.__all__)
    assert all(getattr(rq, name) is not None for name in rq.__all__)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_imports_at_its_top_and_uses_only_public_names(name):
    tree = ast.parse((ROOT / f"{name}.py").read_bytes())
    for_types = [node for block in tree.body if isinstance(block, ast.If) for node in block.body]
    assert all(node in tree.body + for_types for node in imports(tree))
    assert {line for line in map(ast.unparse, imports(tree)) if "robustqa" in line} <= {"import robustqa as rq"}
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "rq"}
    assert used <= set(rq.__all__)


def test_the_page_s_script_runs(script, data, tiny_qa, tmp_path):
    (code,), (command,) = (re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL) for kind in ("python", "sh"))
    _, name, *arguments = shlex.split(command.replace("\\\n", ""))
    (tmp_path / name).write_text(code, encoding="utf-8")
    small = ["--train-dir", data / "train", "--val-dir", data / "val", "--train-datasets", "towns", "--max-steps", 1]
    result = script(tmp_path / name, *arguments, *small, "--model", tiny_qa, "--save-dir", tmp_path)
    assert "Eval F1:" in result.stdout
    before, after = (load_file(folder / "model.safetensors") for folder in (tiny_qa, tmp_path / "frozen-01/checkpoint"))
    changed = " ".join(key for key in before if not torch.equal(before[key], after[key]))
    assert "layer.1." in changed and "layer.0." not in changed and "embeddings" not in changed


@pytest.mark.parametrize(
    "command",
    [
        "train.py --do-eval --eval-dir absent",
        "train.py --do-eval --task ner --eval-dir absent",
        "adapt.py --model m --save-dir s --eval-dir absent",
        "ensemble.py --runs m --save-dir s --eval-dir absent",
        "ensemble_weighted.py --runs m --save-dir s --eval-dir absent",
        "ask.py Who? --model m --context-file absent",
        "tapt.py --corpus absent",
        "shift.py absent --out-dir s",
    ],
)
def test_missing_data_is_refused_before_torch_loads(command, tmp_path):
    name, *arguments = command.split()
    argv = [sys.executable, "-X", "importtime", ROOT / name, *arguments]
    lines = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path).stderr.splitlines()
    assert any(line.startswith("error: ") and "absent" in line for line in lines)
    assert not any(line.endswith(" torch") for line in lines)
