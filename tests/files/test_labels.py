"""Gold answers as annotation tools write them, and files whose answers are none."""

import json
import re
import shlex

import pytest
from test_fields import saved
from test_readers import EXAMPLES, ROWS, lines, parquet, table

import robustqa as rq
from robustqa.data.records import Answer
from robustqa.files.readers import inspect_file, read_file


def rows_with(labels):
    """The usual questions, with the columns that `labels` makes of each answer's start and end."""
    return [
        {"id": item.id, "question": item.question, "context": item.context} | labels(gold.start, gold.end)
        for item in EXAMPLES
        for gold in item.answers
    ]


def hinted(message):
    """The settings that a message's --fields stands for."""
    flag = shlex.split(re.search(r"--fields ('[^']*'|\S+)", message)[1])[0]
    return rq.ReadSettings(dict(pair.split("=") for pair in flag.split(",")))


@pytest.mark.parametrize(
    ("context", "text", "start"),
    [
        ("Room 412 holds twelve.", "12", None),
        ("It rose 3.7% to 17.", "7", None),
        ("It rose 3.7%.", "3", None),
        ("It costs 4,500.", "500", None),
        ("We open at 9:30.", "30", None),
        ("The financial year", "nan", None),
        ("Ask Zoe\u0301 now", "Zoe", None),
        ("यह रामायण है", "राम", None),
        ("Tiếng Việt", "Vi", None),
        ("საქართველო", "ქართ", None),
        ("117 " * 500 + "or 7.", "7", 2003),
        ("The pilot's boat", "pilot", 4),
        ("It is 3,7 or so, 7 at most", "7", 17),
        ("他住在上海市", "上海", 3),
        ("他有12个", "12", 2),
        ("서울에서 산다", "서울", 0),
        ("อยู่ที่เมืองออสโล", "เมือง", 7),
    ],
    ids=lambda _: "",
)
@pytest.mark.parametrize("claimed", ["", 1])
def test_no_answer_is_placed_inside_another_word(tmp_path, context, text, start, claimed):
    row = {"question": "What?", "context": context, "answer": text, "answer_start": claimed}
    reading = inspect_file(saved(tmp_path, table([row])))
    assert reading.examples[0].answers == (Answer(text, start),) and reading.counts["dropped"] == (start is None)


def test_a_files_own_offset_may_be_inside_a_word(tmp_path):
    row = {"question": "When?", "context": "1990s fashion", "answer": "199", "answer_start": 0}
    assert read_file(saved(tmp_path, lines([row])))[0].answers == (Answer("199", 0),)


SPANS = {
    "two columns": lambda start, end: {"answer_start": start, "answer_end": end},
    "short names": lambda start, end: {"Start": start, "End": end},
    "blank text": lambda start, end: {"answer": "", "answer_start": start, "answer_end": end},
    "lists": lambda start, end: {"answers": {"answer_start": [start], "answer_end": [end]}},
    "other names": lambda start, end: {"from": start, "to": end},
    "positions": lambda start, end: {"start_position": start, "end_position": end},
    "one usual name": lambda start, end: {"answer_start": start, "stop": end},
    "triples": lambda start, end: {"label": [[start, end, "GOLD"]]},
    "tuples": lambda start, end: {"marks": [(start, end)]},
    "a pair": lambda start, end: {"span": [start, end]},
    "keys": lambda start, end: {"entities": [{"id": 9, "label": "GOLD", "start_offset": start, "end_offset": end}]},
    "other keys": lambda start, end: {"language": "Inés", "gold": {"first": start, "last": end}},
    "colon": lambda start, end: {"where": f"{start}:{end}"},
    "dash": lambda start, end: {"answer": f"{start}-{end}"},
    "brackets": lambda start, end: {"indices": f"({start}, {end})"},
}


