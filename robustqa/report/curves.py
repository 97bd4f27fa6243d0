"""Learning curves, from the runs' manifests."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.ticker import MaxNLocator

from robustqa.catalogue.folder import Catalogue
from robustqa.report.drawing import COLOURS, Picture, canvas, finish, label, legend
from robustqa.report.systems import Comparison, grouped, slug, unique
from robustqa.results.manifests import Training
from robustqa.storage import digest

POINTS = 60  # in a curve of the training loss


def _headline(run: Training) -> str:
    """The validation score that picked the checkpoint."""
    return next((tag for row in run.validations for tag in row if tag != "step"), "")


def _held_out(run: Training) -> str:
    data = run.recipe.get("data")
    return digest(data.get("val", data) if isinstance(data, dict) else data, run.recipe.get("decoding"))[:6]


def learning_curves(catalogue: Catalogue, found: Sequence[Comparison], replaced: bool = False) -> Iterator[Picture]:
    """Runs share a figure if they are of one sweep or of none, learn one task, and were validated in the same way.

    A row of a table has one curve, which is the mean of its seeds.
    """
    rows: dict[Training | None, tuple[str, str]] = {}
    for comparison in found:
        sweep = comparison.slug if comparison.is_sweep else ""
        for trial in (trial for row in comparison.rows for trial in row.trials):
            rows.setdefault(trial.run, (sweep, trial.label))
    shown = (entry.run for entry in catalogue.entries if replaced or not entry.replaced)
    places = {run: rows.get(run, ("", catalogue.place(run.folder))) for run in shown if run and run.losses}
    names: set[str] = set()
    for key, runs in grouped(places, lambda run: (places[run][0], run.stage, _headline(run), _held_out(run))).items():
        sweep, stage, tag, _ = key
        names.add(name := unique(f"{sweep or slug(stage)}-curves", names))
        title = f"{stage.upper()} training" + (f" in {sweep}" if sweep else "")
        yield _draw(grouped(runs, lambda run: places[run][1]), tag, name, title)


def _losses(seeds: Sequence[Training]) -> tuple[list[int], list[float]]:
    """Over the steps that all the seeds took."""
    steps = min(len(run.losses) for run in seeds)
    mean = np.mean([run.losses[:steps] for run in seeds], axis=0)
    parts = np.array_split(np.arange(steps), min(POINTS, steps))
    return [part[-1] + 1 for part in parts], [mean[part].mean() for part in parts]


def _validations(seeds: Sequence[Training], tag: str) -> dict[float, float]:
    """By step, the mean of the seeds that were validated there."""
    by_step = grouped((row for run in seeds for row in run.validations if tag in row), lambda row: row["step"])
    return {step: fmean(row[tag] for row in by_step[step]) for step in sorted(by_step)}


def _draw(curves: Mapping[str, Sequence[Training]], tag: str, name: str, title: str) -> Picture:
    sign = 1 if "loss" in tag.lower() else -1
    scores = {row: _validations(seeds, tag) for row, seeds in curves.items()}
    ranked = sorted(curves, key=lambda row: min((sign * score for score in scores[row].values()), default=0))
    named = [row for row in curves if row in ranked[: len(COLOURS)]]
    with canvas(3.1) as figure:
        first, second = figure.subplots(1, 2, sharex=True)
        handles = []
        for row, seeds in curves.items():
            colour, layer = (COLOURS[named.index(row)], 3) if row in named else ("#d4d4d4", 2)
            steps, losses = _losses(seeds)
            first.plot(steps, losses, "-" if len(steps) > 1 else "o", color=colour, zorder=layer, linewidth=1)
            line = second.plot([*scores[row]], [*scores[row].values()], "o-", color=colour, zorder=layer)
            if row in named:
                handles += line
        first.set(title="Training", xlabel="step", ylabel="loss")
        first.set_xlim(left=0)
        first.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        second.set(title="Validation", xlabel="step", ylabel=label(tag.removeprefix("val/").replace("_", " ")))
        legend(figure, handles, named)
        note = "These runs were validated on the same data." if len(curves) > 1 else ""
        if any(len(seeds) > 1 for seeds in curves.values()):
            note += " A curve is the mean of its seeds."
        if any(len(run.losses) > POINTS for seeds in curves.values() for run in seeds):
            note += f" A long run's loss is averaged into {POINTS} points."
        if len(named) < len(curves):
            note += f" The best {len(named)} of {len(curves)} are named, and the rest are grey."
        return finish(figure, name, title, note)
