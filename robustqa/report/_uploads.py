"""The files that submit.py accepted, each with the system that made it and that system's scores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robustqa.report._splits import DEV, TEST
from robustqa.report.folders import Contents, Result
from robustqa.report.systems import Comparison, Row
from robustqa.results._evaluation_files import EVALUATIONS
from robustqa.results.uploads import Upload
from robustqa.storage import file_digest


@dataclass(frozen=True)
class Standing:
    """Where a result is shown."""

    comparison: Comparison
    row: Row
    result: Result


@dataclass(frozen=True)
class Checked:
    upload: Upload
    ledger: Path  # its folder
    intact: bool  # whether the file still is what was checked
    maker: Result | None
    is_test: bool
    dev: Standing | None  # of the same system

    @property
    def path(self) -> Path:
        return self.ledger / self.upload.file


def checked_files(contents: Contents, found: Sequence[Comparison]) -> list[Checked]:
    """Oldest first."""
    results = {result.folder.resolve(): result for result in contents.results}
    tests = {comparison.questions for comparison in found if comparison.split.name == TEST}
    files = []
    for folder, upload in sorted(contents.checked, key=lambda item: item[1].checked):
        path, intact, maker = folder / upload.file, False, None
        with suppress(OSError):
            intact = path.is_file() and file_digest(path) == upload.digest
        if upload.maker:
            maker = results.get((folder / upload.maker.folder / EVALUATIONS / upload.maker.evaluation).resolve())
        is_test = upload.split == "test" or bool(maker and maker.questions in tests)
        dev = standing(maker, found, DEV) if maker else None
        files.append(Checked(upload, folder, intact, maker, is_test, dev))
    return files


def chosen_file(files: Sequence[Checked]) -> Checked | None:
    """The one to hand in: the last for the test set, and rather one that has not changed since."""
    return max(reversed(files), key=lambda file: (file.is_test, file.intact), default=None)


def standing(result: Result, found: Sequence[Comparison], split: str) -> Standing | None:
    """The same system on a split. Of several, the nearest: the same questions, then datasets, then folder."""
    places = [
        Standing(comparison, row, trial.result)
        for comparison in found
        if comparison.split.name == split
        for row in comparison.rows
        for trial in row.trials
        if trial.result.same_system(result)
    ]

    def nearness(place: Standing) -> tuple[bool, ...]:
        theirs, ours = place.result.questions, result.questions
        return theirs is ours, set(theirs.datasets) == set(ours.datasets), place.result.holder == result.holder

    return max(places, key=nearness, default=None)
