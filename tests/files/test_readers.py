"""Every format, however it was saved, gives the same examples."""

import csv
import datetime
import gzip
import io
import json
import unicodedata
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.files.readers import find_dataset, inspect_file, read_datasets, read_file
from robustqa.files.text import read_text
from robustqa.files.writer import write_squad

SHARED = Path(__file__).parents[3] / "shared" / "datasets"
EXAMPLES = [
    Example("0012", "Where is the café?", "  The café, built in 1984, is in Tavira.", (Answer("Tavira", 33),), "d"),
    Example("7", "What does Rua sell?", 'Rua sells "ice-cold" tea; no more.', (Answer("ice-cold", 11),), "d"),
    Example("c", "Who is the pilot?", "Log one\nLog two\nPilot: Inés", (Answer("Inés", 23),), "d"),
]
ROWS = [
    {"id": e.id, "question": e.question, "context": e.context, "answer": a.text, "answer_start": a.start}
    for e in EXAMPLES
    for a in e.answers
]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def hub_answers(row):
    return {"text": [row["answer"]], "answer_start": [row["answer_start"]]}


def hub_rows():
    return [{key: row[key] for key in ("id", "question", "context")} | {"answers": hub_answers(row)} for row in ROWS]


def squad(rows=ROWS, extra=()):
    def qa(row):
        answers = [{"text": row["answer"], "answer_start": row["answer_start"]}]
        return {"id": row["id"], "question": row["question"], "answers": answers}

    paragraphs = [*extra, *({"context": row["context"], "qas": [qa(row)]} for row in rows)]
    return json.dumps({"data": [{"paragraphs": paragraphs}]}, ensure_ascii=False, indent=1)


def mrqa():
    def qa(row):
        span = [row["answer_start"], row["answer_start"] + len(row["answer"]) - 1]
        detected = [{"text": row["answer"], "char_spans": [span]}]
        return {"qid": row["id"], "question": row["question"], "answers": [row["answer"]], "detected_answers": detected}

    return lines([{"header": {"split": "dev"}}, *({"context": row["context"], "qas": [qa(row)]} for row in ROWS)])


