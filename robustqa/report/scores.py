"""The tables of numbers, and the lists of what has no score."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any

import numpy as np

from robustqa.catalogue.entries import DAMAGED, Problem, absolute, source_name
from robustqa.catalogue.folder import Catalogue, Checked
from robustqa.catalogue.paths import Paths, without_folders
from robustqa.catalogue.results import DEV, TEST, Result, ways_of_answering
from robustqa.report.analysis import (
    Analysis,
    Scored,
    auroc,
    calibration_error,
    estimate,
    f1_of,
    interval_note,
    lead_of,
    within_noise,
)
from robustqa.report.grading import KINDS
from robustqa.report.systems import FAMILY, Comparison, Row, standing
from robustqa.report.tables import NOISE, Number, Table, Value, table, without_sparse
from robustqa.results.course_rules import COURSE_DATASETS, RULES, Touched, is_course_data, of_system
from robustqa.results.intervals import Interval

MARKS = {
    " *": " Its weights or its models were chosen on dev",  # a pipeline puts this one in the row's label
    "†": "Descends from a public QA checkpoint",
    "‡": "Transductive: it learnt from the unlabelled text of these questions",
    "§": "Its adaptation collapsed",
}


def _estimate(analysis: Analysis, found: Interval | None, gain: bool = False) -> Number | None:
    if found is None:
        return None
    if not found.known:
        return Number(found.mean, signed=gain, caveat=f"too few {analysis.comparison.questions.passage}s")
    return Number(found.mean, interval=found, noise=within_noise(found) if gain else None)


def _gain(analysis: Analysis, system: Scored, found: Interval | None) -> Number | None:
    return _estimate(analysis, found, gain=True) if analysis.has_gain(system) else None


def _number(value: float | None, digits: int = 2) -> Number | None:
    return None if value is None else Number(value, digits)


def _speed(row: Row) -> Number | None:
    speeds = [trial.result.speed for trial in row.trials if trial.result.speed]
    return Number(fmean(speeds), 1) if speeds else None


def _dev_f1(results: Sequence[Result], found: Sequence[Comparison]) -> Number | None:
    """The mean over these systems, if all of them answered the same dev set."""
    on_dev = [place[2] for result in results if (place := standing(result, found, DEV))]
    if not on_dev or len(on_dev) < len(results) or len({result.questions for result in on_dev}) > 1:
        return None
    return Number.of(f1_of(on_dev))


def _legend(rows: Sequence[Row]) -> str:
    return "".join(
        f" {mark.strip()}{meaning}." for mark, meaning in MARKS.items() if any(mark in row.title for row in rows)
    )


def system_table(
    analysis: Analysis, name: str, title: str, note: str, cells: Callable[[Scored], dict[str, Value]]
) -> Table:
    comparison, systems = analysis.comparison, analysis.systems
    rows: list[dict[str, Value]] = [{"System": system.row.title} for system in systems]
    rows = [row | cells(system) for row, system in zip(rows, systems, strict=True)]
    note = f"{comparison.title}. {note.strip()}{_legend(comparison.rows)}"
    return table(f"{comparison.slug}-{name}", title, rows, note, systems.index(analysis.baseline))


def _gain_note(analysis: Analysis) -> str:
    return f"Gains are paired differences from {analysis.baseline.row.label}; {NOISE} marks one within noise. "


def _weights_note(analysis: Analysis) -> str:
    if not analysis.weights:
        return ""
    total = sum(analysis.weights.values())
    return f"Test mix: {', '.join(f'{size / total:.0%} {name}' for name, size in analysis.weights.items())}. "


def score_table(analysis: Analysis) -> Table:
    """The table for a paper. A sweep's has a column for each of its axes."""
    systems, comparison = analysis.systems, analysis.comparison
    results = [result for system in systems for result in system.row.results]
    ways = dict(zip(results, ways_of_answering(results), strict=True))
    seeds = any(system.spread is not None for system in systems)
    any_kept_early = any(trial.run and trial.run.kept_early for system in systems for trial in system.row.trials)
    axes = dict.fromkeys(axis for system in systems for axis in system.row.axes if axis != FAMILY)
    axes = axes if comparison.is_sweep else {}

    def cells(system: Scored) -> dict[str, Value]:
        row = system.row
        return {
            **{axis: _setting(row.axes.get(axis)) for axis in axes},
            "Seeds": Number(len(row.trials), 0) if seeds else None,
            "F1": _estimate(analysis, system.f1.overall),
            "F1 SD": _number(system.spread),
            "F1 gain": _gain(analysis, system, system.f1_gain.overall),
            "EM": _estimate(analysis, system.em.overall),
            "F1, test mix": _estimate(analysis, system.f1.weighted),
            **_in_domain(analysis, system),
            "Kept": _joined(trial.run.kept for trial in row.trials if trial.run and any_kept_early),
            "Answers": _joined(ways[result] for result in row.results),
            "Samples/s": _speed(row),
        }

    passages = len(set(comparison.questions.places))
    explanation = f"Brackets hold 95% intervals, by bootstrap over {passages:,} {comparison.questions.passage}s."
    note = interval_note(analysis, [analysis.baseline.f1.overall], explanation) + " "
    if seeds:
        note += "Scores are means over seeds, and SD is their standard deviation. "
    if len(systems) > 1:
        note += _gain_note(analysis)
    note += _weights_note(analysis)
    if any(ways.values()):
        note += "The rows answer under different rules, which alone can make a gain. "
    if any(system.row.in_domain for system in systems):
        note += "The in-domain score is that of the in-domain training which a row is, or descends from. "
    for system in systems:
        if caveat := _joined(result.header.caveat for result in system.row.results):
            note += f"{system.row.label}: {caveat}. "
    found = system_table(analysis, "scores", "Overall scores", note, cells)
    found = without_sparse(found, [*axes, "F1 SD", "Samples/s"])
    if "Samples/s" in found.columns:
        timed = {str(result.header.notes.get("hardware", "")) for result in results if result.speed} - {""}
        found = replace(found, note=f"{found.note} Speeds are on {' or '.join(sorted(timed))}.") if timed else found
    shown = analysis.baseline.row.results[0].header.shown
    if shown and (never := shown.never_answering):
        row: dict[str, Value] = {"System": "never answering", "F1": Number(never.f1), "EM": Number(never.em)}
        found = replace(found, rows=[*found.rows, [row.get(column) for column in found.columns]])
    return replace(found, tags={systems.index(system): ["best"] for system in analysis.highest if len(systems) > 1})


