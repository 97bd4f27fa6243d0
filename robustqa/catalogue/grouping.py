"""Sort a save folder's results into comparisons, and give each row its name and each comparison its baseline."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.paths import Paths, unique, without_folders
from robustqa.catalogue.results import DEV, IN_DOMAIN_DEV, TEST, Questions, Result
from robustqa.catalogue.rows import Comparison, Row, grouped, ranked
from robustqa.errors import UserError
from robustqa.results.job_records import RowRecord, TableRecord
from robustqa.storage import digest

COURSE_TEST_SIZES = {"race": 419, "relation_extraction": 2693, "duorc": 1248}
_SEED_AND_NUMBER = re.compile(r"([-_ ](seed|s)[-_=]?\d+)?(-\d{2,})?$")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]


def comparisons(catalogue: Catalogue, baseline: str | None = None, replaced: bool = False) -> list[Comparison]:
    """Those on dev come first: a pipeline's, then the sweeps'. What was `replaced` is left out unless asked for.

    A result that is in no table of a pipeline or a sweep joins the table whose folder it lies in, if there is one.
    """
    results = [result for result in catalogue.readable(catalogue.results) if _is_shown(catalogue, result, replaced)]
    records = catalogue.tables
    rows = {record: rows_of(catalogue, record, replaced) for record in records}
    in_cells = [part for found in rows.values() for row in found for part in (row, row.in_domain) if part]
    claimed = [result for row in in_cells for result in row.results]

    def record_around(result: Result) -> TableRecord | None:
        around = [record for record in records if result.holder.is_relative_to(record.folder)]
        return max(around, key=lambda record: len(record.folder.parts), default=None)

    others = grouped(_without_copies(results, claimed), record_around)
    found: dict[str, Comparison] = {}
    for record in (*records, None):
        own = rows[record] if record else []
        loose = _loose_rows(catalogue, others.get(record, []), {row.label for row in own})
        for comparison in compared(catalogue, record, own + loose):
            name = unique(comparison.slug, found)
            found[name] = replace(comparison, slug=name, weights=_test_sizes(comparison.questions, results))
    ordered = sorted(found.values(), key=lambda comparison: comparison.first.split.name != DEV)
    if baseline is not None:
        check_name(ordered, baseline, "--baseline")
    return [_rebased(comparison, ordered, baseline) for comparison in ordered] if baseline else ordered


def compared(catalogue: Catalogue, record: TableRecord | None, rows: Sequence[Row]) -> list[Comparison]:
    """A comparison for each set of questions and each decoder among these rows."""
    place = catalogue.place(record.folder) if record and record.folder != catalogue.root else ""
    heading = record.title or place if record else ""
    found = []
    for alike in sorted(grouped(rows, lambda row: row.first.setting).values(), key=len, reverse=True):
        named = _baselines(record, alike) or rows_named(alike, "baseline") or alike
        split, decoder = named[0].first.split.name, named[0].first.decoding.decoder
        name = slug(record.folder.name) if record and heading else ""  # such as `dev`, `table1` or `table1-test`
        words = [name, "" if name and split == DEV else slug(split), "" if decoder == "exact" else slug(decoder)]
        found.append(Comparison(alike, named[0], record, heading, "-".join(filter(None, words))))
    return found


def _baselines(record: TableRecord | None, rows: Sequence[Row]) -> list[Row]:
    """The versions of the record's baseline, starting with the one that gains are measured from.

    That is the least edited, and of equals the first, so that an edit shows as a gain or a loss. But a sweep's other
    cells have run today's code, and so are compared with the baseline that has too.
    """
    if not (record and record.baseline):
        return []
    versions = [row for row in rows if row.cell == record.baseline]
    if record.title and any(cell.label != record.baseline for cell in record.cells):
        return sorted(versions, key=lambda row: not row.is_current)
    return sorted(versions, key=lambda row: (len(row.first.edits), row.first.folder))


def rows_of(catalogue: Catalogue, record: TableRecord, replaced: bool = True) -> list[Row]:
    """The rows of a pipeline or a sweep. After an edit, a label has one for each version of the code."""
    held = grouped(catalogue.results, lambda result: result.holder.resolve())

    def results_of(cell: RowRecord) -> list[Result]:
        results = held.get(cell.folder.resolve(), []) if cell.folder and cell.status == "finished" else []
        if cell.evaluation:  # that one, and the same system's answers to the test set
            named = [result for result in results if result.folder.name == cell.evaluation.name]
            results = [r for r in results if r.split.name == TEST and any(map(r.same_system, named))] + named
        results = catalogue.readable([result for result in results if replaced or not catalogue.is_replaced(result)])
        return list({result.setting: result for result in results}.values())  # the newest

    rows, paths = list[Row](), Paths(catalogue)
    labels = paths.labels(record)
    versions = grouped(record.cells, lambda cell: (cell.label, cell.earlier and digest(cell.edits)))
    for (label, earlier), cells in versions.items():
        name = labels[label]
        if earlier:
            name = f"{name} ({_version_name(cells[0], record)})"
        lacking = Counter(cell.status for cell in cells if cell.status != "finished")
        remarks = [f"{count} {status}" for status, count in lacking.items()]
        remarks += _about_code(cells[0].edits, [] if earlier else [file for cell in cells for file in cell.predates])
        results = dict.fromkeys(result for cell in cells for result in results_of(cell))
        for seeds in grouped(results, lambda result: result.setting).values():
            rows.append(Row(name, seeds, label, paths.axes(cells[0].axes), remarks, not earlier))
    in_domain = {row: _in_domain(catalogue, row) if record.title else () for row in rows}
    if len(set(in_domain.values()) - {()}) < 2:  # the sweep has not varied the in-domain training
        return rows
    shared = {results: Row("", [*results]) for results in in_domain.values() if results}
    return [replace(row, in_domain=shared.get(in_domain[row])) for row in rows]


def _version_name(cell: RowRecord, record: TableRecord) -> str:
    """A row from other code goes by its folder, or by its evaluation's if other versions have that folder too."""
    is_shared = any(other.folder == cell.folder for other in record.cells if other is not cell)
    place = cell.evaluation if is_shared else cell.folder
    return place.name if place and cell.edits else "unedited"


