"""Which of the course's rules a system's lineage touches. It reads plain JSON, so that submit.py stays quick.

What a model touches is written into every description of it, so its descendants know even after it is deleted.
"""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustqa.data.layout import COURSE_TARGETS, SAMPLE
from robustqa.files.readers import inspect_file
from robustqa.results.runs import CHECKPOINT, manifest_if_readable

log = logging.getLogger(__name__)

COURSE_DATASETS = set(COURSE_TARGETS)
RULES = {
    "model": "a pretrained model other than DistilBERT",
    "checkpoint": "a public QA checkpoint",
    "translation": "a translation model",
    "test": "the test set's inputs",
}
Touched = dict[str, str]  # for each rule that is touched, by what


def is_course_data(keys: Iterable[tuple[str, str]]) -> bool:
    """By the questions' datasets and ids. The built-in sample has the course's names, but questions of its own."""
    theirs = {key for key in keys if key[0] in COURSE_DATASETS}
    sample = (example.key for path in SAMPLE.glob("*/*.json") for example in inspect_file(path).examples)
    return bool(theirs) and not theirs <= set(sample)


def log_notice(system: Mapping[str, Any], split: str, keys: Iterable[tuple[str, str]]) -> None:
    if (touched := of_system(system, split)) and is_course_data(keys):
        uses = "; ".join(f"{words} ({touched[rule]})" for rule, words in RULES.items() if rule in touched)
        log.info(f"This system's lineage uses {uses}. A course may not allow that: ask its staff.")


def of_system(system: Mapping[str, Any], split: str) -> Touched:
    """From an evaluation's `system` and `split`. Dev's text is among the supplied data, and the test set's is not."""
    touched = of_sources(system["sources"])
    if system["public_checkpoint"]:
        touched["checkpoint"] = system["public_checkpoint"]
    if system["transductive"] and split == "test":
        touched["test"] = "test-time adaptation"
    return touched


def of_sources(sources: Iterable[Mapping[str, Any]], within: Sequence[Path] = ()) -> Touched:
    """From descriptions of models or members. One that does not list its rules is looked up in its run."""
    touched: Touched = {}
    for source in sources:
        if "rules" in source:
            touched |= source["rules"]
        elif source.get("run") and Path(source["run"]) not in within:
            touched |= of_run(Path(source["run"]), within)
        elif not (source.get("run") or Path(source["name"]).is_absolute() or "distilbert" in source["name"].lower()):
            touched["model"] = source["name"]  # on the hub
    return touched


def of_run(run: Path, within: Sequence[Path] = ()) -> Touched:
    manifest = manifest_if_readable(run)
    parents = [parent for parent in (manifest.get("parent"), *manifest.get("sources", ())) if parent]
    touched = of_sources(parents, [*within, run]) | of_data(manifest.get("data_commands", ()))
    with suppress(OSError, ValueError):
        touched |= of_config(json.loads((run / CHECKPOINT / "config.json").read_bytes()))
    return touched | manifest.get("data_rules", {})


def of_config(config: Mapping[str, Any]) -> Touched:
    return {} if config.get("model_type") == "distilbert" else {"model": str(config.get("model_type"))}


def of_data(commands: Iterable[Sequence[str]], files: Sequence[Path] = ()) -> Touched:
    """What training data touches, by the commands that made it, and by its files' folders and own notes."""
    touched = {}
    words = [word.rpartition("=")[2] for command in commands for word in command]
    if "backtranslation" in words or any(map(_is_translated, files)):
        touched["translation"] = "back translation"
    if any("oodomain_test" in path.parts for path in [*map(Path, words), *files]):
        touched["test"] = "training on text from oodomain_test"
    return touched


def _is_translated(path: Path) -> bool:
    """aug.py says so at the start of its file, which may have come from a machine with another cache."""
    with path.open("rb") as file:
        return b'"augmentation": {"method": "backtranslation"' in file.read(200)
