"""Sort evaluations into comparisons: one for each table of a pipeline or a sweep, set of questions and decoder."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from robustqa.catalogue.entries import Entry, holder_of, source_name
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.paths import Paths, without_folders
from robustqa.catalogue.results import DEV, IN_DOMAIN_DEV, TEST, Questions, Result, Split
from robustqa.errors import UserError
from robustqa.results.manifests import Training
from robustqa.results.old_commands import last_part
from robustqa.results.sweeps import Sweep
from robustqa.storage import digest

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

MANIFEST_AXES = ("reinit_layers", "num_epochs")
FAMILY = "like"  # the axis that stands for all of a manifest's other settings
_SEED_AND_NUMBER = re.compile(r"([-_ ](seed|s)[-_=]?\d+)?(-\d{2,})?$")


@dataclass(frozen=True)
class Trial:
    """One seed's result."""

    result: Result
    run: Training | None
    folder: Path | None  # the one that stands for its system, if any does
    name: str
    seed: int | None
    recipe: dict[str, Any]  # equal for trials that differ only in their seed
    label: str = ""
    axes: Mapping[str, Any] = field(default_factory=dict)
    in_domain: Result | None = None  # in a sweep, that of the in-domain training which it is or descends from

    @property
    def created(self) -> str:
        return self.run.created if self.run else self.result.header.created


@dataclass(frozen=True, eq=False)
class Row:
    label: str
    trials: list[Trial]
    axes: Mapping[str, Any]

    @property
    def results(self) -> list[Result]:
        return [trial.result for trial in self.trials]

    @property
    def in_domain(self) -> list[Result]:
        """Seeds that start from one in-domain training count it once."""
        return list(dict.fromkeys(trial.in_domain for trial in self.trials if trial.in_domain))

    @property
    def marks(self) -> str:
        results = self.results
        earned = {
            "†": any(result.system.public_checkpoint for result in results),
            "‡": any(result.system.transductive for result in results),
            "§": any(result.header.notes.get("collapses") for result in results),
        }
        return "".join(mark for mark in earned if earned[mark])

    @property
    def title(self) -> str:
        return f"{self.label} {self.marks}".rstrip()


@dataclass(frozen=True, eq=False)
class Comparison:
    slug: str  # starts the names of its files
    sweep: Sweep | None  # or a pipeline's table, which has no title
    rows: list[Row]
    heading: str  # the sweep's title, or the place of a pipeline below the save folder
    baseline: str  # the label of the row that the sweep or the pipeline measures from

    @property
    def first(self) -> Result:
        """Its questions, their split and the decoder are those of every row."""
        return self.rows[0].trials[0].result

    @property
    def questions(self) -> Questions:
        return self.first.questions

    @property
    def split(self) -> Split:
        return self.first.split

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep and self.sweep.title)

    def is_like(self, other: "Comparison") -> bool:
        return _setting(self.first) == _setting(other.first)

    @property
    def title(self) -> str:
        questions, split = self.questions, str(self.split)
        title = f"{len(questions.examples):,} {questions.unit}s of {', '.join(questions.datasets)}"
        if not questions.tagged:
            title += f"; {self.first.decoding.decoder} decoder"
        if self.first.rules:
            title += f"; scored by {self.first.rules}"
        return f"{self.heading}, on {split}: {title}" if self.heading else f"{split[0].upper()}{split[1:]}: {title}"


def _setting(result: Result) -> tuple[Questions, str]:
    return result.questions, result.decoding.decoder


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]


def unique(name: str, taken: Collection[str], joint: str = "-") -> str:
    options = (name, *(f"{name}{joint}{number}" for number in range(2, len(taken) + 2)))
    return next(option for option in options if option not in taken)