@pytest.mark.parametrize(
    ("form", "write"),
    [(form, write) for form in SPANS for write in (lines, table) if (form, write) != ("other keys", table)],
)
def test_offsets_alone_give_the_answers_with_at_most_the_hinted_fields(tmp_path, form, write):
    path = saved(tmp_path, write(rows_with(SPANS[form])))
    reading = inspect_file(path)
    assert read_file(path, hinted(reading.notes[0]) if reading.notes else rq.ReadSettings()) == EXAMPLES


def test_the_audit_shows_an_answer_and_inclusive_ends_are_not_trained_on(script, refusal, tmp_path):
    path = saved(tmp_path, table(rows_with(lambda start, end: {"a": start, "b": end - 1})))
    fields = ["--fields", "answer_start=a,answer_end=b"]
    assert "'Tavir'" in script("prepare.py", path, *fields).stdout
    assert "3 of 3" in refusal("prepare.py", path, *fields, "--split", "--data-dir", tmp_path / "D")


@pytest.mark.parametrize(
    ("context", "start"),
    [("🐟🐟 rows to Tavira", 13), ("Zoë éé to Tavira now", 13), ("Log\r\none\r\nin Tavira now", 11)],
)
def test_offsets_alone_may_count_as_browsers_bytes_or_unix_do(tmp_path, context, start):
    row = {"question": "Where?", "context": context, "start": start, "end": start + 6}
    assert read_file(saved(tmp_path, lines([row])))[0].answers == (Answer("Tavira", context.index("Tavira")),)


def test_a_few_offsets_that_cut_a_word_are_counted(tmp_path):
    rows = rows_with(lambda start, end: {"start": start, "end": end - (start == 11)})
    reading = inspect_file(saved(tmp_path, lines(rows)))
    assert not reading.unfit and "1 of 3" in reading.notes[0]


def test_offsets_outside_the_passage_are_refused_unless_the_rows_are_only_answered(tmp_path):
    path = saved(tmp_path, table(rows_with(lambda *_: {"start": 2019, "end": 2021})))
    with pytest.raises(rq.UserError, match=r"line 2: .* 2019 and 2021"):
        read_file(path)
    assert [columns["end"] for _, columns in rq.read_rows(path)] == ["2021"] * 3


@pytest.mark.parametrize(("answer", "texts"), [("4:10", ["4:10"]), ("4-10", ["4-10"]), ([4, 10], ["4", "10"])])
def test_numbers_that_the_passage_has_are_no_offsets(tmp_path, answer, texts):
    row = {"question": "When?", "context": "The barges leave at 4:10 on days 4-10.", "answer": answer}
    assert [gold.text for gold in read_file(saved(tmp_path, lines([row])))[0].answers] == texts


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_label_studios_line_breaks_are_the_passages(tmp_path, line_end):
    text = f"Port{line_end}Ellen"
    marked = {"start": 3, "end": 3 + len(text), "text": "Port" + "\\n" * len(line_end) + "Ellen"}
    task = {"data": {"question": "Where?", "text": f"To {text} now"}, "annotations": [{"result": [{"value": marked}]}]}
    assert read_file(saved(tmp_path, json.dumps([task])))[0].answers == (Answer(text, 3),)


@pytest.mark.parametrize(
    "cell",
    [
        "{{'text': [np.str_({text!r})], 'answer_start': [np.int64({start})]}}",
        "{{'text': array([{text!r}], dtype='<U8'), 'answer_start': array([{start}], dtype=int32)}}",
        "[{{'text': {text!r}, 'answer_start': np.float64({start}.0)}}]",
        "[np.str_({text!r})]",
        "array([{text!r}], dtype=StringDType())",
        "{{'text': array([{text!r}], dtype=object),\n 'answer_start': array([{start}])}}",
    ],
)
def test_a_cell_that_numpy_printed_is_read(tmp_path, cell):
    printed = [cell.format(text=row["answer"], start=row["answer_start"]) for row in ROWS]
    rows = [row | {"answers": text} for row, text in zip(rows_with(lambda *_: {}), printed, strict=True)]
    assert read_file(saved(tmp_path, table(rows))) == EXAMPLES


