"""What data files hold, what was wrong in them, and what they share."""

import logging
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from robustqa.data.layout import DEV, SPLITS, TARGET_SPLITS, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.files.arrow_rows import first_part
from robustqa.files.fields import USUAL, ReadSettings, shown
from robustqa.files.readers import dataset_name, inspect_file, refuse_missing
from robustqa.files.wordings import LARGE_GAP, repeated_share, wording
from robustqa.text_tables import aligned

log = logging.getLogger(__name__)

_DATA_SUFFIXES = ("", ".json", ".jsonl", ".gz", ".csv", ".tsv", ".xlsx", ".parquet", ".arrow")
_NOT_DATA = re.compile(r"^(readme|licen[cs]e|copying|notice)\b|\.tar\.gz$|^dataset_dict\.json$", re.IGNORECASE)


@dataclass(frozen=True)
class Audit:
    """One file's figures. Lengths are in words."""

    path: Path
    figures: dict[str, int]
    # Hashes, so that only one file's text is in memory at a time.
    questions: Counter[int]
    passages: set[int]
    wordings: Sequence[str] = ()  # of the questions, if the file is in one of the target domains' folders


def audit_data(source: str | Path, dataset: str | None = None, settings: ReadSettings = USUAL) -> None:
    """Log the audit of a file, of every question file in a folder, or of the `dataset` that was split into one."""
    source = first_part(Path(source))
    root = source if source.is_dir() else source.parent
    if dataset:
        parts = [source / split / f"{dataset}.json" for split in TARGET_SPLITS]
        return _log([audit_file(path) for path in parts if path.exists()], root)
    audits, others, errors = (
        _audit_folder(source, settings) if source.is_dir() else ([audit_file(source, settings, alone=True)], [], [])
    )
    _log(audits, root)
    if audits and others:
        log.info(f"Not question files: {_first([path.relative_to(root).as_posix() for path in others], 10)}.")

    # A broken file stops the pipeline only where a later step would stumble over it.
    fatal = next((error for path, error in errors if path.parent.name in SPLITS or not audits), None)
    for _, error in errors:
        if error is not fatal:
            log.warning(str(error))
    if fatal:
        raise fatal
    if not audits:
        raise UserError(
            f"{source} holds no question files. Give prepare.py an archive, a file to --split, or --download mrqa."
        )


def _log(audits: Sequence[Audit], root: Path) -> None:
    if audits:
        log.info(f"{table(audits, root)}\nLengths are medians in words, except the longest passage.")
    if len(audits) > 1:
        shared = "".join(f"\n  {line}" for line in overlaps(audits, root))
        log.info(f"Overlap:{shared}" if shared else "No two files share a question or a passage.")
    if repeated := "".join(f"\n  {line}" for line in _repeated_wordings(audits)):
        log.info(f"Questions with the wording of a training question, apart from names and numbers:{repeated}")


def _repeated_wordings(audits: Sequence[Audit]) -> Iterator[str]:
    """A line for each dataset that has a training file, and a dev or a test file beside it."""
    files = {(audit.path.parent, dataset_name(audit.path)): audit.wordings for audit in audits}
    for folder, name in (key for key in files if key[0].name == TRAIN):
        trained = set(files[folder, name])
        parts = {"dev": files.get((folder.parent / DEV, name)), "test": files.get((folder.parent / TEST, name))}
        shares = {part: repeated_share(wordings, trained) for part, wordings in parts.items() if wordings}
        line = f"{name}: " + " and ".join(f"{share:.0%} of {part}" for part, share in shares.items())
        if len(shares) == 2 and shares["dev"] - shares["test"] >= LARGE_GAP:
            yield f"{line}. So dev flatters a fine-tune: judge it with train.py --folds 5, which keeps wordings apart"
        elif shares:
            yield line


