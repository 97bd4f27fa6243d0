"""What cells come to: the score table that ends a pipeline or a sweep, and a sweep's file for report.py."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from robustqa.columns import aligned
from robustqa.data.records import Example
from robustqa.jobs.grid import Grid
from robustqa.jobs.job import Cell
from robustqa.jobs.runner import Progress
from robustqa.results._sweeps import write_sweep_file
from robustqa.results.evaluations import read_answers, read_header
from robustqa.results.intervals import _bootstrap, _Ratios, paired_gain
from robustqa.results.metrics import marks

_MOST_DATASETS = 4  # that get a column each


def status_of(cell: Cell, progress: Progress) -> str:
    """A cell whose parent failed has not been tried, so it is still pending."""
    if cell.job in progress.failures or cell.job.home in progress.failures:
        return "failed"
    return "pending" if progress.products[cell.job].due else "finished"


def evaluation_of(cell: Cell, progress: Progress) -> Path:
    return progress.products[cell.job].outputs[0].parent


def write_sweep(grid: Grid, cells: Sequence[Cell], progress: Progress, save_dir: Path) -> None:
    folder = save_dir / "sweeps" / grid.name

    def relative(path: Path) -> str | None:
        return Path(os.path.relpath(path, folder)).as_posix() if path.exists() else None

    def describe(cell: Cell) -> dict[str, Any]:
        status = status_of(cell, progress)
        return {
            "label": cell.label,
            "axes": cell.axes,
            "seed": cell.seed,
            "folder": relative(progress.products[cell.job.home or cell.job].path),
            "evaluation": relative(evaluation_of(cell, progress)) if status == "finished" else None,
            "status": status,
        }

    content = {"name": grid.name, "title": grid.title, "baseline": grid.baseline, "cells": [*map(describe, cells)]}
    write_sweep_file(folder, content)


def score_table(grid: Grid, cells: Sequence[Cell], progress: Progress, marks_public: bool = True) -> str:
    """A row for each label: its mean over the finished seeds, and its paired difference from the baseline."""
    found: dict[str, dict[Path, dict[str, Any]]] = defaultdict(dict)
    lacking: dict[str, list[str]] = defaultdict(list)
    for cell in cells:
        if (status := status_of(cell, progress)) == "finished":
            folder = evaluation_of(cell, progress)
            found[cell.label][folder] = read_header(folder)
        else:
            lacking[cell.label].append(status)
    base = found[grid.baseline or ""]
    scored = [header["scores"] for headers in found.values() for header in headers.values() if header["scores"]]
    datasets = list(dict.fromkeys(name for scores in scored for name in scores["datasets"]))
    columns = ["", "F1", "EM", *(["seeds"] if any(len(headers) > 1 for headers in found.values()) else [])]
    columns += ["F1 gain (95% interval)", *(datasets if 1 < len(datasets) <= _MOST_DATASETS else [])]
    rows, remarks = [columns], [""]
    for label in dict.fromkeys(cell.label for cell in cells):
        row, headers = {"": label}, list(found[label].values())
        notes = [f"{lacking[label].count(status)} {status}" for status in dict.fromkeys(lacking[label])]
        if headers and headers[0]["scores"]:
            row |= _means([header["scores"] for header in headers])
            if base:
                row["F1 gain (95% interval)"] = "baseline" if label == grid.baseline else _gain(found[label], base)
            marked = {
                "public checkpoint": marks_public and headers[0]["system"]["public_checkpoint"],
                "transductive": headers[0]["system"]["transductive"],
                "starter decoder": headers[0]["decoding"]["decoder"] == "starter",
            }
            notes += [note for note, holds in marked.items() if holds]
        elif not notes:
            notes = ["no labels"]
        rows.append([row.get(column, "") for column in columns])
        remarks.append(", ".join(notes))
    lines = (f"{line}  {remark}".rstrip() for line, remark in zip(aligned(rows), remarks, strict=True))
    return "\n".join([grid.title, *lines])


def _means(seeds: Sequence[dict[str, Any]]) -> dict[str, str]:
    """A row's scores by their columns."""
    f1s, ems = ([scores["overall"][name] for scores in seeds] for name in ("f1", "em"))
    spread = f" ± {stdev(f1s):.2f}" if len(f1s) > 1 else ""
    row = {name: f"{fmean(scores['datasets'][name]['f1'] for scores in seeds):.1f}" for name in seeds[0]["datasets"]}
    return row | {"F1": f"{fmean(f1s):.2f}{spread}", "EM": f"{fmean(ems):.2f}", "seeds": str(len(seeds))}


def _gain(ours: dict[Path, dict[str, Any]], base: dict[Path, dict[str, Any]]) -> str:
    headers = [*ours.values(), *base.values()]
    if len({header["questions"] for header in headers}) > 1 or not all(header["scores"] for header in headers):
        return "other questions"
    if len({header["decoding"]["decoder"] for header in headers}) > 1:
        return "other decoder"
    if headers[0]["task"] == "ner":  # entity F1 is no mean over sentences, and report.py has its bootstrap
        means = [fmean(header["scores"]["overall"]["f1"] for header in side.values()) for side in (ours, base)]
        return f"{means[0] - means[1]:+.2f}"
    return paired_gain(*_paired_f1s([*ours], [*base]))


def lead_of(ours: Path, base: Path) -> tuple[str, bool]:
    """One evaluation's gain over another on the same questions, and whether all of its interval is above 0."""
    after, before, examples = _paired_f1s([ours], [base])
    (gain,) = _bootstrap([_Ratios.mean_of(after - before)], [(item.dataset, item.context) for item in examples])
    return paired_gain(after, before, examples), gain.overall.low > 0


def _paired_f1s(ours: Sequence[Path], base: Sequence[Path]) -> tuple[np.ndarray, np.ndarray, list[Example]]:
    """Each side's F1 on each labelled question, as a mean over its evaluations, and those questions."""
    f1s = {}
    for folder in [*ours, *base]:
        pairs = sorted(zip(*read_answers(folder), strict=True), key=lambda pair: pair[0].key)
        pairs = [(example, answer) for example, answer in pairs if example.answers is not None]
        f1s[folder] = [marks(item, answer.text)[0] for item, answer in pairs]
    after, before = (100 * np.mean([f1s[folder] for folder in side], axis=0) for side in (ours, base))
    return after, before, [item for item, _ in pairs]