def _joined(words: Iterable[str]) -> str | None:
    """What a row's seeds have, each thing once."""
    return "; ".join(dict.fromkeys(filter(None, words))) or None


def _setting(value: Any) -> str | None:
    if isinstance(value, list):
        return " + ".join(without_folders(str(item).removeprefix("@")) for item in value)
    return None if value is None else str(value).removeprefix("@")


def _in_domain(analysis: Analysis, system: Scored) -> dict[str, Value]:
    ours, theirs = system.row.in_domain, analysis.baseline.row.in_domain
    has_gain = ours and theirs and len({result.questions for result in (*ours, *theirs)}) == 1
    return {
        "In-domain F1": _estimate(analysis, f1_of(ours)) if len({result.questions for result in ours}) == 1 else None,
        "In-domain F1 gain": _gain(analysis, system, lead_of(ours, theirs)) if has_gain else None,
    }


def abstention_table(analysis: Analysis) -> Table | None:
    """Scores for the questions with an answer and for those without, if there are any such, or if a system abstains."""
    questions = analysis.comparison.questions
    has_answer = np.array([bool(example.answers) for example in questions.examples])
    trials = [trial for system in analysis.systems for trial in system.row.trials]
    if has_answer.all() and not any(trial.result.decoding.abstains for trial in trials):
        return None

    def f1_on(system: Scored, part: np.ndarray) -> Number | None:
        marks = system.marks.only(part)
        return _estimate(analysis, estimate(questions, [marks])[0][0].overall) if marks.counted.any() else None

    def cells(system: Scored) -> dict[str, Value]:
        results = system.row.results
        thresholds = [result.decoding.null_threshold for result in results]
        known = [value for value in thresholds if value is not None]
        return {
            "F1": _estimate(analysis, system.f1.overall),
            "F1, has answer": f1_on(system, has_answer),
            "F1, no answer": f1_on(system, ~has_answer),
            "Abstains, %": Number(100 * fmean(not answer.text for each in results for answer in each.predictions), 1),
            "Threshold": _number(fmean(known) if known else None),
        }

    note = f"{(~has_answer).sum():,} of the questions have no answer. A system with no threshold never abstains."
    return system_table(analysis, "abstaining", "Questions with and without an answer", note, cells)