def table(rows=ROWS, separator=",", header=None):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([header or rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def workbook(**sheets):
    """Each sheet is given as its rows of cells."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(content)
    return content.getvalue()


def parquet(records):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content)
    return content.getvalue()


def hub_mrqa(row):
    spans = [{"start": [row["answer_start"]], "end": [row["answer_start"] + len(row["answer"]) - 1]}]
    labels = {"detected_answers": {"text": [row["answer"]], "char_spans": spans}, "answers": [row["answer"]]}
    return {"subset": "d", "qid": row["id"], "question": row["question"], "context": row["context"], **labels}


def studio_span(row):
    start, text = row["answer_start"], row["answer"]
    return {"start": start, "end": start + len(text), "text": text, "labels": ["Answer"]}


def studio_task(row):
    guess = [{"result": [{"from_name": "span", "value": {"start": 0, "end": 3}}]}]
    marked = {"result": [{"from_name": "span", "to_name": "text", "type": "labels", "value": studio_span(row)}]}
    labels = {"annotations": [guess[0] | {"was_cancelled": True}, marked], "predictions": guess}
    return {"id": row["id"], "data": {"text": row["context"], "question": row["question"]}, **labels, "project": 1}


def studio_flat(row, name, written=list):
    texts = {"id": row["id"], "text": row["context"], "question": row["question"]}
    return texts | {name: written([studio_span(row)]), "annotator": 1, "annotation_id": 5}


BINARY = {
    "workbook": workbook(Sheet=[["My questions"], [], ROWS[0], *(row.values() for row in ROWS)], Empty=[]),
    "two sheets": workbook(A=[ROWS[0], ROWS[0].values()], B=[ROWS[0], *(row.values() for row in ROWS[1:])]),
    "parquet": parquet(ROWS),
    "hub parquet": parquet(hub_rows()),
    "mrqa parquet": parquet([hub_mrqa(row) for row in ROWS]),
}
COLUMNS = {key: [row[key] for row in ROWS] for key in ("question", "context", "id")}
FORMATS = {
    "squad": squad(),
    "mrqa": mrqa(),
    "hub lines": lines(hub_rows()),
    "list": json.dumps(ROWS),
    "columns": json.dumps(COLUMNS | {"answer": [hub_answers(row) for row in ROWS]}),
    "pandas": json.dumps({key: {index: row[key] for index, row in enumerate(ROWS)} for key in ROWS[0]}),
    "csv": table(),
    "tsv": table(separator="\t"),
    "semicolons": table(separator=";"),
    "hub csv": table(hub_rows()),
    "hub mrqa": lines(map(hub_mrqa, ROWS)),
    "studio": json.dumps([studio_task(row) for row in ROWS]),
    "studio min": json.dumps([studio_flat(row, "answer") for row in ROWS]),
    "studio csv": table([studio_flat(row, "label", json.dumps) for row in ROWS]),
    "wrapped": json.dumps({"version": 1, "rows": [{"row": row} for row in ROWS]}),
    "by id": json.dumps({row["id"]: row for row in ROWS}),
}
SAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="d"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_examples(saved, form, saving):
    reading = inspect_file(saved(SAVINGS[saving](FORMATS[form])))
    assert reading.examples == EXAMPLES and not reading.counts and not reading.notes


@pytest.mark.parametrize("form", BINARY)
def test_workbooks_and_parquet_give_the_same_examples(saved, form):
    reading = inspect_file(saved(BINARY[form]))
    assert reading.examples == EXAMPLES and not reading.counts and not reading.notes


def test_a_workbooks_numbers_and_days_are_text_and_no_sheet_is_left_out_in_silence(saved, caplog):
    passage = "Built in 1952,_x000D_\n2.5 km long, shut on 2001-03-04."
    rows = [["id", "question", "context", "answer"]]
    rows += [[at, "What?", passage, value] for at, value in enumerate([1952.0, 2.5, datetime.date(2001, 3, 4)])]
    examples = read_file(saved(workbook(Notes=[["Ask Ines"]], Data=rows)))
    assert [(example.id, *example.answers) for example in examples] == [
        ("0", Answer("1952", 9)),
        ("1", Answer("2.5", 16)),
        ("2", Answer("2001-03-04", 37)),
    ]
    assert len(caplog.records) == 1 and "'Notes'" in caplog.text


@pytest.mark.parametrize("name", ["d", "d.json", "d.CSV", "d.jsonl.gz", "d.xlsx", "d.parquet"])
def test_the_content_decides_and_a_name_needs_no_extension(saved, name):
    folder = saved(squad(), name).parent
    assert read_datasets(folder, ["d"]) == read_datasets(folder, [name]) == EXAMPLES


@pytest.mark.parametrize(
    "text",
    [
        squad().replace("\n", "\r\n"),
        mrqa().replace("\n", "\r\n\r\n"),
        json.dumps([json.loads(line) for line in mrqa().splitlines()]),
        squad([ROWS[0], ROWS[1] | {"id": 7}, ROWS[2]]),
        squad([row | {"answer_start": str(row["answer_start"])} for row in ROWS]),
        squad(extra=[{"context": "No questions.", "qas": []}, {"context": "None here either."}]),
        "My questions\n\n" + table() + ",,,,\n",
        table(header=["ID", " Question", "PASSAGE", "Answer Text", "answerStart"]),
        table([row | {"answer_start": f"{row['answer_start']:.1f}"} for row in ROWS]),
        table([row | {"answer_start": f"{row['answer_start']:.18e}"} for row in ROWS]),
        table([{key: value for key, value in row.items() if key != "answer_start"} for row in ROWS]),
    ],
    ids=lambda _: "",
)
def test_untidy_files_give_the_same_examples(saved, text):
    reading = inspect_file(saved(text))
    assert reading.examples == EXAMPLES and not reading.counts


@pytest.mark.parametrize(
    "words", ["café", "¾ ÷ ½ = 1½°", "£5 and €3", "naïve façade", "São João", "it\u2019s", "Ångström"]
)
def test_a_windows_code_page_is_read_with_a_warning(saved, caplog, words):
    [example] = read_file(saved(f"question,context\nWho?,We saw the {words} today.\n".encode("cp1252")))
    assert example.context == f"We saw the {words} today."
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize(
    ("encoding", "passage"),
    [
        ("cp1251", "Инес живёт в городе Осло."),
        ("gbk", "李四在上海的一家工厂工作。"),
        ("cp932", "イネスはオスロに住んでいます。"),
        ("cp949", "이네스는 오슬로에 살고 있습니다."),
        ("cp874", "อิเนสอาศัยอยู่ที่เมืองออสโล"),
    ],
)
def test_the_code_pages_of_other_scripts_are_read_with_a_warning(saved, caplog, encoding, passage):
    [example] = read_file(saved(f"question,context\nWho?,{passage}\n".encode(encoding)))
    assert example.context == passage and len(caplog.records) == 1


def test_utf8_with_a_damaged_byte_is_never_read_in_silence(saved, caplog):
    read_file(saved("question,context\nWho?,Zoë and Inés".encode() + b" \xe9\n"))
    assert len(caplog.records) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("words", ["£5 and €3", "TNFβ", "5 µm ± 2", "Ü"])
@pytest.mark.parametrize("plain", [0, 30_000])
def test_utf8_with_a_few_symbols_is_read_exactly_and_in_silence(saved, caplog, encoding, words, plain):
    text = "Ines rows. " * plain + f"We saw the {words} today.\n"
    assert read_text(saved(text.encode(encoding))) == text and not caplog.text


def test_standard_input_is_read_like_a_file(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(table().encode("utf-16")))))
    assert read_text(Path("-")) == table()


@pytest.mark.parametrize(
    ("context", "text", "claimed", "expected"),
    [
        ("Log one\r\nLog two\r\nPilot: Ines", "Ines", 23, Answer("Ines", 25)),
        ("tea, then more tea, then tea", "tea", 13, Answer("tea", 15)),
        ("The party sold art.", "art", 4, Answer("art", 15)),
        ("🐟🐟🐟🐟🐟 Bo ran, Bo sat", "Bo", 11, Answer("Bo", 6)),  # counted in UTF-16
        ("東京と大阪 Bo ran, Bo sat", "Bo", 16, Answer("Bo", 6)),  # in bytes
        ("It is in Oslo.", "Oslo", 900, Answer("Oslo", 9)),
        ("To Port\u00a0Ellen now", "Port Ellen", 0, Answer("Port\u00a0Ellen", 3)),
        ("To Port\n  Ellen now", "Port Ellen", 0, Answer("Port\n  Ellen", 3)),
        (unicodedata.normalize("NFD", "Ask Zoé now"), "Zoé", 0, Answer("Zoe\u0301", 4)),
    ],
)
def test_a_stale_offset_is_moved_and_counted(saved, context, text, claimed, expected):
    reading = inspect_file(saved(squad([ROWS[0] | {"context": context, "answer": text, "answer_start": claimed}])))
    assert [(example.context, example.answers) for example in reading.examples] == [(context, (expected,))]
    assert reading.counts == {"repaired": 1}


@pytest.mark.parametrize(
    ("context", "typed", "expected"),
    [
        ("It is in Oslo, by the sea.", "oslo", Answer("Oslo", 9)),
        ("It is in Oslo, by the sea.", "“OSLO, by  the sea”!", Answer("Oslo, by the sea", 9)),
        ("It is Zoë’s boat", "Zoë's boat.", Answer("Zoë’s boat", 6)),
        ("From 1914–18 on", "1914-18", Answer("1914–18", 5)),
        ("Art at the party", "art", Answer("Art", 0)),
        ("They met us there", "US", Answer("US", None)),
        ("At the PARTY", "art.", Answer("art.", None)),
        ("It costs 5 now", "5%", Answer("5%", None)),
    ],
)
def test_an_answer_as_people_type_it_takes_the_passages_spelling(saved, context, typed, expected):
    reading = inspect_file(saved(table([{"question": "What?", "context": context, "answer": typed}])))
    assert reading.examples[0].answers == (expected,)
    assert reading.counts == {"dropped" if expected.start is None else "repaired": 1}


def test_an_answer_that_is_not_in_its_passage_is_kept_for_scoring_only(saved, caplog):
    [example, _] = read_file(saved(squad([ROWS[0] | {"answer": "Oslo"}, ROWS[1]])))
    assert example.answers == (Answer("Oslo", None),) and not example.trainable
    assert len(caplog.records) == 1


@pytest.mark.parametrize("text", ["ice-cold", "Ice cold"])
def test_mrqa_spans_include_their_end(saved, text):
    qa = {"qid": "a", "question": "How?", "detected_answers": [{"text": text, "char_spans": [[10, 17]]}]}
    [example] = read_file(saved(lines([{"context": "Rua sells ice-cold tea.", "qas": [qa]}])))
    assert example.answers == (Answer("ice-cold", 10),)


def test_a_shared_id_is_fine_in_training_but_not_in_scoring(saved):
    folder = saved(squad([ROWS[0], ROWS[0] | {"question": "Where does the café stand?"}])).parent
    assert [example.trainable for example in read_datasets(folder, ["d"])] == [True, True]
    with pytest.raises(UserError, match="'0012'"):
        read_datasets(folder, ["d"], unique_ids=True)


def test_one_question_on_two_documents_is_told_apart_by_them(saved, caplog):
    rows = [ROWS[0], ROWS[0] | {"context": "Tavira has a café.", "answer_start": 0}, ROWS[1]]
    forward, backward = (
        read_datasets(saved(squad(some)).parent, ["d"], unique_ids=True) for some in (rows, rows[::-1])
    )
    assert forward == backward[::-1] and len({example.id for example in forward}) == 3
    assert forward[0].id.startswith("0012-") and forward[2].id == "7" and "'0012'" in caplog.text


def test_a_row_for_each_answer_is_one_question(saved):
    folder = saved(table([ROWS[0], ROWS[0] | {"answer": "in Tavira", "answer_start": 30}])).parent
    [example] = read_datasets(folder, ["d"], unique_ids=True)
    assert example.answers == (Answer("Tavira", 33), Answer("in Tavira", 30))


def test_unlabelled_differs_from_unanswerable_and_both_survive_writing(saved, tmp_path):
    qas = [
        {"id": "none", "question": "Who?", "answers": []},
        {"id": "gold", "question": "Where?", "answers": [{"text": "Oslo", "answer_start": 3}]},
        {"id": "impossible", "question": "When?", "answers": [], "is_impossible": True},
        {"id": "lost", "question": "Why?", "answers": [{"text": "rain", "answer_start": 0}], "variant_of": "gold"},
    ]
    examples = read_file(saved(json.dumps({"data": [{"paragraphs": [{"context": "In Oslo.", "qas": qas}]}]})))
    assert [example.answers for example in examples] == [None, (Answer("Oslo", 3),), (), (Answer("rain", None),)]
    write_squad(tmp_path / "d.json", examples)
    assert read_file(tmp_path / "d.json") == examples


def test_questions_without_ids_get_ids_that_ignore_their_order(saved):
    rows = [{"question": row["question"], "context": row["context"]} for row in ROWS]
    forward, backward = ([example.id for example in read_file(saved(table(some)))] for some in (rows, rows[::-1]))
    assert forward == backward[::-1] and len(set(forward)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (squad()[:200], r"line \d+, column \d+: .* cut off"),
        (mrqa()[:-30], r"line 4, column \d+: .* cut off"),
        (table()[:-25], "line 4: .*quote"),
        (gzip.compress(squad().encode())[:-20], "gzip"),
        ("<!DOCTYPE html><html><body>Sign in</body></html>", "HTML"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"question,context\nWho?,\x00\x01\x02\x03\n", "UTF-8"),
        ("question,context\nWho?,Zoë and André".encode()[:-1], "line 2: .*UTF-8"),
        (b"PAR1\x15\x04", "Parquet"),
        (BINARY["workbook"][:-40], "workbook"),
        (workbook(Sheet=[["Question", "Review"]]), "'Sheet'.* `Review`.* --fields"),
        ("Question,Document,Answer\nWho?,Ines rows.,Ines\n", "`Document`.* --fields .* --documents"),
        ('[{"body": "Ines rows.", "qas": [{"ask": "Who?"}]}]', "`ask`.* --fields"),
        ('{"question": "Who?", "body": "Ines rows."}', "--fields context="),
        (json.dumps({"train": ROWS, "test": ROWS}), "`train`, `test`.* --fields question=train"),
        ('{"question": ["who", "rows"], "context": ["Ines", "rows", "."]}', "line 1: .* words"),
        ('{"question": ["who", "rows"], "context": ["Ines", "rows"]}', "line 1: .* words"),
        ('{"question": "Who rows?", "context": ["Ines", "rows"]}', "line 1: .* words"),
        ('{"question": ["who", "rows"], "context": "Ines rows"}', "line 1: .* words"),
        (table([{"question": ["who", "rows"], "context": ["Ines", "rows"]}]), "line 2: .* words"),
        ("question,context\nWho?,lease-1.txt\n", "lease-1.txt.* --documents"),
        ("id,question\n1,Who?\n", "`id`, `question`.* --fields"),
        ("question,context\nWho?,Ines, the pilot\n", "line 2: .* 2 .* 3"),
        ("question,context,answer\nWho?,Ines,['Bo'\n", "line 2: .*Bo"),
        (squad([ROWS[0] | {"answer_start": "about 3"}]), r"paragraphs\[0\].qas\[0\]: answer_start .*'about 3'"),
        (json.dumps(COLUMNS | {"id": ["a"]}), "3 .* 1 .*`id`"),
        ('{"data": []}', "no questions"),
        ('{"format_version": 99, "data": []}', "version 99"),
    ],
    ids=lambda _: "",
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(saved, content, message):
    path = saved(content)
    with pytest.raises(UserError, match=message) as caught:
        read_file(path)
    assert str(caught.value).startswith(str(path)) and "\n" not in str(caught.value)


def test_a_missing_or_ambiguous_dataset_is_explained(saved):
    folder = saved(squad(), "race.json").parent
    with pytest.raises(UserError, match=r"`duorc`.*`race`"):
        find_dataset(folder, "duorc")
    with pytest.raises(UserError, match=r"absent .*prepare\.py"):
        find_dataset(folder / "absent", "race")
    saved(table(), "race.csv")
    with pytest.raises(UserError, match=r"race\.csv.*race\.json"):
        find_dataset(folder, "race")


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared/datasets")
@pytest.mark.parametrize(("split", "count"), [("oodomain_train", 381), ("oodomain_val", 382), ("oodomain_test", 4360)])
def test_the_course_files_are_read_whole(split, count, caplog):
    assert len(read_datasets(SHARED / split, ["race", "relation_extraction", "duorc"], unique_ids=True)) == count
    assert not caplog.records