def test_a_printed_cell_keeps_text_that_looks_like_numpys(tmp_path):
    row = {
        "question": "How?",
        "context": "Use array(x, dtype=int) or np.sum(x).",
        "answers": "['array(x, dtype=int)' 'np.sum(x)']",
    }
    assert read_file(saved(tmp_path, table([row])))[0].answers == (
        Answer("array(x, dtype=int)", 4),
        Answer("np.sum(x)", 27),
    )


def test_verdicts_are_no_answers_and_only_accepted_rows_count(tmp_path):
    rows = rows_with(lambda start, end: {"spans": [{"start": start, "end": end}], "answer": "accept"})
    rows[1]["answer"] = "reject"
    rows.append({"question": "Why?", "context": "Bo sat.", "answer": "ignore"})
    path = saved(tmp_path, lines(rows))
    with pytest.raises(rq.UserError, match="4 of 4") as refused:
        read_file(path)
    assert read_file(path, hinted(str(refused.value))) == [EXAMPLES[0], EXAMPLES[2]]


def test_verdicts_are_refused_although_a_passage_has_the_word(tmp_path):
    rows = [{"question": "Who?", "context": f"Boat {at} sank.", "answer": "accept"} for at in range(20)]
    with pytest.raises(rq.UserError, match="20 of 21"):
        read_file(saved(tmp_path, lines([*rows, rows[0] | {"context": "We accept cash."}])))


@pytest.mark.parametrize(("marker", "ending"), [("CANNOTANSWER", " CANNOTANSWER"), ("<nil>", " <nil>"), ("N/A", "")])
@pytest.mark.parametrize("write", [table, parquet])
def test_a_marker_for_no_answer_is_refused_until_it_is_declared(tmp_path, write, marker, ending):
    rows = [{"question": "Who?", "context": f"Ines rows.{ending}", "answer": "Ines"}]
    rows.append({"question": "Why?", "context": f"Bo sat.{ending}", "answer": marker})
    path = saved(tmp_path, write(rows))
    with pytest.raises(rq.UserError, match=marker) as refused:
        read_file(path)
    reading = inspect_file(path, hinted(str(refused.value)))
    assert [example.answers for example in reading.examples] == [(Answer("Ines", 0),), ()]
    assert not (reading.unfit or reading.counts or reading.notes)


def test_an_answer_that_ends_every_passage_is_no_marker(tmp_path):
    rows = [{"question": "Where?", "context": f"{name} rows to Oslo", "answer": "Oslo"} for name in ("Ines", "Bo")]
    assert all(example.training_answer for example in read_file(saved(tmp_path, table(rows))))


def test_a_hint_is_given_only_if_it_works(tmp_path):
    [note] = inspect_file(saved(tmp_path, lines(rows_with(lambda *_: {"language": "english"})))).notes
    assert "`language`" in note and "--fields" not in note
    with pytest.raises(rq.UserError) as refused:
        read_file(saved(tmp_path, lines([{"id": 1, "text": "Ines rows.", "label": [[0, 4, "Who rows?"]]}])))
    assert "--fields" not in str(refused.value)


def test_a_hint_keeps_the_fields_that_were_given(tmp_path):
    rows = [{"id": row["id"], "Ask": row["question"], "context": row["context"], "a b": row["answer"]} for row in ROWS]
    path = saved(tmp_path, table(rows))
    assert read_file(path, hinted(inspect_file(path, rq.ReadSettings({"question": "Ask"})).notes[0])) == EXAMPLES


def test_the_hint_for_several_parts_works_at_any_depth(tmp_path):
    part = [{"context": row["context"], "qas": [row]} for row in ROWS]
    path = saved(tmp_path, json.dumps({"train": part, "test": part[:1]}))
    with pytest.raises(rq.UserError) as refused:
        read_file(path)
    assert read_file(path, hinted(str(refused.value)), alone=True) == EXAMPLES
