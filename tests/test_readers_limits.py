"""Past a limit the refusal is quick and names it."""

import gzip
import json
import time

import pytest

from robustqa.data import limits
from robustqa.data.readers import read_file
from robustqa.errors import UserError

ROW = {"question": "Who?", "context": "Ines"}
TOO_MUCH = {
    "passage": (json.dumps(ROW | {"context": "a" * (limits.MAX_PASSAGE_CHARS + 1)}), "limit is 1,000,000"),
    "question": (json.dumps(ROW | {"question": "a" * (limits.MAX_QUESTION_CHARS + 1)}), "limit is 100,000"),
    "cell": ('question,context\nWho?,"' + "a" * 5 * limits.MAX_PASSAGE_CHARS, "over 1,000,000 characters"),
    "nesting": ("[" * 200_000, "nested more than 200 levels"),
    "digits": ('{"id": ' + "1" * 100_000 + "}", "thousands of digits"),
    "title": ("Notes\n" * 100_000 + "question,context\nWho?,Ines\n", "neither JSON nor a table"),
}


def refused_quickly(path, message):
    started = time.process_time()
    with pytest.raises(UserError, match=message) as caught:
        read_file(path)
    assert time.process_time() - started < 2 and len(str(caught.value)) < 500


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_too_much_is_refused(tmp_path, kind):
    text, message = TOO_MUCH[kind]
    (tmp_path / "d").write_text(text)
    refused_quickly(tmp_path / "d", message)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_on_disk_and_after_decompression(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**21)
    (tmp_path / "d").write_bytes(pack(b" " * 2**22))
    refused_quickly(tmp_path / "d", "holds more than .* GiB, the limit")


def test_what_is_just_within_the_limits_is_read(tmp_path):
    context = "a " * (limits.MAX_PASSAGE_CHARS // 2)
    row = json.dumps(ROW | {"context": context, "answers": ["a", "a " * 50 + "b"]})
    (tmp_path / "d").write_text("[" * (limits.MAX_NESTING - 2) + row + "]" * (limits.MAX_NESTING - 2))
    [example] = read_file(tmp_path / "d")
    assert example.context == context and [answer.start for answer in example.answers] == [0, None]
