"""--fields, --documents and folders of text, and the warnings for all that a file holds in vain."""

import json
import re

import pytest
import tiny
from runs import eval_f1
from test_readers import EXAMPLES, ROWS, lines, parquet, squad, table, workbook

import robustqa as rq
from robustqa.files.readers import inspect_file, read_file

FIELDS = {"question": "Ask", "context": "Review", "answer": "Gold span", "id": "key"}
OWN = [{"key": row["id"], "Ask": row["question"], "Review": row["context"], "Gold span": row["answer"]} for row in ROWS]


def saved(folder, content, name="d"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def nested(row):
    return {"id": "of the passage", "Review": row["Review"], "items": [{k: v for k, v in row.items() if k != "Review"}]}


def in_and_out(row):
    gold = [{"span": row["Gold span"]}]
    return {"key": row["key"], "in": {"q": row["Ask"], "docs": [{"body": row["Review"]}]}, "out": gold}


def side_by_side(row):
    return {"story": row["Review"], "turns": [{"q": row["Ask"], "key": row["key"]}], "gold": [{"t": row["Gold span"]}]}


LAYOUTS = {
    "csv": (table(OWN), FIELDS),
    "any case": (table(OWN), {"Question": "ask", "passage": "REVIEW", "answers": "gold_span", "id": "key"}),
    "workbook": (workbook(Sheet=[OWN[0], *(row.values() for row in OWN)]), FIELDS),
    "parquet": (parquet(OWN), FIELDS),
    "lines": (lines(OWN), FIELDS),
    "columns": (json.dumps({key: [row[key] for row in OWN] for key in OWN[0]}), FIELDS),
    "nested": (json.dumps({"shop": [nested(row) for row in OWN]}), FIELDS),
    "whole paths": (
        json.dumps({"shop": [nested(row) for row in OWN]}),
        FIELDS | {"question": "shop.items.Ask", "context": "shop.Review", "answer": "shop.items.Gold span"},
    ),
    "paths": (
        lines(map(in_and_out, OWN)),
        {"question": "in.q", "context": "in.docs.0.body", "answer": "out.span", "id": "key"},
    ),
    "side by side": (
        lines(map(side_by_side, OWN)),
        {"question": "q", "context": "story", "answer": "gold.t", "id": "key"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_name_the_columns_of_any_layout(tmp_path, caplog, layout):
    content, fields = LAYOUTS[layout]
    assert read_file(saved(tmp_path, content), rq.ReadSettings(fields)) == EXAMPLES and not caplog.text


def test_a_named_column_wins_over_one_with_the_usual_name(tmp_path, caplog):
    path = saved(tmp_path, table([row | {"context": "A snippet."} for row in OWN]))
    assert read_file(path, rq.ReadSettings(FIELDS)) == EXAMPLES
    assert len(caplog.records) == 1 and "`context`" in caplog.text


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("question,context,by,truth\nWho?,Ines rows.,Bo,Ines\n", "line 2: .* --fields answer=truth"),
        (
            '{"question": "Who?", "context": "Ines", "gold": {"t": "Ines"}}',
            "--fields answer=gold.t ",
        ),
        ('{"input": {"question": "Who?", "context": "Ines"}, "output": "Ines"}', "--fields answer=output"),
        ('{"context": "Ines", "qas": [{"question": "Who?"}], "gold": ["Ines"]}', "--fields answer=gold"),
        ("question,context,answer,answer 2\nWho?,Ines rows.,Ines,Bo\n", "line 2: .*`answer 2`"),
        ("question,context,answer\nWho?,Ines rows.,\n", "line 2: .* --fields answer="),
        ("question,context,answer,id\nWho?,Ines,Ines,1\nWho?,Bo,Bo\n", "line 3: "),
        (lines([ROWS[0], {"question": "Who?", "context": "Bo"}]), "line 2: 1 of 2 "),
    ],
)
def test_nothing_is_dropped_in_silence(tmp_path, content, note):
    [found] = inspect_file(saved(tmp_path, content)).notes
    assert re.search(note, found) and found.startswith(str(tmp_path))


@pytest.mark.parametrize(("write", "empty"), [(table, ""), (lines, []), (lines, {"text": []}), (parquet, None)])
def test_empty_answers_are_counted_and_a_flag_makes_them_unanswerable(tmp_path, caplog, write, empty):
    path = saved(tmp_path, write([ROWS[0], ROWS[1] | {"answer": empty}]))
    assert read_file(path, rq.ReadSettings(empty_is_unanswerable=True))[1].answers == () and not caplog.text
    assert read_file(path)[1].answers is None
    assert "1 of 2" in caplog.text and "--empty-is-unanswerable" in caplog.text


def test_the_flag_does_not_label_an_unlabelled_test_set(data, caplog):
    examples = rq.read_datasets(data / "test", ["towns"], settings=rq.ReadSettings(empty_is_unanswerable=True))
    assert {example.answers for example in examples} == {None} and "--empty-is-unanswerable" in caplog.text


@pytest.mark.parametrize("write", [table, lines, parquet, lambda rows: workbook(S=[rows[0], *map(dict.values, rows)])])
def test_rows_come_in_order_with_their_own_columns_and_repeats(tmp_path, caplog, write):
    rows = [{"Shelf": shelf, "Question": "Who?", "Passage": text} for shelf, text in zip("ABC", "xyx", strict=True)]
    found = rq.read_rows(saved(tmp_path, write(rows)))
    assert [(example.context, list(columns.items())) for example, columns in found] == [
        (row["Passage"], list(row.items())) for row in rows
    ]
    assert not caplog.text


def test_a_nested_row_has_the_columns_that_enclose_it(tmp_path):
    qas = [{"question": "Who?", "weight": 0.5}]
    path = saved(tmp_path, json.dumps({"data": [{"title": "Boats", "paragraphs": [{"context": "Bo", "qas": qas}]}]}))
    assert rq.read_rows(path)[0][1] == {"title": "Boats", "context": "Bo", "question": "Who?", "weight": 0.5}


@pytest.fixture
def leases(tmp_path):
    saved(tmp_path, "Rent is due in May.\r\nInés signs.".encode("utf-16"), "leases/flat.txt")
    saved(tmp_path, "The shop is let to Bo.", "leases/2020/shop.md")
    return tmp_path / "leases"


@pytest.mark.parametrize("column", ["Document", "file_name", "context"])
@pytest.mark.parametrize("write", [table, lines])
def test_a_row_may_name_its_document(tmp_path, leases, write, column):
    names = [("flat.txt", "Inés"), ("flat", "May"), ("2020\\shop.md", "Bo"), ("shop.md", "Bo")]
    path = saved(tmp_path, write([{"question": "Who?", column: name, "answer": answer} for name, answer in names]))
    examples = read_file(path, rq.ReadSettings(documents=leases))
    assert examples[0].context == "Rent is due in May.\r\nInés signs."
    assert [example.answers[0].start for example in examples] == [21, 15, 19, 19]


@pytest.mark.parametrize("name", ["barn.txt", "../outside.txt"])
def test_a_document_must_be_in_its_folder(tmp_path, leases, name):
    saved(tmp_path, "Not a lease.", "outside.txt")
    with pytest.raises(rq.UserError, match=r"line 2: .*`2020/shop.md`, `flat.txt`"):
        read_file(saved(tmp_path, f"question,document\nWho?,{name}\n"), rq.ReadSettings(documents=leases))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("question=Ask,context=Review,answer=Gold", "'Gold'.* `Gold span`"),
        ("Review=context", "`Review`"),
        ("context", "--fields"),
        ("answer=a,answer=b", "--fields"),
    ],
)
def test_a_mistake_in_fields_gets_one_line(refusal, tmp_path, fields, cause):
    assert re.search(cause, refusal("prepare.py", saved(tmp_path, table(OWN)), "--fields", fields))