def detail_tables(analysis: Analysis) -> Iterator[Table]:
    datasets, systems = analysis.comparison.questions.datasets, analysis.systems

    def by_dataset(system: Scored) -> dict[str, Value]:
        f1s, ems = system.f1.datasets, system.em.datasets  # a system may have trained on all of one dataset
        cells: dict[str, Value] = {f"{name} F1": _estimate(analysis, f1s.get(name)) for name in datasets}
        return cells | {f"{name} EM": Number(ems[name].mean) if name in ems else None for name in datasets}

    def gains(system: Scored) -> dict[str, Value]:
        parts = {f"{name} F1": system.f1_gain.datasets.get(name) for name in datasets}
        found = {**parts, "F1, test mix": system.f1_gain.weighted, "EM overall": system.em_gain.overall}
        return {name: _gain(analysis, system, gain) for name, gain in found.items()}

    f1, brackets = analysis.baseline.f1, "Brackets hold 95% intervals."
    if len(datasets) > 1:
        note = interval_note(analysis, list(f1.datasets.values()), brackets)
        yield system_table(analysis, "datasets", "Scores by dataset", note, by_dataset)
    if len(systems) > 1:
        note = _gain_note(analysis) + _weights_note(analysis)
        note += interval_note(analysis, [f1.overall, *f1.datasets.values()], brackets)
        yield system_table(analysis, "gains", "Gains by dataset", note, gains)
    if any(system.spread is not None for system in systems):
        rows: list[dict[str, Value]] = [
            {
                "System": system.row.title,
                "Seed": None if trial.seed is None else str(trial.seed),
                "Folder": trial.name,
                "F1": Number(trial.result.score.f1),
                "EM": Number(trial.result.score.em),
            }
            for system in systems
            for trial in system.row.trials
        ]
        note = f"{analysis.comparison.title}.{_legend(analysis.comparison.rows)}"
        yield table(f"{analysis.comparison.slug}-seeds", "Scores by seed", rows, note)


def kinds_table(analysis: Analysis) -> Table:
    def cells(system: Scored) -> dict[str, Value]:
        return {kind.capitalize(): Number(system.share(kind), 1) for kind in analysis.kinds}

    note = "Percent of the answers. Right is an exact match; too long holds the gold answer; too short is part of it."
    if analysis.kinds != KINDS:
        note += " Abstaining is wrong where there is an answer, and a system should abstain where there is none."
    return system_table(analysis, "kinds", "Kinds of error", note, cells)


def confidence_table(analysis: Analysis) -> Table:
    def cells(system: Scored) -> dict[str, Value]:
        return {
            "Mean confidence": Number(100 * float(system.confidence.mean()), 1),
            "EM": Number(system.em.overall.mean, 1),
            "Calibration error": Number(calibration_error(system), 1),
            "AUROC": _number(auroc(system), 3),
        }

    note = (
        "Confidence is an answer's raw probability among the 20 best, in percent. Calibration error is its mean "
        "distance from EM over ten bins. AUROC is the chance that a right answer is surer than a wrong one."
    )
    return system_table(analysis, "confidence", "Confidence and correctness", note, cells)


def unscored_table(comparison: Comparison, found: Sequence[Comparison]) -> Table:
    rows: list[dict[str, Value]] = [
        {
            "System": row.title,
            "Folder": ", ".join(trial.name for trial in row.trials),
            "Dev F1": _dev_f1(row.results, found),
            "Samples/s": _speed(row),
        }
        for row in comparison.rows
    ]
    is_course = COURSE_DATASETS.intersection(comparison.questions.datasets)
    reason = "Only the leaderboard can score them." if is_course else "They have no labels, so they have no score."
    note = f"{comparison.title}. {reason}{_legend(comparison.rows)}"
    return table(f"{comparison.slug}-answered", f"Answered on {comparison.split}, without labels", rows, note)


