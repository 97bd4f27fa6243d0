"""diagnoses.csv as a student's editor or spreadsheet leaves it."""

import pytest

from robustqa.data.records import Example
from robustqa.report.diagnoses import update_diagnoses
from robustqa.report.mistakes import grade


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_separator_is_read(tmp_path, separator):
    (tmp_path / "d.csv").write_text('Key_Diagnosis\nd/1_"too long, by far"\n'.replace("_", separator))
    assert update_diagnoses(tmp_path / "d.csv", [])[0] == {"d/1": "too long, by far"}


def test_an_open_quote_is_pointed_out_and_swallows_no_row(tmp_path, caplog):
    (tmp_path / "d.csv").write_text('Key,Diagnosis\nd/1,"too long\nd/2,a wrong name\n')
    assert update_diagnoses(tmp_path / "d.csv", [])[0] == {}
    assert "left as it is" in caplog.text and "line 2: a quote is never closed" in caplog.text


A, B = "error-0000000a", "error-0000000b"
NEW = [grade(Example("1", "Who?", "Ann", ()), "Ann", range(3))]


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
        assert update_diagnoses(tmp_path / "d.csv", NEW)[0] == {A: meant, NEW[0].key: ""}


@pytest.mark.parametrize(
    ("text", "line", "rest"),
    [
        (f'Key,Diagnosis\n{A},"too long\n{B},says 5"\n', 2, {B: 'says 5"'}),
        (f'Key,Diagnosis\n{B},"Ann" is wrong\n{A},fine\n', 2, {A: "fine"}),
        (f"Key,Diagnosis,Mine\n{B},fine,x\n{A},too long, by far,x\n", 3, {B: "fine"}),
        (f"Key,Diagnosis\n{A},too\nlong\n{B},fine\n", 3, {A: "too", B: "fine"}),
    ],
)
def test_a_row_that_cannot_be_read_is_named_the_others_are_kept_and_the_file_is_left_alone(tmp_path, text, line, rest):
    (tmp_path / "d.csv").write_text(text)
    found, (remark,) = update_diagnoses(tmp_path / "d.csv", NEW)
    assert found == rest and f"line {line}" in remark and (tmp_path / "d.csv").read_text() == text