def test_every_script_reads_by_fields_and_documents(script, tiny_qa, tmp_path):
    rows = []
    for example in tiny.examples(6):
        saved(tmp_path, example.context, f"docs/{example.id}.txt")
        rows.append({"Ask": example.question, "Source": example.id, "Gold": example.answers[0].text})
    rows.append(rows[0] | {"Ask": "who sings?", "Gold": None})
    path = saved(tmp_path, workbook(Sheet=[rows[0], *map(dict.values, rows)]), "own/d.xlsx")
    how = ["--fields", "question=Ask,document=Source,answer=Gold", "--documents", tmp_path / "docs"]
    how.append("--empty-is-unanswerable")
    train, val, test = ([f"--{role}-dir", path.parent, f"--{role}-datasets", "d"] for role in ("train", "val", "eval"))
    run, out = tmp_path / "run-01", ["--save-dir", tmp_path / "out"]
    first = ["--do-train", "--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, "--run-name", "run"]

    trained = script("train.py", *first, *train, *val, *test, *how, "--max-steps", 1, "--sub-file", "a.csv")
    scored = [
        script("submit.py", run / "validation_a.csv", *test, *how),
        script("adapt.py", "--method", "none", "--model", run, *out, *test, *how, "--fisher-data", path),
        script("ensemble.py", "--runs", run, run, *out, *test, *how),
        script("ensemble_weighted.py", "--runs", run, run, *out, *test, *val, *how),
    ]
    assert all("(7 questions" in done.stdout for done in (trained, *scored))
    assert len({eval_f1(done.stdout) for done in scored}) == 1

    method = saved(tmp_path, "def shout(text, rng):\n    return text + ' Now!'\n", "idea.py")
    script("aug.py", "--method", f"{method}:shout", "--out-dir", tmp_path / "aug", *train, *how)
    varied = inspect_file(tmp_path / "aug/d.xlsx", rq.ReadSettings({"question": "Ask"}))
    assert len(varied.examples) == 14 and not varied.notes
    script("prepare.py", path, "--split", "--data-dir", tmp_path / "split", *how)
    assert sum(len(read_file(part)) for part in tmp_path.glob("split/*/d.json")) == 7


def test_a_folder_of_text_is_a_corpus(script, leases, tiny_base, tmp_path):
    saved(leases, b"%PDF-1.4", "scan.pdf")
    done = script("aug_context.py", "--corpus", leases, "--out-file", tmp_path / "c.txt", "--num-aug", 0)
    assert (tmp_path / "c.txt").read_text("utf-8") == "The shop is let to Bo.\nRent is due in May.\nInés signs.\n"
    assert "`scan.pdf`" in done.stderr
    script("tapt.py", "--corpus", leases, "--model", tiny_base, "--save-dir", tmp_path, "--max-steps", 1)
    assert len(list(tmp_path.glob("*/checkpoint/model.safetensors"))) == 1


@pytest.mark.parametrize("content", [squad(), lines(ROWS), '["Ines rows."]', table(), parquet(ROWS)], ids=lambda _: "")
def test_a_file_of_questions_is_no_corpus(refusal, tmp_path, content):
    assert "aug_context.py" in refusal("tapt.py", "--corpus", saved(tmp_path, content))


def test_text_that_starts_with_a_bracket_is_a_corpus(tmp_path):
    path = saved(tmp_path, "[1] Ines rows.\n\n{Bo} asks a question, twice.\n")
    assert rq.read_corpus(path) == {path: ["[1] Ines rows.", "{Bo} asks a question, twice."]}
