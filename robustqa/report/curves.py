"""Learning curves, from the runs' manifests."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from robustqa.report.drawing import COLOURS, Picture, canvas, finish, label, legend
from robustqa.report.folders import Contents, Training
from robustqa.report.systems import grouped, slug
from robustqa.storage import digest

POINTS = 60  # in a curve of the training loss


def _headline(run: Training) -> str:
    """The validation score that picked the checkpoint."""
    return next((tag for row in run.validations for tag in row if tag != "step"), "")


def _held_out(run: Training) -> str:
    data = run.recipe.get("data")
    return digest(data.get("val", data) if isinstance(data, dict) else data, run.recipe.get("decoding"))[:6]


def learning_curves(contents: Contents) -> Iterator[Picture]:
    """Runs share a figure if they learn the same task and were validated on the same data with the same decoder."""
    runs = (run for run in contents.runs if run.losses)
    groups = grouped(runs, lambda run: (str(run.recipe.get("stage", "qa")), _headline(run), _held_out(run)))
    for key, group in groups.items():
        yield _draw(contents, group, key[0], key[1], f"curves-{slug(key[0])}-{digest(key)[:6]}")


def _draw(contents: Contents, runs: Sequence[Training], stage: str, tag: str, name: str) -> Picture:
    sign = 1 if "loss" in tag.lower() else -1
    ranked = sorted(runs, key=lambda run: min((sign * row[tag] for row in run.validations if tag in row), default=0))
    named = [run for run in runs if run in ranked[: len(COLOURS)]]
    with canvas(3.1) as figure:
        first, second = figure.subplots(1, 2, sharex=True)
        handles = []
        for run in runs:
            colour, layer = (COLOURS[named.index(run)], 3) if run in named else ("#d4d4d4", 2)
            parts = np.array_split(np.arange(len(run.losses)), min(POINTS, len(run.losses)))
            losses = np.array(run.losses)
            points = [part[-1] + 1 for part in parts], [losses[part].mean() for part in parts]
            first.plot(*points, "-" if len(parts) > 1 else "o", color=colour, zorder=layer, linewidth=1)
            rows = [row for row in run.validations if tag in row]
            line = second.plot([row["step"] for row in rows], [row[tag] for row in rows], "o-", c=colour, zorder=layer)
            if run in named:
                handles += line
        first.set(title="Training", xlabel="step", ylabel="loss")
        first.set_xlim(left=0)
        first.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        second.set(title="Validation", xlabel="step", ylabel=label(tag.removeprefix("val/").replace("_", " ")))
        legend(figure, handles, [contents.place(run.folder) for run in named])
        note = "These runs were validated on the same data." if len(runs) > 1 else ""
        if any(len(run.losses) > POINTS for run in runs):
            note += f" A long run's loss is averaged into {POINTS} points."
        if len(named) < len(runs):
            note += f" The best {len(named)} of {len(runs)} are named, and the rest are grey."
        return finish(figure, name, f"{stage.upper()} training", note)
