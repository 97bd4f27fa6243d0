"""The commands of docs/own-documents.md, on a tiny model."""

import re
import shlex

import pytest
from conftest import ROOT
from test_bulk import read_csv, sheet, write_csv

from robustqa import Reader


def test_the_page_takes_a_spreadsheet_to_an_exported_model(script, tiny_qa, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "own-documents.md").read_text(encoding="utf-8")
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leases").mkdir()
    rows = sheet(140)
    for number, row in enumerate(rows):
        (tmp_path / "leases" / f"{number}.txt").write_text(row.pop("context"), encoding="utf-8")
        row["document"] = f"{number}.txt"
    write_csv(tmp_path / "leases.csv", rows)
    write_csv(tmp_path / "new.csv", [{"question": row["question"], "document": row["document"]} for row in rows[:6]])
    for command in commands:
        _, name, *arguments = shlex.split(command)
        faster = ["--lr", "3e-3"] if "--do-train" in arguments else []
        faster += ["--model", tiny_qa] if "--profile" in arguments else []
        script(f"{name}.py", *(tiny_qa if word.startswith("deepset/") else word for word in arguments), *faster)
    answers = read_csv(tmp_path / "answers.csv")
    assert [bool(row["answer"]) for row in answers] == [bool(row["answer"]) for row in rows[:6]]
    exported = Reader("lease-reader")
    for row in answers:
        found = exported.answer(row["question"], (tmp_path / "leases" / row["document"]).read_text(encoding="utf-8"))
        assert (found.text, found.confidence) == (row["answer"], pytest.approx(float(row["confidence"]), abs=1e-3))
