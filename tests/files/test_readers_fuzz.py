"""Any input gives sound examples or the one-line error. The settings in conftest.py fix the seed."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_readers import BINARY, FORMATS, SAVINGS, parquet, table, workbook
from tiny import write_submission

from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import read_file, read_rows
from robustqa.files.writer import write_squad
from robustqa.results import leaderboard

KEYS = """data paragraphs qas context question id qid answers answer text answer_start detected_answers char_spans
is_impossible variant_of header format_version annotations result value start end from_name rows""".split()  # noqa: SIM905
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab 1\r\n\ud800é", max_size=6)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4)
)
scraps = st.binary(max_size=3) | st.sampled_from([b'"', b",", b"\n", b"\r", b"\0", b"[", b"{", b"null", b"-1", b"\\"])
paths = st.lists(st.sampled_from(["data", "qas", "text", "question", "0"]), min_size=1, max_size=3).map(".".join)
cells = st.text(st.characters(categories=["L", "N", "P", "Zs"], include_characters="\n\t<&")).map("a{}".format)
edits = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 12), scraps), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "d"


def damaged(content, changes):
    for place, length, scrap in changes:
        place %= len(content) + 1
        content = content[:place] + scrap + content[place + length :]
    return content


def check(path, content, reading=USUAL):
    path.write_bytes(content)
    try:
        examples = read_file(path, reading)
    except UserError as error:
        assert str(error).startswith(str(path)) and len(str(error).splitlines()) == 1
        return
    assert examples and examples == [example for example, _ in read_rows(path, reading)]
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
@settings(max_examples=25)
@given(st.sampled_from(["plain", "bom", "utf-16", "gzip"]), edits)
def test_any_damage_to_a_good_file(path, form, saving, changes):
    check(path, damaged(SAVINGS[saving](FORMATS[form]), changes))


@pytest.mark.parametrize("form", ["workbook", "hub parquet"])
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 6000), st.just(1), st.binary(min_size=1, max_size=1)), min_size=1, max_size=3))
def test_any_damage_to_a_workbook_or_parquet(path, form, changes):
    check(path, damaged(BINARY[form], changes))


@given(values, st.dictionaries(st.sampled_from(["question", "context", "answer", "id"]), paths, max_size=3))
def test_any_fields_on_any_json(path, value, fields):
    check(path, json.dumps({"question": "Who?", "context": "a b", "data": value}).encode(), ReadSettings(fields))


@given(st.dictionaries(st.sampled_from(KEYS), values, max_size=3), values)
def test_any_values_in_a_label_studio_task(path, result, value):
    task = {"data": {"question": "Who?", "text": "a b"}, "annotations": [{"result": [{"value": value} | result]}]}
    check(path, json.dumps([task]).encode())


@pytest.mark.parametrize("write", [parquet, lambda rows: workbook(Sheet=[rows[0], rows[0].values()])])
@settings(max_examples=20)
@given(cells, cells, cells)
def test_any_text_survives_a_workbook_or_parquet_under_any_heading(path, write, question, context, note):
    row = {"Ask": question, "Body": context, "Note": note}
    path.write_bytes(write([row]))
    [(example, columns)] = read_rows(path, ReadSettings({"question": "ask", "context": "Body"}))
    assert (example.question, example.context, columns) == (question, context, row)


@given(st.text(), st.text().filter(str.strip), st.text(), st.text(min_size=1))
def test_what_is_written_is_read_back(path, before, answer, question, id_):
    examples = [Example(id_, question, before + answer, (Answer(answer, len(before)),), "d")]
    write_squad(path, examples)
    assert read_file(path) == examples


@given(st.dictionaries(st.text("ab01-", min_size=1), st.just("") | cells, min_size=1, max_size=4))
def test_any_answers_survive_the_leaderboard_file(path, answers):
    path.unlink(missing_ok=True)
    write_submission(path, answers)
    assert dict(list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))[1:]) == answers
    found = leaderboard.check_submission(path, [Example(id_, "Who?", "Oslo") for id_ in answers]).answers
    assert {id_: answer for (_, id_), answer in found.items()} == answers


@given(edits)
def test_any_damage_to_a_leaderboard_file(path, changes):
    path.write_bytes(damaged(b'Id,Predicted\r\na,"5,000 ""net"""\r\nb,Oslo\r\n', changes))
    examples = [Example(id_, "Who?", "Oslo", None, "d") for id_ in "ab"]
    try:
        assert set(leaderboard.check_submission(path, examples).answers) == {("d", "a"), ("d", "b")}
    except UserError as error:
        assert str(error).startswith(str(path)) and len(str(error).splitlines()) == 1
