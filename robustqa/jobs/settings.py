"""What holds for a whole pipeline or sweep. Every flag that a job gets beyond its own table is added here."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from robustqa.data.layout import COURSE_INDOMAIN, INDOMAIN_TRAIN, INDOMAIN_VAL
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import ReadSettings
from robustqa.files.readers import inspect_file
from robustqa.jobs.job import (
    ANSWERING,
    AUGMENTING,
    SCORING,
    TRAINING,
    Table,
    augmentation,
    cached,
    content_of,
    data_files,
    reading_of,
)
from robustqa.models.sources import answering_of, find_model
from robustqa.results.comparisons import shared_rule
from robustqa.results.decode import Decoding

# Each of these gives way to a table that has one of its rivals.
_RIVALS = {
    "abstain": ["no-abstain"],
    "no-abstain": ["abstain", "null-threshold"],
    "language": ["squad-rules"],
    "squad-rules": ["language"],
}


@dataclass(frozen=True)
class Settings:
    model: str = "distilbert/distilbert-base-uncased"
    datasets: Sequence[str] = ("race", "relation_extraction", "duorc")
    indomain_datasets: Sequence[str] = ()
    translation_models: Sequence[str] = ()
    seeds: Sequence[int] = ()
    max_steps: int | None = None
    precision: str = "auto"
    device: str = "auto"
    engine: str | None = None
    indomain_questions: int | None = None
    shows_predictions: bool = False  # in TensorBoard
    answering: Table = field(default_factory=dict)  # flags for every job that answers, such as the windows
    scoring: Table = field(default_factory=dict)  # flags that say how the target domains are scored
    reading: Table = field(default_factory=dict)  # flags that say how the target domains' files are read
    rule: Table | None = field(default_factory=dict)  # what `rule_for` has found; None before tables had a rule

    def with_flags(self, flags: object) -> "Settings":
        """With those of a command's flags that are set in place of the settings of the same names."""
        given = flags_among(flags, *(setting.name for setting in fields(self)))
        given |= {"scoring": flags_among(flags, "language", "squad-rules") or self.scoring}
        return replace(self, **{name: value for name, value in given.items() if value != "auto"})

    def completed(self, script: str, table: Table) -> Table:
        """The table's flags, with those that the settings add."""
        flags = dict(table)
        if script in ANSWERING:
            flags = _under(self.answering, flags)
        if script in (*ANSWERING, *AUGMENTING) and not is_indomain(table):
            flags = _under(self.reading | (self.scoring if script in ANSWERING else {}), flags)
        if script in SCORING:
            rule = self.rule if self.rule and table.get("task") != "ner" else {}
            flags = _under({"precision": self.precision} | rule, flags)
        if script == "train" and is_indomain(table) and self.indomain_questions:
            flags["train-questions"] = self.indomain_questions
        if script in TRAINING and self.max_steps is not None:
            own = flags.get("max-steps", self.max_steps)
            flags["max-steps"] = min(self.max_steps, int(own)) if str(own).isdecimal() else own

        method = augmentation(flags) if script in AUGMENTING else None
        if script in (*TRAINING, "evaluate", "adapt") or (method == "word2vec" and "vectors" not in flags):
            flags.setdefault("model", self.model)
        translates_here = method == "backtranslation" and self.translation_models
        if translates_here:
            flags["translation-models"] = list(self.translation_models)
        if method and self.engine:
            flags["engine"] = "default" if translates_here else self.engine
        return flags

    def incidental(self, script: str, table: Table) -> Table:
        """The flags that say how a script is to work and not what it makes, so that they never repeat a job."""
        flags: Table = {"visualize-predictions": True} if script == "train" and self.shows_predictions else {}
        if script == "train" and table.get("val-dir") == INDOMAIN_VAL and {*self.datasets} != {*Settings.datasets}:
            flags["eval-datasets"] = list(self.datasets)  # for its curve on dev, which picks nothing
        flags |= {"precision": self.precision} if script in TRAINING else {}
        flags |= {"device": self.device} if script in (*TRAINING, *ANSWERING) else {}
        return {flag: value for flag, value in flags.items() if value != "auto"}

    def datasets_in(self, folder: Path) -> list[str]:
        """The files that a table reads in this folder, unless it names its own."""
        if not folder.name.startswith("indomain"):
            return list(self.datasets)
        present = [name for name in COURSE_INDOMAIN if any(folder.glob(f"{name}*"))]  # NewsQA is not always to be had
        return list(self.indomain_datasets or present or COURSE_INDOMAIN)


