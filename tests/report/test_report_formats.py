"""Users' text stays text in Markdown, LaTeX, CSV and figures."""

import csv
import html
import io
import re
import shutil
import subprocess

import pytest
from markdown import markdown as render_markdown

from robustqa.report import drawing
from robustqa.report.latex import escape, latex
from robustqa.report.tables import Number, Piece, Table, markdown, spreadsheet
from robustqa.results.intervals import Interval
from robustqa.text_tables import aligned

TEXTS = [
    "<script>alert(1)</script>",
    "a | b \\| c",
    "100% of $5 & #1 for $6",
    "_x_ *y* `z` ~~w~~ {a^b}",
    "[link](x) &amp;",
    "* \\input{x} \\",
    "=1+1",
    "a--b ,,c '' !` \"d\"",
]
TABLE = Table("t", "50% of a_b", ["<b>|", "=x"], [[text, Number(-1.5)] for text in TEXTS], "A note & #")


def test_markdown_renders_to_the_same_text():
    page = render_markdown(markdown(TABLE), extensions=["tables"])
    assert [html.unescape(cell) for cell in re.findall(r"<td>(.*)</td>", page)] == TEXTS
    assert set(re.findall(r"<(\w+)", page)) == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    marked = Table("t", "T", ["P"], [[(Piece("a\n|"), Piece("<i>", True, True))]])
    assert r"| a \|<b><u>&lt;i&gt;</u></b> |" in markdown(marked)


def test_text_that_looks_like_a_number_stays_as_it_is_and_an_empty_table_keeps_its_head():
    assert aligned([["", "F1", "id"], ["1e3", "7.50", "007"], ["a\nb", "", ""]], gap=1) == [
        "      F1  id",
        "1e3 7.50 007",
        "a b         ",
    ]
    assert "| 007 |" in markdown(Table("t", "T", ["A"], [["007"]]))
    assert "<th>B</th>" in render_markdown(markdown(Table("t", "T", ["A", "B"], [])), extensions=["tables"])


def test_a_spreadsheet_gets_no_formula_and_numbers_it_can_use():
    gain = Number(-1.5, interval=Interval(-1.5, -3, 0.25), noise=True)
    rows = [[text, gain] for text in ("=1+1", " +1", "\t@A1", "-2+1", 'é, "b"')] + [[(Piece("=A1", True),), None]]
    header, *read = csv.reader(io.StringIO(spreadsheet(Table("t", "T", ["Text", "=g"], rows)).removeprefix("\ufeff")))
    assert header == ["Text", "'=g", "'=g low", "'=g high", "'=g within noise"]
    assert [row[0] for row in read] == ["'=1+1", "' +1", "' @A1", "'-2+1", 'é, "b"', "'=A1"]
    assert read[0][1:] == ["-1.50", "-3.00", "0.25", "yes"] and read[-1][1:] == [""] * 4


def test_latex_escapes_and_has_a_label():
    assert latex(TABLE).count(r"\label{tab:t}") == 1
    assert escape(r"5% a_b & #1 $ {x}") == r"5\% a\_b \& \#1 \$ \{x\}"
    assert (
        escape("\\~^<|>") == r"\textbackslash{}\textasciitilde{}\textasciicircum{}\textless{}\textbar{}\textgreater{}"
    )
    assert escape("[a]\n\n--- Zoe\u0301 東\x00") == "{[}a{]} -{}-{}- Zoé \\rqachar{東}{6771}\\rqachar{\ufffd}{FFFD}"


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_to_the_same_text(tmp_path):
    alphabet = [["".join(map(chr, range(low, low + 16))), Number(1)] for low in (*range(0, 0x300, 16), 0x2010, 0x2020)]
    pieces = (Piece("Łódź 東京 🦉 "), Piece("5% & more", True, True))
    tables = [TABLE, Table("t", "T", ["A", "B"], alphabet), Table("t", "P_", ["A", "B"], [[pieces, "[x]"]], "", (9, 1))]
    start = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,array,booktabs,graphicx,longtable}"
    (tmp_path / "t.tex").write_text("\n".join([start, r"\begin{document}", *map(latex, tables), r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "t.pdf", "-"], text=True).replace(" ", "")
    assert [wanted for wanted in [*TEXTS, "[U+6771]", "5% & more"] if wanted.replace(" ", "") not in text] == []


@pytest.mark.filterwarnings("error")
def test_figure_labels_are_not_formulas_and_none_is_dropped():
    names = [r"$\broken{$", "_hidden", "東京\ud83d", "x" * 300]
    with drawing.canvas(1) as figure:
        axes = figure.subplots()
        drawing.legend(figure, [axes.plot([0, 1])[0] for _ in names], names)
        picture = drawing.finish(figure, "f", "F", "")
    shown = [text.get_text().strip() for text in figure.legends[0].get_texts()]
    assert shown[:3] == [*names[:2], "東京\ufffd"] and len(shown[3]) <= 90
    assert picture.png.startswith(b"\x89PNG") and picture.pdf.startswith(b"%PDF")


@pytest.mark.parametrize("letters", [5, 8, 13, 30])
def test_a_legend_lies_within_its_figure(letters):
    names = [f"{'W' * letters}-{number:02d}" for number in range(8)]
    with drawing.canvas(3) as figure:
        axes = figure.subplots()
        drawing.legend(figure, [axes.plot([0, 1])[0] for _ in names], names)
        figure.draw_without_rendering()
        box = figure.legends[0].get_window_extent()
    assert len(figure.legends) == 1 and 0 <= box.x0 < box.x1 <= figure.bbox.width
