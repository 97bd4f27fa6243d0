"""Any input gives sound examples or the one-line error. The settings in conftest.py fix the seed."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_readers import FORMATS, SAVINGS, table

from robustqa.data.readers import read_file
from robustqa.data.records import Answer, Example
from robustqa.data.writer import write_squad
from robustqa.errors import UserError
from robustqa.results import leaderboard

KEYS = """data paragraphs qas context question id qid answers answer text answer_start detected_answers char_spans
is_impossible variant_of header format_version""".split()  # noqa: SIM905
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab 1\r\n\ud800é", max_size=6)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
)
scraps = st.binary(max_size=3) | st.sampled_from([b'"', b",", b"\n", b"\r", b"\0", b"[", b"{", b"null", b"-1", b"\\"])
edits = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 12), scraps), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "d"


def damaged(content, changes):
    for place, length, scrap in changes:
        place %= len(content) + 1
        content = content[:place] + scrap + content[place + length :]
    return content


def check(path, content):
    path.write_bytes(content)
    try:
        examples = read_file(path)
    except UserError as error:
        assert str(error).startswith(str(path)) and len(str(error).splitlines()) == 1
        return
    assert examples
    for example in examples:
        assert f"{example.id}{example.question}{example.context}".encode()
        for answer in example.answers or ():
            assert answer.start is None or example.context[answer.start : answer.end] == answer.text


@given(st.binary(max_size=200))
def test_any_bytes(path, content):
    check(path, content)


@given(values)
def test_any_json(path, value):
    check(path, json.dumps(value).encode())


@given(st.dictionaries(st.sampled_from(KEYS), values, max_size=3), st.booleans())
def test_any_values_in_a_question(path, fields, as_table):
    row = {"question": "Who?", "context": "a b\r\nab 1"} | fields
    check(path, (table([row]) if as_table else json.dumps(row)).encode("utf-8", "replace"))


@pytest.mark.parametrize("form", FORMATS)
@given(st.sampled_from(["plain", "bom", "gzip", "utf-16"]), edits)
def test_any_damage_to_a_good_file(path, form, saving, changes):
    check(path, damaged(SAVINGS[saving](FORMATS[form]), changes))


@given(st.text(), st.text().filter(str.strip), st.text(), st.text(min_size=1))
def test_what_is_written_is_read_back(path, before, answer, question, id_):
    examples = [Example(id_, question, before + answer, (Answer(answer, len(before)),), "d")]
    write_squad(path, examples)
    assert read_file(path) == examples


@given(st.dictionaries(st.text("ab01-", min_size=1), st.text(), min_size=1, max_size=4))
def test_any_answers_survive_the_leaderboard_file_or_the_doubt_is_told(path, caplog, answers):
    """A tiny file of rare symbols can be taken for another encoding, but never in silence."""
    leaderboard.write_submission(path, answers)
    assert dict(list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))[1:]) == answers
    caplog.clear()
    try:
        survived = leaderboard.read_submission(path) == answers
    except UserError:
        survived = False
    assert survived or "is not UTF-8" in caplog.text


@given(edits)
def test_any_damage_to_a_leaderboard_file(path, changes):
    path.write_bytes(damaged(b'Id,Predicted\r\na,"5,000 ""net"""\r\nb,Oslo\r\n', changes))
    examples = [Example(id_, "Who?", "Oslo", None, "d") for id_ in "ab"]
    try:
        assert set(leaderboard.check_submission(path, examples).answers) == {("d", "a"), ("d", "b")}
    except UserError as error:
        assert str(error).startswith(str(path)) and len(str(error).splitlines()) == 1
