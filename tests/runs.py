"""Command lines and readers that the tests of the scripts share."""

import json
import re

from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


def training(data, model, save_dir, *more):
    """The arguments of a short train.py run named `run`. Later flags override earlier ones."""
    return [
        *("--do-train", "--model", model, "--save-dir", save_dir, "--run-name", "run", "--lr", "3e-3"),
        *("--train-dir", data / "train", "--val-dir", data / "val", "--train-datasets", "towns,goods"),
        *("--num-epochs", "1", *more),
    ]


def questions(data, split="val", *more):
    return ["--eval-dir", data / split, "--eval-datasets", "towns,goods", *more]


def weights(run):
    return load_file(run / "checkpoint" / "model.safetensors")


def differing(first, second):
    """The names of the weights that are not exactly the same."""
    assert first.keys() == second.keys()
    return {name for name in first if (first[name] != second[name]).any()}


def manifest(run):
    return json.loads((run / "manifest.json").read_text())


def eval_f1(output):
    (found,) = re.findall(r"^Eval F1: (\d+\.\d\d), EM: \d+\.\d\d$", output, re.MULTILINE)
    return float(found)


def board(folder):
    """Every (step, value) in the event files by tag, as written, with no purging of repeats."""
    found = {}
    for path in sorted(folder.glob("events.out.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                text = value.tensor.string_val
                found.setdefault(value.tag, []).append((event.step, text[0].decode() if text else value.simple_value))
    return {tag: sorted(points) for tag, points in found.items()}
