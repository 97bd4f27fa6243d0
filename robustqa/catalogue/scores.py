"""The one table of scores and gains, which the steps, the sweeps, the results page and the model card all show."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.formats import NOISE, Number, Table, Value, printable
from robustqa.catalogue.grouping import compared, comparisons, rows_of, spelled, standing
from robustqa.catalogue.results import TEST, Result
from robustqa.catalogue.rows import MARKS, Comparison, Row, estimate
from robustqa.results.intervals import FEWEST_IN_ALL, FEWEST_IN_EACH, Interval
from robustqa.results.job_records import TableRecord
from robustqa.terminal import aligned

_LEGEND = {
    "*": "Its weights or its models were chosen on dev.",  # a pipeline puts this mark in the row's label
    "†": "Descends from a public QA checkpoint.",
    "‡": "Transductive: it learnt from the unlabelled text of these questions.",
    "§": "Its adaptation collapsed.",
}
_MOST_DATASETS = 4  # that get a column each in a terminal


def number(found: Interval | None, is_gain: bool = False) -> Number | None:
    return Number(found.mean, interval=found, is_gain=is_gain) if found else None


def speed(row: Row) -> Number | None:
    """In samples a second."""
    timed = [notes for result in row.results if (notes := result.header.notes).get("samples") and notes.get("seconds")]
    return Number(fmean(notes["samples"] / notes["seconds"] for notes in timed), 1) if timed else None


def system_table(
    comparison: Comparison, name: str, title: str, note: str, cells: Callable[[Row], Mapping[str, Value]]
) -> Table:
    """A table with a line for each system. Its note also explains the intervals, gains and marks that it has."""
    rows = [{"System": row.title, **cells(row)} for row in comparison.rows]
    numbers = [cell for row in rows for cell in row.values() if isinstance(cell, Number) and cell.interval]
    passages, notes = f"{comparison.questions.passage}s", [f"{comparison.title}.", note]
    if any(cell.bounds for cell in numbers):
        notes.append(
            f"Brackets hold 95% intervals, by bootstrap over {len({*comparison.questions.places}):,} {passages}."
        )
    if not all(cell.bounds for cell in numbers):
        notes.append(
            f"Where no interval is given, there are too few {passages}, and any difference may be noise. "
            f"An interval needs {FEWEST_IN_ALL}, and {FEWEST_IN_EACH} in each dataset."
        )
    if any(cell.is_gain for cell in numbers):
        notes.append(f"Gains are paired differences from {comparison.baseline.label}; {NOISE} marks one within noise.")
    notes += [f"{mark} {words}" for mark, words in _LEGEND.items() if any(_has(mark, row) for row in comparison.rows)]
    tags = {"baseline": comparison.rows.index(comparison.baseline)} if len(rows) > 1 else {}
    return Table(f"{comparison.slug}-{name}", title, rows, " ".join(filter(None, notes)), tags=tags)


def _has(mark: str, row: Row) -> bool:
    return mark in row.marks or f" {mark}" in row.label


def score_table(comparison: Comparison) -> Table:
    """The table for a paper. A sweep's has a column for each of its axes."""
    rows = comparison.rows
    has_seeds = any(row.spread is not None for row in rows)

    def is_common(values: Sequence[object]) -> bool:
        """A column that fewer than a quarter of the rows have a value for is left out."""
        return 4 * sum(value is not None for value in values) >= len(rows)

    axes = dict.fromkeys(axis for row in rows for axis in row.axes if is_common([r.axes.get(axis) for r in rows]))
    has_speeds = is_common([*map(speed, rows)])

    def cells(row: Row) -> dict[str, Value]:
        scores = comparison.estimates[row][0]
        return {
            **{axis: spelled(row.axes[axis]) if axis in row.axes else None for axis in axes},
            "Seeds": Number(len(row.results), 0) if has_seeds else None,
            "F1": comparison.f1(row),
            "F1 SD": None if row.spread is None else Number(row.spread),
            "F1 gain": comparison.gain(row),
            "EM": Number(row.em, interval=scores.em.overall),
            "F1, test mix": number(scores.f1.weighted),
            "In-domain F1": row.in_domain.alone if row.in_domain else None,
            "In-domain F1 gain": comparison.in_domain_gain(row),
            "Samples/s": speed(row) if has_speeds else None,
            "Notes": "; ".join(comparison.notes(row)) or None,
        }

    notes = ["Scores are means over seeds. Their luck shows only in the SD, and not in the intervals."] * has_seeds
    if weights := comparison.weights:
        notes.append(
            f"Test mix: {', '.join(f'{n / sum(weights.values()):.0%} {name}' for name, n in weights.items())}."
        )
    if any(row.other_rules(comparison.baseline) for row in rows):
        notes.append("The rows answer under different rules, which alone can make a gain.")
    if any(row.in_domain for row in rows):
        notes.append("The in-domain score is that of the in-domain training which a row is, or descends from.")
    if has_speeds and (devices := {str(row.first.header.notes.get("hardware", "")) for row in rows} - {""}):
        notes.append(f"Speeds are on {' or '.join(sorted(devices))}.")
    table = system_table(comparison, "scores", "Overall scores", " ".join(notes), cells)
    if never := comparison.first.shown.never_answering:
        last: dict[str, Value] = {"System": "never answering", "F1": Number(never.f1), "EM": Number(never.em)}
        return replace(table, rows=[*table.rows, last])
    return table


