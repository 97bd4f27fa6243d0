"""Freeze a release: let its own code write every stored format, so that tests can check that they still open.

    .venv/bin/python tools/freeze_release.py d1ace86 tests/release_2

It needs git and a system that can fork. The work is done in /tmp/project, so that no file names a path of yours.
The commands below are those of the latest release that was frozen. Adapt them to the next one.
"""

import argparse
import dataclasses
import importlib
import io
import itertools
import json
import multiprocessing
import os
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

PROJECT = Path("/tmp/project")
CODE = Path("/tmp/project-code")
FORK = multiprocessing.get_context("fork")

PIPELINE = "run.py --data-dir datasets --datasets towns,goods"
ORIGINALS = "--train-dir datasets/oodomain_train --train-datasets towns,goods"
TRAIN = "train.py --do-train --model models/qa --lr 3e-3 --batch-size 8 --num-epochs 1"
USUAL = f"{TRAIN} {ORIGINALS} --val-dir datasets/oodomain_val"
DEV = "--eval-dir datasets/oodomain_val --eval-datasets towns,goods"
RUN = f"{USUAL} --save-dir save/runs --do-eval {DEV}"
BLANKS = (
    "--train-dir blanks/train --val-dir blanks/val --train-datasets towns --eval-dir blanks/val --eval-datasets towns"
)
MANY = "--eval-dir datasets/oodomain_train --eval-datasets towns,goods --sub-file answers.csv"
ADAPT = f"adapt.py --method pcl --model save/runs/first-01 {MANY}"
PREDICT = f"train.py --do-eval --model save/runs/first-01 {MANY} --piece-tokens 16"
MEMBERS = "--runs save/runs/first-01 save/runs/second-01"
ASK = "ask.py --model save/runs/first-01"

