"""The page's first lines, and its tables of checked files, of the course's rules and of what needs a look."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from robustqa.catalogue.entries import DAMAGED, Problem, absolute, source_name
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.formats import Number, Table, Value
from robustqa.catalogue.grouping import best_of, standing
from robustqa.catalogue.paths import Paths
from robustqa.catalogue.results import DEV, TEST, Checked, Result
from robustqa.catalogue.rows import Comparison, Row
from robustqa.catalogue.scores import speed, system_table
from robustqa.data import layout
from robustqa.jobs.commands import quoted, spell
from robustqa.results.course_rules import RULES, Touched, is_course_data, of_system
from robustqa.results.old_commands import flags_of

KINDS = {"vote": "simple ensemble", "weighted": "weighted ensemble", "soup": "weight average"}
_TRANSDUCTIVE = "It is transductive: it learnt from the text of the questions that it answers."


def first_lines(catalogue: Catalogue, found: Sequence[Comparison]) -> Iterator[tuple[str, str]]:
    """Which system is best, which one made the file to hand in, and why they differ. Each line starts in bold."""
    file, sets = catalogue.handed_in, catalogue.dev_sets()
    best = best_of(catalogue, found, next(iter(sets[0].values())).setting) if sets else None
    if best:
        comparison, row = best
        name = f"{row.label} ({comparison.heading})" if comparison.heading else row.label
        yield f"Best on {row.first.split}: {name}.", " ".join(_about_best(comparison, row, found))
    if file:
        words = "To upload" if catalogue.for_course and file.is_test else "Last checked"
        yield f"{words}: {catalogue.place(file.path)}.", " ".join(_about_file(catalogue, found, file))
    elif catalogue.for_course:
        yield "Nothing to upload yet.", "No file here has been checked with submit.py."
    if best and file and file.maker and (ours := standing(file.maker, found, DEV)):
        if any(map(file.maker.same_system, best[1].results)):
            yield "They are the same system.", ""
        else:
            yield "Why they differ.", " ".join(_differences(catalogue, best[1], ours[1]))


def _about_best(comparison: Comparison, best: Row, found: Sequence[Comparison]) -> Iterator[str]:
    seeds, gain = len(best.results), comparison.gain(best)
    parts = [f"the mean of {seeds} seeds"] * (seeds > 1) + [f"by {best.first.rules}"] * bool(best.first.rules)
    text = ", ".join([f"F1 {_with_bounds(comparison.f1(best))}", *parts, *comparison.notes(best)])
    yield f"{text}; against {comparison.baseline.label}, {_verdict(gain)}." if gain else f"{text}."
    if best.first.system.transductive:
        yield _TRANSDUCTIVE
    if (count := sum(len(each.rows) for each in found if each.first.setting == best.first.setting)) > 2:
        yield f"As the highest of {count} on these questions, that is a little optimistic."
    if seeds == 1:
        yield from _on_test(best.first, found)


def _about_file(catalogue: Catalogue, found: Sequence[Comparison], file: Checked) -> Iterator[str]:
    if not file.intact:
        yield "It has changed or gone since submit.py checked it, and what follows is about the file as it was then."
    if not file.is_test:
        yield "No file for the test set has been checked."
    if not file.maker:
        yield "No evaluation in this folder gave its answers, so its system is unknown."
        return
    name, system = catalogue.name_of(file.maker), file.maker.system
    members = " + ".join(map(source_name, system.sources))
    if len(system.sources) > 1:
        yield f"It was made by {name}, the {KINDS.get(system.kind, system.kind)} of {members}."
    else:
        yield (
            f"It was made by {name}, which is {members} alone." if system.kind == "vote" else f"It was made by {name}."
        )
    if system.transductive:
        yield _TRANSDUCTIVE
    if place := standing(file.maker, found, DEV):
        row = place[1]
        yield f"Its dev F1 is {_with_bounds(row.alone)}" + ("." if row.label == name else f", in the row {row.label}.")
    else:
        yield "That system has no score on dev."
    yield from _on_test(file.maker, found)


def _differences(catalogue: Catalogue, best: Row, ours: Row) -> Iterator[str]:
    """Only what the folder shows. It cannot know what its owner had in mind."""
    system, paths = best.first.system, Paths(catalogue)
    if gain := best.gain_over(ours):
        yield f"Against the file's system, {best.label} scores {_verdict(gain)}."
    if rules := best.other_rules(ours):
        yield f"It answers under other rules ({', '.join(rules)}), which alone can make a gain."
    if system.public_checkpoint and not ours.first.system.public_checkpoint:
        yield "It descends from a public QA checkpoint, and the other does not."
    # Weights for each dataset do not count, because their dev score is cross-validated.
    if "weights" in system.settings and "--weights" not in flags_of(best.first.header.command):
        yield "Its weights were chosen on dev, so its score is a little optimistic."
    members = {result.folder: paths.shown(str(result.home or result.folder)) for result in best.results}
    for table in (pipeline.table for pipeline in catalogue.pipelines if pipeline.table):
        cells = {cell.evaluation: cell for cell in table.cells}
        if ours.first.folder in cells:
            yield "A pipeline chooses its file by a rule that was set beforehand, and not by the highest score."
            current = {cell.evaluation: cell.name for cell in table.cells if not cell.earlier}
            names = [current.get(evaluation) or folder for evaluation, folder in members.items()]
            command = ["robustqa", "08_submit", "--save-dir", paths.shown(str(table.folder)), "--members", *names]
            yield f"{cells[ours.first.folder].reason} To take {best.label} instead: {quoted(command)}".strip()
            return
    test = ["--eval-dir", f"datasets/{layout.TEST}", "--eval-datasets", ",".join(ours.first.questions.datasets)]
    answer = ["ensemble.py", "--runs", *members.values(), *test, "--save-dir", f"{paths.save_dir}/best"]
    yield "The file is the last that submit.py checked, whatever its score."
    yield f"To answer the test set with {best.label} instead: {spell([*answer, '--sub-file', 'answers.csv'])}"


def _on_test(result: Result, found: Sequence[Comparison]) -> Iterator[str]:
    if place := standing(result, found, TEST):
        yield f"On {place[1].first.split}, its F1 is {_with_bounds(place[1].alone)}."


def _with_bounds(number: Number) -> str:
    return f"{number} {number.bounds}".strip()


def _verdict(gain: Number) -> str:
    words = {None: "may be noise", True: "is within noise", False: "is more than noise"}
    return f"{_with_bounds(gain)}, which {words[gain.noise]}"


def _dev_f1(result: Result | None, found: Sequence[Comparison]) -> Number | None:
    place = result and standing(result, found, DEV)
    return Number(place[1].f1) if place else None


def unscored_table(comparison: Comparison, found: Sequence[Comparison]) -> Table:
    def cells(row: Row) -> dict[str, Value]:
        return {"Dev F1": _dev_f1(row.first, found) if len(row.results) == 1 else None, "Samples/s": speed(row)}

    title = f"Answered on {comparison.first.split}, without labels"
    return system_table(comparison, "answered", title, "They have no labels here, so they have no score.", cells)


def upload_table(catalogue: Catalogue, found: Sequence[Comparison]) -> Table:
    def cells(file: Checked) -> dict[str, Value]:
        upload, maker = file.upload, file.upload.maker
        name = f"{catalogue.place(file.path)} ({upload.digest[:8]})"
        return {
            "Checked (UTC)": upload.checked[:16].replace("T", " "),
            "File (SHA-256)": name if file.intact else f"{name}, changed or gone since",
            "Rows": f"{upload.rows:,}, {TEST if file.is_test else DEV}",
            "Made by": catalogue.place(absolute(file.ledger / maker.folder)) if maker else "unknown",
            "From": " + ".join(source_name({"name": name}) for name in maker.sources) if maker else "",
            "Dev F1": _dev_f1(file.maker, found) or ("" if file.is_test or upload.f1 is None else Number(upload.f1)),
            "Note": upload.note,
        }

    rows, note = [*map(cells, catalogue.checked)], "Dev F1 is that of the system that made the file."
    return Table("uploads", "Files that submit.py accepted", rows, note, (2.2, 4, 1.5, 2, 3, 1.5, 2))


def rules_table(found: Sequence[Comparison]) -> Table:
    """A row for each system that has answered the course's questions."""
    touched: dict[str, Touched] = {}
    for comparison in (each for each in found if is_course_data(item.key for item in each.questions.examples)):
        split = "test" if comparison.first.split.name == TEST else "validation"
        for row in comparison.rows:
            for result in row.results:
                touched.setdefault(row.label, {}).update(of_system(asdict(result.system), split))
    rows = [
        {"System": label} | {words[0].upper() + words[1:]: uses.get(rule, "no") for rule, words in RULES.items()}
        for label, uses in touched.items()
    ]
    note = "A course may not allow these, or starting from this project at all: ask its staff."
    return Table("rules", "What each system's lineage uses", rows, note, (2, 2, 3, 2, 2))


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
        labels = Paths(catalogue).labels(sweep)
        for cell in sweep.cells:
            what = f"The cell {labels[cell.label]}" + ("" if cell.seed is None else f", seed {cell.seed},")
            if cell.status != "finished" or not (cell.folder and (cell.evaluation or cell.folder).is_dir()):
                state = DAMAGED if cell.status == "finished" else cell.status
                problems.append(Problem(sweep.folder, state, f"{what} has no result. Run the sweep again."))
    rows = [
        {
            "Folder": catalogue.place(each.path),
            "State": each.state,
            "Why": each.detail.replace(f"{each.path.parent}{os.sep}", ""),
        }
        for each in problems
    ]
    return Table("problems", "Unfinished, damaged or skipped", rows, widths=(3, 1.5, 6))
