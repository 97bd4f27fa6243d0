"""prepare.py: the audit, archives and splitting."""

import io
import json
import re
import tarfile
import zipfile
from dataclasses import replace

import pytest
import tiny

from robustqa.data.records import Answer
from robustqa.errors import UserError
from robustqa.files.archives import is_archive, unpack
from robustqa.files.readers import read_datasets
from robustqa.files.splitting import TARGET_SPLITS
from robustqa.files.writer import write_squad

GOOD = json.dumps({"id": "a", "question": "Who?", "context": "Ines", "answer": "Ines"}).encode()
COURSE = {"datasets/oodomain_train/race": GOOD, "datasets/oodomain_val/race": GOOD}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def make_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def make_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


both_kinds = pytest.mark.parametrize("pack", [make_tar, make_zip])


def test_the_audit_counts_faults_and_overlap_and_writes_nothing(script, tmp_path):
    first, second, third = tiny.examples(3)
    stale = replace(second, id=first.id, answers=(replace(second.answers[0], start=0),))
    write_squad(tmp_path / "oodomain_train/d", [first, stale, replace(third, answers=(Answer("Atlantis", 0),))])
    write_squad(tmp_path / "oodomain_val/d", [first, replace(second, question="Who?", answers=None)])
    for name in ("oodomain_val/README.md", "LICENSE", "tags.conll", "notes.txt", "oodomain_val/.DS_Store"):
        (tmp_path / name).write_text("Oslo B-LOC\n")
    before = contents(tmp_path)
    done = script("prepare.py", tmp_path)
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "oodomain_train/d 3 3 3 11 15 4 1 1 1 1 0" in rows
    assert re.search("oodomain_val/d: 1 of 2 .* 2 of 2 .* oodomain_train/d", done.stdout)
    assert "oodomain_val/README.md, LICENSE, notes.txt, tags.conll" in done.stdout
    assert done.stderr.count("\n") == 2 and re.search("'Atlantis'.*'towns2'", done.stderr)
    assert "--empty-is-unanswerable" in done.stderr
    assert "d 2 1 2" in " ".join(script("prepare.py", tmp_path / "oodomain_val/d").stdout.split())
    assert contents(tmp_path) == before


def test_a_broken_file_is_fatal_only_in_a_split_folder(script, refusal, tmp_path):
    write_squad(tmp_path / "oodomain_val/good", tiny.examples(1))
    (tmp_path / "cut.json").write_bytes(GOOD[:20])
    assert "cut.json, line 1" in script("prepare.py", tmp_path).stderr
    (tmp_path / "cut.json").rename(tmp_path / "oodomain_val/cut.json")
    assert "cut.json, line 1" in refusal("prepare.py", tmp_path)