# Each command, under the name by which a test asks for it.
COMMANDS = {
    "first run": f"{RUN} --run-name first --sub-file answers.csv",
    "second run": f"{RUN} --run-name second --seed 1",
    "loss": f"{RUN} --run-name loss --loss idea.py:doubled",
    "architecture": f"{RUN} --run-name architecture --architecture idea.py:squashed",
    "choose-on": f"{RUN} --run-name choose-on --choose-on new-wordings",
    "teacher": f"{RUN} --run-name student --teacher save/runs/first-01",
    "folds": f"{TRAIN} {ORIGINALS} --save-dir save/runs --run-name folds --folds 2",
    "abstaining": f"{TRAIN} {BLANKS} --save-dir save/runs --run-name abstaining --do-eval",
    "calibration": "ask.py --model save/runs/abstaining-01 --calibrate blanks/val/towns",
    "upload": f"submit.py save/runs/first-01/validation_answers.csv {DEV} --note 'my first'",
    "soup": f"ensemble_weighted.py --soup {MEMBERS} --save-dir save/runs/soup {DEV}",
    "vote": f"ensemble.py {MEMBERS} --save-dir save/runs/vote {DEV}",
    "interrupted training": f"{USUAL} --save-dir save/interrupted-training --run-name first",
    "interrupted loss": f"{USUAL} --save-dir save/interrupted-loss --run-name loss --loss idea.py:doubled",
    "adaptation": f"{ADAPT} --save-dir save/adaptation",
    "interrupted adaptation": f"{ADAPT} --save-dir save/interrupted-adaptation",
    "prediction": f"{PREDICT} --save-dir save/prediction",
    "interrupted prediction": f"{PREDICT} --save-dir save/interrupted-prediction",
    "answers": f"{ASK} --questions datasets/oodomain_test/towns --out-file answers/towns.csv",
    "interrupted answers": f"{ASK} --questions long --out-file answers/long.csv",
    "export": "export.py --model save/runs/first-01 --out-dir exported",
    "eda": f"aug.py --method eda {ORIGINALS} --out-dir augmented/eda",
    "answer-swap": f"aug.py --method answer-swap {ORIGINALS} --out-dir augmented/answer-swap",
    "corpus": f"aug_context.py {ORIGINALS} --out-file augmented/corpus.txt",
    "split": "prepare.py datasets/oodomain_train/towns --split --name mine --data-dir split",
    "sweep": "sweep.py grid.toml --data-dir datasets --save-dir save/sweep",
    "small": f"{PIPELINE} --profile small --model models/base",
    "open": f"{PIPELINE} --profile open --model models/qa --choose-on new-wordings",
    "interrupted pipeline": f"{PIPELINE} --profile open --model models/qa --save-dir save/interrupted-pipeline",
}
# Ctrl-C comes at the Nth forward pass that begins while some file matches the pattern.
INTERRUPTIONS = {
    "interrupted training": ("save/interrupted-training/first-01", 4),
    "interrupted loss": ("save/interrupted-loss/loss-01", 4),
    "interrupted adaptation": ("save/interrupted-adaptation/evaluations/.progress-*", 4),
    "interrupted prediction": ("save/interrupted-prediction/evaluations/.progress-*/*.safetensors", 2),
    "interrupted answers": ("answers/.long.csv.progress/*.json", 1),
    "interrupted pipeline": ("save/interrupted-pipeline/general-01", 4),
}
IDEA = """\
import torch

import robustqa as rq


def doubled(model, batch):
    # Twice the usual loss.
    return 2 * rq.span_cross_entropy(rq.span_head(model, rq.encode(model, batch), batch), batch)


def squashed(model):
    model.qa_outputs = torch.nn.Sequential(torch.nn.Tanh(), model.qa_outputs)
    return model
"""
GRID = """\
title = "A small grid"
baseline = "untuned"
model = "models/qa"
datasets = ["towns", "goods"]
seeds = [1, 2]
max-steps = 2

[parents."eda data"]
script = "aug"
method = "eda"

[cells.untuned]
script = "evaluate"

[cells.plain]
script = "train"

[cells.eda]
script = "train"
train-dir = "@eda data"

[cells.vote]
script = "ensemble"
runs = ["@plain", "@eda"]
"""


def make_models_and_data():
    import tiny
    import torch
    import transformers

    from robustqa.files.writer import write_squad

    words = tiny.tokenizer("distilbert")
    # The profile `small` freezes two blocks, so there are three.
    config = transformers.DistilBertConfig(vocab_size=len(words), dim=16, hidden_dim=16, n_layers=3, n_heads=2)
    for name, kind in (("base", transformers.AutoModelForMaskedLM), ("qa", transformers.AutoModelForQuestionAnswering)):
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(f"models/{name}")
        words.save_pretrained(f"models/{name}")

    files = [
        ("oodomain_train", "towns", 32, 0),
        ("oodomain_train", "goods", 8, 0),
        ("oodomain_val", "towns", 6, 60),
        ("oodomain_val", "goods", 6, 70),
        ("oodomain_test", "towns", 4, 80),
        ("oodomain_test", "goods", 4, 90),
        ("indomain_train", "squad", 10, 100),
        ("indomain_val", "squad", 5, 120),
    ]
    for split, name, count, skip in files:
        examples = tiny.examples(count, name, skip)
        if (split, name) == ("oodomain_train", "goods"):  # the others have no word with a synonym
            examples = [dataclasses.replace(item, question=f"{item.question[:-1]} in a big shop?") for item in examples]
        if name == "towns" and split != "oodomain_train":  # --choose-on needs questions of a new wording
            examples[:4] = [
                dataclasses.replace(item, question=f"In what town {item.question[6:]}") for item in examples[:4]
            ]
        tiny.write_dataset(Path("datasets", split, name), examples, labelled=split != "oodomain_test")

    # A threshold for abstaining is fitted only on 30 questions or more. Here every third has no answer.
    for split, skip in (("train", 0), ("val", 36)):
        examples = tiny.examples(36, "towns", skip)
        examples[::3] = [dataclasses.replace(item, question="Who met Ellen?", answers=()) for item in examples[::3]]
        write_squad(Path("blanks", split, "towns"), examples)
    # A file of questions is answered in several parts only if it has this much text.
    long = [dataclasses.replace(item, context=item.context + " " * 30_000) for item in tiny.examples(12)]
    tiny.write_dataset(Path("long"), long, labelled=False)
    Path("idea.py").write_text(IDEA)
    Path("grid.toml").write_text(GRID)


