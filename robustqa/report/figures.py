"""The figures of the results page. Each is drawn once as PNG and once as PDF."""

import io
import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from robustqa.catalogue.formats import printable
from robustqa.catalogue.grouping import slug, spelled
from robustqa.catalogue.rows import Comparison, Row, grouped, ranked
from robustqa.report.mistakes import Study
from robustqa.results.runs import Training
from robustqa.storage import digest

# Okabe and Ito's colours, which colour-blind readers can tell apart, with a darker yellow and a wine red.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#882255", "#999933"]
GREY = "#777777"
MOST_ROWS, MOST_POINTS = 25, 60
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # or a name with two dollar signs would be a formula
    "font.size": 9,
    "axes.prop_cycle": cycler(linestyle=["-", "--"]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4,
    "savefig.bbox": "tight",  # the picture grows to hold its legend, so no name is cut off
    "pdf.fonttype": 42,  # conferences refuse the default, Type 3
}
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_AXIS_NAMES = {"reinit-layers": "re-initialised blocks", "num-epochs": "epochs", "lr": "learning rate"}


@dataclass
class Picture:
    name: str  # of its files
    title: str
    note: str
    png: bytes = b""
    pdf: bytes = b""

    @contextmanager
    def drawing(self, height: float = 3.0, panels: int = 1) -> Iterator[list[Axes]]:
        """Yields the panels to draw on. Whatever has a label in the last of them goes into the legend."""
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box, and the tables have the name
            figure, png, pdf = Figure((9, height), layout="constrained"), io.BytesIO(), io.BytesIO()
            yield [*figure.subplots(1, panels, squeeze=False)[0]]
            handles, names = figure.axes[-1].get_legend_handles_labels()
            if names:
                columns = max(1, 130 // (max(map(len, names)) + 8))
                figure.legend(handles, names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
            figure.savefig(png, format="png", dpi=160)
            figure.set_layout_engine("none")  # laying it out is half of the cost
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        self.png, self.pdf = png.getvalue(), pdf.getvalue()


def label(text: str) -> str:
    """A legend would leave out a name that starts with an underscore."""
    return re.sub("^_", " _", printable(text))


def _best(comparison: Comparison, most: int) -> tuple[list[Row], str]:
    """As many rows as a figure can hold, in the table's order, and a note if that is not all."""
    kept = [*dict.fromkeys([comparison.baseline, *ranked(comparison.rows)])][:most]
    note = f" Only the best {most} of {len(comparison.rows)} are drawn." * (len(comparison.rows) > most)
    return [row for row in comparison.rows if row in kept], note


def gains(comparison: Comparison) -> Picture | None:
    rows, some = _best(comparison, MOST_ROWS + 1)
    if not (found := {row: gain for row in rows if (gain := comparison.gain(row))}):
        return None
    note = "Lines are the intervals of the paired differences, as in the table. A hollow dot may be noise."
    picture = Picture(f"{comparison.slug}-gains", "Gain over the baseline", note + some)
    with picture.drawing(0.8 + 0.24 * max(3, len(found))) as (axes,):
        axes.axvline(0, color=GREY, linewidth=1)
        for at, gain in enumerate(found.values()):
            assert gain.interval
            colour = GREY if gain.noise is not False else COLOURS[0] if gain.value > 0 else COLOURS[5]
            axes.hlines(at, gain.interval.low, gain.interval.high, colour)
            axes.plot(gain.value, at, "o", color=colour, markersize=6, mfc="white" if colour == GREY else colour)
        axes.set_yticks(range(len(found)), [label(row.title) for row in found])
        axes.set(ylim=(len(found) - 0.4, -0.6), xlabel=f"F1 gain over {label(comparison.baseline.label)}")
    return picture


def _bars(axes: Axes, names: Sequence[str], heights: Mapping[str, Sequence[float]]) -> np.ndarray:
    """A group of bars for each name. Gives their places, shaped like `heights`."""
    width = min(0.25, 0.8 / len(heights))
    places = np.arange(len(names)) + width * (np.arange(len(heights)) - (len(heights) - 1) / 2)[:, None]
    for xs, (name, ys) in zip(places, heights.items(), strict=True):
        axes.bar(xs, ys, 0.92 * width, label=label(name))
    axes.set_xticks(
        range(len(names)), [label(name).replace("_", "_\n") for name in names], rotation=90 * (len(names) > 4)
    )
    return places


def by_dataset(comparison: Comparison) -> Picture:
    (rows, some), names = _best(comparison, len(COLOURS)), comparison.questions.datasets
    note = "Lines are the intervals in the table. Two can overlap while the paired gain is real."
    picture = Picture(f"{comparison.slug}-datasets", "F1 by dataset", note + some)
    f1s = np.full((3, len(rows), len(names)), np.nan)  # a system may have trained on all of one dataset
    for at, row in enumerate(rows):
        for name, found in comparison.estimates[row][0].f1.datasets.items():
            f1s[:, at, names.index(name)] = found.mean, found.low, found.high
    with picture.drawing(3.3) as (axes,):
        places = _bars(axes, names, {row.title: means for row, means in zip(rows, f1s[0], strict=True)})
        axes.vlines(places.ravel(), f1s[1].ravel(), f1s[2].ravel(), "black", linewidth=0.8)
        axes.set(ylabel="F1")
    return picture


def lines_along(rows: Sequence[Row], axis: str) -> dict[str, dict[float, Row]]:
    """The rows that share all other settings, by the value of this one. It is empty unless a line has two points."""

    def in_manifest(row: Row) -> tuple[str, Any]:
        """A hash of everything else about its training, and the value."""
        if not row.first.run:
            return row.label, None
        settings = dict(row.first.run.recipe["settings"])
        value = settings.pop(axis.replace("-", "_"), None)
        return digest(row.first.run.recipe | {"settings": settings}, row.first.edits), value

    def in_grid(row: Row) -> tuple[str, Any]:
        others = {name: value for name, value in row.axes.items() if name != axis}
        return json.dumps([others, _NUMBER.sub("", row.label)], sort_keys=True), row.axes[axis]

    # Where a grid has `eda` and `eda, 1 block`, the first lies on the second's line too, at its manifest's value.
    of_grid = {in_manifest(row)[0]: in_grid(row)[0] for row in rows if axis in row.axes}
    lines: dict[str, dict[float, Row]] = {}
    for row in rows:
        line, value = in_grid(row) if axis in row.axes else in_manifest(row)
        if type(value) in (int, float) and math.isfinite(value):
            lines.setdefault(of_grid.get(line, line), {}).setdefault(value, row)
    found = [dict(sorted(line.items())) for key, line in lines.items() if len(line) > 1 or key in of_grid.values()]
    return {_line_name([*line.values()]): line for line in found} if any(len(line) > 1 for line in found) else {}


def _line_name(rows: Sequence[Row]) -> str:
    """The rows' names, with N for the number in which they differ. If they differ in more, it is the first's."""
    if len({_NUMBER.sub("\0", row.title) for row in rows}) > 1:
        return f"like {rows[0].title}"
    columns = zip(*(_NUMBER.split(row.title) for row in rows), strict=True)
    return "".join(parts[0] if len(set(parts)) == 1 else "N" for parts in columns)


def against_settings(comparison: Comparison) -> Iterator[Picture]:
    """A figure for each numeric setting that was varied while the others stayed fixed."""
    varied = dict.fromkeys(axis for row in comparison.rows for axis in row.axes)
    for axis in varied if comparison.is_sweep else ("reinit-layers", "num-epochs"):
        lines, name = lines_along(comparison.rows, axis), _AXIS_NAMES.get(axis, axis)
        best = sorted(lines, key=lambda line: -max(row.f1 for row in lines[line].values()))[: 2 * len(COLOURS)]
        if not best:
            continue
        note = "Vertical lines are the intervals in the table."
        note += f" Only the best {len(best)} of {len(lines)} lines are drawn." * (len(lines) > len(best))
        picture = Picture(f"{comparison.slug}-against-{slug(axis)}", f"F1 against {name}", note)
        with picture.drawing(3.4) as (axes,):
            for line in (line for line in lines if line in best):
                f1s = [comparison.estimates[row][0].f1.overall for row in lines[line].values()]
                (drawn,) = axes.plot([*lines[line]], [f1.mean for f1 in f1s], marker="o", label=label(line))
                ends = [f1.low for f1 in f1s], [f1.high for f1 in f1s]
                axes.vlines([*lines[line]], *ends, color=drawn.get_color(), alpha=0.35, linewidth=1)
            axes.axhline(comparison.baseline.f1, color=GREY, linestyle=":", label=label(comparison.baseline.title))
            values = sorted({value for line in best for value in lines[line]})
            axes.set(xscale="log" if 0 < 10 * values[0] <= values[-1] else "linear", xlabel=label(name), ylabel="F1")
            axes.minorticks_off()
            axes.set_xticks(values, [*map(spelled, values)])
        yield picture


def _means(axes: Axes, xs: np.ndarray, ys: np.ndarray, name: str = "") -> None:
    """The mean of `ys` at each value of `xs`. A larger dot stands for more of them."""
    places, counts = np.unique(xs, return_counts=True)
    (line,) = axes.plot(places, means := [ys[xs == place].mean() for place in places], label=label(name))
    axes.scatter(places, means, 5 + 220 * counts / max(1, xs.size), color=line.get_color(), zorder=3, clip_on=False)


def lengths(study: Study) -> Picture:
    note = "In words, against the closest gold answer. A larger dot stands for more answers. Empty ones are left out."
    picture = Picture(f"{study.comparison.slug}-lengths", "Lengths of predictions and gold answers", note)
    names, means = study.comparison.questions.datasets, {}
    with picture.drawing(panels=3) as (first, second, third):
        for row in study.pair:
            grades = [each for each in study.grades_of(row) if each.text and each.gold]
            said, gold = (
                np.array([len(getattr(each, part).split()) for each in grades]) for part in ("said", "wanted")
            )
            _means(first, np.clip(said - gold, -6, 6), np.array([each.f1 for each in grades]))
            _means(second, np.minimum(gold, 8), said - gold)
            parts = [np.array([each.example.dataset == name for each in grades], bool) for name in names]
            means[row.title], golds = (
                [words[part].sum() / max(1, part.sum()) for part in parts] for words in (said, gold)
            )
        _bars(third, names, means | {"gold answers": golds})
        first.locator_params(axis="x", integer=True)
        first.set(title="F1 by length difference", xlabel="predicted − gold, up to ±6", ylabel="mean F1", ylim=(0, 105))
        second.set(title="Difference by gold length", xlabel="gold length, up to 8", ylabel="mean of predicted − gold")
        third.set(title="Length by dataset", ylabel="mean length")
    return picture


def kinds(study: Study) -> Picture:
    rows, some = _best(study.comparison, MOST_ROWS)
    picture = Picture(f"{study.comparison.slug}-kinds", "Errors by kind", f"The rest are exact matches.{some}")
    with picture.drawing(0.8 + 0.26 * max(2, len(rows))) as (axes,):
        left = np.zeros(len(rows))
        for kind, colour in zip(study.kinds[1:], [*COLOURS[1:5], "#bbbbbb", COLOURS[7]], strict=False):
            shares = [study.share(row, kind) for row in rows]
            bars = axes.barh(range(len(rows)), shares, 0.75, left, color=colour, label=kind)
            axes.bar_label(bars, [f"{share:.0f}" * (share >= 1.5) for share in shares], label_type="center", size=8)
            left = left + shares
        axes.set_yticks(range(len(rows)), [label(row.title) for row in rows])
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="percent of all answers")
    return picture


def confidence(study: Study) -> Picture:
    note = "Below the dotted line, a system is surer than it should be. A larger dot stands for more answers."
    picture = Picture(f"{study.comparison.slug}-confidence", "How well confidence tracks correctness", note)
    with picture.drawing(panels=2) as (first, second):
        for row in study.pair:
            sure = np.array([answer.probability for result in row.results for answer in result.predictions])
            f1s, right = np.array([(each.f1, each.kind == "right") for each in study.grades_of(row)]).T
            _means(first, np.minimum(sure // 0.1, 9) * 10 + 5, 100 * right)
            kept = np.arange(1, sure.size + 1)
            means, steady = f1s[np.argsort(-sure, kind="stable")].cumsum() / kept, kept >= sure.size / 20
            second.plot(100 * kept[steady] / sure.size, means[steady], label=label(row.title))
        first.plot([0, 100], [0, 100], ":", color="black", linewidth=0.8)
        first.set(title="Calibration", xlabel="confidence (%), in ten bins", ylabel="exact matches (%)")
        second.set(title="Keeping only the surest answers", xlabel="answers kept (%)", ylabel="their F1", xlim=(0, 100))
    return picture


def curves_of(seeds: Sequence[Training], tags: Sequence[str]) -> list[dict[float, float]]:
    """By step, the seeds' mean: of the loss over the steps that all took, and then of each score."""
    steps = min(len(run.losses) for run in seeds)
    losses = np.mean([run.losses[:steps] for run in seeds], axis=0)
    found = [{part[-1] + 1: losses[part].mean() for part in np.array_split(np.arange(steps), min(MOST_POINTS, steps))}]
    for tag in tags:
        by_step = grouped((row for run in seeds for row in run.validations if tag in row), lambda row: row["step"])
        found.append({step: fmean(row[tag] for row in by_step[step]) for step in sorted(by_step)})
    return found


def learning_curves(name: str, title: str, runs: Mapping[str, Sequence[Training]]) -> Picture:
    """`runs` holds each row's seeds. All of them learn one task, and were validated on the same data."""
    logged = [*dict.fromkeys(tag for seeds in runs.values() for row in seeds[0].validations for tag in row)]
    # An in-domain training has both of these. If a run has neither, it is the score that picked its checkpoint.
    tags = [tag for tag in ("indomain/F1", "dev/F1") if tag in logged] or logged[1:2]
    curves = {row: curves_of(seeds, tags) for row, seeds in runs.items()}
    sign = -1 if tags and "F1" in tags[-1] else 1
    named = sorted(curves, key=lambda row: min((sign * y for y in curves[row][-1].values()), default=0))[: len(COLOURS)]
    note = f"A curve is the mean of its seeds, and a loss is averaged into {MOST_POINTS} points at most."
    picture = Picture(name, title, note + " Only the best are named, and the rest are grey." * (len(runs) > len(named)))
    with picture.drawing(panels=1 + len(tags)) as panels:
        for row, found in curves.items():
            look: dict[str, Any] = (
                {"label": label(row)} if row in named else {"color": "#d4d4d4", "zorder": 1, "ls": "-"}
            )
            for axes, curve in zip(panels, found, strict=True):
                axes.plot([*curve], [*curve.values()], marker="o" if len(curve) < 20 else "", linewidth=1, **look)
        for axes, tag in zip(panels, ["training loss", *tags], strict=True):
            axes.set(title=label(tag), xlabel="step", xlim=(0, panels[0].get_xlim()[1]))
            axes.locator_params(axis="x", integer=True, nbins=5)
    return picture
