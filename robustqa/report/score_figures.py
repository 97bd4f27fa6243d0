"""Figures that compare systems: F1 by dataset, gains, and F1 against a setting."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from robustqa.report.analysis import Analysis, Scored, interval_note, within_noise
from robustqa.report.drawing import COLOURS, GREY, Picture, canvas, finish, label, legend, some_of
from robustqa.report.systems import FAMILY, grouped, slug, unique
from robustqa.results.intervals import Interval

MOST_ROWS = 25
_NO_SCORE = Interval(math.nan, math.nan, math.nan)  # on a dataset all of whose questions a system has trained on
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_BAR_NUMBER: dict[str, Any] = {"ha": "center", "size": 8, "bbox": {"fc": "white", "lw": 0, "pad": 0.8, "alpha": 0.85}}
_AXIS_NAMES = {"reinit_layers": "re-initialised blocks", "num_epochs": "epochs", "lr": "learning rate"}


def by_dataset(analysis: Analysis) -> Picture:
    systems, datasets = analysis.best(len(COLOURS)), analysis.comparison.questions.datasets
    names = [*datasets, "all"] if len(datasets) > 1 else datasets
    width, colours = min(0.25, 0.8 / len(systems)), iter(COLOURS[1:])
    with canvas(3.3) as figure:
        axes, bars = figure.subplots(), []
        for at, system in enumerate(systems):
            found = [*(system.f1.datasets.get(name, _NO_SCORE) for name in datasets), system.f1.overall][: len(names)]
            places = np.arange(len(names)) + (at - (len(systems) - 1) / 2) * width
            colour = {analysis.subject: COLOURS[0], analysis.baseline: "#aaaaaa"}.get(system) or next(colours)
            means = [each.mean for each in found]
            bars.append(axes.bar(places, means, width * 0.92, color=colour))
            axes.vlines(places, [each.low for each in found], [each.high for each in found], "black", linewidth=0.8)
            for place, mean in zip(places, means, strict=True) if len(systems) * len(names) <= 32 else ():
                axes.annotate(f"{mean:.0f}", (place, 0), (0, 5), textcoords="offset points", **_BAR_NUMBER)
        axes.set_xticks(range(len(names)), [label(name, 24) for name in names], rotation=30 if len(names) > 6 else 0)
        axes.set(ylabel="F1", xlim=(-0.5, len(names) - 0.5))
        axes.set_ylim(0, max(1, axes.get_ylim()[1]))
        axes.grid(axis="x", visible=False)
        legend(figure, bars, [system.row.title for system in systems])
        explanation = "Lines are 95% intervals. Two can overlap while the paired gain is real."
        note = interval_note(analysis, found, explanation) + some_of(len(systems), len(analysis.systems))
        return finish(figure, f"{analysis.comparison.slug}-datasets", "F1 by dataset", note)


def gains(analysis: Analysis) -> Picture:
    systems = [system for system in analysis.best(MOST_ROWS + 1) if analysis.has_gain(system)]
    with canvas(0.8 + 0.24 * max(3, len(systems))) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=GREY, linewidth=1)
        for at, system in enumerate(systems):
            gain = system.f1_gain.overall
            doubtful = within_noise(gain) or not gain.known
            colour = GREY if doubtful else COLOURS[0] if gain.mean > 0 else COLOURS[5]
            axes.plot([gain.low, gain.high], [at, at], color=colour)
            axes.plot(gain.mean, at, "o", color=colour, markersize=6, mfc="white" if doubtful else colour)
        axes.set_yticks(range(len(systems)), [label(system.row.title) for system in systems])
        axes.set(ylim=(len(systems) - 0.4, -0.6), xlabel=f"F1 gain over {label(analysis.baseline.row.label)}")
        explanation = "Lines are 95% intervals of the paired difference. A hollow grey dot is within noise."
        note = interval_note(analysis, [analysis.baseline.f1.overall], explanation)
        note += some_of(len(systems) + 1, len(analysis.systems))
        return finish(figure, f"{analysis.comparison.slug}-gains", "Gain over the baseline", note)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _axis_name(axis: str) -> str:
    return _AXIS_NAMES.get(axis.lstrip("-").replace("-", "_"), axis)


def against_settings(analysis: Analysis) -> Iterator[Picture]:
    """A figure for each numeric setting that was varied while the others stayed fixed."""
    axes = dict.fromkeys(axis for system in analysis.systems for axis in system.row.axes)
    names: set[str] = set()
    for axis in axes:
        if lines := lines_along(analysis.systems, axis):
            name = unique(slug(axis) or "setting", names)
            names.add(name)
            yield _against(analysis, axis, lines, f"{analysis.comparison.slug}-against-{name}")


def lines_along(systems: list[Scored], axis: str) -> list[list[Scored]]:
    """The systems that share all other settings, in the order of this one. Empty unless some line has two points."""

    def others(system: Scored) -> str:
        return json.dumps({name: value for name, value in system.row.axes.items() if name != axis}, sort_keys=True)

    def wording(system: Scored) -> str:
        return _NUMBER.sub("", system.row.label)

    lines: list[list[Scored]] = []
    for group in grouped((system for system in systems if _is_number(system.row.axes.get(axis))), others).values():
        # Two points at one value come from two entries of the grid, which only their labels tell apart.
        mixed = len({system.row.axes[axis] for system in group}) < len(group)
        for line in grouped(group, wording).values() if mixed else [group]:
            lines.append(sorted(line, key=lambda system: system.row.axes[axis]))
    varied = [line for line in lines if line[0].row.axes[axis] != line[-1].row.axes[axis]]
    # A grid's lone points are part of its design. Among loose runs they are unrelated.
    return [line for line in lines if line in varied or FAMILY not in line[0].row.axes] if varied else []


def line_name(line: list[Scored], axis: str) -> str:
    """The line's labels, with N for the number in which they differ. If they differ in more, its other settings."""
    settings, labels = line[0].row.axes, [system.row.label for system in line]
    if FAMILY not in settings and len({_NUMBER.sub("\0", text) for text in labels}) == 1:
        columns = zip(*(_NUMBER.split(text) for text in labels), strict=True)
        return "".join(parts[0] if len(set(parts)) == 1 else "N" for parts in columns)
    others = sorted((key for key in settings if key != axis), key=lambda key: key != FAMILY)
    return ", ".join(f"{_axis_name(key)} {settings[key]}" for key in others) or labels[0]