def _under(shared: Table, own: Table) -> Table:
    """A table's `own` flags, and those `shared` ones that it does not contradict."""
    stated = {flag for flag, value in own.items() if value is not False}
    return {flag: value for flag, value in shared.items() if not stated.intersection(_RIVALS.get(flag, ()))} | own


def is_indomain(table: Table) -> bool:
    return table.get("train-dir") == INDOMAIN_TRAIN


def flags_among(given: object, *names: str) -> Table:
    """Those of a command's flags that are set, as a table would have them."""
    return {name: value for name in names if (value := getattr(given, name.replace("-", "_"), None))}


def without_translation(table: Table) -> Table:
    """The table with WordNet in the place of back translation, as --no-backtranslation asks."""
    kept = {flag: value for flag, value in table.items() if flag not in ("languages", "translation-models")}
    return {flag: "wordnet" if value == "backtranslation" else value for flag, value in kept.items()}


def rule_for(jobs: Iterable[Mapping[str, Any]], models: Iterable[Path | str]) -> Table:
    """The flags under which all the systems of a table answer: their longest answer, and whether they abstain.

    Left alone, each model would answer as it has learnt to, and a table's gains would partly be those of the rule. It
    follows from the flags that name the jobs' data, and from the models that they start from. Only the jobs that score
    get it, so no rule makes a training run again.
    """
    jobs, models = [flags for flags in jobs if flags.get("task") != "ner"], sorted(set(models), key=str)
    training, scored = _files(jobs, "train"), _files(jobs, "eval")
    data = [[(path.parts[-2:], content_of(path), how) for path, how in files.items()] for files in (training, scored)]
    remembered = [decoding for name in models if (decoding := _remembered_by(name))]

    def questions(paths: Iterable[Path]) -> list[Example]:
        return [example for path in paths for example in inspect_file(path, (training | scored)[path]).examples]

    def decide() -> Table:
        asked = questions(scored)
        target = [path for path in training if not path.parent.name.startswith("indomain")] or [*training]
        for path in training.keys() - target:  # what an in-domain training learns counts as what a model remembers
            learnt = shared_rule(questions([path]))
            remembered.append(Decoding().changed(**{flag.replace("-", "_"): value for flag, value in learnt.items()}))
        # With nothing to train on, the labels decide, as they do for a lone evaluation.
        return shared_rule(questions(target) or [item for item in asked if item.answers == ()], asked, remembered)

    try:
        return cached("rules", [data, remembered], decide)
    except UserError:  # the job that reads the file will say what is wrong with it
        return {}


def _files(jobs: list[Mapping[str, Any]], role: str) -> dict[Path, ReadSettings]:
    found: dict[Path, ReadSettings] = {}
    for flags in (flags for flags in jobs if isinstance(flags.get(f"{role}-dir"), Path)):
        with suppress(UserError):  # the job that needs a missing file will name it
            found |= {path: reading_of(flags) for path in data_files(flags, role) if path.exists()}
    return found


def _remembered_by(model: Path | str) -> Decoding | None:
    """A model on the hub is known by its name, so the hub is asked only once."""
    with suppress(UserError, OSError):  # the job that needs a missing model will name it
        if Path(model).expanduser().exists():
            return answering_of(find_model(model)).decoding
        return Decoding(**cached("rules", model, lambda: answering_of(find_model(model)).decoding.record()))
    return None
