"""Freeze a release: let its own code write every stored format, and list its names and flags.

    .venv/bin/python tools/freeze_release.py a51a3c4 tests/release_1

It needs git and a system that can fork. The work is done in /tmp/project, so that no file names a path of yours.
"""

import argparse
import ast
import dataclasses
import importlib
import inspect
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

PIPELINE = "run.py --data-dir datasets --datasets towns,goods --max-steps 4"
TRANSLATOR = "--translation-models models/translator,models/translator"
ORIGINALS = "--train-dir datasets/oodomain_train --train-datasets towns,goods"
TRAIN = f"train.py --do-train --model models/qa {ORIGINALS} --val-dir datasets/oodomain_val --lr 3e-3 --batch-size 8"
SHORT = f"{TRAIN} --num-epochs 1 --save-dir save/runs"
DEV = "--eval-dir datasets/oodomain_val --eval-datasets towns,goods"
MANY = "--eval-dir datasets/oodomain_train --eval-datasets towns,goods --sub-file answers.csv"
ADAPT = f"adapt.py --method pcl --model save/runs/first-01 {MANY}"
PREDICT = f"train.py --do-eval --model save/runs/first-01 {MANY} --piece-tokens 16"
MEMBERS = "--runs save/runs/first-01 save/runs/second-01"
TAGGED = "--train-dir tagged/train --val-dir tagged/val --train-datasets people"

