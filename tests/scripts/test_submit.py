import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import write_submission

from robustqa.data.records import Answer, Example
from robustqa.files.readers import read_datasets
from robustqa.files.writer import write_squad

ROOT = Path(__file__).parents[2]
NAMES = ["--eval-datasets", "towns,goods"]


def python(*argv, **env):
    command = [sys.executable, *map(str, argv)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True, check=True)


@pytest.fixture
def half_right(data, tmp_path):
    examples = read_datasets(data / "val", ["towns", "goods"])
    write_submission(tmp_path / "s.csv", {e.id: e.answers[0].text if e.dataset == "towns" else "in" for e in examples})
    return tmp_path / "s.csv"


@pytest.mark.parametrize("folder", ["val", "latest", "oodomain_test"])
def test_labels_decide_on_scoring_and_the_path_does_not(script, data, half_right, tmp_path, folder):
    shutil.copytree(data / "val", tmp_path / folder)
    done = script("submit.py", half_right, "--eval-dir", tmp_path / folder, *NAMES)
    assert [line for line in done.stdout.splitlines() if "Eval" in line] == ["Eval F1: 50.00, EM: 50.00"]
    assert not done.stderr


def test_without_labels_the_file_is_only_checked(script, data, tmp_path):
    write_submission(tmp_path / "s.csv", {e.id: "in" for e in read_datasets(data / "test", ["towns", "goods"])})
    out = script("submit.py", tmp_path / "s.csv", "--eval-dir", data / "test", *NAMES).stdout
    assert "14 rows" in out and "no labels" in out and "Eval" not in out


def test_a_spreadsheets_copy_scores_the_same(script, data, half_right):
    half_right.write_text(half_right.read_text().replace(",", ";"), encoding="utf-8-sig")
    done = script("submit.py", half_right, "--eval-dir", data / "val", *NAMES)
    assert "Eval F1: 50.00, EM: 50.00" in done.stdout and "needs commas" in done.stderr


def test_the_wrong_split_and_a_missing_file_are_refused(refusal, data, half_right):
    assert "another split" in refusal("submit.py", half_right, "--eval-dir", data / "test", *NAMES)
    assert "does not exist" in refusal("submit.py", half_right.with_name("x"), "--eval-dir", data / "val", *NAMES)


def test_a_name_that_lacks_its_split_or_its_number_gets_the_right_one(refusal, data, tmp_path):
    (tmp_path / "test_a.csv").touch()
    (tmp_path / "run-01").mkdir()
    questions = ["--eval-dir", data / "test", "--eval-datasets", "towns"]
    assert str(tmp_path / "test_a.csv") in refusal("submit.py", tmp_path / "a.csv", *questions)
    assert str(tmp_path / "run-01") in refusal("train.py", "--do-eval", "--save-dir", tmp_path / "run", *questions)
    assert "Set --eval-dir" in refusal("train.py", "--do-eval", "--eval-dir", tmp_path / "nowhere")


def test_a_locale_that_is_not_utf8_changes_nothing(tmp_path):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    text = "Łódź 東京"
    write_squad(
        tmp_path / "d", [Example("é", "Where?", text, (Answer(text, 0),)), Example("ü", "?", "", (Answer("é", 0),))]
    )
    path, answers = str(tmp_path / "s.csv"), {"é": text, "ü": ""}
    asked = f"[Example(id_, '', '') for id_ in {[*answers]!a}]"
    code = (
        f"from robustqa.results.leaderboard import *; write_answers(Path({path!a}), {asked}, {[*answers.values()]!a})"
    )
    python("-c", code, **locale)
    done = python("submit.py", path, "--eval-dir", tmp_path, "--eval-datasets", "d", **locale)
    assert "Eval F1: 50.00, EM: 50.00" in done.stdout and r"empty answer ('\xfc')" in done.stderr
    assert r"The first is '\xe9'" in python("prepare.py", tmp_path / "d", **locale).stderr


def test_checking_a_file_and_help_import_no_heavy_library(data, half_right):
    for argv in (["submit.py", half_right, "--eval-dir", data / "val", *NAMES], ["prepare.py", "--help"]):
        imported = {line.rpartition("|")[2].strip() for line in python("-X", "importtime", *argv).stderr.splitlines()}
        assert "util" in imported and not imported & {"torch", "transformers", "numpy"}
