"""The leaderboard's CSV: write it, read it however it was saved again, and check it against the questions."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robustqa import outputs
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import Malformed
from robustqa.files.tables import SEPARATORS, find_header, lines_of, rows_under
from robustqa.files.text import read_text
from robustqa.results.course_rules import COURSE_DATASETS, is_course_data
from robustqa.results.evaluation_files import EVALUATIONS, read_answers

HEADER = ["Id", "Predicted"]
WRITER = "--sub-file"
_DAMAGED = "the file is cut off, or a quote is out of place ({}). Evaluate again."
_NUMBER = re.compile(r"\d+([.,]\d+)?E[+-]\d+|\d+[.,]0+")


@dataclass(frozen=True)
class Submission:
    """A file with one row for each question. `answers` is keyed by `Example.key`; `notes` are for the user."""

    answers: dict[tuple[str, str], str]
    notes: tuple[str, ...]


def check_ids(examples: Sequence[Example]) -> None:
    """Refuse questions that cannot share one CSV, which knows them by id alone."""
    repeated = _repeated([example.id for example in examples])
    if repeated:
        shared = set(repeated)
        datasets = dict.fromkeys(example.dataset for example in examples if example.id in shared)
        remedy = "Name one of them at a time in --eval-datasets" if len(datasets) > 1 else "Give each question its own"
        raise UserError(
            f"A file of answers needs unique ids, but there {'is' if len(repeated) == 1 else 'are'} "
            f"{_some(repeated, 'repeated id')} in {' and '.join(datasets)}. {remedy}."
        )


def write_answers(path: Path, examples: Sequence[Example], texts: Sequence[str]) -> None:
    """Write a --sub-file."""
    if path.is_file() and not outputs.is_ours(path, WRITER) and _is_from_a_saved_evaluation(path):
        outputs.adopt(path, WRITER)
    outputs.write({path: answers_csv(examples, texts)}, WRITER)


def answers_csv(examples: Sequence[Example], texts: Sequence[str]) -> bytes:
    """A file for the course's leaderboard is exact. In any other, no spreadsheet takes a cell for a formula."""
    answers = {example.id: text for example, text in zip(examples, texts, strict=True)}
    return _csv_bytes(answers, is_for_leaderboard(examples))


def _csv_bytes(answers: Mapping[str, str], exact: bool = True) -> bytes:
    text, rows = io.StringIO(newline=""), sorted(answers.items())
    csv.writer(text).writerows([HEADER, *(row if exact else map(outputs.inert, row) for row in rows)])
    return text.getvalue().encode("utf-8")


def is_for_leaderboard(examples: Sequence[Example]) -> bool:
    keys = [example.key for example in examples]
    return all(dataset in COURSE_DATASETS for dataset, _ in keys) and is_course_data(keys)


def _is_from_a_saved_evaluation(path: Path) -> bool:
    """Earlier releases kept no record of a --sub-file, but the evaluation beside it holds the same answers."""
    for folder in path.parent.glob(f"{EVALUATIONS}/[!.]*/"):
        with suppress(UserError, OSError):
            answers = {example.id: found.text for example, found in zip(*read_answers(folder), strict=True)}
            if _csv_bytes(answers) == path.read_bytes():
                return True
    return False


def _without_apostrophes(rows: list[tuple[str, str]], examples: Sequence[Example]) -> list[tuple[str, str]]:
    """Undo what `write_answers` does for spreadsheets. An apostrophe that the passage has is part of the answer."""
    by_id = {outputs.inert(example.id): example for example in examples} | {item.id: item for item in examples}
    restored = []
    for id_, answer in rows:
        example = by_id.get(id_)
        is_added = example and outputs.inert(answer[1:]) == answer and answer not in example.context
        restored.append((example.id if example else id_, answer[1:] if is_added else answer))
    return restored


def check_submission(path: str | Path, examples: Sequence[Example]) -> Submission:
    """Read a leaderboard file, and refuse it unless it has exactly one row for each of `examples`."""
    path = Path(path)
    check_ids(examples)
    written = [path.parent / f"{split}_{path.name}" for split in ("test", "validation")]
    if not path.exists() and (found := [file for file in written if file.exists()]):
        raise UserError(f"{path} does not exist. A --sub-file gets its split in front, as in {found[0]}.")
    rows, needs = _read_table(path)
    if not is_for_leaderboard(examples):
        rows = _without_apostrophes(rows, examples)
    keys = {example.id: example.key for example in examples}
    ids = [id_ if id_ in keys else id_.strip() for id_, _ in rows]
    _check_coverage(path, ids, list(keys))

    if ids != [id_ for id_, _ in rows]:
        needs.append("no spaces around the ids")
    if ids != sorted(ids):
        needs.append("rows sorted by id")
    answers = {keys[id_]: answer for id_, (_, answer) in zip(ids, rows, strict=True)}
    notes = [f"The upload needs {'; '.join(needs)}. Evaluating again writes such a file."] if needs else []
    return Submission(answers, (*notes, *_doubts(examples, answers)))