def comparisons(catalogue: Catalogue, replaced: bool = False) -> list[Comparison]:
    """Those on dev come first: a pipeline's, then the sweeps'. What was `replaced` is left out unless asked for."""
    catalogue.read_answers()
    results = [result for result in catalogue.results if _is_shown(catalogue, result, replaced)]
    tables = [*(pipeline.table for pipeline in catalogue.pipelines if pipeline.table), *catalogue.sweeps]
    in_cells = {table: _cell_trials(catalogue, table, replaced) for table in tables}
    claimed = {result for trials in in_cells.values() for t in trials for result in (t.result, t.in_domain) if result}

    def table_around(result: Result) -> Sweep | None:
        around = [table for table in tables if result.holder.is_relative_to(table.folder)]
        return max(around, key=lambda table: len(table.folder.parts), default=None)

    # What an ensemble or an adaptation evaluated on its way gets a row only if it is shown nowhere else.
    shown = set(map(_identity, claimed))
    unclaimed = (r for r in results if r not in claimed and not (r.helper and _identity(r) in shown))
    answered = {result.questions for result in results if result.holder.parent.name != "members"}
    others = grouped((result for result in unclaimed if result.questions in answered), table_around)
    found: dict[str, Comparison] = {}
    for table in (*tables, None):
        cells = in_cells[table] if table else []
        loose = [_trial(catalogue, result, table) for result in others.get(table, ())]
        trials = cells + _labelled(_distinct(loose, cells), {trial.label for trial in cells})
        place = catalogue.place(table.folder) if table and table.folder != catalogue.root else ""
        heading = table.title or place if table else ""
        wanted = str(table.baseline) if table and table.baseline else ""
        baseline = _labels(catalogue, table).get(wanted, wanted) if table else ""
        for members in sorted(grouped(trials, lambda trial: _setting(trial.result)).values(), key=len, reverse=True):
            rows = [Row(label, seeds, seeds[0].axes) for label, seeds in grouped(members, lambda t: t.label).items()]
            name = unique(_file_name(table.folder.name if table and (table.title or place) else "", members[0]), found)
            found[name] = Comparison(name, table, rows, heading, baseline)
    return sorted(found.values(), key=lambda comparison: comparison.split.name != DEV)


def _file_name(table: str, trial: Trial) -> str:
    """Such as `dev`, `table1` or `table1-test`, which a paper can cite."""
    split, decoder = trial.result.split.name, trial.result.decoding.decoder
    words = [table, "" if slug(table) and split == DEV else split, "" if decoder == "exact" else decoder]
    return "-".join(filter(None, map(slug, words)))


def _is_shown(catalogue: Catalogue, result: Result, replaced: bool) -> bool:
    """A training's own validation gives way to a later evaluation of the same weights on the same questions."""
    owner = catalogue.owners.get(result) or catalogue.main_of(holder_of(result.holder))
    if owner and owner.replaced and not replaced:
        return False
    later = owner.results[owner.results.index(result) + 1 :] if owner and result in owner.results else []
    return not (result.in_training and any(o in catalogue.results and _setting(o) == _setting(result) for o in later))


def _trial(catalogue: Catalogue, result: Result, table: Sweep | None) -> Trial:
    system, owner, made_by = result.system, catalogue.owners.get(result), catalogue.run_of(result)
    entry, run = made_by or owner, made_by.run if made_by else None
    main = catalogue.main_of(entry.holder) if entry else None
    # One model that was adapted with several settings or seeds is the folder's system each time.
    if entry and main and (entry is main or (not main.is_model and _made_of(entry) == _made_of(main))):
        folder, name = entry.holder, catalogue.place(entry.holder)
        if table and folder.is_relative_to(table.folder) and folder != table.folder:
            name = folder.relative_to(table.folder).as_posix()
    else:
        folder, name = None, catalogue.name(entry) if entry else source_name(system.sources[0])
    settings = {} if system.kind == "vote" else dict(system.settings)  # a vote's settings are only its decoder
    seed = settings.pop("seed", run.seed if run else None)
    made_of = {"run": run.recipe} if run else {"sources": digest([source["digest"] for source in system.sources])}
    decoding = result.decoding.record() | {"abstains": _abstention(catalogue, result)}
    decoding = {key: value for key, value in decoding.items() if key not in ("decoder", "null_threshold")}
    recipe = {"kind": system.kind, "system": settings, "decoding": decoding, **made_of}
    return Trial(result, run, folder, name, seed, recipe)


def _made_of(entry: Entry) -> list[str]:
    return [source["digest"] for source in entry.sources]


def _abstention(catalogue: Catalogue, result: Result) -> str:
    """Each seed fits its own threshold, so the value sets a row apart only if one system was tried at several."""
    if result.decoding.null_threshold is None:
        return "never"
    system = result.system
    same = (r for r in catalogue.results if (r.system.kind, r.system.sources) == (system.kind, system.sources))
    thresholds = {other.decoding.null_threshold for other in same if not other.in_training} - {None}
    return f"above {result.decoding.null_threshold:g}" if len(thresholds) > 1 else "sometimes"


def _labels(catalogue: Catalogue, sweep: Sweep) -> dict[str, str]:
    """Each label as it is shown. Two that differed only in their folders still differ."""
    paths, labels = Paths(catalogue), dict[str, str]()
    for cell in sweep.cells:
        if cell.label not in labels:
            labels[cell.label] = unique(paths.cell(cell.label, cell.axes)[0], labels.values(), " #")
    return labels


