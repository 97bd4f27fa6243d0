"""The tables of numbers, and the lists of what has no score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from statistics import fmean

from robustqa.report.analysis import Analysis, Scored, _interval_note, auroc, calibration_error, within_noise
from robustqa.report.folders import Contents
from robustqa.report.grading import KINDS
from robustqa.report.systems import Comparison, Row
from robustqa.report.tables import NOISE, Number, Table, Value, table
from robustqa.results._rules import RULES, Touched, is_course_data, of_system
from robustqa.results.intervals import Interval

MARKS = {
    "†": "Descends from a public QA checkpoint",
    "‡": "Transductive: it learnt from the unlabelled text of these questions",
    "§": "Its adaptation collapsed",
}


def _estimate(analysis: Analysis, found: Interval | None, gain: bool = False) -> Number | None:
    if found is None:
        return None
    if not found.known:
        return Number(found.mean, signed=gain, caveat=f"too few {analysis.comparison.questions.task.passage}s")
    return Number(found.mean, interval=found, noise=within_noise(found) if gain else None)


def _gain(analysis: Analysis, system: Scored, found: Interval | None) -> Number | None:
    return None if system is analysis.baseline else _estimate(analysis, found, gain=True)


def _number(value: float | None, digits: int = 2) -> Number | None:
    return None if value is None else Number(value, digits)


def _speed(row: Row) -> Number | None:
    speeds = [trial.result.speed for trial in row.trials if trial.result.speed]
    return Number(fmean(speeds), 1) if speeds else None


def _legend(rows: Sequence[Row]) -> str:
    return "".join(f" {mark}{meaning}." for mark, meaning in MARKS.items() if any(mark in row.marks for row in rows))


def system_table(
    analysis: Analysis, name: str, title: str, note: str, cells: Callable[[Scored], dict[str, Value]]
) -> Table:
    comparison, systems = analysis.comparison, analysis.systems
    rows: list[dict[str, Value]] = [{"System": system.row.title} for system in systems]
    rows = [row | cells(system) for row, system in zip(rows, systems, strict=True)]
    note = f"{comparison.title}. {note}{_legend(comparison.rows)}"
    return table(f"{comparison.slug}-{name}", title, rows, note, systems.index(analysis.baseline))


def _gain_note(analysis: Analysis) -> str:
    return f"Gains are paired differences from {analysis.baseline.row.label}; {NOISE} marks one within noise. "


def _weights_note(analysis: Analysis) -> str:
    if not analysis.weights:
        return ""
    total = sum(analysis.weights.values())
    return f"Test mix: {', '.join(f'{size / total:.0%} {name}' for name, size in analysis.weights.items())}. "


def score_table(analysis: Analysis) -> Table:
    systems, questions = analysis.systems, analysis.comparison.questions
    seeds = any(system.spread is not None for system in systems)
    timed = sorted({t.result.hardware for s in systems for t in s.row.trials if t.result.speed and t.result.hardware})

    def cells(system: Scored) -> dict[str, Value]:
        return {
            "Seeds": Number(len(system.row.trials), 0) if seeds else None,
            "F1": _estimate(analysis, system.f1.overall),
            "F1 SD": _number(system.spread),
            "F1 gain": _gain(analysis, system, system.f1_gain.overall),
            "EM": _estimate(analysis, system.em.overall),
            "F1, test mix": _estimate(analysis, system.f1.weighted),
            "Samples/s": _speed(system.row),
        }

    passages = len(set(questions.places))
    explanation = f"Brackets hold 95% intervals, by bootstrap over {passages:,} {questions.task.passage}s."
    note = _interval_note(analysis, [analysis.baseline.f1.overall], explanation) + " "
    if seeds:
        note += "Scores are means over seeds, and SD is their standard deviation. "
    if len(systems) > 1:
        note += _gain_note(analysis)
    note += _weights_note(analysis)
    if timed:
        note += f"Speeds are on {' or '.join(timed)}."
    return system_table(analysis, "scores", "Overall scores", note.strip(), cells)


def detail_tables(analysis: Analysis) -> Iterator[Table]:
    datasets, systems = analysis.comparison.questions.datasets, analysis.systems

    def by_dataset(system: Scored) -> dict[str, Value]:
        cells: dict[str, Value] = {f"{name} F1": _estimate(analysis, system.f1.datasets[name]) for name in datasets}
        return cells | {f"{name} EM": Number(system.em.datasets[name].mean) for name in datasets}

    def gains(system: Scored) -> dict[str, Value]:
        parts = {f"{name} F1": system.f1_gain.datasets[name] for name in datasets}
        found = {**parts, "F1, test mix": system.f1_gain.weighted, "EM overall": system.em_gain.overall}
        return {name: _gain(analysis, system, gain) for name, gain in found.items()}

    f1, brackets = analysis.baseline.f1, "Brackets hold 95% intervals."
    if len(datasets) > 1:
        note = _interval_note(analysis, list(f1.datasets.values()), brackets)
        yield system_table(analysis, "datasets", "Scores by dataset", note, by_dataset)
    if len(systems) > 1:
        note = _gain_note(analysis) + _weights_note(analysis)
        note += _interval_note(analysis, [f1.overall, *f1.datasets.values()], brackets)
        yield system_table(analysis, "gains", "Gains by dataset", note, gains)
    if any(system.spread is not None for system in systems):
        rows: list[dict[str, Value]] = [
            {
                "System": system.row.title,
                "Seed": None if trial.seed is None else str(trial.seed),
                "Folder": trial.name,
                "F1": Number(float(f1s.mean())),
                "EM": Number(100 * float(right.mean())),
            }
            for system in systems
            for trial, f1s, right in zip(system.row.trials, system.f1s, system.right, strict=True)
        ]
        note = f"{analysis.comparison.title}.{_legend(analysis.comparison.rows)}"
        yield table(f"{analysis.comparison.slug}-seeds", "Scores by seed", rows, note)


def kinds_table(analysis: Analysis) -> Table:
    def cells(system: Scored) -> dict[str, Value]:
        return {kind.capitalize(): Number(system.share(kind), 1) for kind in KINDS}

    note = "Percent of the answers. Right is an exact match; too long holds the gold answer; too short is part of it."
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
        "Confidence is an answer's probability among the 20 best spans, in percent. Calibration error is its mean "
        "distance from EM over ten bins. AUROC is the chance that a right answer is surer than a wrong one."
    )
    return system_table(analysis, "confidence", "Confidence and correctness", note, cells)


def unscored_table(comparison: Comparison) -> Table:
    rows: list[dict[str, Value]] = [
        {"System": row.title, "Folder": ", ".join(trial.name for trial in row.trials), "Samples/s": _speed(row)}
        for row in comparison.rows
    ]
    note = f"{comparison.title}. Only the leaderboard can score them.{_legend(comparison.rows)}"
    return table(f"{comparison.slug}-answered", "Answered, without labels", rows, note)


def _rules_table(comparisons: Sequence[Comparison]) -> Table | None:
    """A row for each system that has answered the course's questions, if any has."""
    touched: dict[str, Touched] = {}
    for comparison in comparisons:
        questions = comparison.questions
        if is_course_data(example.key for example in questions.examples):
            split = "validation" if questions.labelled else "test"
            for row in comparison.rows:
                for trial in row.trials:
                    touched.setdefault(row.label, {}).update(of_system(asdict(trial.result.system), split))
    if not touched:
        return None
    columns = ["System", *(words[0].upper() + words[1:] for words in RULES.values())]
    rows: list[list[Value]] = [[label, *(found.get(rule, "no") for rule in RULES)] for label, found in touched.items()]
    note = "A course may not allow these, or starting from this project at all: ask its staff."
    return Table("rules", "What each system's lineage uses", columns, rows, note, widths=(2, 2, 3, 2, 2))


def problem_table(contents: Contents) -> Table:
    rows: list[list[Value]] = [[problem.place, problem.state, problem.detail] for problem in contents.problems]
    return Table("problems", "Unfinished, damaged or skipped", ["Folder", "State", "Why"], rows, widths=(3, 1.5, 6))


def upload_table(contents: Contents) -> Table:
    rows: list[list[Value]] = [
        [
            upload.checked[:16].replace("T", " "),
            f"{contents.place(folder / upload.file)} ({upload.digest[:8]})",
            f"{upload.rows:,}, {upload.split}",
            contents.place(folder / upload.maker.folder) if upload.maker else "unknown",
            " ".join(upload.maker.sources) if upload.maker else "",
            upload.note,
        ]
        for folder, upload in sorted(contents.checked, key=lambda item: item[1].checked)
    ]
    columns = ["Checked (UTC)", "File (SHA-256)", "Rows", "Made by", "From", "Note"]
    return Table("uploads", "Leaderboard files that submit.py accepted", columns, rows, widths=(2, 4, 2, 2, 4, 2))