def _about_code(edits: Collection[str], predates: Collection[str] = ()) -> list[str]:
    ran, missed = (", ".join(sorted({*map(without_folders, files)})) for files in (edits, predates))
    return [f"ran your {ran}"] * bool(ran) + [f"predates the edit to {missed}"] * bool(missed)


def _in_domain(catalogue: Catalogue, row: Row) -> tuple[Result, ...]:
    """For each seed, the in-domain score of the nearest run in its lineage that has one. A shared run counts once."""
    found = []
    for result in row.results if (row.first.split.name, row.first.system.kind) == (DEV, "model") else ():
        theirs = [other for run in catalogue.ancestors(result.system.sources[0])[1] for other in run.results]
        found += [other for other in theirs if other.split.name == IN_DOMAIN_DEV][-1:]
    found = catalogue.readable(list(dict.fromkeys(found)))
    return tuple(result for result in found if result.setting == found[0].setting)


def _is_shown(catalogue: Catalogue, result: Result, replaced: bool) -> bool:
    """A training's own validation gives way to a later evaluation of the same weights on the same questions."""
    owner = catalogue.owners.get(result)
    later = catalogue.readable(owner.results[owner.results.index(result) + 1 :]) if owner else []
    if result.in_training and any((o.setting, o.edits) == (result.setting, result.edits) for o in later):
        return False
    return replaced or not catalogue.is_replaced(result)


