"""Every public function takes a path as text too."""

import inspect
import re

import pytest
from test_prepare import COURSE, make_zip
from test_readers import EXAMPLES, table

import robustqa as rq


@pytest.mark.parametrize("name", rq.__all__)
def test_what_takes_a_path_is_declared_to_take_text(name):
    """mypy then sees to it that the text is made a Path before it is used as one."""
    found = getattr(rq, name)
    methods = inspect.getmembers(found, inspect.isroutine) if inspect.isclass(found) else []
    functions = [found, *(method for key, method in methods if key == "__init__" or not key.startswith("_"))]
    only_paths = [
        f"{function.__name__}({key})"
        for function in filter(inspect.isroutine, functions)
        for key, kind in getattr(function, "__annotations__", {}).items()
        if key != "return" and re.search(r"\bPath\b", str(kind)) and not re.search(r"\bstr\b", str(kind))
    ]
    assert not only_paths


def test_the_readers_take_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_bytes(table().encode())
    assert rq.read_text("d.csv") == table() and rq.find_datasets(".", ["d"])[0].name == "d.csv"
    assert rq.read_datasets(".", ["d"]) == [example for example, _ in rq.read_rows("d.csv")] == EXAMPLES

    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.txt").write_text("Ines rows.")
    (tmp_path / "e.csv").write_text("question,document\nWho?,a\n")
    assert list(rq.read_corpus("texts").values()) == [["Ines rows."]]
    assert rq.read_rows("e.csv", rq.ReadSettings(documents="texts"))[0][0].context == "Ines rows."


def test_what_prepares_data_takes_text(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_bytes(table().encode())
    make_zip(tmp_path / "a.zip", COURSE)
    assert rq.is_archive("a.zip") and rq.unpack("a.zip", "D") == 2
    assert rq.split_file("d.csv", "D", None, [1, 1, 1], 0) == "d"
    with caplog.at_level("INFO", "robustqa"):
        rq.audit_data("D")
    assert "oodomain_val/race" in caplog.text and "oodomain_test/d.json" in caplog.text
