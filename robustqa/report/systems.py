"""Sort evaluations into comparisons: one for each sweep, set of questions and decoder, with a row for each system."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from robustqa.errors import UserError
from robustqa.report._splits import TEST, Split, split_of
from robustqa.report.folders import Questions, Result, Sweep, Training, _member_name, last_part
from robustqa.report.lineage import Ancestry
from robustqa.results.decode import Decoding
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
    name: str
    seed: int | None
    recipe: dict[str, Any]  # equal for trials that differ only in their seed
    label: str = ""
    axes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def created(self) -> str:
        return self.run.created if self.run else self.result.created


@dataclass(frozen=True, eq=False)
class Row:
    label: str
    trials: list[Trial]
    axes: Mapping[str, Any]

    @property
    def marks(self) -> str:
        results = [trial.result for trial in self.trials]
        earned = {
            "†": any(result.system.public_checkpoint for result in results),
            "‡": any(result.system.transductive for result in results),
            "§": any(result.collapsed for result in results),
        }
        return "".join(mark for mark in earned if earned[mark])

    @property
    def title(self) -> str:
        return f"{self.label} {self.marks}".rstrip()


@dataclass(frozen=True, eq=False)
class Comparison:
    slug: str  # starts the names of its files
    sweep: Sweep | None
    questions: Questions
    decoding: Decoding  # with the limit on an answer's length only if every row has the same
    rows: list[Row]
    split: Split = field(default_factory=Split)

    def is_like(self, other: "Comparison") -> bool:
        return (self.questions, self.decoding.decoder) == (other.questions, other.decoding.decoder)

    @property
    def title(self) -> str:
        questions, limit = self.questions, self.decoding.max_answer_length
        title = f"{len(questions.examples):,} {questions.task.unit}s of {', '.join(questions.datasets)}"
        if questions.task.has_answers:
            title += f"; {self.decoding.decoder} decoder"
        if limit != Decoding().max_answer_length:
            title += f", at most {limit} tokens"
        if questions.rules:
            title += f"; scored by {questions.rules}"
        if self.sweep:
            return f"{self.sweep.title}, on {self.split}: {title}"
        return f"{str(self.split)[0].upper()}{str(self.split)[1:]}: {title}"


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]


def comparisons(ancestry: Ancestry) -> list[Comparison]:
    """Sweeps come first, and then the comparisons with the most rows."""
    contents = ancestry.contents
    in_cells = {sweep: _cell_trials(ancestry, sweep) for sweep in contents.sweeps}
    claimed = {trial.result for trials in in_cells.values() for trial in trials}

    def sweep_around(result: Result) -> Sweep | None:
        around = [sweep for sweep in contents.sweeps if result.holder.is_relative_to(sweep.folder)]
        return max(around, key=lambda sweep: len(sweep.folder.parts), default=None)

    shown = set(map(_identity, claimed))
    unclaimed = (r for r in contents.results if r not in claimed and not (r.helper and _identity(r) in shown))
    answered = {result.questions for result in contents.results if result.holder.parent.name != "members"}
    others = grouped((result for result in unclaimed if result.questions in answered), sweep_around)
    found: dict[str, Comparison] = {}
    for sweep in (*contents.sweeps, None):
        cells = in_cells[sweep] if sweep else []
        loose = [_trial(ancestry, result, sweep) for result in others.get(sweep, ())]
        trials = cells + _labelled(_distinct(loose, cells), {trial.label for trial in cells})
        tables = grouped(trials, lambda trial: (trial.result.questions, trial.result.decoding.decoder))
        for (questions, decoder), members in sorted(tables.items(), key=lambda item: -len(item[1])):
            limits = {trial.result.decoding.max_answer_length for trial in members}
            decoding = Decoding(decoder, *limits) if len(limits) == 1 else Decoding(decoder)
            split = split_of(questions, contents.results)
            by_label = grouped(members, lambda trial: trial.label)
            rows = [Row(label, seeds, seeds[0].axes) for label, seeds in by_label.items()]
            parts = [sweep.folder.name if sweep else "test" if split.name == TEST else "dev"]
            parts += [questions.key[:6], decoding.decoder]
            if decoding.max_answer_length != Decoding().max_answer_length:
                parts.append(str(decoding.max_answer_length))
            name = "-".join(filter(None, map(slug, parts)))
            name = f"{name}-{len(found)}" if name in found else name
            found[name] = Comparison(name, sweep, questions, decoding, rows, split)
    return list(found.values())


def _trial(ancestry: Ancestry, result: Result, sweep: Sweep | None) -> Trial:
    run, system = ancestry.run_of(result), result.system
    folder = run.folder if run else result.holder
    name = ancestry.contents.place(folder, sweep.folder if sweep and folder.is_relative_to(sweep.folder) else None)
    if result.helper and not run:
        name = _member_name(system.sources[0])
    settings = {} if system.kind == "vote" else dict(system.settings)  # a vote's settings are only its decoder
    seed = settings.pop("seed", run.seed if run else None)
    made_of = {"run": run.recipe} if run else {"sources": digest([source["digest"] for source in system.sources])}
    decoding = {"max_answer_length": result.decoding.max_answer_length, "abstains": _abstention(ancestry, result)}
    return Trial(result, run, name, seed, {"kind": system.kind, "system": settings, "decoding": decoding, **made_of})


def _abstention(ancestry: Ancestry, result: Result) -> str:
    """Each seed fits its own threshold, so the value sets a row apart only if one system was tried at several."""
    if result.decoding.null_threshold is None:
        return "never"
    system = result.system
    same = (r for r in ancestry.contents.results if (r.system.kind, r.system.sources) == (system.kind, system.sources))
    thresholds = {other.decoding.null_threshold for other in same} - {None}
    return f"above {result.decoding.null_threshold:g}" if len(thresholds) > 1 else "sometimes"


def _cell_trials(ancestry: Ancestry, sweep: Sweep) -> list[Trial]:
    held = grouped(ancestry.contents.results, lambda result: result.holder.resolve())
    trials: dict[Hashable, Trial] = {}
    for cell in sweep.cells:
        results = held.get(cell.folder.resolve(), []) if cell.folder and cell.status == "finished" else []
        if cell.evaluation:  # that one, and the same system's answers for the leaderboard
            named = [result for result in results if result.folder.name == cell.evaluation.name]
            same = {(result.digest, result.decoding) for result in named}
            results = named + [r for r in results if (r.digest, r.decoding) in same and not r.questions.labelled]
        for result in {(r.questions, r.decoding.decoder): r for r in results}.values():  # the newest
            trial = replace(_trial(ancestry, result, sweep), label=cell.label, axes=cell.axes, seed=cell.seed)
            trials.setdefault((cell.label, *_identity(result)), trial)
    return [_on_siblings_axes(trial, list(trials.values())) for trial in trials.values()]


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
    if not trial.run or trial.run.recipe.get("stage") != "qa":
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
    groups = list(grouped(trials, lambda trial: digest(trial.recipe)).values())
    namesakes = grouped(groups, _group_name)
    labelled: list[Trial] = []
    families: dict[str, str] = {}
    for group in groups:
        label, first = _group_name(group), group[0]
        ours, theirs = _flat(first.recipe), [_flat(other[0].recipe) for other in namesakes[label]]
        differing = [key for key in ours if any(other.get(key) != ours[key] for other in theirs)]
        if differing:
            label += f" ({', '.join(f'{key[-1]} {ours[key]}' for key in differing[:3])})"
        options = (label, *(f"{label} #{number}" for number in range(2, len(taken) + 2)))
        label = next(option for option in options if option not in taken)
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
            flat[(*path, key)] = "/".join(f"{item:.2g}" if isinstance(item, float) else str(item) for item in value)
        elif not re.fullmatch(r"[0-9a-f]{16}", str(value)):
            flat[(*path, key)] = value
    return flat


def rows_named(rows: Sequence[Row], name: str) -> list[Row]:
    """By label, or else by the name or path of one of the row's folders, or else by that name without its number."""
    folder = Path(name).expanduser().resolve() if Path(name).parts else None

    def by_folder(trial: Trial) -> bool:
        return name == trial.name or folder == (trial.run.folder if trial.run else trial.result.holder)

    return (
        [row for row in rows if row.label == name]
        or [row for row in rows if any(map(by_folder, row.trials))]
        or [row for row in rows if any(_stem(last_part(trial.name)) == name for trial in row.trials)]
    )