def _cell_trials(catalogue: Catalogue, sweep: Sweep, replaced: bool) -> list[Trial]:
    held, paths = grouped(catalogue.results, lambda result: result.holder.resolve()), Paths(catalogue)
    labels = _labels(catalogue, sweep)
    found: dict[Hashable, Trial] = {}
    for cell in sweep.cells:
        results = held.get(cell.folder.resolve(), []) if cell.folder and cell.status == "finished" else []
        if cell.evaluation:  # that one, and the same system's answers to the test set
            named = [result for result in results if result.folder.name == cell.evaluation.name]
            results = named + [r for r in results if r.split.name == TEST and any(map(r.same_system, named))]
        label, axes = labels[cell.label], paths.cell(cell.label, cell.axes)[1]
        for result in {_setting(result): result for result in results}.values():  # the newest
            if replaced or not (result in catalogue.owners and catalogue.owners[result].replaced):
                trial = replace(_trial(catalogue, result, sweep), label=label, axes=axes, seed=cell.seed)
                found.setdefault((label, *_identity(result)), trial)
    trials = [_on_siblings_axes(trial, list(found.values())) for trial in found.values()]
    in_domain = [_in_domain(catalogue, trial.result) if sweep.title else None for trial in trials]
    if len(set(in_domain) - {None}) < 2:  # the sweep has not varied the in-domain training
        return trials
    return [replace(trial, in_domain=result) for trial, result in zip(trials, in_domain, strict=True)]


def _in_domain(catalogue: Catalogue, result: Result) -> Result | None:
    """The in-domain score of the nearest run in a model's lineage that has one."""
    if result.split.name != DEV or result.system.kind != "model":
        return None
    _, runs = catalogue.ancestors(result.system.sources[0])
    theirs = [other for run in runs for other in run.results if other in catalogue.results]
    return next((other for other in reversed(theirs) if other.split.name == IN_DOMAIN_DEV), None)


def _on_siblings_axes(trial: Trial, trials: Sequence[Trial]) -> Trial:
    """Where a grid has `eda` and `eda, 1 block`, the first lies on the second's axis too, at its manifest's value."""
    axes = dict(trial.axes)
    values, family = _manifest_axes(trial)
    for other in trials:
        lacking = {axis: axis.replace("-", "_") for axis in other.axes if axis not in axes}
        lacking = {axis: name for axis, name in lacking.items() if name in values}
        if lacking and _manifest_axes(other)[1] == family:
            axes |= {axis: values[name] for axis, name in lacking.items()}
    return replace(trial, axes=axes)


def _manifest_axes(trial: Trial) -> tuple[dict[str, Any], str]:
    """A fine-tune's blocks and epochs, and a hash of everything else about it."""
    if not trial.run or trial.run.stage != "qa":
        return {}, ""
    rest = dict(trial.run.recipe["settings"])
    axes = {name: rest.pop(name) for name in MANIFEST_AXES if name in rest}
    return axes, digest(trial.run.recipe | {"settings": rest}, trial.recipe["system"], trial.recipe["decoding"])


def _identity(result: Result) -> tuple[Hashable, ...]:
    return result.digest, result.questions, result.decoding


def _distinct(trials: Sequence[Trial], cells: Sequence[Trial]) -> list[Trial]:
    """Drop copies. Runs with other settings that kept the same weights, as 3 and 6 epochs can, are not copies."""
    recipes: dict[Hashable, set[str]] = defaultdict(set)
    for trial in cells:
        recipes[_identity(trial.result)].add(digest(trial.recipe))
    kept = []
    for trial in sorted(trials, key=lambda trial: (trial.run is None, trial.result.helper, trial.created)):
        known, recipe = recipes[_identity(trial.result)], digest(trial.recipe)
        if not known or (trial.run and recipe not in known):
            known.add(recipe)
            kept.append(trial)
    return sorted(kept, key=lambda trial: trial.created)


def _labelled(trials: Sequence[Trial], taken: set[str]) -> list[Trial]:
    """Give each recipe a label of its own, which is the same in every comparison."""
    # Seeds share a row. Other weights from the same recipe and seed, as after an edit to the code, get their own.
    repeats = grouped(trials, lambda trial: (digest(trial.recipe), trial.seed))

    def row_of(trial: Trial) -> tuple[str, int]:
        recipe = digest(trial.recipe)
        systems = dict.fromkeys(other.result.digest for other in repeats[recipe, trial.seed])
        return recipe, [*systems].index(trial.result.digest)

    groups = list(grouped(trials, row_of).values())
    namesakes = grouped(groups, _group_name)
    labelled: list[Trial] = []
    families: dict[str, str] = {}
    for group in groups:
        label, first = _group_name(group), group[0]
        ours, theirs = _flat(first.recipe), [_flat(other[0].recipe) for other in namesakes[label]]
        differing = [key for key in ours if any(other.get(key) != ours[key] for other in theirs)]
        if differing:
            label += f" ({', '.join(f'{key[-1]} {ours[key]}' for key in differing[:3])})"
        label = unique(label, taken, " #")
        taken = taken | {label}

        axes, family = _manifest_axes(first)
        if family:
            axes[FAMILY] = families.setdefault(family, label)
        labelled += [replace(trial, label=label, axes=axes) for trial in group]
    return labelled