def forked(function, *arguments):
    """Call a function in a process of its own, which starts with torch imported, and give the exit code."""
    process = FORK.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def run_script(command, interruption, output):
    """Run one of the release's scripts. Those that it launches in turn are forked too, which saves many minutes."""
    import torch

    from robustqa.jobs import commands

    def launch(child, *_, stdout=None, **__):
        if code := forked(run_script, child, interruption, stdout):
            sys.exit(code)

    def press_ctrl_c(module, _):
        pattern, count = interruption
        if type(module).__name__ == "Embeddings" and any(Path().glob(pattern)) and next(passes) == count:
            signal.raise_signal(signal.SIGINT)

    if output:
        os.dup2(output.fileno(), 1)
    commands.launch = sys.modules["robustqa"].launch = launch
    sys.argv = [str(CODE / command[0]), *map(str, command[1:])]
    if interruption:
        passes = itertools.count(1)
        torch.nn.modules.module.register_module_forward_pre_hook(press_ctrl_c)
    runpy.run_path(sys.argv[0], run_name="__main__")


def record(name):
    """Run a command, and give what a test needs to know about it."""
    log, command = CODE / "output.txt", shlex.split(COMMANDS[name])

    def logged():
        with log.open("w") as file:
            os.dup2(file.fileno(), 2)
            run_script(command, INTERRUPTIONS.get(name), file)

    print(f"{name}: python {COMMANDS[name]}", flush=True)
    code = forked(logged)
    if code != (130 if name in INTERRUPTIONS else 0):
        sys.exit(f"{log.read_text()}\nIt ended with the code {code}.")
    return {"command": command, "interrupted": name in INTERRUPTIONS, "output": log.read_text()}


def pack(target):
    def without_bulk(entry):
        """Leave out WordNet's copy and the report's page and figures, which nothing reads back."""
        if "wordnet-3.0" in entry.name or entry.name.endswith((".png", ".pdf", ".html")):
            return None
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(target, "w:xz", preset=9) as archive:
        for path in sorted(PROJECT.iterdir()):
            archive.add(path, path.name, filter=without_bulk)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("folder", type=Path, help="where to write project.tar.xz")
    given = parser.parse_args()
    folder = given.folder.resolve()
    folder.mkdir(exist_ok=True)
    if PROJECT.exists() or CODE.exists():
        sys.exit(f"{PROJECT} or {CODE} is in the way. Remove it first.")

    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", given.commit]))) as archive:
        archive.extractall(CODE, filter="data")
    PROJECT.mkdir()
    os.chdir(PROJECT)
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(CODE), str(CODE / "steps"), str(CODE / "tests")]
    os.environ.update(ROBUSTQA_CACHE="cache", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    os.environ.update(TRANSFORMERS_VERBOSITY="error", TOKENIZERS_PARALLELISM="false")
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # so that --precision auto is fp32, as it is in the tests

    make_models_and_data()
    for library in ("accelerate", "nltk", "matplotlib.figure", "torch.utils.tensorboard", "torch._dynamo"):
        importlib.import_module(library)
    Path("commands.json").write_text(json.dumps({name: record(name) for name in COMMANDS}, indent=1))
    pack(folder / "project.tar.xz")
    shutil.rmtree(PROJECT)
    shutil.rmtree(CODE)


if __name__ == "__main__":
    main()
