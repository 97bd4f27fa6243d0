"""What data files hold, what was wrong in them, and what they share."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

from tqdm import tqdm

from robustqa.data.layout import DEV, SPLITS, TARGET_SPLITS, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import dataset_name, first_part, inspect_file, tell
from robustqa.files.splitting import wording
from robustqa.terminal import aligned

log = logging.getLogger(__name__)

_DATA_SUFFIXES = ("", ".json", ".jsonl", ".gz", ".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".arrow")
_NOT_DATA = re.compile(r"^(readme|licen[cs]e|copying|notice)\b|\.tar\.gz$|^dataset_dict\.json$", re.IGNORECASE)
_LARGE_GAP = 0.2  # between dev's share of repeated wordings and the test set's


@dataclass(frozen=True)
class Audit:
    """One file's figures. Its texts are kept as hashes, so that only one file's are in memory at a time."""

    path: Path  # within the folder that is audited
    figures: dict[str, int]
    questions: Counter[int]
    passages: set[int]
    wordings: Sequence[str]  # of the questions, if the file is in one of the target domains' folders


def audit_data(source: str | Path, dataset: str | None = None, settings: ReadSettings = USUAL) -> None:
    """Log the audit of a file, of every question file in a folder, or of the `dataset` that was split into one."""
    source = first_part(Path(source))
    if not source.is_dir():
        return _show([_audit(source, source.parent, settings, alone=True)])
    paths = [source / split / f"{dataset}.json" for split in TARGET_SPLITS] if dataset else _files_under(source)
    audits, errors = [], {}
    for path in tqdm([path for path in paths if path.is_file()], "Reading", unit="file", leave=False, disable=None):
        try:
            if path.suffix.lower() in _DATA_SUFFIXES and not _NOT_DATA.search(path.name):
                audits.append(_audit(path, source, settings))
        except UserError as error:
            if path.suffix.lower() != ".txt":  # which is a spreadsheet's table now and then, but mostly notes
                errors[path] = error
    if audits:
        _show(audits)
        known = {*errors, *(source / audit.path for audit in audits)}
        if others := [path.relative_to(source) for path in paths if path not in known and not dataset]:
            log.info(f"Not question files: {_first(others, 10)}.")

    # A broken file stops the pipeline only where a later step would stumble over it.
    fatal = next((path for path in errors if path.parent.name in SPLITS or not audits), None)
    for path in [path for path in errors if path != fatal]:
        log.warning(str(errors[path]))
    if fatal or not audits:
        remedy = "Give prepare.py an archive, a file to --split, or --download mrqa."
        raise errors[fatal] if fatal else UserError(f"{source} holds no question files. {remedy}")


def _files_under(folder: Path) -> list[Path]:
    """In the order train, dev, test. A folder from save_to_disk is read through its first part alone."""
    found = [path for depth in (1, 2, 3) for path in folder.glob("/".join(["[!.]*"] * depth)) if path.is_file()]
    first_parts = {parent: first_part(parent) for parent in {path.parent for path in found}}
    found = [path for path in found if first_parts[path.parent] in (path, path.parent)]
    stages = {split: number for number, split in enumerate(SPLITS)}
    return sorted(found, key=lambda path: (stages.get(path.parent.name, len(SPLITS)), path))


def _audit(path: Path, root: Path, settings: ReadSettings, alone: bool = False) -> Audit:
    reading = inspect_file(path, settings, alone)
    if reading.unfit and not alone and path.parent.name in SPLITS:
        raise UserError(reading.unfit)
    tell(path, reading)
    if reading.unfit:
        log.warning(reading.unfit)
    examples, counts = reading.examples, reading.counts
    passages = {hash(context): len(context.split()) for context in {example.context for example in examples}}
    answers = [len(example.answers[0].text.split()) for example in examples if example.answers]
    figures = {
        "questions": len(examples),
        "labelled": sum(example.answers is not None for example in examples),
        "passages": len(passages),
        "passage words": median_high(passages.values()),
        "longest passage": max(passages.values()),
        "question words": median_high(len(example.question.split()) for example in examples),
        "answer words": median_high(answers or [0]),
        "repaired offsets": counts["repaired"],
        "dropped offsets": counts["dropped"],
        "repeated ids": len(examples) - len({example.id for example in examples}),
        "blank texts": counts["blank_questions"] + counts["blank_passages"],
    }
    questions = Counter(hash((example.context, example.question)) for example in examples)
    wordings = [wording(example) for example in examples] if path.parent.name in TARGET_SPLITS else []
    return Audit(path.relative_to(root), figures, questions, set(passages), wordings)


def _show(audits: Sequence[Audit]) -> None:
    """A row for each file, under a header of two lines, and then what the files share."""
    headings = [("", *name.split())[-2:] for name in audits[0].figures]
    rows = [["", *(upper for upper, _ in headings)], ["file", *(lower for _, lower in headings)]]
    rows += [[audit.path.as_posix(), *(f"{figure:,}" for figure in audit.figures.values())] for audit in audits]
    log.info("\n".join([*aligned(rows, gap=1), "Lengths are medians in words, except the longest passage."]))
    if len(audits) > 1:
        shared = "".join(f"\n  {line}" for line in _overlaps(audits))
        log.info(f"Overlap:{shared}" if shared else "No two files share a question or a passage.")
    if repeated := "".join(f"\n  {line}" for line in _repeated_wordings(audits)):
        log.info(f"Questions with the wording of a training question, apart from names and numbers:{repeated}")


def _overlaps(audits: Sequence[Audit]) -> Iterator[str]:
    """A line for each file that repeats passages, and perhaps their questions, from the files before it."""
    for index, later in enumerate(audits):
        if sources := [earlier for earlier in audits[:index] if not earlier.passages.isdisjoint(later.passages)]:
            passages = {key for earlier in sources for key in earlier.passages & later.passages}
            questions = {key for earlier in sources for key in earlier.questions.keys() & later.questions.keys()}
            yield (
                f"{later.path.as_posix()}: {sum(later.questions[key] for key in questions):,} of "
                f"{later.questions.total():,} questions and {len(passages):,} of {len(later.passages):,} passages "
                f"are also in {_first([earlier.path for earlier in sources], 2)}"
            )


def _repeated_wordings(audits: Sequence[Audit]) -> Iterator[str]:
    """A line for each dataset that has a training file, and a dev or a test file beside it."""
    files = {(audit.path.parent, dataset_name(audit.path)): audit.wordings for audit in audits}
    for folder, name in (key for key in files if key[0].name == TRAIN):
        trained = set(files[folder, name])
        parts = {"dev": files.get((folder.parent / DEV, name)), "test": files.get((folder.parent / TEST, name))}
        shares = {part: sum(item in trained for item in found) / len(found) for part, found in parts.items() if found}
        line = f"{name}: " + " and ".join(f"{share:.0%} of {part}" for part, share in shares.items())
        if len(shares) == 2 and shares["dev"] - shares["test"] >= _LARGE_GAP:
            yield f"{line}. So dev flatters a fine-tune: judge it with train.py --folds 5, which keeps wordings apart"
        elif shares:
            yield line


def _first(paths: Sequence[Path], most: int) -> str:
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(path.as_posix() for path in paths[:most]) + more
