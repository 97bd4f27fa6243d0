"""A file of questions, and a fit on request."""

import csv
import json
import re
from dataclasses import replace

import pytest
import tiny

from robustqa import Reader
from robustqa.data.records import Example
from robustqa.inference import bulk, reader, systems
from robustqa.results.decode import Prediction


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    return path


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def sheet(count, skip=0):
    """Every third question has no answer."""
    items = tiny.examples(count, skip=skip)
    items = [item if n % 3 else replace(item, question="Who holds what?", answers=()) for n, item in enumerate(items)]
    return [
        {"question": item.question, "context": item.context, "answer": "".join(gold.text for gold in item.answers)}
        for item in items
    ]


def test_rows_keep_their_order_and_columns_and_get_the_readers_answers(script, tiny_qa, tmp_path):
    rows = [{"id": "007", **row, "Note": f"Łódź,\n{n}"} for n, row in enumerate(sheet(5) * 2)]
    flags = ["--model", tiny_qa, "--questions", write_csv(tmp_path / "in.csv", rows), "--out-file"]
    assert "raw probability" in script("ask.py", *flags, tmp_path / "out.csv").stdout
    script("ask.py", *flags, tmp_path / "out.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()]
    expected = Reader(tiny_qa).answer_all((row["question"], row["context"]) for row in rows)
    for row, line, cells, (answer,) in zip(rows, lines, read_csv(tmp_path / "out.csv"), expected, strict=True):
        assert list(line.values())[:8] == [*row.values(), answer.text, answer.start, answer.end]
        assert list(line) == ["id", "question", "context", "input_answer", "Note", *bulk.ADDED]
        assert line["confidence"] == pytest.approx(answer.probability, abs=1e-4)
        assert cells == {name: str(value) for name, value in line.items()}
    assert sorted(path.name for path in tmp_path.iterdir()) == [".robustqa-written", "in.csv", "out.csv", "out.jsonl"]


def test_text_stays_text_in_a_spreadsheet_and_verbatim_in_json(tmp_path):
    rows = [{"=a": " @SUM(1)", "n": "-2.5", "Answer": ["é"], "input_Answer": None}, {"other": "\ud83d"}]
    answers = [Prediction("=1+1", 3, 7, 0.9, 0.25), Prediction("", 0, 0, 0.5)]
    for name in ("out.csv", "out.jsonl"):
        bulk.write_rows(rows, answers, tmp_path / name)
    first, second = read_csv(tmp_path / "out.csv")
    assert list(first)[:5] == ["'=a", "n", "input_input_Answer", "input_Answer", "other"]
    assert list(first.values()) == ["' @SUM(1)", "-2.5", '["é"]', "", "", "'=1+1", "3", "7", "0.25"]
    assert list(second.values())[5:] == ["", "", "", "0.5"]
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    assert (first["=a"], first["answer"], second["other"], second["answer_end"]) == (" @SUM(1)", "=1+1", "\ud83d", None)


def test_a_part_is_bounded_by_its_text():
    examples = [Example("", "?", "x" * size) for size in (3, 3, 3, 50, 3)]
    assert [len(part) for part in bulk.parts(examples, 8)] == [2, 2, 1]


def test_an_interrupted_file_goes_on_but_not_with_other_settings(script, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHARS_PER_PIECE_TOKEN", 0)  # a part is one question
    spans, asked = systems.Model.spans, []

    def third_time_fails(self, examples, *more, **named):
        asked.append(examples)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return spans(self, examples, *more, **named)

    monkeypatch.setattr(systems.Model, "spans", third_time_fails)
    flags = ["--model", tiny_qa, "--questions", write_csv(tmp_path / "in.csv", sheet(6)), "--out-file"]
    script("ask.py", *flags, tmp_path / "out.csv", ok=False)
    assert not (tmp_path / "out.csv").exists()
    assert "Resuming: 2 of 6" in script("ask.py", *flags, tmp_path / "out.csv").stdout and len(asked) == 3 + 4
    script("ask.py", *flags, tmp_path / "unbroken.csv")
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "unbroken.csv").read_bytes()
    asked.clear()
    script("ask.py", *flags, tmp_path / "out.csv", ok=False)
    assert "Resuming" not in script("ask.py", *flags, tmp_path / "out.csv", "--abstain").stdout


@pytest.mark.parametrize("damage", ["", '{"format_version": 1}', '{"format_version": 1, "answers": []}'])
def test_only_a_damaged_part_is_answered_again(tmp_path, damage):
    examples, asked = [Example(word, "Which?", word) for word in ("mill", "kiln", "pier")], []

    def answer(part):
        asked.extend(part)
        return [Prediction(example.context, 0, 4, 0.5) for example in part]

    whole = bulk.answer_in_parts(examples, answer, "system", 0, tmp_path)
    min(tmp_path.iterdir()).write_text(damage)
    assert bulk.answer_in_parts(examples, answer, "system", 0, tmp_path) == whole and len(asked) == 3 + 1


def test_mistakes_get_one_line(refusal, tiny_qa, tmp_path):
    file = write_csv(tmp_path / "in.csv", sheet(6))
    flags = ["ask.py", "--model", tiny_qa]
    assert "is an input" in refusal(*flags, "--questions", file, "--out-file", file)
    assert ".csv or .jsonl" in refusal(*flags, "--questions", file, "--out-file", tmp_path / "out.xlsx")
    assert "--out-file" in refusal(*flags, "--questions", file)
    assert "Only 4 of the 6" in refusal(*flags, "--calibrate", file)


def test_a_fit_on_request_is_kept_with_the_model(script, tmp_path):
    model, file = tiny.save_model(tmp_path / "model"), write_csv(tmp_path / "labelled.csv", sheet(36))
    output = script("ask.py", "--model", model, "--calibrate", file, "--abstain", "--empty-is-unanswerable").stdout
    assert "never answering 33.33" in output and "calibration error" in output
    asking = ["ask.py", "Who holds what?", "--context", "Ines lives in Oslo.", "--model", model]
    assert re.search(r"\(no answer\)\n  Confidence in the best answer: \d+%", script(*asking).stdout)