def test_a_split_folder_may_hold_no_file_whose_answers_are_all_missing(refusal, tmp_path):
    write_squad(tmp_path / "oodomain_train/d", [replace(tiny.examples(1)[0], answers=(Answer("Atlantis", 0),))])
    assert "Atlantis" in refusal("prepare.py", tmp_path)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "does not exist"),
        (["."], "holds no question files"),
        (["--split"], "needs the file"),
        (["d", "--name", "x"], "need --split"),
    ],
)
def test_mistaken_commands_get_one_line(refusal, tmp_path, monkeypatch, argv, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("prepare.py", *argv)


@both_kinds
def test_the_courses_archive_is_unpacked_and_audited_any_number_of_times(script, tmp_path, pack):
    litter = {"datasets/README.md": b"theirs", "datasets/oodomain_val/._race": b"\0", "__MACOSX/oodomain_val/x": b"\0"}
    archive = pack(tmp_path / "archive", COURSE | litter)
    (tmp_path / "D").mkdir()
    (tmp_path / "D/README.md").write_bytes(b"mine")
    for _ in range(2):
        assert "oodomain_val/race" in script("prepare.py", archive, "--data-dir", tmp_path / "D").stdout
        assert contents(tmp_path / "D") == {
            "README.md": b"mine",
            "oodomain_train/race": GOOD,
            "oodomain_val/race": GOOD,
        }


@both_kinds
def test_two_files_for_one_place_are_refused(refusal, tmp_path, pack):
    archive = pack(tmp_path / "a", COURSE | {"old/oodomain_val/race": b"other"})
    assert "oodomain_val/race" in refusal("prepare.py", archive, "--data-dir", tmp_path / "D")
    assert list(contents(tmp_path)) == ["a"]


def test_any_other_archive_keeps_its_layout(script, tmp_path):
    script("prepare.py", make_zip(tmp_path / "a.zip", {"mine/d.json": GOOD}), "--data-dir", tmp_path / "D")
    assert contents(tmp_path / "D") == {"mine/d.json": GOOD}


@pytest.mark.parametrize("mine", ["oodomain_val/race", "oodomain_val/race.json", "oodomain_val"])
def test_a_users_file_is_neither_replaced_nor_hidden(refusal, tmp_path, mine):
    (tmp_path / "D" / mine).parent.mkdir(parents=True)
    (tmp_path / "D" / mine).write_bytes(b"mine")
    assert str(tmp_path / "D" / mine) in refusal(
        "prepare.py", make_tar(tmp_path / "a", COURSE), "--data-dir", tmp_path / "D"
    )
    assert contents(tmp_path / "D") == {mine: b"mine"}


def test_overwrite_replaces_a_file_in_the_way(script, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTQA_OVERWRITE", "0")  # so that the flag does not outlast this test
    (tmp_path / "D/oodomain_val").mkdir(parents=True)
    (tmp_path / "D/oodomain_val/race").write_bytes(b"mine")
    script("prepare.py", make_tar(tmp_path / "a", COURSE), "--data-dir", tmp_path / "D", "--overwrite")
    assert contents(tmp_path / "D") == {"oodomain_train/race": GOOD, "oodomain_val/race": GOOD}


@both_kinds
@pytest.mark.parametrize("name", ["../../../out", "a/../../../../out", "..\\..\\..\\out", "{}/out", "C:out"])
def test_nothing_is_written_outside_the_folder(refusal, tmp_path, pack, name):
    archive = pack(tmp_path / "a", COURSE | {name.format(tmp_path): GOOD})
    assert "out'" in refusal("prepare.py", archive, "--data-dir", tmp_path / "D")
    assert list(contents(tmp_path)) == ["a"]


def test_links_are_not_followed(refusal, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    with tarfile.open(tmp_path / "a", "w") as archive:
        link = tarfile.TarInfo("oodomain_val")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "elsewhere")
        archive.addfile(link)
    assert "'oodomain_val'" in refusal("prepare.py", tmp_path / "a", "--data-dir", tmp_path / "D")
    (tmp_path / "D/oodomain_val").symlink_to(tmp_path / "elsewhere")
    assert str(tmp_path / "D/oodomain_val") in refusal(
        "prepare.py", make_tar(tmp_path / "a", COURSE), "--data-dir", tmp_path / "D"
    )
    assert list(contents(tmp_path)) == ["a"]


@both_kinds
@pytest.mark.parametrize(
    ("limit", "value"), [("archives.MAX_ENTRIES", 1), ("archives.MAX_BYTES", len(GOOD)), ("text.MAX_FILE_BYTES", 10)]
)
def test_an_archive_past_a_limit_is_refused(refusal, tmp_path, monkeypatch, pack, limit, value):
    monkeypatch.setattr(f"robustqa.files.{limit}", value)
    assert "the limit" in refusal("prepare.py", pack(tmp_path / "a", COURSE), "--data-dir", tmp_path / "D")
    assert list(contents(tmp_path)) == ["a"]


@both_kinds
def test_an_archive_cut_or_damaged_anywhere_gives_its_files_or_nothing(tmp_path, pack):
    whole = pack(tmp_path / "a", COURSE).read_bytes()
    for place in range(0, len(whole), 5):
        for kind, tail in (("cut", b""), ("flipped", bytes([whole[place] ^ 255]) + whole[place + 1 :])):
            (tmp_path / "a").write_bytes(whole[:place] + tail)
            folder = tmp_path / f"{kind}{place}"
            try:
                if is_archive(tmp_path / "a"):
                    unpack(tmp_path / "a", folder)
                    assert kind == "flipped" and set(contents(folder).values()) == {GOOD}
            except UserError:
                assert not contents(folder)


def test_an_office_file_is_not_unpacked(refusal, tmp_path):
    assert "CSV" in refusal("prepare.py", make_zip(tmp_path / "d.xlsx", {"[Content_Types].xml": b""}))


@pytest.fixture
def split(script, tmp_path):
    def run(examples, *flags, folder="D"):
        write_squad(tmp_path / "mine.json", examples)
        script("prepare.py", tmp_path / "mine.json", "--split", "--data-dir", tmp_path / folder, *flags)
        return [read_datasets(tmp_path / folder / name, ["mine"], unique_ids=True) for name in TARGET_SPLITS]

    return run


def test_a_split_keeps_every_question_and_each_passage_in_one_part(split):
    examples = tiny.examples(50, "towns") + tiny.examples(50, "goods")
    parts = split(examples)
    assert [len(part) for part in parts] == [60, 20, 20]
    assert {example for part in parts for example in part} == {replace(e, dataset="mine") for e in examples}
    assert sum(len({example.context for example in part}) for part in parts) == 50
    assert split(examples) == parts != split(examples, "--seed", 1, folder="E")
    assert [len(part) for part in split(examples, "--shares", 80, 10, 10, folder="F")] == [80, 10, 10]


def test_near_copies_and_paraphrases_stay_together_and_unlabelled_passages_go_to_test(split):
    originals = tiny.examples(3)
    copies = [replace(e, id=f"{e.id}-copy", context=f"{e.context.upper()} ", answers=None) for e in originals]
    variants = [replace(e, id=f"{e.id}-new", context=f"{e.context} Yes.", variant_of=e.id) for e in originals]
    parts = split([*originals, *copies, *variants, replace(tiny.examples(1, skip=9)[0], answers=None)])
    assert [len({example.id[:6] for example in part}) for part in parts] == [1, 1, 2]
    assert parts[2][-1].id == "towns9"


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        (2, [], "--folds"),
        (3, ["--name", "../x"], "'../x'"),
        (3, ["--name", "a,b"], "'a,b'"),
        (3, ["--shares", 0, 0, 0], "--shares"),
    ],
)
def test_an_impossible_split_is_refused(refusal, tmp_path, count, flags, message):
    write_squad(tmp_path / "d", tiny.examples(count))
    assert message in refusal("prepare.py", tmp_path / "d", "--split", "--data-dir", tmp_path / "D", *flags)
    assert list(contents(tmp_path)) == ["d"]
