"""What holds for a whole pipeline or sweep, and the flags that this adds to each table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from robustqa.data.layout import INDOMAIN_TRAIN
from robustqa.jobs.job import ANSWERING, AUGMENTING, TRAINING, augmentation, words

Table = dict[str, Any]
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
    answering: Table = field(default_factory=dict)  # flags for every job that answers, such as the windows
    language: Table = field(default_factory=dict)  # flags that say how the target domains are scored
    reading: Table = field(default_factory=dict)  # flags that say how the target domains' files are read
    rule: Table = field(default_factory=dict)  # what rule.py has found, for every job that leaves an evaluation


def completed(script: str, table: Mapping[str, Any], settings: Settings) -> Table:
    """The table's flags, with those that the settings add."""
    flags, is_indomain = dict(table), table.get("train-dir") == INDOMAIN_TRAIN
    if script in ANSWERING:
        flags = under(settings.answering | ({} if is_indomain else settings.language), flags)
    if script in (*ANSWERING, *AUGMENTING) and not is_indomain:
        as_typed = {flag: value is True or str(words({flag: value})[1]) for flag, value in settings.reading.items()}
        flags = as_typed | flags
    if script == "train" and is_indomain and settings.indomain_questions:
        flags["train-questions"] = settings.indomain_questions

    method = augmentation(flags) if script in AUGMENTING else None
    if script in (*TRAINING, "evaluate", "adapt") or (method == "word2vec" and "vectors" not in flags):
        flags.setdefault("model", settings.model)
    translates_here = method == "backtranslation" and settings.translation_models
    if translates_here:
        flags["translation-models"] = list(settings.translation_models)
    if method and settings.engine:
        flags["engine"] = "default" if translates_here else settings.engine
    return flags


def hardware_flags(script: str, flags: Mapping[str, Any], settings: Settings) -> list[str]:
    """The flags that say how a script is to compute, and not what."""
    found = []
    if script in TRAINING and settings.precision != "auto" and "precision" not in flags:
        found += ["--precision", settings.precision]
    if script in (*TRAINING, *ANSWERING) and settings.device != "auto" and "device" not in flags:
        found += ["--device", settings.device]
    return found


def under(shared: Mapping[str, Any], own: Mapping[str, Any]) -> Table:
    """A table's `own` flags, and those `shared` ones that it does not contradict."""
    stated = {flag for flag, value in own.items() if value is not False}
    return {flag: value for flag, value in shared.items() if not stated.intersection(_RIVALS.get(flag, ()))} | dict(own)


def flags_among(given: object, *names: str) -> Table:
    """Those of a command's flags that are set, as a table would have them."""
    return {name: value for name in names if (value := getattr(given, name.replace("-", "_")))}


def without_translation(table: Mapping[str, Any]) -> Table:
    """The table with WordNet in the place of back translation, as --no-backtranslation asks."""
    kept = {flag: value for flag, value in table.items() if flag not in ("languages", "translation-models")}
    return {flag: "wordnet" if value == "backtranslation" else value for flag, value in kept.items()}
