"""What the tests of sweeps share."""

import json
import logging
import os
import sys
from unittest import mock

import tiny

import robustqa
from robustqa.jobs import commands


def course_data(folder):
    splits = {"oodomain_train": (6, 0), "oodomain_val": (4, 24), "oodomain_test": (3, 40)}
    for split, (count, skip) in splits.items():
        for name in ("towns", "goods"):
            tiny.write_dataset(folder / split / name, tiny.examples(count, name, skip), split != "oodomain_test")
    for split, skip in (("indomain_train", 60), ("indomain_val", 80)):
        tiny.write_dataset(folder / split / "squad", tiny.examples(5, "squad", skip))
    return folder


def in_process(script, patch, fails=lambda command: False):
    """Make steps and sweeps launch their scripts in this process. Gives the list in which their commands gather."""
    launched, log = [], logging.getLogger("robustqa")

    def launch(command, stop=None, env=(), **process):
        launched.append([str(word) for word in command])
        if fails(launched[-1]):
            sys.exit(1)
        handlers, log.handlers = log.handlers, []
        try:
            with mock.patch.dict(os.environ, env):
                script(*command)
        finally:  # the script has taken its caller's logging apart
            log.handlers, log.propagate = handlers, False

    for module in (robustqa, commands):
        patch.setattr(module, "launch", launch)
    patch.setenv("CUDA_VISIBLE_DEVICES", "")
    return launched


def cells(save_dir, name):
    """The cells of a sweep.json, with real paths. A label that has several seeds is followed by the seed."""
    folder = save_dir / "sweeps" / name
    found = json.loads((folder / "sweep.json").read_bytes())["cells"]
    labels = [cell["label"] for cell in found]
    for cell in found:
        cell |= {key: cell[key] and (folder / cell[key]).resolve() for key in ("folder", "evaluation")}
    return {cell["label"] + f" {cell['seed']}" * (labels.count(cell["label"]) > 1): cell for cell in found}
