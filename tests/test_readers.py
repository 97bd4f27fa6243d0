"""Every format, however it was saved, gives the same examples."""

import csv
import gzip
import io
import json
import unicodedata
from pathlib import Path

import pytest

from robustqa.data.readers import find_dataset, inspect_file, read_datasets, read_file
from robustqa.data.records import Answer, Example
from robustqa.data.writer import write_squad
from robustqa.errors import UserError

SHARED = Path(__file__).parent.parent.parent / "shared" / "datasets"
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
    assert reading.examples == EXAMPLES and not reading.faults


@pytest.mark.parametrize("name", ["d", "d.json", "d.CSV", "d.jsonl.gz"])
def test_the_content_decides_and_a_name_needs_no_extension(saved, name):
    folder = saved(squad(), name).parent
    assert read_datasets(folder, ["d"]) == read_datasets(folder, [name]) == EXAMPLES


@pytest.mark.parametrize(
    "text",
    [
        squad().replace("\n", "\r\n"),
        mrqa().replace("\n", "\r\n\r\n"),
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
    assert reading.examples == EXAMPLES and not reading.faults


@pytest.mark.parametrize("words", ["café", "£5 and €3", "naïve façade", "São João", "it\u2019s", "Ångström"])
def test_a_windows_code_page_is_read_with_a_warning(saved, caplog, words):
    [example] = read_file(saved(f"question,context\nWho?,We saw the {words} today.\n".encode("cp1252")))
    assert example.context == f"We saw the {words} today."
    assert "is not UTF-8" in caplog.text


@pytest.mark.parametrize(
    ("context", "text", "claimed", "expected"),
    [
        ("Log one\r\nLog two\r\nPilot: Ines", "Ines", 23, Answer("Ines", 25)),
        ("tea, then more tea, then tea", "tea", 13, Answer("tea", 15)),
        ("The party sold art.", "art", 4, Answer("art", 15)),
        ("It is in Oslo.", "Oslo", 900, Answer("Oslo", 9)),
        ("To Port\u00a0Ellen now", "Port Ellen", 0, Answer("Port\u00a0Ellen", 3)),
        ("To Port\n  Ellen now", "Port Ellen", 0, Answer("Port\n  Ellen", 3)),
        (unicodedata.normalize("NFD", "Ask Zoé now"), "Zoé", 0, Answer("Zoe\u0301", 4)),
    ],
)
def test_a_stale_offset_is_moved_and_counted(saved, caplog, context, text, claimed, expected):
    [example] = read_file(saved(squad([ROWS[0] | {"context": context, "answer": text, "answer_start": claimed}])))
    assert (example.context, example.answers) == (context, (expected,))
    assert "offsets moved to where the text stands: 1" in caplog.text


def test_an_answer_that_is_not_in_its_passage_is_kept_for_scoring_only(saved, caplog):
    [example] = read_file(saved(squad([ROWS[0] | {"answer": "Oslo"}])))
    assert example.answers == (Answer("Oslo", None),) and not example.trainable
    assert "not trained on): 1" in caplog.text


@pytest.mark.parametrize("text", ["ice-cold", "Ice cold"])
def test_mrqa_spans_include_their_end(saved, text):
    qa = {"qid": "a", "question": "How?", "detected_answers": [{"text": text, "char_spans": [[10, 17]]}]}
    [example] = read_file(saved(lines([{"context": "Rua sells ice-cold tea.", "qas": [qa]}])))
    assert example.answers == (Answer("ice-cold", 10),)


def test_a_shared_id_is_fine_in_training_but_not_in_scoring(saved):
    folder = saved(squad([ROWS[0], ROWS[0] | {"question": "Where does the café stand?"}])).parent
    assert [example.trainable for example in read_datasets(folder, ["d"])] == [True, True]
    with pytest.raises(UserError, match="two different questions have the id '0012'"):
        read_datasets(folder, ["d"], unique_ids=True)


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
        ("", "is empty. Download"),
        (squad()[:200], r"line \d+, column \d+: .* cut off. Download"),
        (mrqa()[:-30], r"line 4, column \d+: .* cut off"),
        (table()[:-25], "line 4: a quote is never closed"),
        (gzip.compress(squad().encode())[:-20], "cut-off or damaged gzip"),
        ("<!DOCTYPE html><html><body>Sign in</body></html>", "is an HTML page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"question,context\nWho?,\x81\x8d\xd8\xd8\xd8\xd8\x90\n", "Save it as UTF-8"),
        (b"PAR1\x15\x04", "Parquet"),
        ("id,question\n1,Who?\n", "the columns `question` and `context`"),
        ("question,context\nWho?,Ines, the pilot\n", "line 2: the header has 2 columns, and this row 3"),
        (squad([ROWS[0] | {"answer_start": "about 3"}]), r"paragraphs\[0\].qas\[0\]: answer_start is 'about 3'"),
        (json.dumps(COLUMNS | {"id": ["a"]}), "3 questions, but 1 in `id`"),
        ('{"data": []}', "holds no questions"),
        ('{"format_version": 99, "data": []}', "Upgrade robustqa"),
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
    with pytest.raises(UserError, match=r"no dataset `duorc`\. It has: race"):
        find_dataset(folder, "duorc")
    with pytest.raises(UserError, match=r"does not exist.*prepare\.py"):
        find_dataset(folder / "absent", "race")
    saved(table(), "race.csv")
    with pytest.raises(UserError, match=r"race\.csv and race\.json"):
        find_dataset(folder, "race")


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared/datasets")
@pytest.mark.parametrize(("split", "count"), [("oodomain_train", 381), ("oodomain_val", 382), ("oodomain_test", 4360)])
def test_the_course_files_are_read_whole(split, count, caplog):
    assert len(read_datasets(SHARED / split, ["race", "relation_extraction", "duorc"], unique_ids=True)) == count
    assert not caplog.records