def _without_copies(results: Sequence[Result], claimed: Sequence[Result]) -> list[Result]:
    """The results that no row has yet. Runs with other settings that kept the same weights are no copies."""
    answered = {result.questions for result in results if result.holder.parent.name != "members"}
    others = [result for result in results if result.questions in answered and result not in claimed]
    recipes: dict[object, set[str]] = {}
    kept = []
    for result in (*claimed, *sorted(others, key=lambda result: (not result.run, result.helper))):
        known = recipes.setdefault((result.digest, result.questions, result.decoding, digest(result.edits)), set())
        recipe = digest(result.run.recipe if result.run else None)
        if result not in claimed and (not known or (result.run and recipe not in known)):
            kept.append(result)
        known.add(recipe)
    return sorted(kept, key=lambda result: result.run.created if result.run else result.header.created)


def _loose_rows(catalogue: Catalogue, results: Sequence[Result], taken: set[str]) -> list[Row]:
    """Seeds share a row, and each recipe has a label of its own, which is the same on every set of questions."""
    recipes = {result: _recipe(result, results) for result in results}
    # Other weights from the same recipe and seed are no further seed, as the code or the machine has changed.
    repeats = grouped(results, lambda result: (digest(recipes[result]), result.seed))

    def row_of(result: Result) -> tuple[str, int]:
        recipe = digest(recipes[result])
        return recipe, [*dict.fromkeys(other.digest for other in repeats[recipe, result.seed])].index(result.digest)

    def name_of(group: Sequence[Result]) -> str:
        names = list(dict.fromkeys(map(catalogue.name_of, sorted(group, key=lambda result: result.helper))))
        if len(names) == 1 or len({result.digest for result in group}) == 1:
            return names[0]
        return _stem(names[0]) if len({*map(_stem, names)}) == 1 else f"{names[0]} and {len(names) - 1} more"

    rows, groups = [], list(grouped(results, row_of).values())
    namesakes = grouped(groups, name_of)
    for group in groups:
        name, ours = name_of(group), _flat(recipes[group[0]])
        theirs = [_flat(recipes[other[0]]) for other in namesakes[name]]
        differing = [f"{key[-1]} {ours[key]}" for key in ours if any(other.get(key) != ours[key] for other in theirs)]
        label = unique(f"{name} ({', '.join(differing[:3])})" if differing else name, taken, " #")
        taken = taken | {label}
        for seeds in grouped(group, lambda result: result.setting).values():
            rows.append(Row(label, seeds, remarks=_about_code(seeds[0].edits)))
    return rows


def _recipe(result: Result, results: Sequence[Result]) -> dict[str, Any]:
    """What is equal for results that differ only in their seed."""
    system, threshold = result.system, result.decoding.null_threshold
    settings = {} if system.kind == "vote" else system.settings  # a vote's settings are only its decoder
    # Each seed fits its own threshold, so the value sets a row apart only if one system was tried at several.
    same = [r for r in results if (r.system.kind, r.system.sources) == (system.kind, system.sources)]
    tried = {other.decoding.null_threshold for other in same if not other.in_training} - {None}
    return {
        "system": {name: value for name, value in settings.items() if name != "seed"},
        "max_answer_length": result.decoding.max_answer_length,
        "abstains": "never" if threshold is None else f"above {threshold:g}" if len(tried) > 1 else "sometimes",
        "run": result.run.recipe if result.run else digest(system.kind, [each["digest"] for each in system.sources]),
        "code": digest(result.edits),
    }


def _stem(name: str) -> str:
    return _SEED_AND_NUMBER.sub("", name, count=1) or name


