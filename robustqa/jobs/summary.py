"""What cells come to: the score table that ends a pipeline or a sweep, and their records for the results page."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from robustqa.data.records import Example
from robustqa.jobs.job import Cell
from robustqa.jobs.runner import Progress
from robustqa.results.comparisons import held_out_f1s
from robustqa.results.evaluation_files import Header, parse_header
from robustqa.results.intervals import paired_gain
from robustqa.results.manifests import kept_epoch
from robustqa.results.metrics import Scores
from robustqa.results.runs import manifest_if_readable
from robustqa.text_tables import aligned

_MOST_DATASETS = 4  # that get a column each
_GAIN = "F1 gain (95% interval)"


def record_of(cell: Cell, progress: Progress, folder: Path) -> dict[str, Any]:
    """The cell as sweep.json and pipeline.json keep it, with paths from their `folder`."""

    def relative(path: Path) -> str | None:
        return Path(os.path.relpath(path, folder)).as_posix() if path.exists() else None

    evaluation = progress.evaluation_of(cell)
    return {
        "label": cell.label,
        "axes": cell.axes,
        "seed": cell.seed,
        "folder": relative(progress.products[cell.job.home or cell.job].path),
        "evaluation": evaluation and relative(evaluation),
        "status": progress.status_of(cell),
    }


def score_table(
    title: str, baseline: str | None, cells: Sequence[Cell], progress: Progress, marks_public: bool = True
) -> str:
    """A row for each label: its mean over the finished seeds, and its paired difference from the baseline."""
    found: dict[str, dict[Path, Header]] = defaultdict(dict)
    for cell in cells:
        if folder := progress.evaluation_of(cell):
            found[cell.label][folder] = parse_header(folder)
    base = found[baseline or ""]
    shown = [header.shown for headers in (base, *found.values()) for header in headers.values() if header.shown]
    datasets = list(dict.fromkeys(name for scores in shown for name in scores.datasets))
    columns = ["", "F1", "EM", *(["seeds"] if any(len(headers) > 1 for headers in found.values()) else []), _GAIN]
    columns += datasets if 1 < len(datasets) <= _MOST_DATASETS else []

    rows: list[tuple[dict[str, str], list[str]]] = []  # each with its remarks
    for label in dict.fromkeys(cell.label for cell in cells):
        seeds, headers = [cell for cell in cells if cell.label == label], list(found[label].values())
        lacking = [status for status in map(progress.status_of, seeds) if status != "finished"]
        row, notes = {"": label}, [f"{lacking.count(status)} {status}" for status in dict.fromkeys(lacking)]
        if scored := [header.shown for header in headers if header.shown]:
            row |= _means(scored)
            if base:
                row[_GAIN] = "baseline" if label == baseline else _gain(found[label], base)
            marked = {
                "public checkpoint": marks_public and headers[0].system.public_checkpoint,
                "transductive": headers[0].system.transductive,
                "starter decoder": headers[0].decoding.decoder == "starter",
            }
            notes += [note for note, holds in marked.items() if holds]
            notes += _other_rule(headers[0], next(iter(base.values()), headers[0])) + remarks_on(seeds, progress)
        rows.append((row, notes or ([] if scored else ["no labels"])))
    if shown and (never := shown[0].never_answering):
        rows.append(({"": "never answering", "F1": f"{never.f1:.2f}", "EM": f"{never.em:.2f}"}, []))

    head, *lines = aligned([columns, *([row.get(column, "") for column in columns] for row, _ in rows)])
    body = (f"{line}  {', '.join(notes)}".rstrip() for line, (_, notes) in zip(lines, rows, strict=True))
    return "\n".join([title, head.rstrip(), *body])


def remarks_on(seeds: Sequence[Cell], progress: Progress) -> list[str]:
    """What a row's name does not say: an earlier checkpoint that was kept, or questions that were trained on."""
    finished = {cell.job: folder for cell in seeds if (folder := progress.evaluation_of(cell))}
    runs = [manifest_if_readable(progress.products[job].path) for job in finished if job.home]
    results = [run.get("results") or {} for run in runs]
    remarks = []
    if any(found.get("best_step") and found["best_step"] < found["step"] for found in results):
        remarks.append(f"kept {' and '.join(dict.fromkeys(map(kept_epoch, runs)))}")
    return remarks + [caveat for folder in [*finished.values()][:1] if (caveat := parse_header(folder).caveat)]


def paired_f1s(ours: Sequence[Path], base: Sequence[Path]) -> tuple[np.ndarray, np.ndarray, list[Example]]:
    """Each side's F1 on each question that neither has trained on, as a mean over its evaluations; and those."""
    examples, f1s = held_out_f1s([*ours, *base])
    return f1s[: len(ours)].mean(axis=0), f1s[len(ours) :].mean(axis=0), examples


def _other_rule(header: Header, base: Header) -> list[str]:
    """A table or an added run may have a rule of its own, and its gain is then partly the rule's."""
    ours, theirs = header.decoding, base.decoding
    notes = [] if ours.abstains == theirs.abstains else ["abstains" if ours.abstains else "always answers"]
    return notes + [f"up to {ours.max_answer_length} tokens"] * (ours.max_answer_length != theirs.max_answer_length)


def _means(seeds: Sequence[Scores]) -> dict[str, str]:
    """A row's scores by their columns."""
    f1s, ems = [scores.overall.f1 for scores in seeds], [scores.overall.em for scores in seeds]
    spread = f" ± {stdev(f1s):.2f}" if len(f1s) > 1 else ""
    shared = [name for name in seeds[0].datasets if all(name in scores.datasets for scores in seeds)]
    row = {name: f"{fmean(scores.datasets[name].f1 for scores in seeds):.1f}" for name in shared}
    return row | {"F1": f"{fmean(f1s):.2f}{spread}", "EM": f"{fmean(ems):.2f}", "seeds": str(len(seeds))}


def _gain(ours: dict[Path, Header], base: dict[Path, Header]) -> str:
    headers = [*ours.values(), *base.values()]
    if len({header.questions for header in headers}) > 1 or not all(header.shown for header in headers):
        return "other questions"
    if len({header.decoding.decoder for header in headers}) > 1:
        return "other decoder"
    if any(header.trained_on and not header.held_out for header in headers):
        return "none held out"
    if headers[0].task == "ner":  # entity F1 is no mean over sentences, and report.py has its bootstrap
        after, before = (fmean(one.shown.overall.f1 for one in side.values() if one.shown) for side in (ours, base))
        return f"{after - before:+.2f}"
    return paired_gain(*paired_f1s([*ours], [*base]))