def _audit_folder(folder: Path, settings: ReadSettings) -> tuple[list[Audit], list[Path], list[tuple[Path, UserError]]]:
    """The question files, the files of other kinds, and those that look like data but cannot be read."""
    found = [path for depth in (1, 2, 3) for path in folder.glob("/".join(["[!.]*"] * depth)) if path.is_file()]
    # A folder from save_to_disk is read through its first part alone.
    first_parts = {parent: first_part(parent) for parent in {path.parent for path in found}}
    found = [path for path in found if first_parts[path.parent] in (path, path.parent)]
    audits, others, errors = [], [], []
    for path in tqdm(sorted(found, key=_stage), "Reading", unit="file", leave=False, disable=None):
        suffix = path.suffix.lower()
        if _NOT_DATA.search(path.name) or suffix not in (*_DATA_SUFFIXES, ".txt"):
            others.append(path)
            continue
        try:
            audits.append(audit_file(path, settings))
        except UserError as error:
            if suffix == ".txt":  # a table from a spreadsheet now and then, but mostly notes
                others.append(path)
            else:
                errors.append((path, error))
    return audits, others, errors


def _stage(path: Path) -> tuple[int, Path]:
    return SPLITS.index(path.parent.name) if path.parent.name in SPLITS else len(SPLITS), path


def audit_file(path: Path, settings: ReadSettings = USUAL, alone: bool = False) -> Audit:
    """If a file is audited `alone`, --fields is meant for it, and must fit."""
    reading = inspect_file(path, settings)
    if alone:
        refuse_missing(reading)
    elif reading.unfit and path.parent.name in SPLITS:
        raise UserError(reading.unfit)
    for note in filter(None, [*reading.missing, *reading.notes, reading.unfit]):
        log.warning(note)
    if reading.sample:
        log.info(reading.sample)
    examples = reading.examples
    passages = [len(context.split()) for context in {example.context for example in examples}]
    answers = [len(example.answers[0].text.split()) for example in examples if example.answers]
    figures = {
        "questions": len(examples),
        "labelled": sum(example.answers is not None for example in examples),
        "passages": len(passages),
        "passage words": statistics.median_high(passages),
        "longest passage": max(passages),
        "question words": statistics.median_high(len(example.question.split()) for example in examples),
        "answer words": statistics.median_high(answers or [0]),
        "repaired offsets": reading.faults["repaired"],
        "dropped offsets": reading.faults["dropped"],
        "repeated ids": len(examples) - len({example.id for example in examples}),
        "blank texts": reading.faults["blank questions"] + reading.faults["blank passages"],
    }
    lost = ((example, gold) for example in examples for gold in example.answers or () if gold.start is None)
    for example, gold in islice(lost, 0 if reading.unfit else 1):
        log.warning(
            f"{path}: {figures['dropped offsets']:,} answer(s) are not in their passage, so they are scored but not "
            f"trained on. The first is {shown(gold.text)}, of the id {example.id[:100]!r}: copy it from the passage."
        )
    questions = Counter(hash((example.context, example.question)) for example in examples)
    wordings = [wording(example) for example in examples] if path.absolute().parent.name in TARGET_SPLITS else []
    return Audit(path, figures, questions, {hash(example.context) for example in examples}, wordings)


def table(audits: Sequence[Audit], root: Path) -> str:
    """A row for each file, under a header of two lines."""
    headings = [("", *name.split())[-2:] for name in audits[0].figures]
    rows = [["", *(upper for upper, _ in headings)], ["file", *(lower for _, lower in headings)]]
    rows += [[_label(audit, root), *(f"{figure:,}" for figure in audit.figures.values())] for audit in audits]
    return "\n".join(aligned(rows, gap=1))


def overlaps(audits: Sequence[Audit], root: Path) -> Iterator[str]:
    """A line for each file that repeats passages, and perhaps their questions, from the files before it."""
    for index, later in enumerate(audits):
        sources = [earlier for earlier in audits[:index] if not earlier.passages.isdisjoint(later.passages)]
        if sources:
            passages = {key for earlier in sources for key in earlier.passages & later.passages}
            questions = {key for earlier in sources for key in earlier.questions.keys() & later.questions.keys()}
            yield (
                f"{_label(later, root)}: {sum(later.questions[key] for key in questions):,} of "
                f"{later.questions.total():,} questions and {len(passages):,} of {len(later.passages):,} passages "
                f"are also in {_first([_label(earlier, root) for earlier in sources], 2)}"
            )


def _first(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _label(audit: Audit, root: Path) -> str:
    return audit.path.relative_to(root).as_posix()
