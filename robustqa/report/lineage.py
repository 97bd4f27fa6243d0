"""Which run a model is, what it descends from, and the commands that make it again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from robustqa.report._flags import flags_of, has_flag, value_of
from robustqa.report._replay import Command, Lost, Step, replay
from robustqa.report.folders import Contents, Result, Training, _member_name, last_part
from robustqa.results._evaluation_files import EVALUATIONS
from robustqa.results.runs import CHECKPOINT

_KINDS = {"model": "evaluation", "adapted": "adaptation", "vote": "simple ensemble", "weighted": "weighted ensemble"}
_STAGES = {"soup": "weight average"}


@dataclass(frozen=True)
class Lineage:
    place: str
    kind: str
    origin: str  # its ancestors, oldest first, or its members
    commands: list[str]
    versions: str = ""
    remarks: Sequence[str] = ()


class Ancestry:
    """Finds runs by their weights before their paths, because save folders get moved and renamed."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._runs = {run.folder: run for run in contents.runs}
        self._by_weights: dict[str, list[Training]] = {}
        self._places = {run: "/" + contents.place(run.folder) for run in contents.runs}
        self._by_path = {place: run for run, place in self._places.items()}
        for result in contents.results:
            if run := self._own_run(result):
                self._by_weights.setdefault(str(result.system.sources[0]["digest"]), []).append(run)
                # Its weights are known, so a source with other weights and this path is an earlier run of the name.
                self._by_path.pop(self._places[run], None)

    def run_of(self, result: Result) -> Training | None:
        """The run whose checkpoint gave this result, unadapted."""
        if result.system.kind != "model":
            return None
        return self._own_run(result) or self.find(result.system.sources[0])

    def find(self, source: Mapping[str, Any]) -> Training | None:
        if twins := self._by_weights.get(str(source.get("digest"))):  # 3 and 6 epochs can keep the same checkpoint
            return max(twins, key=lambda run: _likeness(source.get("run"), run.folder))
        path = "/" + str(source.get("run") or "").replace("\\", "/")
        found = [run for place, run in self._by_path.items() if path.endswith(place)]
        return max(found, key=lambda run: len(run.folder.parts), default=None)

    def _own_run(self, result: Result) -> Training | None:
        run, name = self._runs.get(result.holder), last_part(result.system.sources[0].get("run"))
        if run is None or result.system.kind != "model":
            return None
        renamed = re.fullmatch(re.escape(run.name) + r"-\d+", name) and run.folder.with_name(name) not in self._runs
        return run if name == run.folder.name or renamed else None

    def chain(self, source: Mapping[str, Any]) -> list[str]:
        """The names from the first ancestor to this model."""
        runs: list[Training] = []
        while (run := self.find(source)) and run not in runs:
            runs.insert(0, run)
            source = run.sources[0]
        first = [str(source["name"])] if source.get("name") else []
        return first + [self.contents.place(run.folder) for run in runs]

    def recipe(self, run: Training | None, within: tuple[Training, ...] = ()) -> Iterator[Command]:
        """The commands that make a run, as they were typed, after those of every model that it needs."""
        return (step.command for step in self._training(run, within) if isinstance(step, Step))

    def commands(self, result: Result, within: tuple[Result, ...] = ()) -> Iterator[Command]:
        """Everything that this result needs, in an order that works. A command may come more than once."""
        return (step.command for step in self._answering(result, within) if isinstance(step, Step))

    def _training(self, run: Training | None, within: tuple[Training, ...] = ()) -> Iterator[Step | Lost]:
        if not run or run in within:
            return
        for source in run.sources:
            yield from self._model(source, (*within, run))
        for other in self._mentioned_by(run):
            yield from self._training(other, (*within, run))
        *data, command = run.commands
        own = [result for result in self.contents.results if self._own_run(result) is run]
        # A run may have been resumed with --do-eval added. Both commands together would train it twice.
        command = next((result.command for result in reversed(own) if has_flag(result.command, "--do-train")), command)
        yield from map(Step, data)
        yield Step(command, run, last_part(own[0].system.sources[0]["run"]) if own else run.folder.name)

    def _model(self, source: Mapping[str, Any], within: tuple[Training, ...] = ()) -> Iterator[Step | Lost]:
        if run := self.find(source):
            yield from self._training(run, within)
        elif source.get("run"):
            yield Lost(str(source.get("name")))

    def _mentioned_by(self, run: Training) -> list[Training]:
        """The earlier runs that its commands name, such as a teacher."""
        flags = [item for command in run.commands for item in flags_of(command).items()]
        words = [word for flag, values in flags if flag not in ("--save-dir", "--run-name") for word in values]
        paths = tuple("/" + word.replace("\\", "/").rstrip("/").removesuffix(f"/{CHECKPOINT}") for word in words)
        earlier = (pair for pair in self._places.items() if pair[0].created < run.created)
        return [other for other, place in earlier if any(path.endswith(place) for path in paths)]

    def _answering(self, result: Result, within: tuple[Result, ...] = ()) -> Iterator[Step | Lost]:
        run = self._own_run(result)
        for source in result.system.sources:
            if result.system.kind in ("model", "adapted"):
                yield from self._training(run) if run else self._model(source)
            else:
                yield from self._member(source, (*within, result))
        # An ensemble evaluates a model itself if it has to, so a command that was borrowed from one is never needed.
        is_training = run and (result.command == run.commands[-1] or has_flag(result.command, "--do-train"))
        if not (result.borrowed or is_training):
            yield Step(result.command, result.digest)

    def _member(self, source: Mapping[str, Any], within: tuple[Result, ...]) -> Iterator[Step | Lost]:
        """What makes the folder that the ensemble names, with the member's answers and its dev score."""
        same = [other for other in self.contents.results if other.digest == source["digest"] and other not in within]
        if not same:
            yield from self._model(source)
            return
        path = re.sub(rf"[/\\]{EVALUATIONS}[/\\][^/\\]+$", "", str(source.get("run") or source["name"]))
        holder = max(same, key=lambda other: (_likeness(path, other.holder), not other.helper)).holder
        held = sorted((other for other in same if other.holder == holder), key=lambda other: other.borrowed)
        needed = [other for other in held if other.questions is within[-1].questions or other.questions.labelled]
        for other in dict.fromkeys([held[0], *needed]):
            yield from self._answering(other, within)


