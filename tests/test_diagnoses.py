"""diagnoses.csv as a student's editor or spreadsheet leaves it."""

import pytest

from robustqa.report.diagnoses import update_diagnoses


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_separator_is_read(tmp_path, separator):
    (tmp_path / "d.csv").write_text('Key_Diagnosis\nd/1_"too long, by far"\n'.replace("_", separator))
    assert update_diagnoses(tmp_path / "d.csv", []) == {"d/1": "too long, by far"}


def test_an_open_quote_is_pointed_out_and_swallows_no_row(tmp_path, caplog):
    (tmp_path / "d.csv").write_text('Key,Diagnosis\nd/1,"too long\nd/2,a wrong name\n')
    assert update_diagnoses(tmp_path / "d.csv", []) == {}
    assert "left as it is" in caplog.text and "line 2: a quote is never closed" in caplog.text
