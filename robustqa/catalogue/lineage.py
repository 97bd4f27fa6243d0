"""The recorded commands that make a run or a system again."""

from dataclasses import dataclass, field
from pathlib import Path

from robustqa.catalogue.entries import Entry, Source, source_name
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.results import Result
from robustqa.edits import CODE
from robustqa.results.evaluation_files import EVALUATIONS
from robustqa.results.old_commands import flags_of, parts_of, value_of
from robustqa.results.runs import CHECKPOINT

Command = tuple[str, ...]
# Of a teacher, a run records only the models, and not the ensemble that they form.
_KNOWN_BY_PATH = ("--teacher", "--xtune-teacher", "--mlm-head-from")


@dataclass(frozen=True)
class Step:
    command: Command
    makes: object = None  # a run or a system's digest, since one command can have made several; None for data
    code: Path | None = field(default=None, compare=False)  # where the user's code is kept as it ran, if it ran any


class Lineage:
    """Collects the commands that some results need, each after those that it needs itself."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.steps: list[Step] = []
        self.runs: list[Entry] = []  # those that the commands train, in order
        self.lost: list[str] = []  # the names of models that are needed, and that the save folder did not make
        self._results: set[Result] = set()

    def add_run(self, entry: Entry) -> None:
        if not entry.run or entry in self.runs:
            return
        for source in (*entry.run.sources, *entry.run.teachers):
            self._add_model(source, entry)
        *data, command = entry.run.commands
        for flag in _KNOWN_BY_PATH:
            for path in flags_of(command).get(flag, ()):
                self._add_named(path, entry)
        for at, made in enumerate(data):  # data is made again only if another command has written over it
            step, place = Step(made, None, entry.folder / "data_code" / str(at)), _output_of(made)
            earlier = [each for each in self.steps if each.makes is None and _output_of(each.command) == place]
            if earlier[-1:] != [step] or code_of(earlier[-1].code) != code_of(step.code):
                self.steps.append(step)
        # A run may have been resumed with --do-eval added. Both commands together would train it twice.
        trainings = [result.header.command for result in entry.results if "--do-train" in result.header.command]
        self.steps.append(Step(trainings[-1] if trainings else command, entry, entry.folder / CODE))
        self.runs.append(entry)

    def add_result(self, result: Result) -> None:
        if result in self._results:
            return
        self._results.add(result)
        owner, command = self.catalogue.owners.get(result), result.header.command
        if owner and owner.run:
            self.add_run(owner)
        else:
            for source in result.system.sources:
                if result.system.kind in ("model", "adapted"):
                    self._add_model(source)
                else:
                    self._add_member(source, result)
        # An ensemble evaluates a model itself if it has to, so a command that was borrowed from one is never needed.
        is_training = owner and owner.run and (command == owner.command or "--do-train" in command)
        if not (result.borrowed or is_training or Step(command, result.digest) in self.steps):
            self.steps.append(Step(command, result.digest, result.folder / CODE))

    def _add_model(self, source: Source, child: Entry | None = None) -> None:
        found = self.catalogue.find(source, child)
        if found and found.run and found.folder.is_relative_to(self.catalogue.home):
            self.add_run(found)
        elif source.get("run") and source_name(source) not in self.lost:
            self.lost.append(source_name(source))

    def _add_named(self, path: str, child: Entry) -> None:
        """The run or the ensemble that stood at this path of the `child`'s command when that began."""
        place = child.find_path(path)
        places = {place.parent if place.name == CHECKPOINT else place, place / "final"}
        for entry in self.catalogue.entries:
            if entry.run and entry.folder in places and entry is not child and entry.created <= child.created:
                return self.add_run(entry)
        held = [r for r in self.catalogue.results if r.holder in places and r.header.created <= child.created]
        if alike := [result for result in held if result.digest == held[-1].digest and not result.run]:
            self.add_result(alike[0])

    def _add_member(self, source: Source, ensemble: Result) -> None:
        """What makes the folder that the ensemble names, with the member's answers and its dev score."""
        member = self.catalogue.find(source, self.catalogue.owners.get(ensemble))
        if not member or member.is_model:
            self._add_model(source)
            if ensemble.system.kind == "vote" and EVALUATIONS not in parts_of(source["name"]):
                return  # a vote evaluates a model itself, and needs no dev score
        for result in member.results if member and member not in self.catalogue.outside else ():
            asked = result.header.scores or result.header.questions == ensemble.header.questions
            if result.digest == source["digest"] and asked:
                self.add_result(result)


def code_of(folder: Path | None) -> dict[str, bytes]:
    """The files that are kept in a step's `code` folder, by their names."""
    files = sorted(folder.rglob("*.py")) if folder else []
    return {file.relative_to(folder or "").as_posix(): file.read_bytes() for file in files}


def _output_of(command: Command) -> object:
    return value_of(command, "--out-dir") or value_of(command, "--out-file") or command