def _flat(recipe: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[tuple[str, ...], str]:
    """The settings that a reader can tell systems apart by, which hashes are not."""
    flat: dict[tuple[str, ...], str] = {}
    for key, value in recipe.items():
        if isinstance(value, dict):
            flat |= _flat(value, (*path, key))
        elif not re.fullmatch(r"[0-9a-f]{16}", str(value)):
            flat[(*path, key)] = spelled(value)
    return flat


def spelled(setting: Any) -> str:
    """A setting or a value of an axis, for a label."""
    if isinstance(setting, list):
        return " + ".join(map(spelled, setting))
    return f"{setting:.4g}" if isinstance(setting, float) else without_folders(str(setting).removeprefix("@"))


def _test_sizes(questions: Questions, results: Sequence[Result]) -> dict[str, int] | None:
    """The course's sizes for the course's datasets. For others, those of an unlabelled set that was answered."""
    unlabelled = dict.fromkeys(result.questions for result in results if not result.questions.labelled)
    options = [COURSE_TEST_SIZES, *(Counter(example.dataset for example in each.examples) for each in unlabelled)]
    fitting = (dict(sizes) for sizes in options if len(sizes) > 1 and set(sizes) == set(questions.datasets))
    return None if questions.tagged else next(fitting, None)


def rows_named(rows: Sequence[Row], name: str) -> list[Row]:
    """By label, or else by the name or path of one of the row's folders, or else by that name without its number."""
    path, places = Path(name).expanduser().resolve(), [(row, r.home) for row in rows for r in row.results if r.home]
    found = (
        [row for row in rows if row.label == name]
        or [row for row, home in places if home.as_posix().endswith(f"/{name}") or home.resolve() == path]
        or [row for row, home in places if _stem(home.name) == name]
    )
    return list(dict.fromkeys(found))


def check_name(found: Sequence[Comparison], name: str, flag: str) -> None:
    scored = [comparison.rows for comparison in found if comparison.questions.labelled]
    matches = max((rows_named(rows, name) for rows in scored), key=len, default=[])
    if len(matches) != 1:
        labels = list(dict.fromkeys(row.label for rows in ([matches] if matches else scored) for row in rows))
        choices = ", ".join(map(repr, labels[:12])) + (", ..." if len(labels) > 12 else "")
        remedy = f"Name one of {choices}." if labels else "Evaluate on labelled questions first."
        raise UserError(f"{flag} {name!r} names {'several systems' if matches else 'no scored system'}. {remedy}")


def _rebased(comparison: Comparison, found: Sequence[Comparison], name: str) -> Comparison:
    """A sweep keeps its own baseline, unless `name` is one of its rows. Any other takes that row from elsewhere."""
    if own := rows_named(comparison.rows, name):
        return replace(comparison, baseline=own[0])
    alike = [row for other in found if other.first.setting == comparison.first.setting for row in other.rows]
    if (comparison.is_sweep and comparison.record and comparison.record.baseline) or not rows_named(alike, name):
        return comparison
    guest = replace(rows_named(alike, name)[0], axes={}, in_domain=None)  # those belong to another grid
    return replace(comparison, rows=[guest, *comparison.rows], baseline=guest)


def standing(result: Result, found: Sequence[Comparison], split: str) -> tuple[Comparison, Row] | None:
    """Where the same system is shown on a split, with only that seed in its row. Of several places, the nearest."""
    places = [
        (comparison, replace(row, results=[other], in_domain=None) if len(row.results) > 1 else row)
        for comparison in found
        if comparison.first.split.name == split and comparison.questions.labelled
        for row in comparison.rows
        for other in row.results
        if other.same_system(result)
    ]

    def nearness(place: tuple[Comparison, Row]) -> tuple[bool, ...]:
        other = place[1].first
        return other is result, other.header.datasets == result.header.datasets, other.holder == result.holder

    return max(places, key=nearness, default=None)


def best_of(catalogue: Catalogue, found: Sequence[Comparison], setting: object) -> tuple[Comparison, Row] | None:
    """The best row on a set of questions, in any table. Of equals, it is the one that made the file to hand in."""
    places = {row: each for each in found if each.first.setting == setting for row in each.rows}
    maker = catalogue.handed_in and catalogue.handed_in.maker
    rows = [row for row in places if row.first in catalogue.owners]
    rows.sort(key=lambda row: not (maker and any(map(maker.same_system, row.results))))
    return next(((places[row], row) for row in ranked(rows)), None)
