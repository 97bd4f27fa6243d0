"""Save folders made without a model: the real writers, given invented answers.

`python tests/synthetic.py DATA/oodomain_val FOLDER` makes 100 such runs on real questions, to time report.py on.
"""

import json
import os
import random
import sys
from pathlib import Path

import numpy as np

from robustqa.data.records import Answer, Example
from robustqa.files.readers import read_datasets
from robustqa.results.decode import Decoding, Spans
from robustqa.results.evaluations import Evaluation, System, save_evaluation
from robustqa.results.runs import claim_run
from robustqa.storage import digest, write_versioned

DATASETS = ("race", "relation_extraction", "duorc")


def questions(per_dataset=12, datasets=DATASETS, labelled=True):
    """Three questions to a passage. Every word is different, so a span's score is easy to work out."""
    made = []
    for dataset in datasets:
        for index in range(per_dataset):
            words = [f"{dataset[:2]}{index // 3}w{at}" for at in range(60)]
            context, text = " ".join(words), " ".join(words[20 + 10 * (index % 3) :][:2])
            answers = (Answer(text, context.index(text)),) if labelled else None
            made.append(Example(f"{dataset}{index}", f"Which pair is number {index}?", context, answers, dataset))
    return made


def answers(examples, right):
    """The gold span where `right(index)`, and otherwise the passage's first word."""
    return [
        (item.answers[0].start, item.answers[0].end) if item.answers and right(at) else (0, item.context.index(" "))
        for at, item in enumerate(examples)
    ]


def model(name, weights=None, run=None, **more):
    source = {"name": str(name), "run": run and str(run), "digest": digest(weights or str(name))}
    return System(**{"kind": "model", "settings": {"precision": "fp32"}, "sources": [source]} | more)


def evaluate(folder, system, examples, spans, decoder="exact", notes=None, margins=None, command=None, **more):
    chars = np.array([[span, (0, 1)] for span in spans], np.int32)
    margins = margins or [3 * random.Random(at).random() for at in range(len(spans))]
    found = Spans(chars, np.array([[margin, 0] for margin in margins], np.float32))
    saved = save_evaluation(Evaluation(system, examples, Decoding(decoder, **more), found, None, notes or {}), folder)
    edit(saved / "evaluation.json", command=command or ["train.py", "--do-eval", "--save-dir", str(folder)])
    return saved


def train(save_dir, name, examples, spans, weights=None, parent=None, public=None, losses=(3, 2, 1), **settings):
    """A finished run that holds its own evaluation. `parent` is a run that this function made."""
    source = model(parent, run=parent) if parent else model("org/base")
    settings = {"lr": 3e-5, "num_epochs": 3, "reinit_layers": 0, "seed": 42} | settings
    identity = {"parent_digest": source.sources[0]["digest"], "stage": "qa", "settings": settings, "data": {"val": "v"}}
    details = {"parent": source.sources[0], "command": ["train.py", "--do-train", "--run-name", name]}
    with claim_run(save_dir, name, identity, details) as run:
        saved = evaluate(run.folder, model(run.folder, weights, run.folder, public_checkpoint=public), examples, spans)
        f1 = json.loads((saved / "evaluation.json").read_text())["scores"]["overall"]["f1"]
        run.record_training({"losses": list(losses), "validations": [{"step": len(losses), "val/F1": f1}]})
    return run.folder


def member(folder):
    header = json.loads(next(folder.glob("evaluations/*/evaluation.json")).read_text())
    return {"name": str(folder), "run": str(folder), "digest": System(**header["system"]).digest}


def sweep(folder, cells, baseline=None, title="A grid"):
    """`cells` holds (label, axes, seed, folder or None, status)."""
    rows = [
        {
            "label": label,
            "axes": axes,
            "seed": seed,
            "folder": place and os.path.relpath(place, folder),
            "status": status,
        }
        for label, axes, seed, place, status in cells
    ]
    write_versioned(folder / "sweep.json", 1, {"name": "grid", "title": title, "baseline": baseline, "cells": rows})


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def hundred_runs(eval_dir, save_dir):
    examples, rng = read_datasets(eval_dir, DATASETS), random.Random(0)

    def guess(item):
        if (gold := item.training_answer) and rng.random() < 0.4:
            return gold.start, gold.end
        start = rng.randrange(len(item.context))
        return start, min(len(item.context), start + rng.randint(3, 40))

    for at in range(100):
        settings = {"reinit_layers": at % 5, "num_epochs": 1 + at // 5 % 4, "lr": (1 + at // 20) / 1e5}
        losses = [1 + rng.random() for _ in range(48 * settings["num_epochs"])]
        train(save_dir, f"run{at}", examples, [*map(guess, examples)], losses=losses, **settings)


if __name__ == "__main__":
    hundred_runs(*map(Path, sys.argv[1:]))
