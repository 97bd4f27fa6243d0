import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from robustqa import cli

ROOT = Path(__file__).parents[2]
SCRIPTS = {"adapt", "args", "ask", "aug", "aug_context", "ensemble", "ensemble_weighted", "prepare", "report", "run"}
SCRIPTS |= {"shift", "export", "status", "submit", "sweep", "tapt", "train", "util"}
STEPS = {"01_prepare", "02_augment", "03_baseline", "04_tapt", "05_finetune", "06_ensemble", "07_adapt", "08_submit"}
STEPS |= {"09_report"}


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def test_the_wheel_has_one_top_level_name_and_works_outside_the_checkout(tmp_path, tiny_qa):
    ignored = shutil.ignore_patterns(".*", "save", "datasets", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    assert python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source).returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    site = tmp_path / "site" / "robustqa"
    assert {path.name for path in site.parent.iterdir() if path.suffix != ".dist-info"} == {"robustqa"}
    assert {path.stem for path in (site / "scripts").glob("*.py")} >= SCRIPTS
    package = source / "robustqa"
    assert not [path for path in package.rglob("*") if not (site / path.relative_to(package)).exists()]

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site.parent)}}
    plan = python("-m", "robustqa", "run", "--profile", "demo", "--dry-run", **outside)
    assert plan.returncode == 0 and f"robustqa prepare {site / 'data' / 'sample'}" in plan.stdout, plan.stderr
    assert (
        "Oslo" in python("-m", "robustqa", "ask", "Where?", "--context", "Oslo", "--model", tiny_qa, **outside).stdout
    )


@pytest.mark.parametrize("command", [name for name in cli.commands() if name in SCRIPTS or name in STEPS])
def test_help_needs_no_torch(command):
    result = python("-X", "importtime", "-m", "robustqa", command, "--help", cwd=ROOT)
    assert result.returncode == 0 and "usage:" in result.stdout
    assert not [line for line in result.stderr.splitlines() if line.endswith((" torch", " transformers"))]


def test_an_unknown_command_gets_one_line():
    result = python("-m", "robustqa", "trian", cwd=ROOT)
    assert result.returncode == 1 and result.stderr.startswith("error: 'trian'") and result.stderr.count("\n") == 1
