"""diagnoses.csv as a student's editor or spreadsheet leaves it."""

import pytest

from robustqa.data.records import Example
from robustqa.report.diagnoses import update_diagnoses
from robustqa.report.grading import Grade
from robustqa.report.mistakes import Mistake
from robustqa.results.decode import Prediction


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_separator_is_read(tmp_path, separator):
    (tmp_path / "d.csv").write_text('Key_Diagnosis\nd/1_"too long, by far"\n'.replace("_", separator))
    assert update_diagnoses(tmp_path / "d.csv", []) == {"d/1": "too long, by far"}


def test_an_open_quote_is_pointed_out_and_swallows_no_row(tmp_path, caplog):
    (tmp_path / "d.csv").write_text('Key,Diagnosis\nd/1,"too long\nd/2,a wrong name\n')
    assert update_diagnoses(tmp_path / "d.csv", []) == {}
    assert "left as it is" in caplog.text and "line 2: a quote is never closed" in caplog.text


A, B = "error-0000000a", "error-0000000b"
NEW = [Mistake(Example("1", "Who?", "Ann", ()), Prediction("Ann", 0, 3, 1), Grade(0, "elsewhere", None))]


@pytest.mark.parametrize(
    ("header", "typed", "meant"),
    [
        ("Key,Diagnosis", "too long, by far, again", "too long, by far, again"),
        ("KEY, diagnosis ", " too long, by far\n  ", "too long, by far"),
        ("Key;Diagnosis", "one; two, three", "one; two, three"),
        ("Key,Diagnosis,,", "too long, by far,", "too long, by far"),  # and then saved by a spreadsheet
        ("Key,Diagnosis", 'it took "Ann, Bo" for one', 'it took "Ann, Bo" for one'),
        ("Key,Diagnosis", '"two\nlines"', "two\nlines"),
        ("Key,Diagnosis", f"first\n{A},second\n{A},", "first second"),
    ],
)
def test_a_diagnosis_is_kept_whole_even_when_rows_are_added(tmp_path, header, typed, meant):
    (tmp_path / "d.csv").write_text(f"{header}\n{A}{header[3]}{typed}\n")
    for _ in range(2):
        assert update_diagnoses(tmp_path / "d.csv", NEW) == {A: meant, NEW[0].key: ""}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'Key,Diagnosis\n{A},"too long\n{B},says 5"\n', "line 2: a quote is not closed on its line"),
        (f'Key,Diagnosis\n{A},\n{B},"Ann" is wrong\n', "line 3: text follows a closing quote"),
        (f"Key,Diagnosis,Mine\n{A},too long, by far,x\n", "line 2 has more cells"),
        (f"Key,Diagnosis\n{A},too\nlong\n", "line 3 is not a row"),
    ],
)
def test_what_cannot_be_kept_whole_gets_its_line_named_and_the_file_is_left_alone(tmp_path, caplog, text, cause):
    (tmp_path / "d.csv").write_text(text)
    assert update_diagnoses(tmp_path / "d.csv", NEW) == {}
    assert cause in caplog.text and (tmp_path / "d.csv").read_text() == text
