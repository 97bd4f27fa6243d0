"""What all figures share: their style, labels that stay text, and their PNG and PDF."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from robustqa.report.tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a darker yellow and a wine red.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#882255", "#999933"]
GREY = "#777777"
WIDTH = 9.0  # inches
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # or a name with two dollar signs would be a formula
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # conferences refuse the default, Type 3
}


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    title: str
    note: str
    png: bytes
    pdf: bytes


@contextmanager
def canvas(height: float) -> Iterator[Figure]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box, and the tables have the name
        yield Figure((WIDTH, height), layout="constrained")


def finish(figure: Figure, name: str, title: str, note: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    figure.set_layout_engine("none")  # laying it out is half of the cost
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, title, note.strip(), png.getvalue(), pdf.getvalue())


def label(text: str, most: int = 64) -> str:
    """Names often differ only at their ends, so a long one loses its middle."""
    text = printable(text)
    text = text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
    return f" {text}" if text.startswith("_") else text  # a legend would leave it out


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Below the plots, in as many columns as fit. The figure grows to hold it."""
    labels = [label(name, 90) for name in names]
    for rows in range(1, len(labels) + 1):
        drawn = figure.legend(handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
        if drawn.get_window_extent().width < figure.bbox.width or rows == len(labels):
            break
        drawn.remove()
    figure.set_figheight(figure.get_figheight() + drawn.get_window_extent().height / figure.dpi)


def some_of(shown: int, total: int, noun: str = "systems") -> str:
    if shown >= total:
        return ""
    return f" Only {shown} of the {total} {noun} are drawn, the best among them. The tables have them all."
