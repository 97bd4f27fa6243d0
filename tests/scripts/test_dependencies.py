"""What pyproject.toml declares is what the code needs. `make test-lowest` and `make test-colab` try the ranges."""

import ast
import runpy
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DECLARED = [*map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["onnx"])]


def allows(name, version, platform="linux"):
    applying = [item for item in DECLARED if not item.marker or item.marker.evaluate({"sys_platform": platform})]
    ranges = [item.specifier for item in applying if canonicalize_name(item.name) == canonicalize_name(name)]
    return all(version in each for each in ranges)


def pins(text):
    return dict(line.split("==") for line in text.splitlines() if not line.startswith("#"))


def test_every_library_that_is_imported_is_declared():
    files = [*ROOT.glob("*.py"), *ROOT.glob("steps/*.py"), *ROOT.glob("robustqa/**/*.py")]
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    ours = {"robustqa", *(file.stem for file in files if "robustqa" not in file.relative_to(ROOT).parts)}
    declared = {canonicalize_name(item.name) for item in DECLARED}
    others = {name for name in imported - ours - sys.stdlib_module_names if canonicalize_name(name) not in declared}
    owners = metadata.packages_distributions() if others else {}
    assert {name for name in others if declared.isdisjoint(map(canonicalize_name, owners.get(name, ())))} == set()


@pytest.mark.parametrize("file", ["requirements.txt", "tools/colab_versions.txt"])
def test_the_tested_versions_and_colabs_are_allowed(file):
    assert [name for name, version in pins((ROOT / file).read_text()).items() if not allows(name, version)] == []


def test_every_range_has_a_floor_that_make_test_lowest_installs(capsys):
    runpy.run_path(str(ROOT / "tools" / "lowest_versions.py"))
    floors = pins(capsys.readouterr().out)
    assert floors.keys() == {item.name for item in DECLARED} - {"wn"}  # wn has one version only
    assert all(allows(name, version) for name, version in floors.items())


def test_versions_that_are_known_to_fail_are_not_allowed():
    assert not allows("onnxscript", "0.5.0") and not allows("nltk", "3.9.0")
    assert allows("torch", "2.11.0") and not allows("torch", "2.12.1", "darwin") and allows("torch", "2.13.0", "darwin")
