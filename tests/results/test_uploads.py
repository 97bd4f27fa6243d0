import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from synthetic import answers, edit, evaluate, model, questions
from tiny import write_submission

from robustqa.files.writer import write_squad
from robustqa.results import uploads

DEV = questions(6, ["race"])


@pytest.fixture
def save(tmp_path):
    """`run` holds the evaluations of two systems, and the file of the older one."""
    write_squad(tmp_path / "race", DEV)
    save = tmp_path / "save"
    evaluate(save / "run", model("org/old", public_checkpoint="org/old"), DEV, answers(DEV, lambda at: True))
    evaluate(save / "run", model("org/new"), DEV, answers(DEV, lambda at: False), decoder="starter")
    write_submission(save / "run" / "s.csv", {item.id: item.answers[0].text for item in DEV})
    return save


@pytest.fixture
def submit(script, save):
    def run(*argv, csv=save / "run" / "s.csv", ok=True):
        return script("submit.py", csv, "--eval-dir", save.parent, "--eval-datasets", "race", *argv, ok=ok)

    return run


def test_the_answers_tell_which_system_made_the_file(submit, save):
    assert f"Made by {save / 'run'}, with the exact decoder." in submit().stdout
    (entry,) = uploads.read_ledger(save / "run")
    assert (entry.file, entry.rows, entry.f1, entry.maker.folder) == ("s.csv", 6, 100, ".")
    assert entry.maker.sources == ["org/old"] and entry.maker.public_checkpoint == "org/old"


def test_a_second_check_adds_only_its_note_and_a_new_file_adds_an_entry(submit, save):
    submit()
    (first,) = uploads.read_ledger(save / "run")
    submit("--note", "60.4 on the leaderboard")
    submit()
    write_submission(save / "run" / "s.csv", {item.id: item.context.split()[0] for item in DEV})
    submit()
    old, new = uploads.read_ledger(save / "run")
    assert old == replace(first, note="60.4 on the leaderboard", checked=old.checked)
    assert new.maker.decoder == "starter"

    write_submission(save / "run" / "s.csv", {item.id: item.answers[0].text for item in DEV})
    submit()
    earlier, latest = uploads.read_ledger(save / "run")
    assert earlier == new and latest == replace(old, checked=latest.checked) and latest.checked > new.checked


def test_a_moved_file_is_traced_through_save_dir_past_a_damaged_evaluation(submit, save, tmp_path):
    moved = shutil.move(save / "run" / "s.csv", tmp_path / "final.csv")
    edit(evaluate(save / "bad", model("x"), DEV, answers(DEV, bool)) / "questions.json", questions=None)
    assert "their run is unknown" in submit(csv=moved).stdout and uploads.read_ledger(tmp_path)[0].maker is None
    submit("--save-dir", save, csv=moved)
    assert [(entry.file, entry.maker.folder) for entry in uploads.read_ledger(save)] == [("../final.csv", "run")]
    assert "is not a folder" in submit("--save-dir", save / "typo", csv=moved, ok=False).stderr


def test_a_refused_file_and_no_ledger_record_nothing(submit, save):
    submit("--no-ledger")
    write_submission(save / "run" / "s.csv", {"race0": "x"})
    submit(ok=False)
    assert not list(save.rglob("*uploads*"))


@pytest.mark.parametrize("text", ["{", '{"format_version": 1, "uploads": [{}]}', '{"format_version": 2}'])
def test_a_damaged_or_newer_ledger_is_kept_and_the_check_passes(submit, save, text):
    (save / "run" / "uploads.json").write_text(text)
    done = submit()
    assert "not in the ledger" in done.stderr and "Eval F1: 100.00" in done.stdout
    assert (save / "run" / "uploads.json").read_text() == text


def test_a_read_only_folder_does_not_fail_the_check(submit, monkeypatch):
    def refuse(*_):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(uploads, "write_versioned", refuse)
    done = submit()
    assert "Read-only file system" in done.stderr and "Made by" in done.stdout and "Eval F1: 100.00" in done.stdout


def test_checks_at_the_same_time_lose_no_entry(submit, save):
    submit()
    (entry,) = uploads.read_ledger(save / "run")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: uploads.record(save, replace(entry, file=str(at))), range(8)))
    assert sorted(entry.file for entry in uploads.read_ledger(save)) == list("01234567")