def rules_table(comparisons: Sequence[Comparison]) -> Table | None:
    """A row for each system that has answered the course's questions, if any has."""
    touched: dict[str, Touched] = {}
    for comparison in comparisons:
        questions = comparison.questions
        if is_course_data(example.key for example in questions.examples):
            split = "test" if comparison.split.name == TEST else "validation"
            for row in comparison.rows:
                for trial in row.trials:
                    touched.setdefault(row.label, {}).update(of_system(asdict(trial.result.system), split))
    if not touched:
        return None
    columns = ["System", *(words[0].upper() + words[1:] for words in RULES.values())]
    rows: list[list[Value]] = [[label, *(found.get(rule, "no") for rule in RULES)] for label, found in touched.items()]
    note = "A course may not allow these, or starting from this project at all: ask its staff."
    return Table("rules", "What each system's lineage uses", columns, rows, note, widths=(2, 2, 3, 2, 2))


def problem_table(catalogue: Catalogue) -> Table:
    """All that the scores leave out, or that needs a look."""
    problems = list(catalogue.problems)
    for entry in catalogue.entries:
        if entry.state == DAMAGED:
            problems.append(Problem(entry.folder, DAMAGED, entry.detail))
        elif entry.run and entry.run.status == "trained":
            problems.append(Problem(entry.folder, "unfinished", "Its training counts, but its command has not ended."))
        elif (entry.is_work or not entry.has_final_scores) and not entry.replaced:
            problems.append(Problem(entry.holder, "unfinished", "It is running, or its command will resume it."))
        elif entry.is_model and not entry.run and not entry.results:
            problems.append(Problem(entry.folder, "skipped", "It has a model, but no evaluation. Evaluate it."))
    for sweep in catalogue.sweeps:
        for cell in sweep.cells:
            label, _ = Paths(catalogue).cell(cell.label, cell.axes)
            what = f"The cell {label}" if cell.seed is None else f"The cell {label}, seed {cell.seed},"
            place = cell.folder or sweep.folder
            if cell.status != "finished":
                problems.append(Problem(place, cell.status, f"{what} has no result. Run the sweep again."))
            elif not (cell.folder and (cell.evaluation or cell.folder).is_dir()):
                problems.append(Problem(place, DAMAGED, f"{what} has lost its folder. Run the sweep again."))
    rows: list[list[Value]] = [
        [catalogue.place(problem.path), problem.state, problem.detail.replace(f"{problem.path.parent}{os.sep}", "")]
        for problem in problems
    ]
    return Table("problems", "Unfinished, damaged or skipped", ["Folder", "State", "Why"], rows, widths=(3, 1.5, 6))


def upload_table(catalogue: Catalogue, found: Sequence[Comparison]) -> Table:
    def cells(file: Checked) -> list[Value]:
        upload, maker = file.upload, file.upload.maker
        name = f"{catalogue.place(file.path)} ({upload.digest[:8]})"
        return [
            upload.checked[:16].replace("T", " "),
            name if file.intact else f"{name}, changed or gone since",
            f"{upload.rows:,}, {TEST if file.is_test else DEV}",
            catalogue.place(absolute(file.ledger / maker.folder)) if maker else "unknown",
            " + ".join(source_name({"name": name}) for name in maker.sources) if maker else "",
            _dev_f1([file.maker] if file.maker else [], found) or _number(None if file.is_test else upload.f1),
            upload.note,
        ]

    columns = ["Checked (UTC)", "File (SHA-256)", "Rows", "Made by", "From", "Dev F1", "Note"]
    rows, note = [*map(cells, catalogue.checked)], "Dev F1 is that of the system that made the file."
    return Table("uploads", "Files that submit.py accepted", columns, rows, note, (2.2, 4, 1.5, 2, 3, 3, 2))
