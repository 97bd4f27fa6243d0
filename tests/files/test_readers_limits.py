"""Past a limit the refusal names it."""

import gzip
import json

import pytest

from robustqa.errors import UserError
from robustqa.files import text
from robustqa.files.readers import read_file

ROW = {"question": "Who?", "context": "Ines"}
TOO_MUCH = {
    "passage": (json.dumps(ROW | {"context": "a" * (1_000_000 + 1)}), "1,000,000"),
    "question": (json.dumps(ROW | {"question": "a" * (100_001)}), "100,000"),
    "cell": ('question,context\nWho?,"' + "a" * 5 * 1_000_000, "line 2: .*1,000,000"),
    "nesting": ("[" * 200_000, "200 levels"),
    "digits": ('{"id": ' + "1" * 100_000 + "}", "line 1: .*digits"),
    "title": ("Notes\n" * 100_000 + "question,context\nWho?,Ines\n", "`Notes`"),
}


def refused(path, message):
    with pytest.raises(UserError, match=message) as caught:
        read_file(path)
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_too_much_is_refused(tmp_path, kind):
    content, message = TOO_MUCH[kind]
    (tmp_path / "d").write_text(content)
    refused(tmp_path / "d", message)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_on_disk_and_after_decompression(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 2**21)
    (tmp_path / "d").write_bytes(pack(b" " * 2**22))
    refused(tmp_path / "d", "GiB")


def test_a_huge_file_of_zeros_is_no_archive(refusal, tmp_path):
    with (tmp_path / "d").open("wb") as file:
        file.truncate(3 * 2**30)
    assert " 2 GiB" in refusal("prepare.py", tmp_path / "d", "--data-dir", tmp_path)


def test_a_file_that_does_not_fit_in_memory_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(text.chardet, "detect", lambda *_, **__: bytes(2**62))
    (tmp_path / "d").write_text(json.dumps(ROW))
    refused(tmp_path / "d", "d .*memory")


def test_what_is_just_within_the_limits_is_read(tmp_path):
    context = "a " * (1_000_000 // 2)
    row = json.dumps(ROW | {"context": context, "answers": ["a", "a " * 5 + "b"]})
    (tmp_path / "d").write_text("[" * 198 + row + "]" * 198)
    [example] = read_file(tmp_path / "d")
    assert example.context == context and [answer.start for answer in example.answers] == [0, None]
