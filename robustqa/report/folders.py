"""Read what a save folder holds: runs, evaluations, sweeps and uploads. What cannot be used becomes a `Problem`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.ner.tagging import Tags
from robustqa.report._flags import has_flag
from robustqa.report._tasks import TASKS, Task
from robustqa.results import uploads
from robustqa.results._evaluation_files import EVALUATIONS, HEADER, Decoding, Prediction, System, parse_header
from robustqa.results._manifests import Training, read_training
from robustqa.results._rules import COURSE_DATASETS
from robustqa.results._sweeps import SWEEP, Sweep, read_sweep_file
from robustqa.results.languages import rules_name
from robustqa.results.runs import CHECKPOINT, MANIFEST
from robustqa.storage import digest


@dataclass(frozen=True)
class Problem:
    place: str
    state: str  # unfinished, damaged, skipped, failed or pending
    detail: str


@dataclass(frozen=True, eq=False)
class Questions:
    """One set of questions with one set of labels. The evaluations of such a set share this object."""

    key: str
    examples: list[Example]  # the labelled ones, if any is
    tagged: bool = False  # whether they are sentences for a tagger

    @property
    def task(self) -> Task:
        return TASKS["ner" if self.tagged else "qa"]

    @property
    def places(self) -> list[tuple[str, str]]:
        """Each one's dataset and passage, by which the bootstrap groups them."""
        return [(example.dataset, self.task.passage_of(example)) for example in self.examples]

    @property
    def labelled(self) -> bool:
        return self.examples[0].answers is not None

    @property
    def rules(self) -> str:
        """By which the answers are scored. It is empty for SQuAD's, which are the usual ones."""
        languages = dict.fromkeys(example.language for example in self.examples)
        is_unusual = self.labelled and not self.tagged and any(languages)
        return ", ".join(map(rules_name, languages)) if is_unusual else ""

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(example.dataset for example in self.examples))


@dataclass(frozen=True, eq=False)
class Result:
    """An evaluation, without its logits."""

    folder: Path
    system: System
    digest: str  # the system's
    decoding: Decoding
    questions: Questions
    predictions: list[Prediction]  # in the order of `questions`
    created: str
    command: tuple[str, ...]
    speed: float | None  # samples a second
    hardware: str
    collapsed: bool
    tags: list[tuple[Tags, Tags]]  # for a tagger, in place of predictions: each sentence's gold tags and its own
    in_training: bool = False  # whether it is the validation that picked the checkpoint

    @property
    def holder(self) -> Path:
        """The --save-dir that it was written to."""
        return self.folder.parent.parent

    @property
    def helper(self) -> bool:
        """Whether an adaptation or an ensemble made it on the way to its own result."""
        return self.holder.name == "source" or self.holder.parent.name == "members"

    @property
    def borrowed(self) -> bool:
        """Whether its command is another system's. An ensemble saves a member's answers in the member's own folder."""
        is_ensemble = has_flag(self.command, "--runs") and not has_flag(self.command, "--soup")
        return self.helper or (is_ensemble and self.system.kind == "model")

    @property
    def weighed_on_dev(self) -> bool:
        """Weights for each dataset do not count, because their dev score is cross-validated."""
        return "weights" in self.system.settings and not has_flag(self.command, "--weights")

    def same_system(self, other: "Result") -> bool:
        return (self.digest, self.decoding) == (other.digest, other.decoding)


@dataclass(frozen=True)
class Contents:
    root: Path
    runs: list[Training] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    checked: list[tuple[Path, uploads.Upload]] = field(default_factory=list)  # each with its ledger's folder
    problems: list[Problem] = field(default_factory=list)

    @property
    def for_course(self) -> bool:
        """Whether any questions are the course's, or those of the built-in sample, which rehearses it."""
        return any(COURSE_DATASETS.intersection(result.questions.datasets) for result in self.results)

    def place(self, path: Path, within: Path | None = None) -> str:
        """A short name for the path. A sweep's folder names runs that lie outside it."""
        parts = Path(os.path.relpath(path, within or self.root)).parts
        return "/".join(part for part in parts if part != os.pardir) or path.name

    def note(self, path: Path, state: str, detail: str) -> None:
        self.problems.append(Problem(self.place(path), state, detail.replace(f"{self.root}{os.sep}", "")))


def read_save_dir(save_dir: Path) -> Contents:
    if not save_dir.is_dir():
        raise UserError(f"{save_dir} is not a folder. Set --save-dir to the folder that holds your runs.")
    contents = Contents(save_dir.resolve())
    sets: dict[str, Questions] = {}
    waiting, seen = [contents.root], set()
    while waiting:
        folder = waiting.pop()
        if folder.resolve() not in seen:  # links may form a loop, or name a run twice
            seen.add(folder.resolve())
            with _listed_if_damaged(contents, folder):
                waiting += reversed(_read_folder(contents, folder, sets))
    if not (contents.runs or contents.results or contents.problems):
        raise UserError(f"{save_dir} holds no run and no evaluation. Train or evaluate first, or check --save-dir.")
    contents.runs.sort(key=lambda run: run.created)
    contents.results.sort(key=lambda result: result.created)
    return contents