def dataset_table(comparison: Comparison) -> Table | None:
    def cells(row: Row) -> dict[str, Value]:
        (scores, gains), found = comparison.estimates[row], dict[str, Value]()
        for name in comparison.questions.datasets:
            em = scores.em.datasets.get(name)  # a system may have trained on all of one dataset
            found[f"{name} F1"] = number(scores.f1.datasets.get(name))
            found[f"{name} gain"] = gains and number(gains.f1.datasets.get(name), is_gain=True)
            found[f"{name} EM"] = Number(em.mean) if em else None
        return found | {"Test mix gain": gains and number(gains.f1.weighted, is_gain=True)}

    is_split = len(comparison.questions.datasets) > 1
    return system_table(comparison, "datasets", "Scores by dataset", "", cells) if is_split else None


def abstention_table(comparison: Comparison) -> Table | None:
    """Scores for the questions with an answer and for those without, if abstaining is part of the task."""
    has_answer = np.array([bool(example.answers) for example in comparison.questions.examples])

    def f1_on(row: Row, part: np.ndarray) -> Number | None:
        points = row.points.only(part)
        return number(estimate(comparison.questions, [points])[0].f1.overall) if points.counted.any() else None

    def cells(row: Row) -> dict[str, Value]:
        thresholds = [r.decoding.null_threshold for r in row.results if r.decoding.null_threshold is not None]
        abstained = [not answer.text for result in row.results for answer in result.predictions]
        return {
            "F1": comparison.f1(row),
            "F1, has answer": f1_on(row, has_answer),
            "F1, no answer": f1_on(row, ~has_answer),
            "Abstains, %": Number(100 * fmean(abstained), 1),
            "Threshold": Number(fmean(thresholds)) if thresholds else None,
        }

    if not may_abstain(comparison):
        return None
    note = f"{(~has_answer).sum():,} of the questions have no answer. A system with no threshold never abstains."
    return system_table(comparison, "abstaining", "Questions with and without an answer", note, cells)


def may_abstain(comparison: Comparison) -> bool:
    unanswerable = not comparison.questions.tagged and not all(item.answers for item in comparison.questions.examples)
    return unanswerable or any(row.first.decoding.abstains for row in comparison.rows)


def alone(catalogue: Catalogue, result: Result) -> Comparison:
    """One evaluation, under the name and beside the baseline that it has on the results page."""
    place = standing(result, comparisons(catalogue), result.split.name)
    if not place or place[1].first.setting != result.setting:
        return compared(catalogue, None, [Row(catalogue.name_of(result), [result])])[0]
    comparison, row = place
    row = replace(row, results=[result])
    if row.label == comparison.baseline.label:
        return replace(comparison, rows=[row], baseline=row)
    return replace(comparison, rows=[comparison.baseline, row])


# The same numbers for a terminal. `record` is what the pipeline or the sweep has stored.


