from collections.abc import Mapping
from typing import Any

from robustqa.ner.recipe import TAGGING
from robustqa.tta.methods import _all_options

NER_OPTIONS = TAGGING.method_defaults


def method_options(name: str, task: str, given: Mapping[str, Any]) -> dict[str, Any]:
    for_task = NER_OPTIONS.get(name, {}) if task == "ner" else {}
    return _all_options(name, {**for_task, **given})
