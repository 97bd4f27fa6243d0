"""Users' text stays text in Markdown, LaTeX, CSV and figures."""

import csv
import html
import io
import re
import shutil
import subprocess

import pytest
from markdown import markdown as render_markdown
from matplotlib.image import imread

from robustqa.catalogue.formats import Number, Piece, Table, latex, latex_text, markdown, spreadsheet
from robustqa.report.figures import Picture, label
from robustqa.results.intervals import Interval
from robustqa.terminal import aligned


def table(title, columns, rows, *more):
    return Table("t", title, [dict(zip(columns, row, strict=True)) for row in rows], *more)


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
TABLE = table("50% of a_b", ["<b>|", "=x"], [[text, Number(-1.5)] for text in TEXTS], "A note & #")


def test_markdown_renders_to_the_same_text():
    page = render_markdown(markdown(TABLE), extensions=["tables"])
    assert [html.unescape(cell) for cell in re.findall(r"<td>(.*)</td>", page)] == TEXTS
    assert set(re.findall(r"<(\w+)", page)) == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    marked = table("T", ["P"], [[(Piece("a\n|"), Piece("<i>", True, True))]])
    assert r"| a \|<b><u>&lt;i&gt;</u></b> |" in markdown(marked)


def test_text_that_looks_like_a_number_stays_as_it_is():
    assert aligned([["", "F1", "id"], ["1e3", "7.50", "007"], ["a\nb", "", ""]], gap=1) == [
        "      F1  id",
        "1e3 7.50 007",
        "a b         ",
    ]
    assert "| 007 |" in markdown(table("T", ["A"], [["007"]]))


def test_a_spreadsheet_gets_no_formula_and_numbers_it_can_use():
    gain = Number(-1.5, interval=Interval(-1.5, -3, 0.25), is_gain=True)
    rows = [[text, gain] for text in ("=1+1", " +1", "\t@A1", "-2+1", 'é, "b"')] + [[(Piece("=A1", True),), None]]
    header, *read = csv.reader(io.StringIO(spreadsheet(table("T", ["Text", "=g"], rows)).removeprefix("\ufeff")))
    assert header == ["Text", "'=g", "'=g low", "'=g high", "'=g within noise"]
    assert [row[0] for row in read] == ["'=1+1", "' +1", "' @A1", "'-2+1", 'é, "b"', "'=A1"]
    assert read[0][1:] == ["-1.50", "-3.00", "0.25", "yes"] and read[-1][1:] == [""] * 4


def test_latex_escapes_and_has_a_label():
    assert latex(TABLE).count(r"\label{tab:t}") == 1
    assert latex_text(r"5% a_b & #1 $ {x}") == r"5\% a\_b \& \#1 \$ \{x\}"
    assert (
        latex_text("\\~^<|>")
        == r"\textbackslash{}\textasciitilde{}\textasciicircum{}\textless{}\textbar{}\textgreater{}"
    )
    assert latex_text("[a]\n\n--- Zoe\u0301 東\x00") == "{[}a{]} -{}-{}- Zoé \\rqachar{東}{6771}\\rqachar{\ufffd}{FFFD}"


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_to_the_same_text(tmp_path):
    alphabet = [["".join(map(chr, range(low, low + 16))), Number(1)] for low in (*range(0, 0x300, 16), 0x2010, 0x2020)]
    pieces = (Piece("Łódź 東京 🦉 "), Piece("5% & more", True, True))
    tables = [TABLE, table("T", ["A", "B"], alphabet), table("P_", ["A", "B"], [[pieces, "[x]"]], "", (9, 1))]
    start = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,array,booktabs,graphicx,longtable}"
    (tmp_path / "t.tex").write_text("\n".join([start, r"\begin{document}", *map(latex, tables), r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "t.pdf", "-"], text=True).replace(" ", "")
    assert [wanted for wanted in [*TEXTS, "[U+6771]", "5% & more"] if wanted.replace(" ", "") not in text] == []


def with_legend(names):
    picture = Picture("f", "F", "")
    with picture.drawing(1) as (axes,):
        for name in names:
            axes.plot([0, 1], label=label(name))
    return picture, axes.figure


@pytest.mark.filterwarnings("error")
def test_figure_labels_are_not_formulas_and_none_is_dropped():
    names = [r"$\broken{$", "_hidden", "東京\ud83d"]
    picture, figure = with_legend(names)
    assert [text.get_text().strip() for text in figure.legends[0].get_texts()] == [*names[:2], "東京\ufffd"]
    assert picture.png.startswith(b"\x89PNG") and picture.pdf.startswith(b"%PDF")


@pytest.mark.parametrize("letters", [5, 30])
def test_the_exported_picture_holds_the_whole_legend(letters):
    picture, figure = with_legend([f"{'W' * letters}-{number:02d}" for number in range(8)])
    pixels, box = imread(io.BytesIO(picture.png)), figure.legends[0].get_window_extent()
    assert (pixels[[0, -1]] == 1).all() and (pixels[:, [0, -1]] == 1).all()
    assert pixels.shape[1] / 160 > 0.98 * box.width / figure.dpi and pixels.shape[0] > 160