# Each command, under the name by which a test asks for it.
COMMANDS = {
    "demo": f"{PIPELINE} --profile demo --model models/qa",
    "full": f"{PIPELINE} --profile full --model models/base {TRANSLATOR}",
    "best": f"{PIPELINE} --profile best --model models/qa",
    "interrupted pipeline": f"{PIPELINE} --profile demo --model models/qa --save-dir save/interrupted-pipeline",
    "sweep": "sweep.py grid.toml --data-dir datasets --save-dir save/sweep",
    "first run": f"{SHORT} --run-name first --do-eval {DEV} --sub-file answers.csv",
    "second run": f"{SHORT} --run-name second --seed 1 --do-eval {DEV}",
    "upload": f"submit.py save/runs/first-01/validation_answers.csv {DEV} --note 'my first'",
    "soup": f"ensemble_weighted.py --soup {MEMBERS} --save-dir save/runs/soup {DEV}",
    "vote": f"ensemble.py {MEMBERS} --save-dir save/runs/vote {DEV}",
    "interrupted training": f"{TRAIN} --num-epochs 1 --save-dir save/interrupted-training --run-name first",
    "adaptation": f"{ADAPT} --save-dir save/adaptation",
    "interrupted adaptation": f"{ADAPT} --save-dir save/interrupted-adaptation",
    "prediction": f"{PREDICT} --save-dir save/prediction",
    "interrupted prediction": f"{PREDICT} --save-dir save/interrupted-prediction",
    "ner": f"train.py --task ner --do-train --model models/base {TAGGED} --lr 2e-2 --num-epochs 8 --run-name tagger "
    "--save-dir save/ner --do-eval --eval-dir tagged/val --eval-datasets people",
    "eda": f"aug.py --method eda {ORIGINALS} --out-dir augmented/eda",
    "answer-swap": f"aug.py --method answer-swap {ORIGINALS} --out-dir augmented/answer-swap",
    "backtranslation": f"aug.py --method backtranslation {ORIGINALS} {TRANSLATOR} --out-dir augmented/backtranslation",
    "corpus": f"aug_context.py {ORIGINALS} --out-file augmented/corpus.txt",
    "split": "prepare.py datasets/oodomain_train/towns --split --name mine --data-dir split",
}
# Ctrl-C comes during the Nth forward pass of the script that has this word among its arguments.
INTERRUPTIONS = {
    "interrupted pipeline": ("tapt-eda", 3),
    "interrupted training": ("first", 5),
    "interrupted adaptation": ("pcl", 8),
    "interrupted prediction": ("--do-eval", 40),
}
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
    import tiny_translator
    import torch
    import transformers

    words = tiny.tokenizer("distilbert")
    config = transformers.DistilBertConfig(vocab_size=len(words), dim=16, hidden_dim=16, n_layers=2, n_heads=2)
    for name, kind in (("base", transformers.AutoModelForMaskedLM), ("qa", transformers.AutoModelForQuestionAnswering)):
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(f"models/{name}")
        words.save_pretrained(f"models/{name}")
    tiny_translator.save_translator("models/translator")

    # With 50 passages, `towns` gets an expert in the profile `best`.
    files = [
        ("oodomain_train", "towns", 50, 0),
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
        tiny.write_dataset(Path("datasets", split, name), examples, labelled=split != "oodomain_test")
    tiny.write_sentences(Path("tagged/train/people.txt"), 24)
    tiny.write_sentences(Path("tagged/val/people.txt"), 8, skip=24)
    Path("grid.toml").write_text(GRID)


def forked(function, *arguments):
    """Call a function in a process of its own, which starts with torch imported, and give the exit code."""
    process = FORK.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def run_script(command, interruption):
    """Run one of the release's scripts. Those that it launches in turn are forked too, which saves many minutes."""
    import torch
    from robustqa.pipeline import ledger

    def launch(child, *_, **__):
        if code := forked(run_script, child, interruption):
            sys.exit(code)

    def press_ctrl_c(module, _):
        if type(module).__name__ == "DistilBertModel" and next(passes) == interruption[1]:
            signal.raise_signal(signal.SIGINT)

    ledger.launch = launch
    sys.argv = [str(CODE / command[0]), *map(str, command[1:])]
    if interruption and interruption[0] in sys.argv:
        passes = itertools.count(1)
        torch.nn.modules.module.register_module_forward_pre_hook(press_ctrl_c)
    runpy.run_path(sys.argv[0], run_name="__main__")


def record(name):
    """Run a command, and give what a test needs to know about it."""
    log, command = CODE / "output.txt", shlex.split(COMMANDS[name])

    def logged():
        with log.open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
            run_script(command, INTERRUPTIONS.get(name))

    print(f"{name}: python {COMMANDS[name]}", flush=True)
    code = forked(logged)
    if code != (130 if name in INTERRUPTIONS else 0):
        sys.exit(f"{log.read_text()}\nIt ended with the code {code}.")
    return {"command": command, "interrupted": name in INTERRUPTIONS, "output": log.read_text()}


def pack(target):
    shutil.copytree(CODE / "steps", PROJECT / "scripts" / "steps")
    shutil.copytree(CODE / "examples", PROJECT / "scripts" / "examples")
    for script in CODE.glob("*.py"):
        shutil.copy(script, PROJECT / "scripts")

    def without_bulk(entry):
        """Leave out WordNet's copy and the report's page and figures, which nothing reads back."""
        if "wordnet-3.0" in entry.name or entry.name.endswith((".png", ".pdf", ".html")):
            return None
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(target, "w:xz", preset=9) as archive:
        for path in sorted(PROJECT.iterdir()):
            archive.add(path, path.name, filter=without_bulk)


def defined_names(body):
    """The public names that a module or a class defines itself, without its imports and its own logger."""
    for node in body:
        if ast.unparse(node) == "log = logging.getLogger(__name__)":
            continue
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", node)]
        for target in targets:
            for part in getattr(target, "elts", [target]):
                name = part.id if isinstance(part, ast.Name) else getattr(part, "name", "_")
                if not name.startswith("_"):
                    yield name, node


def arguments_of(function):
    """Such as `path mode=? * strict=?`, where `=?` marks an argument that may be left out."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(parameter.name if parameter.default is parameter.empty else f"{parameter.name}=?")
    return " ".join(words)


def names_in(owner, body):
    """Each name with its arguments, or with None if it is a constant or a property."""
    found = {}
    for name, node in defined_names(body):
        if inspect.isclass(owner) and isinstance(node, ast.AnnAssign):
            continue  # a field, which is among the arguments of its class
        value = getattr(owner, name)
        is_class = isinstance(node, ast.ClassDef)
        builds = is_class and (dataclasses.is_dataclass(value) or "__init__" in vars(value))
        is_function = isinstance(node, ast.FunctionDef) and callable(value)
        found[name] = arguments_of(value) if builds or is_function else None
        if is_class:
            found |= {f"{name}.{member}": words for member, words in names_in(value, node.body).items()}
    return found


def names():
    found, shared = {}, [CODE / "args.py", CODE / "util.py", CODE / "steps" / "launcher.py"]
    for path in [*shared, *sorted(CODE.glob("robustqa/**/[!_]*.py"))]:
        module = ".".join(path.relative_to(CODE).with_suffix("").parts).removeprefix("steps.")
        found[module] = names_in(importlib.import_module(module), ast.parse(path.read_bytes()).body)
    return found


def flags():
    """Each script's flags, with their choices."""

    class Found(BaseException):
        pass

    def hand_over(parser):
        raise Found(parser)

    importlib.import_module("args").Parser.parse_args = hand_over
    found = {}
    for path in [*sorted(CODE.glob("*.py")), *sorted(CODE.glob("steps/0*.py"))]:
        try:
            runpy.run_path(str(path), run_name="__main__")
        except Found as stop:
            actions = stop.args[0]._option_string_actions
            found[path.relative_to(CODE).as_posix()] = {
                flag: " ".join(action.choices or ()) for flag, action in actions.items()
            }
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("folder", type=Path, help="where to write project.tar.xz and interface.json")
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

    make_models_and_data()
    for library in ("accelerate", "nltk", "matplotlib.figure", "torch.utils.tensorboard", "torch._dynamo"):
        importlib.import_module(library)
    Path("commands.json").write_text(json.dumps({name: record(name) for name in COMMANDS}, indent=1))
    pack(folder / "project.tar.xz")
    (folder / "interface.json").write_text(json.dumps({"names": names(), "flags": flags()}, indent=1) + "\n")
    shutil.rmtree(PROJECT)
    shutil.rmtree(CODE)


if __name__ == "__main__":
    main()
