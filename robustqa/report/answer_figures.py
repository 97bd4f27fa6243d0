"""Figures about the answers themselves: their lengths, their kinds of error, and their confidence."""

import numpy as np
from matplotlib.axes import Axes

from robustqa.report.analysis import Analysis, Scored, reliability
from robustqa.report.drawing import COLOURS, GREY, Picture, canvas, finish, label, legend, some_of
from robustqa.report.score_figures import MOST_ROWS

WIDEST_GAP, LONGEST_GOLD = 6, 8  # in words; the few answers beyond share the last point
_KIND_COLOURS = [COLOURS[4], COLOURS[1], COLOURS[2], COLOURS[3], "#bbbbbb", COLOURS[7]]


def _colour(analysis: Analysis, system: Scored) -> str:
    return COLOURS[0] if system is analysis.subject else GREY


def word_counts(system: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Of the predictions and of the gold answers closest to them, shaped (seeds, questions)."""
    predicted = [[len(answer.text.split()) for answer in trial.result.predictions] for trial in system.row.trials]
    gold = [[len(grade.gold.text.split()) if grade.gold else 0 for grade in grades] for grades in system.grades]
    return np.array(predicted), np.array(gold)


def _dots(axes: Axes, xs: np.ndarray, ys: np.ndarray, shares: np.ndarray, colour: str) -> None:
    axes.plot(xs, ys, color=colour, linewidth=1.2)
    axes.scatter(xs, ys, 5 + 220 * shares, color=colour, zorder=3, linewidths=0, alpha=0.85, clip_on=False)


def _means(axes: Axes, xs: np.ndarray, ys: np.ndarray, colour: str) -> None:
    places, counts = np.unique(xs, return_counts=True)
    _dots(axes, places, np.array([ys[xs == place].mean() for place in places]), counts / xs.size, colour)


def _mean_length(counts: np.ndarray) -> float:
    return float(counts.sum() / max(1, np.count_nonzero(counts)))


def lengths(analysis: Analysis) -> Picture:
    questions = analysis.comparison.questions
    names, datasets = questions.datasets, np.array([example.dataset for example in questions.examples])
    with canvas(3.1) as figure:
        first, second, third = figure.subplots(1, 3)
        bars = {}
        for system in analysis.pair:
            predicted, gold = word_counts(system)
            colour = _colour(analysis, system)
            both = (predicted > 0) & (gold > 0)  # "no answer" has no length
            gap = (predicted - gold)[both]
            _means(first, np.clip(gap, -WIDEST_GAP, WIDEST_GAP), system.f1s[both], colour)
            _means(second, np.minimum(gold[both], LONGEST_GOLD), gap, colour)
            bars[colour] = system.row.title, predicted
        bars[COLOURS[1]] = "gold answers", word_counts(analysis.subject)[1]

        gaps, golds = range(-WIDEST_GAP, WIDEST_GAP + 1, 2), range(1, LONGEST_GOLD + 1)
        first.set_xticks(
            gaps, [f"≤−{WIDEST_GAP}", *(str(gap).replace("-", "−") for gap in gaps[1:-1]), f"≥{WIDEST_GAP}"]
        )
        first.set(title="F1 by length difference", xlabel="predicted − gold words", ylabel="mean F1", ylim=(0, 105))
        second.axhline(0, color="black", linewidth=0.6)
        second.set_xticks(golds, [*map(str, golds[:-1]), f"≥{golds[-1]}"])
        second.set(title="Difference by gold length", xlabel="gold words", ylabel="mean of predicted − gold words")
        width, handles = 0.8 / len(bars), []
        for at, (colour, (_, counts)) in enumerate(bars.items()):
            places = np.arange(len(names)) + (at - (len(bars) - 1) / 2) * width
            handles.append(
                third.bar(places, [_mean_length(counts[:, datasets == n]) for n in names], width, color=colour)
            )
        crowded = len(names) > 3
        ticks = [label(name, 20) if crowded else label(name, 20).replace("_", "_\n", 1) for name in names]
        third.set_xticks(range(len(names)), ticks, fontsize=8, rotation=90 if crowded else 0)
        third.set(title="Length by dataset", ylabel="mean words")
        third.grid(axis="x", visible=False)
        legend(figure, handles, [name for name, _ in bars.values()])
        note = "Each prediction is set against its closest gold answer. A larger dot stands for more answers."
        if not all(counts.all() for _, counts in bars.values()):
            note += " Empty answers are left out."
        return finish(figure, f"{analysis.comparison.slug}-lengths", "Lengths of predictions and gold answers", note)


def kinds(analysis: Analysis) -> Picture:
    systems = analysis.best(MOST_ROWS)
    with canvas(0.8 + 0.26 * max(2, len(systems))) as figure:
        axes, handles, left = figure.subplots(), [], np.zeros(len(systems))
        for kind, colour in zip(analysis.kinds[1:], _KIND_COLOURS, strict=False):
            shares = np.array([system.share(kind) for system in systems])
            handles.append(axes.barh(range(len(systems)), shares, 0.75, left, color=colour))
            left = left + shares
            numbers = [f"{share:.0f}" if share >= 1.5 else "" for share in shares.tolist()]
            axes.bar_label(handles[-1], numbers, label_type="center", fontsize=8)
        axes.set_yticks(range(len(systems)), [label(system.row.title) for system in systems])
        axes.set(ylim=(len(systems) - 0.5, -0.5), xlim=(0, max(1, 1.03 * left.max())), xlabel="percent of all answers")
        axes.grid(axis="y", visible=False)
        legend(figure, handles, analysis.kinds[1:])
        note = "The rest are exact matches." + some_of(len(systems), len(analysis.systems))
        return finish(figure, f"{analysis.comparison.slug}-kinds", "Errors by kind", note)


def confidence(analysis: Analysis) -> Picture:
    with canvas(3.2) as figure:
        first, second = figure.subplots(1, 2)
        first.plot([0, 100], [0, 100], ":", color="black", linewidth=0.8)
        handles = []
        for system in analysis.pair:
            sure, right, counts = reliability(system)
            _dots(first, 100 * sure, 100 * right, counts / counts.sum(), _colour(analysis, system))
            f1s = system.f1s.ravel()[np.argsort(-system.confidence.ravel(), kind="stable")]
            kept = np.arange(1, f1s.size + 1)
            steady = kept >= f1s.size / 20  # a mean of the first few is noise
            shares, means = 100 * kept / f1s.size, f1s.cumsum() / kept
            handles += second.plot(shares[steady], means[steady], color=_colour(analysis, system))
        first.set(title="Calibration", xlabel="confidence (%)", ylabel="exact matches (%)")
        first.set(xlim=(0, 100), ylim=(0, 103))
        second.set(title="Keeping only the surest answers", xlabel="answers kept (%)", ylabel="their F1", xlim=(0, 100))
        legend(figure, handles, [system.row.title for system in analysis.pair])
        note = "Below the dotted line, a system is surer than it should be. A larger dot stands for more answers."
        return finish(figure, f"{analysis.comparison.slug}-confidence", "How well confidence tracks correctness", note)
