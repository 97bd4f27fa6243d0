"""Take up the finished work of a pipeline that kept its ledger in steps.json, so that none of it is repeated.

An entry of that file has a key, which is a hash of a command's words and of its inputs. A job is done if that command
was the job's own, however it was spelt, and if the job's inputs of today give the same key.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from robustqa.files.readers import find_dataset
from robustqa.jobs.commands import Command, content_of
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, Locate, is_own
from robustqa.results.evaluations import QUESTIONS, saved_evaluations
from robustqa.results.runs import manifest_if_readable, numbered_runs
from robustqa.storage import digest, read_versioned

STEPS_VERSION = 1
_PATHS = ("--train-dir", "--val-dir", "--eval-dir", "--save-dir", "--out-dir", "--out-file", "--corpus", "--runs")
_NO_RECIPE = ("--model", "--run-name", "--visualize-predictions", "--device", "--val-dir")  # the inputs hold these


def read_old_steps(save_dir: Path) -> dict[str, dict[str, Any]]:
    path = save_dir / "steps.json"
    return read_versioned(path, STEPS_VERSION)["commands"] if path.exists() else {}


def has_short_corpus(save_dir: Path) -> bool:
    """Whether the profile `full` made its corpus here when it still used the default engine."""
    steps = read_old_steps(save_dir)
    return all(steps.get(label, {}).get("key") for label in ("backtranslation variants", "corpus"))


def outputs_of(job: Job, command: Command, locate: Locate, save_dir: Path) -> list[Path]:
    if is_own(job.script):
        return []
    words = [str(word) for word in command]
    for label, entry in read_old_steps(save_dir).items():
        contents = {save_dir / name: content for name, content in entry.get("outputs", {}).items()}
        for old, outputs in _commands_behind(label, entry, job, words, save_dir):
            is_same = _recipe(job, old) == _recipe(job, words) and entry["key"] == _key(old, job, locate)
            if is_same and all(content_of(path) == content for path, content in contents.items()):
                return outputs
    return []


def _commands_behind(
    label: str, entry: Mapping[str, Any], job: Job, words: list[str], save_dir: Path
) -> Iterator[tuple[list[str], list[Path]]]:
    """The commands that the entry may stand for, each with its outputs. Runs and evaluations record theirs."""
    outputs = [save_dir / name for name in entry.get("outputs", ())]
    if job.script in TRAINING:
        for run in outputs if "started" not in entry else numbered_runs(save_dir, label).values():
            if (manifest := manifest_if_readable(run)).get("finished", "") > entry.get("started", ""):
                yield manifest["command"], [run]
    elif job.script in AUGMENTING:
        flags = _flags(words)
        order = ["--method", "--train-dir", "--train-datasets", "--out-dir", "--out-file", "--translation-models"]
        yield [words[0], *(word for flag in order if flag in flags for word in (flag, *flags[flag]))], outputs
    elif outputs and outputs[0].parent == Path(words[words.index("--save-dir") + 1]):
        for folder, header in saved_evaluations(outputs[0].parent).items():
            if outputs[0].name == f"{header['split']}_{job.flags.get('sub-file')}":
                yield header["command"], [folder / QUESTIONS, *outputs]


def _flags(words: Sequence[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words[1:]:
        if word.startswith("--"):
            values = flags[word] = []
        else:
            values.append(word)
    return flags


def _recipe(job: Job, words: Sequence[str]) -> tuple[str, dict[str, list[str]]]:
    """A command's settings, with the defaults that those pipelines left out or wrote out."""
    flags = _flags(words)
    flags.setdefault("--num-epochs", ["3"])
    flags.setdefault("--method", ["pcl"])
    flags.setdefault("--val-datasets", flags.get("--train-datasets") or flags.get("--eval-datasets", []))
    ignored = [*_NO_RECIPE, *_PATHS, *(["--precision"] if job.script in TRAINING else [])]
    if "runs" in job.flags or (job.script == "evaluate" and job.home):  # the runs decide the windows
        ignored.append("--max-length")
    return words[0], {flag: values for flag, values in flags.items() if flag not in ignored}


def _key(old: Sequence[str], job: Job, locate: Locate) -> str:
    flags = {flag: locate(flag, value) for flag, value in job.flags.items()}
    paths = [*_PATHS, "--model"] if isinstance(flags.get("model"), Path) else _PATHS
    without_paths, flag = [], ""
    for word in old:
        flag = word if word.startswith("--") else flag
        if word == flag or flag not in paths:
            without_paths.append(word)

    inputs = [flags[name] for name in ("model", "corpus") if name in flags]
    if job.script == "evaluate" and "--model" in old and isinstance(flags["model"], Path):
        inputs.append(str(flags["model"].resolve()))
    members = [member.flags.get("model") for member in job.flags.get("runs", ()) if isinstance(member, Job)]
    inputs += [locate("model", model) for model in members if model]
    names = flags.get("eval-datasets") or flags.get("val-datasets") or flags.get("train-datasets")  # an expert's too
    for role in ("train", "val", "eval"):
        if f"--{role}-dir" in old and f"{role}-dir" in flags:
            inputs += [find_dataset(flags[f"{role}-dir"], name) for name in names or ()]
    return digest(without_paths, [*map(content_of, inputs)])