def tables_of(save_dir: str | Path, record: TableRecord) -> list[Comparison]:
    catalogue = Catalogue(save_dir)
    # Answers to the test set are shown only if the record asks for them.
    named = {cell.evaluation.resolve() for cell in record.cells if cell.evaluation}
    rows = rows_of(catalogue, record)
    return compared(
        catalogue, record, [r for r in rows if r.first.split.name != TEST or r.first.folder.resolve() in named]
    )


def score_text(save_dir: str | Path, record: TableRecord, only: Collection[str] | None = None) -> str:
    """Each table of the record, with its baseline and `only` the rows of these labels."""
    found, lines = tables_of(save_dir, record), []
    for comparison in found:
        wanted = [row for row in comparison.rows if only is None or row.cell in only]
        if wanted:
            base = comparison.baseline
            rows = [r for r in comparison.rows if r in wanted or r is base or (r.is_current and r.cell == base.cell)]
            title = comparison.title if len(found) > 1 else record.title or f"Scores on {comparison.first.split.name}"
            lines += ["", printable(title), *_lines(replace(comparison, rows=rows))]
    answered = {cell.label for cell in record.cells if cell.status == "finished" and not cell.earlier}
    waiting = [cell for cell in record.cells if cell.label not in answered and not cell.earlier and record.title]
    lacking = Counter((cell.label, cell.status) for cell in waiting)
    lines += [f"{printable(label)}: {count} {status}" for (label, status), count in lacking.items()]
    return "\n".join(lines).strip("\n")


def score_line(save_dir: str | Path, record: TableRecord, label: str) -> str:
    """One row's score. If an edit has given the label several rows, it is their table."""
    places = [(each, row) for each in tables_of(save_dir, record) for row in each.rows if row.cell == label]
    if len(places) != 1 or not places[0][0].questions.labelled:
        return score_text(save_dir, record, [label])
    comparison, row = places[0]
    notes = _notes(comparison, row)
    if never := row.first.shown.never_answering:
        notes.append(f"never answering has F1 {never.f1:.2f}")
    line = f"{row.label.removesuffix(' *')}: F1 {row.f1:.2f}, EM {row.em:.2f} on {row.first.split.name}"
    return printable("; ".join([line, *notes]))


def _notes(comparison: Comparison, row: Row) -> list[str]:
    # In a pipeline, all rows start from the same checkpoint, which its first step has named.
    marks = [MARKS[mark] for mark in row.marks if comparison.is_sweep or mark != "†"]
    decoder = [f"{row.first.decoding.decoder} decoder"] * (row.first.decoding.decoder != "exact")
    return [*marks, *decoder, *comparison.notes(row)]


def _lines(comparison: Comparison) -> list[str]:
    if not comparison.questions.labelled:
        return [f"{printable(row.label)}: no labels" for row in comparison.rows]
    datasets = comparison.questions.datasets
    datasets = datasets if 1 < len(datasets) <= _MOST_DATASETS else []
    has_seeds, rows = any(row.spread is not None for row in comparison.rows), []
    for row in comparison.rows:
        gain, in_domain = comparison.gain(row), comparison.in_domain_gain(row)
        by_dataset = comparison.estimates[row][0].f1.datasets
        cells = {
            "": printable(row.label),
            "F1": f"{row.f1:.2f}" + ("" if row.spread is None else f" ± {row.spread:.2f}"),
            "EM": f"{row.em:.2f}",
            "seeds": str(len(row.results)) if has_seeds else None,
            "F1 gain (95% interval)": gain.in_words if gain else "baseline" if row is comparison.baseline else "",
            "in-domain F1": f"{row.in_domain.f1:.2f}" if row.in_domain else None,
            "in-domain gain": in_domain.in_words if in_domain else None,
        }
        rows.append(cells | {name: f"{by_dataset[name].mean:.1f}" for name in datasets if name in by_dataset})
    notes = ["", *(printable("; ".join(_notes(comparison, row))) for row in comparison.rows), ""]
    if never := comparison.first.shown.never_answering:
        rows.append({"": "never answering", "F1": f"{never.f1:.2f}", "EM": f"{never.em:.2f}"})
    lines = aligned(Table("", "", rows).spelled(lambda cell: str(cell or "")))
    legend = [f"* {_LEGEND['*']}"] * any(_has("*", row) for row in comparison.rows)
    return [f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=False)] + legend