@contextmanager
def _listed_if_damaged(contents: Contents, path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        contents.note(path, "damaged", str(error))
    except OSError as error:
        contents.note(path, "damaged", f"{Path(error.filename or path).name}: {error.strerror or error}.")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        contents.note(path, "damaged", f"A field is missing or wrong ({type(error).__name__}: {error}).")


def _read_folder(contents: Contents, folder: Path, sets: dict[str, Questions]) -> list[Path]:
    """Add what lies directly in `folder`, and give the folders to look in next."""
    further = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    further = [path for path in further if path.name not in (CHECKPOINT, EVALUATIONS)]
    if (folder / SWEEP).exists():
        with _listed_if_damaged(contents, folder / SWEEP):
            further += [cell.folder for cell in _add_sweep(contents, folder).cells if cell.folder]
    if (folder / uploads.LEDGER).exists():
        with _listed_if_damaged(contents, folder / uploads.LEDGER):
            contents.checked.extend((folder, upload) for upload in uploads.read_ledger(folder))

    usable = not (folder / MANIFEST).exists()
    if not usable:
        with _listed_if_damaged(contents, folder):
            run = _add_run(contents, folder)
            usable = run.status != "unfinished"
            if run.sources[0].get("run") and not folder.is_relative_to(contents.root):  # a sweep led here
                further.append(folder.parent / last_part(run.sources[0]["run"]))
    held = sorted(path for path in (folder / EVALUATIONS).glob("*") if path.is_dir())
    if usable and not held and (folder / CHECKPOINT).is_dir() and not (folder / MANIFEST).exists():
        contents.note(folder, "skipped", "It has a checkpoint, but no manifest and no evaluation. Evaluate it.")
    for path in held if usable else ():
        with _listed_if_damaged(contents, path):
            _add_result(contents, path, sets)
    return [path for path in further if path.is_dir()]


def _add_run(contents: Contents, folder: Path) -> Training:
    run = read_training(folder)
    contents.runs.append(run)
    if run.status == "unfinished":
        contents.note(folder, "unfinished", "It is still training, or it stopped. Its command goes on from there.")
    elif run.status != "finished":
        contents.note(folder, "unfinished", "Its training has ended and counts, but its command has not finished.")
    return run


def _add_result(contents: Contents, folder: Path, sets: dict[str, Questions]) -> None:
    if not (folder / HEADER).exists():
        contents.note(folder, "unfinished", "This evaluation is still running, or it stopped.")
        return
    header = parse_header(folder)
    if header.task not in TASKS:
        contents.note(folder, "skipped", f"Its task is {header.task!r}, and the page knows only 'qa' and 'ner'.")
        return
    examples, answers, tags = TASKS[header.task].read(folder)
    if not examples or not header.system.sources:
        raise UserError("It names no questions, or no model. Evaluate again.")
    labelled = [example for example in examples if example.answers is not None]
    golds = sorted((*example.key, [gold.text.strip() for gold in example.answers or ()]) for example in labelled)
    languages = sorted({(example.dataset, example.language) for example in labelled if example.language})
    key = digest(header.questions, golds, *languages, *sorted((key, pair[0]) for key, pair in tags.items()))
    questions, notes = sets.get(key) or Questions(key, labelled or examples, bool(tags)), header.notes
    result = Result(
        folder,
        header.system,
        header.system.digest,
        header.decoding,
        questions,
        [answers[example.key] for example in questions.examples] if answers else [],
        header.created,
        header.command,
        notes["samples"] / notes["seconds"] if notes.get("samples") and notes.get("seconds") else None,
        str(notes.get("hardware", "")),
        bool(notes.get("collapses")),
        [tags[example.key] for example in questions.examples] if tags else [],
        bool(notes.get("in_training")),
    )
    sets[key] = questions
    contents.results.append(result)


def _add_sweep(contents: Contents, folder: Path) -> Sweep:
    sweep = read_sweep_file(folder)
    contents.sweeps.append(sweep)
    for cell in sweep.cells:
        what = f"The cell {cell.label}" if cell.seed is None else f"The cell {cell.label}, seed {cell.seed},"
        if cell.status != "finished":
            contents.note(cell.folder or folder, cell.status, f"{what} has no result. Run the sweep again.")
        elif not (cell.folder and (cell.evaluation or cell.folder).is_dir()):
            contents.note(cell.folder or folder, "damaged", f"{what} has lost its folder. Run the sweep again.")
    return sweep


def last_part(path: Any) -> str:
    """A recorded path's name, whichever operating system recorded it."""
    return re.split(r"[/\\]", str(path).rstrip("/\\"))[-1]


def _member_name(source: dict[str, Any]) -> str:
    """A member that was given as one of a folder's evaluations goes by that folder's name."""
    return last_part(re.sub(rf"[/\\]{EVALUATIONS}[/\\](validation|test)-\w+[/\\]?$", "", source["name"]))