def _likeness(path: Any, folder: Path) -> int:
    """How many names at the end of a recorded path are the folder's."""
    pairs = zip(reversed(re.split(r"[/\\]", str(path))), reversed(folder.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def lineages(ancestry: Ancestry) -> list[Lineage]:
    """One for each run, and for each other folder that holds evaluations, oldest first."""
    contents = ancestry.contents
    held: dict[Path, list[Result]] = {}
    for result in contents.results:
        if not result.helper:
            held.setdefault(result.holder, []).append(result)

    def made(folder: Path, kind: str, origin: str, run: Training | None, results: list[Result]) -> Lineage:
        steps = [*ancestry._training(run), *(step for result in results for step in ancestry._answering(result))]
        commands, remarks = replay(steps)
        lent_to = (last_part(value_of(result.command, "--save-dir")) for result in results if result.borrowed)
        for name in dict.fromkeys(lent_to):
            remarks.append(f"It also holds answers that it gave as a member of {name}, whose own lineage makes them.")
        versions = ", ".join(f"{name} {version}" for name, version in run.versions.items()) if run else ""
        return Lineage(contents.place(folder), kind, origin, commands, versions, remarks)

    found = []
    for run in contents.runs:
        names = ancestry.chain(run.sources[0])
        stage = str(run.recipe.get("stage", "qa"))
        kind = _STAGES.get(stage, f"{stage} training") + ("" if run.status == "finished" else ", unfinished")
        found.append((run.created, made(run.folder, kind, " → ".join(names), run, held.pop(run.folder, []))))
    for folder, results in held.items():
        system = results[-1].system
        if system.kind in ("model", "adapted"):
            origin = " → ".join(ancestry.chain(system.sources[0]))
        else:
            origin = " + ".join(map(_member_name, system.sources))
        kind = _KINDS.get(system.kind, system.kind)
        found.append((results[0].created, made(folder, kind, origin, None, results)))
    return [lineage for _, lineage in sorted(found, key=lambda item: item[0])]
