"""The tables of numbers, and the lists of what has no score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import compress
from statistics import fmean

import numpy as np

from robustqa.report._splits import DEV, TEST
from robustqa.report._uploads import Checked, Standing, checked_files, standing
from robustqa.report.analysis import Analysis, Scored, _f1_of, _interval_note, auroc, calibration_error, within_noise
from robustqa.report.folders import Contents, _member_name
from robustqa.report.grading import KINDS
from robustqa.report.lineage import Ancestry
from robustqa.report.systems import Comparison, Row, comparisons
from robustqa.report.tables import NOISE, Number, Table, Value, table
from robustqa.results._rules import COURSE_DATASETS, RULES, Touched, is_course_data, of_system
from robustqa.results.intervals import Interval, _bootstrap, _Ratios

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


def _dev_f1(places: Sequence[Standing | None]) -> Number | None:
    """The mean over a row's seeds, if all of them answered the same dev set."""
    results = [place.result for place in places if place]
    if len(results) < len(places) or len({result.questions for result in results}) > 1:
        return None
    found = _f1_of(results)
    return Number(found.mean, interval=found if found.known else None)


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
    limits = {trial.result.decoding.max_answer_length for system in systems for trial in system.row.trials}

    def cells(system: Scored) -> dict[str, Value]:
        limit = max(trial.result.decoding.max_answer_length for trial in system.row.trials)
        return {
            "Seeds": Number(len(system.row.trials), 0) if seeds else None,
            "F1": _estimate(analysis, system.f1.overall),
            "F1 SD": _number(system.spread),
            "F1 gain": _gain(analysis, system, system.f1_gain.overall),
            "EM": _estimate(analysis, system.em.overall),
            "F1, test mix": _estimate(analysis, system.f1.weighted),
            "Token limit": Number(limit, 0) if len(limits) > 1 else None,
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
    if len(limits) > 1:
        note += "The token limit is the longest answer that a system may give. "
    if timed:
        note += f"Speeds are on {' or '.join(timed)}."
    tags = {systems.index(system): ["best"] for system in analysis._highest if len(systems) > 1}
    return replace(system_table(analysis, "scores", "Overall scores", note.strip(), cells), tags=tags)


def _abstention_table(analysis: Analysis) -> Table | None:
    """Scores for the questions with an answer and for those without, if there are any such, or if a system abstains."""
    questions = analysis.comparison.questions
    has_answer = np.array([bool(example.answers) for example in questions.examples])
    trials = [trial for system in analysis.systems for trial in system.row.trials]
    if has_answer.all() and not any(trial.result.decoding.abstains for trial in trials):
        return None

    def f1_on(system: Scored, part: np.ndarray) -> Number | None:
        if not part.any():
            return None
        places = list(compress(questions.places, part))
        return _estimate(analysis, _bootstrap([_Ratios.mean_of(system.f1s.mean(axis=0)[part])], places)[0].overall)

    def cells(system: Scored) -> dict[str, Value]:
        results = [trial.result for trial in system.row.trials]
        thresholds = [result.decoding.null_threshold for result in results]
        known = [value for value in thresholds if value is not None]
        return {
            "F1": _estimate(analysis, system.f1.overall),
            "F1, has answer": f1_on(system, has_answer),
            "F1, no answer": f1_on(system, ~has_answer),
            "Abstains, %": Number(100 * fmean(not answer.text for each in results for answer in each.predictions), 1),
            "Threshold": _number(fmean(known) if known else None),
        }

    note = (
        f"{(~has_answer).sum():,} of the questions have no answer, so never answering scores "
        f"{100 * (~has_answer).mean():.2f} F1. A system with no threshold never abstains."
    )
    return system_table(analysis, "abstaining", "Questions with and without an answer", note, cells)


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


def unscored_table(comparison: Comparison, found: Sequence[Comparison] = ()) -> Table:
    rows: list[dict[str, Value]] = [
        {
            "System": row.title,
            "Folder": ", ".join(trial.name for trial in row.trials),
            "Dev F1": _dev_f1([standing(trial.result, found, DEV) for trial in row.trials]),
            "Samples/s": _speed(row),
        }
        for row in comparison.rows
    ]
    is_course = COURSE_DATASETS.intersection(comparison.questions.datasets)
    reason = "Only the leaderboard can score them." if is_course else "They have no labels, so they have no score."
    note = f"{comparison.title}. {reason}{_legend(comparison.rows)}"
    return table(f"{comparison.slug}-answered", f"Answered on {comparison.split}, without labels", rows, note)


def _rules_table(comparisons: Sequence[Comparison]) -> Table | None:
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


def problem_table(contents: Contents) -> Table:
    rows: list[list[Value]] = [[problem.place, problem.state, problem.detail] for problem in contents.problems]
    return Table("problems", "Unfinished, damaged or skipped", ["Folder", "State", "Why"], rows, widths=(3, 1.5, 6))


def upload_table(contents: Contents, files: Sequence[Checked] | None = None) -> Table:
    def cells(file: Checked) -> list[Value]:
        upload, maker = file.upload, file.upload.maker
        name = f"{contents.place(file.path)} ({upload.digest[:8]})"
        return [
            upload.checked[:16].replace("T", " "),
            name if file.intact else f"{name}, changed or gone since",
            f"{upload.rows:,}, {TEST if file.is_test else DEV}",
            contents.place(file.ledger / maker.folder) if maker else "unknown",
            " + ".join(_member_name({"name": name}) for name in maker.sources) if maker else "",
            _dev_f1([file.dev]) or _number(None if file.is_test else upload.f1),
            upload.note,
        ]

    rows = list(map(cells, checked_files(contents, comparisons(Ancestry(contents))) if files is None else files))
    columns = ["Checked (UTC)", "File (SHA-256)", "Rows", "Made by", "From", "Dev F1", "Note"]
    note = "Dev F1 is that of the system that made the file."
    return Table("uploads", "Files that submit.py accepted", columns, rows, note, (2.2, 4, 1.5, 2, 3, 3, 2))
