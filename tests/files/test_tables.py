"""Workbooks, TSV and Arrow files are read as their authors saw them."""

import datetime
import json

import openpyxl
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from test_fields import saved
from test_readers import EXAMPLES, ROWS, hub_rows, workbook

import robustqa as rq
from robustqa.data.records import Answer
from robustqa.files.readers import read_file
from robustqa.files.workbooks import formatted

DAY = datetime.datetime(2021, 7, 4, 15, 5)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (12345678901234567, "General", "12345678901234567"),
        (1952.0, "@", "1952"),
        (0.125, "0%", "13%"),
        (0.125, "0.0#%", "12.5%"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-1234.5, r'_("$"* #,##0.00_);[Red]\("$"#,##0.00\)', "($1,234.50)"),
        (9.5, r"#,##0.00\ [$€-407]", "9.50 €"),
        (3, '0.0 "kg"', "3.0 kg"),
        (2500000, '0.0,,"M"', "2.5M"),
        (42, "00000", "00042"),
        (5550199, r"000\-0000", "555-0199"),
        (1500, "0.00E+00", "1500"),
        (DAY, r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy", "Sunday, July 04, 2021"),
        (DAY, "m/d/yy h:mm", "7/4/21 15:05"),
        (DAY.time(), "h:mm AM/PM", "3:05 PM"),
        (datetime.time(0, 3, 9), "mm:ss", "03:09"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "30:05"),
    ],
)
def test_a_cell_shows_its_value_in_its_format(value, number_format, text):
    assert formatted(value, number_format) == text


def sheet_with(rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


def read_sheet(sheet, tmp_path, **settings):
    sheet.parent.save(tmp_path / "d.xlsx")
    return read_file(tmp_path / "d.xlsx", rq.ReadSettings(**settings))


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (3400, '"£"#,##0', "£3,400"),
        (3400, '"£"#,##0.00', "£3,400"),
        (3400, "General", "3,400"),
        (0.08, "0.00%", "8%"),
        (0.125, "0%", "12.5 percent"),
        (4.5, "General", "4.50"),
        (1234.5, "#,##0.00", "1.234,50"),
        (42, "0000", "0042"),
        (DAY.date(), "d-mmm-yy", "4 July 2021"),
        (DAY.date(), "mm-dd-yy", "July 4, 2021"),
        (datetime.date(2021, 7, 1), "mmm-yy", "July 2021"),
        (DAY.time(), "h:mm:ss", "15:05"),
        (DAY.time(), "h:mm", "3:05 pm"),
    ],
)
def test_a_formatted_answer_is_the_passages_own_text(tmp_path, value, number_format, text):
    sheet = sheet_with([["question", "context", "answer", "id"], ["What?", f"Not 18, but {text}.", value, 7]])
    sheet["C2"].number_format, sheet["D2"].number_format = number_format, "000"
    [example] = read_sheet(sheet, tmp_path)
    assert (example.id, example.answers) == ("007", (Answer(text, 12),))


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    rows = [["Boats"], ["question", "context", "answer"], ["Who rows?", "Ines rows to Oslo.", "Ines"], ["Who is it?"]]
    sheet = sheet_with([*rows, ["Where?", None, "Oslo"], [], ["Why?", "Bo sat."]])
    for cells in ("A1:C1", "B3:B6", "C3:C4"):
        sheet.merge_cells(cells)
    examples = read_sheet(sheet, tmp_path, empty_is_unanswerable=True)
    assert [example.context for example in examples] == ["Ines rows to Oslo."] * 3 + ["Bo sat."]
    assert [example.answers for example in examples] == [(Answer("Ines", 0),)] * 2 + [(Answer("Oslo", 13),), ()]


def test_a_formula_with_no_saved_value_is_refused_if_its_column_is_read(tmp_path):
    rows = [["question", "context", "answer", "length"], ["Who?", "Ines rows.", "Ines", "=LEN(B2)"]]
    assert read_file(saved(tmp_path, workbook(S=rows)))[0].answers == (Answer("Ines", 0),)
    with pytest.raises(rq.UserError, match="cell C3"):
        read_file(saved(tmp_path, workbook(S=[*rows, ["Who?", "Bo sat.", "=LEFT(B3,2)"]])))


STRAY = [["question", "context", "answer"], ["Who?", '"Row said Bo.', "Bo"], ["How long?", 'It is 9"', "9"]]


def test_a_stray_quote_in_a_tsv_file_is_a_letter(tmp_path):
    examples = read_file(saved(tmp_path, "".join("\t".join(row) + "\n" for row in STRAY)))
    assert [(item.context, item.answers[0].text) for item in examples] == [('"Row said Bo.', "Bo"), ('It is 9"', "9")]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_stray_quote_that_takes_in_rows_is_refused_by_its_line(tmp_path, separator):
    rows = [*STRAY, ["Why?", "No answer is given."]]
    with pytest.raises(rq.UserError, match="line 2"):
        read_file(saved(tmp_path, "".join(separator.join(row) + "\n" for row in rows)))


def test_a_quoted_dialogue_is_one_cell(tmp_path):
    passage = "Bo, who rows?\nWell, Ines?\nYes"
    assert read_file(saved(tmp_path, f'context,question\n"{passage}",Who?\n'))[0].context == passage


@pytest.mark.parametrize("write", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
def test_times_in_nanoseconds_are_read_at_any_depth(tmp_path, write):
    table = pyarrow.Table.from_pylist(ROWS)
    for kind in (pyarrow.timestamp("ns"), pyarrow.duration("ns"), pyarrow.time64("ns")):
        table = table.append_column(str(kind), pyarrow.array([123456789] * 3, kind))
        nested = pyarrow.list_(pyarrow.struct({"at": kind}))
        table = table.append_column(f"{kind}s", pyarrow.array([[{"at": 1}], [], None], nested))
    write(table, tmp_path / "d")
    assert read_file(tmp_path / "d") == EXAMPLES


@pytest.fixture
def saved_dataset(tmp_path):
    """As Hugging Face's save_to_disk writes it, in two parts."""
    features = {name: {"dtype": "string", "_type": "Value"} for name in ("question", "context")}
    folder = saved(tmp_path, json.dumps({"features": features}), "all/d/dataset_info.json").parent
    for index, rows in enumerate([hub_rows()[:2], hub_rows()[2:]]):
        table = pyarrow.Table.from_pylist(rows)
        with pyarrow.ipc.new_stream(folder / f"data-0000{index}-of-00002.arrow", table.schema) as stream:
            stream.write_table(table)
    return folder


def test_a_saved_dataset_is_one_file(script, saved_dataset, tmp_path):
    assert rq.read_datasets(saved_dataset.parent, ["d"]) == read_file(saved_dataset) == EXAMPLES
    for source in (saved_dataset, saved_dataset.parent):
        done = script("prepare.py", source)
        assert [line.split()[1] for line in done.stdout.splitlines() if ".arrow" in line] == ["3"] and not done.stderr
    script("prepare.py", saved_dataset, "--split", "--data-dir", tmp_path / "D")
    assert len(list(tmp_path.glob("D/*/d.json"))) == 3


def test_a_saved_datasets_schema_or_a_part_of_it_is_not_read_as_the_whole(saved_dataset):
    with pytest.raises(rq.UserError, match=r"dataset_info\.json"):
        read_file(saved_dataset / "dataset_info.json")
    (saved_dataset / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(rq.UserError, match="data-00001-of-00002"):
        read_file(saved_dataset)
