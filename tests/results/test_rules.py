"""Which of the course's rules a system touches, and where that is said."""

import json
import shutil

import pytest
import tiny
from runs import training

from robustqa.files.readers import read_datasets
from robustqa.files.writer import write_squad
from robustqa.results import course_rules, evaluations

NOTICE = "A course may not allow"


@pytest.fixture
def answer(script, data, tmp_path):
    """Runs a script on questions that have a name of the course's, and gives its notices."""
    for split in ("val", "test"):
        (tmp_path / split).mkdir()
        shutil.copy(data / split / "towns", tmp_path / split / "race")

    def run(*command, split="test"):
        output = script(*command, "--eval-dir", tmp_path / split, "--eval-datasets", "race").stdout
        return [line for line in output.splitlines() if NOTICE in line]

    return run


def test_a_lineage_is_known_to_its_descendants_after_its_runs_are_gone(script, answer, data, tiny_qa, tmp_path):
    save, made = tmp_path / "save", {"augmentation": {"method": "backtranslation", "num_aug": 1}}
    write_squad(tmp_path / "bt" / "towns", tiny.examples(4), made)
    translated = ["--train-dir", tmp_path / "bt", "--train-datasets", "towns"]
    script("train.py", *training(data, tiny.save_model(tmp_path / "bert", "bert"), save, *translated))
    script("train.py", *training(data, save / "run-01", save, "--max-steps", "1"))
    shutil.rmtree(save / "run-01")

    adapt = ["adapt.py", "--model", tiny_qa, "--save-dir", save / "pcl"]
    assert answer(*adapt, split="val") == [] and "test set's inputs" in answer(*adapt)[0]
    vote = ["ensemble.py", "--runs", save / "run-02", save / "pcl", "--save-dir", save / "vote", "--sub-file", "a.csv"]
    (line,) = answer(*vote)
    assert all(words in line for words in ("DistilBERT (bert)", "a translation model", "test set's inputs"))
    assert "checkpoint" not in line and answer("submit.py", save / "vote" / "test_a.csv", "--no-ledger") == [line]

    script("report.py", "--save-dir", save)
    assert "vote,bert,no,back translation,test-time adaptation" in (save / "report/tables/rules.csv").read_text()
    assert "What each system" in (save / "report" / "index.html").read_text()


def test_no_notice_on_other_data_or_within_a_pipeline(script, answer, data, tmp_path, monkeypatch):
    command = [
        "train.py",
        "--do-eval",
        "--model",
        tiny.save_model(tmp_path / "m", "bert"),
        "--save-dir",
        tmp_path / "s",
    ]
    assert NOTICE not in script(*command, "--eval-dir", data / "test", "--eval-datasets", "towns").stdout
    assert len(answer(*command)) == 1
    monkeypatch.setattr(evaluations, "LAUNCHER", 1)
    assert not answer(*command)
    sample = read_datasets(course_rules.SAMPLE / "oodomain_val", ["race"])
    assert not course_rules.is_course_data(example.key for example in sample)


def test_records_without_rules_are_followed_through_their_runs(tmp_path):
    manifests = {
        "first": {
            "data_commands": [["aug_context.py", "--train-dir=d/oodomain_test"]],
            "parent": {"name": "o/roberta"},
        },
        "second": {
            "data_commands": [["aug.py", "--method", "backtranslation"]],
            "parent": {"name": "first", "run": str(tmp_path / "first")},
        },
    }
    for name, content in manifests.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "manifest.json").write_text(json.dumps({"format_version": 1, **content}))
    sources = [{"name": "second", "run": str(tmp_path / "second")}]
    system = {"sources": sources, "public_checkpoint": "o/squad", "transductive": False}
    assert course_rules.of_system(system, "test").keys() == course_rules.RULES.keys()