def _group_name(group: Sequence[Trial]) -> str:
    names = list(dict.fromkeys(trial.name for trial in group))
    if len(names) == 1 or len({trial.result.digest for trial in group}) == 1:
        return min(group, key=lambda trial: trial.result.helper).name
    stems = set(map(_stem, names))
    return stems.pop() if len(stems) == 1 else f"{names[0]} and {len(names) - 1} more"


def _stem(name: str) -> str:
    return _SEED_AND_NUMBER.sub("", name, count=1) or name


def _flat(recipe: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """The settings that a reader can tell systems apart by, which hashes are not."""
    flat: dict[tuple[str, ...], Any] = {}
    for key, value in recipe.items():
        if isinstance(value, dict):
            flat |= _flat(value, (*path, key))
        elif isinstance(value, list):
            items = (f"{item:.2g}" if isinstance(item, float) else without_folders(str(item)) for item in value)
            flat[(*path, key)] = "/".join(items)
        elif not re.fullmatch(r"[0-9a-f]{16}", str(value)):
            flat[(*path, key)] = without_folders(value) if isinstance(value, str) else value
    return flat


def rows_named(rows: Sequence[Row], name: str) -> list[Row]:
    """By label, or else by the name or path of one of the row's folders, or else by that name without its number."""
    folder = Path(name).expanduser().resolve() if Path(name).parts else None

    def by_folder(trial: Trial) -> bool:
        return name == trial.name or bool(trial.folder and trial.folder.resolve() == folder)

    return (
        [row for row in rows if row.label == name]
        or [row for row in rows if any(map(by_folder, row.trials))]
        or [row for row in rows if any(trial.folder and _stem(last_part(trial.name)) == name for trial in row.trials)]
    )


def check_name(found: Sequence[Comparison], name: str, flag: str) -> None:
    matches = max((rows_named(comparison.rows, name) for comparison in found), key=len, default=[])
    if len(matches) != 1:
        labels = list(dict.fromkeys(row.label for row in matches or [r for each in found for r in each.rows]))
        choices = ", ".join(map(repr, labels[:12])) + (", ..." if len(labels) > 12 else "")
        remedy = f"Name one of {choices}." if labels else "Evaluate on labelled questions first."
        raise UserError(f"{flag} {name!r} names {'several systems' if matches else 'no scored system'}. {remedy}")


def with_baseline(comparison: Comparison, found: Sequence[Comparison], name: str | None) -> tuple[Comparison, Row]:
    """The comparison and its baseline. A sweep keeps its own, unless `name` is one of its rows.

    Any other comparison takes the named row from elsewhere, if that has answered the same questions.
    """
    own = comparison.baseline
    if name and not rows_named(comparison.rows, name) and not (own and comparison.is_sweep):
        alike = filter(comparison.is_like, found)
        if guest := next((row for other in alike for row in rows_named(other.rows, name)), None):
            guest = replace(guest, axes={})  # they belong to another grid
            return replace(comparison, rows=[guest, *comparison.rows]), guest
    named = (rows_named(comparison.rows, str(wanted)) for wanted in (name, own, "baseline") if wanted)
    return comparison, min(next(filter(None, named), comparison.rows), key=lambda row: row.trials[0].created)


def standing(result: Result, found: Sequence[Comparison], split: str) -> tuple[Comparison, Row, Result] | None:
    """Where the same system is shown on a split. Of several places, the nearest: by questions, datasets and folder."""
    places = [
        (comparison, row, other)
        for comparison in found
        if comparison.split.name == split and comparison.questions.labelled
        for row in comparison.rows
        for other in row.results
        if other.same_system(result)
    ]

    def nearness(place: tuple[Comparison, Row, Result]) -> tuple[bool, ...]:
        other = place[2]
        same_datasets = set(other.questions.datasets) == set(result.questions.datasets)
        return other.questions is result.questions, same_datasets, other.holder == result.holder

    return max(places, key=nearness, default=None)