def _check_coverage(path: Path, ids: list[str], wanted: list[str]) -> None:
    present, known = set(ids), set(wanted)
    missing = [id_ for id_ in wanted if id_ not in present]
    extra = [id_ for id_ in dict.fromkeys(ids) if id_ not in known]
    faults = {"missing id": missing, "extra id": extra, "repeated id": _repeated(ids)}
    found = ", ".join(_some(some, noun) for noun, some in faults.items() if some)
    if not found:
        return
    unpadded = {id_.lstrip("0") for id_ in missing if id_.isdigit()}
    if missing and any(id_ in unpadded or _NUMBER.fullmatch(id_) for id_ in extra):
        remedy = "A spreadsheet seems to have turned ids into numbers: use the file as the evaluation wrote it."
    elif ids and present.isdisjoint(known):
        remedy = "No id matches, so it is probably for another split: check --eval-dir."
    else:
        remedy = "Each question needs exactly one row: check --eval-datasets, or evaluate again."
    raise UserError(f"{path} has {_count(len(ids), 'row')} for {_count(len(wanted), 'question')}: {found}. {remedy}")


def _doubts(examples: Sequence[Example], answers: Mapping[tuple[str, str], str]) -> Iterator[str]:
    """What the leaderboard accepts, but costs points. Without labels, this is the only sign of a damaged answer."""
    empty = [example.id for example in examples if example.answers != () and not answers[example.key].strip()]
    if empty:
        yield f"The file has {_some(empty, 'empty answer')}."
    foreign = [example.id for example in examples if answers[example.key].strip() not in example.context]
    if foreign:
        yield (
            f"The passages do not contain {_some(foreign, 'answer')}. "
            "A spreadsheet may have rewritten numbers, dates or accents, or moved the answers to other rows."
        )


def _read_table(path: Path) -> tuple[list[tuple[str, str]], list[str]]:
    """Each row's id and answer, and each way in which the file differs from the leaderboard's format."""
    text = read_text(path)
    lines = list(lines_of(text))
    header = find_header(lines, _is_header)
    if header is None:
        first = text.strip().splitlines()[0][:40]
        raise UserError(
            f"{path} starts with {first!r}, but a file of answers starts with Id,Predicted. "
            "Give the CSV from --sub-file."
        )
    try:
        records = list(rows_under(header, lines, lambda error: _DAMAGED.format(error)))
    except Malformed as fault:
        raise UserError(f"{path}, {fault}") from None
    separator, names = header.separator, [cell.strip().lower() for cell in header.cells]
    id_at, answer_at = names.index("id"), names.index("predicted")
    width = 1 + max(at for at, name in enumerate(names) if name)

    rows, ragged = [], False
    for line, cells in records:
        blank = not "".join(cells).strip()
        ragged |= blank or len(cells) != len(names)
        if blank:
            continue
        if len(cells) == 1 and separator in cells[0]:  # a spreadsheet that expects semicolons quotes such a row whole
            cells = _cells(cells[0], separator)
        if "".join(cells[width:]).strip():
            raise UserError(
                f"{path}, line {line}: the row has more cells than the header. "
                f"Put double quotes around answers that hold {SEPARATORS[separator]}."
            )
        cells += [""] * (width - len(cells))
        rows.append((cells[id_at], cells[answer_at]))

    needs = {
        f"commas between the cells, not {SEPARATORS[separator]}": separator != ",",
        "plain UTF-8 with no byte-order mark": path.is_file() and path.read_bytes() != text.encode("utf-8", "replace"),
        "Id,Predicted as its first line, and no other column": header.line > 1
        or _cells(header.text, separator) != HEADER,
        "two cells in every row, and no blank rows": ragged,
    }
    return rows, [need for need, unmet in needs.items() if unmet]


def _is_header(cells: list[str]) -> bool:
    names = [cell.strip().lower() for cell in cells]
    return names.count("id") == names.count("predicted") == 1


def _cells(row: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([row], delimiter=separator))
    except csv.Error:
        return [row]


def _repeated(ids: Sequence[str]) -> list[str]:
    return [id_ for id_, times in Counter(ids).items() if times > 1]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _some(ids: Sequence[str], noun: str) -> str:
    shown = ", ".join(repr(id_[:60]) for id_ in ids[:3])
    return f"{_count(len(ids), noun)} ({shown}{', ...' if len(ids) > 3 else ''})"