def _against(analysis: Analysis, axis: str, found: list[list[Scored]], name: str) -> Picture:
    best = sorted(found, key=lambda line: -max(system.f1.overall.mean for system in line))[: 2 * len(COLOURS)]
    lines = [line for line in found if line in best]
    values = sorted({system.row.axes[axis] for line in lines for system in line})
    logarithmic = values[0] > 0 and values[-1] >= 10 * values[0]
    place = {value: math.log10(value) if logarithmic else value for value in values}
    nudge = (place[values[-1]] - place[values[0]]) * min(0.012, 0.06 / len(lines))  # or the intervals hide each other

    with canvas(3.6) as figure:
        axes, handles = figure.subplots(), []
        for at, line in enumerate(lines):
            xs = [place[system.row.axes[axis]] + nudge * (at - (len(lines) - 1) / 2) for system in line]
            f1s, colour = [system.f1.overall for system in line], COLOURS[at % len(COLOURS)]
            axes.vlines(xs, [f1.low for f1 in f1s], [f1.high for f1 in f1s], color=colour, alpha=0.35, linewidth=1)
            handles += axes.plot(xs, [f1.mean for f1 in f1s], "s--" if at >= len(COLOURS) else "o-", color=colour)
        base = axes.axhline(analysis.baseline.f1.overall.mean, color=GREY, linestyle=":", zorder=1)
        ticks = values[:: -(-len(values) // 12)]
        axes.set_xticks([place[value] for value in ticks], [f"{value:g}" for value in ticks])
        axes.set(xlabel=label(_axis_name(axis)) + (" (log scale)" if logarithmic else ""), ylabel="F1")
        names = [f"{line_name(line, axis)} {line[0].row.marks}".rstrip() for line in lines]
        legend(figure, [*handles, base], [*names, f"baseline: {analysis.baseline.row.title}"])
        note = interval_note(analysis, f1s, "Vertical lines are 95% intervals, set a little apart.")
        note += some_of(len(lines), len(found), "lines")
        return finish(figure, name, f"F1 against {_axis_name(axis)}", note)