def check_name(found: Sequence[Comparison], name: str, flag: str) -> None:
    matches = max((rows_named(comparison.rows, name) for comparison in found), key=len, default=[])
    if len(matches) != 1:
        labels = list(dict.fromkeys(row.label for row in matches or [r for each in found for r in each.rows]))
        choices = ", ".join(map(repr, labels[:12])) + (", ..." if len(labels) > 12 else "")
        remedy = f"Name one of {choices}." if labels else "Evaluate on labelled questions first."
        raise UserError(f"{flag} {name!r} names {'several systems' if matches else 'no scored system'}. {remedy}")


def with_baseline(comparison: Comparison, found: Sequence[Comparison], name: str | None) -> tuple[Comparison, Row]:
    """The comparison and its baseline. A named one joins it from elsewhere, if it answered the same questions."""
    if name and not rows_named(comparison.rows, name):
        alike = filter(comparison.is_like, found)
        if guest := next((row for other in alike for row in rows_named(other.rows, name)), None):
            guest = replace(guest, axes={})  # they belong to another grid
            return replace(comparison, rows=[guest, *comparison.rows]), guest
    named = (
        rows_named(comparison.rows, wanted) for wanted in (name, wanted_by_sweep(comparison), "baseline") if wanted
    )
    return comparison, min(next(filter(None, named), comparison.rows), key=lambda row: row.trials[0].created)


def wanted_by_sweep(comparison: Comparison) -> str | None:
    return str(comparison.sweep.baseline) if comparison.sweep and comparison.sweep.baseline else None
