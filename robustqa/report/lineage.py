"""Which run a model is, what it descends from, and the commands that make it again."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.jobs._commands import quoted
from robustqa.report.folders import Contents, Result, Training, _member_name, last_part

_KINDS = {"model": "evaluation", "adapted": "adaptation", "vote": "simple ensemble", "weighted": "weighted ensemble"}
_STAGES = {"soup": "weight average"}


@dataclass(frozen=True)
class Lineage:
    place: str
    kind: str
    origin: str  # its ancestors, oldest first, or its members
    commands: list[str]
    versions: str = ""


class Ancestry:
    """Finds runs by their weights before their paths, because save folders get moved and renamed."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._runs = {run.folder: run for run in contents.runs}
        self._by_weights: dict[str, Training] = {}
        self._by_path = {"/" + contents.place(run.folder): run for run in contents.runs}
        for result in contents.results:
            if run := self._own_run(result):
                self._by_weights.setdefault(str(result.system.sources[0]["digest"]), run)
                # Its weights are known, so a source with other weights and this path is an earlier run of the name.
                self._by_path.pop("/" + contents.place(run.folder), None)

    def run_of(self, result: Result) -> Training | None:
        """The run whose checkpoint gave this result, unadapted."""
        if result.system.kind != "model":
            return None
        return self._own_run(result) or self.find(result.system.sources[0])

    def find(self, source: Mapping[str, Any]) -> Training | None:
        if run := self._by_weights.get(str(source.get("digest"))):
            return run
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
            source = run.parent
        first = [str(source["name"])] if source.get("name") else []
        return first + [self.contents.place(run.folder) for run in runs]

    def recipe(self, run: Training | None, within: tuple[Training, ...] = ()) -> Iterator[tuple[str, ...]]:
        """The commands that make a run, after those of every model that it starts from."""
        if run and run not in within:
            for source in run.sources:
                yield from self.recipe(self.find(source), (*within, run))
            yield from run.commands

    def commands(self, result: Result, within: tuple[Result, ...] = ()) -> Iterator[tuple[str, ...]]:
        """Everything that this result needs, in an order that works. A command may come more than once."""
        for source in result.system.sources:
            if result.system.kind in ("model", "adapted"):
                yield from self.recipe(self._own_run(result) or self.find(source))
                continue
            same = [other for other in self.contents.results if other.questions is result.questions]
            members = [other for other in same if other.digest == source["digest"] and other not in within]
            if members:
                yield from self.commands(min(members, key=lambda other: other.helper), (*within, result))
        # An ensemble evaluates members as it needs them, and their evaluations then carry its command.
        if not (within and result.command == within[-1].command):
            yield result.command


def lineages(ancestry: Ancestry) -> list[Lineage]:
    """One for each run, and for each other folder that holds evaluations, oldest first."""
    contents = ancestry.contents
    held: dict[Path, list[Result]] = {}
    for result in contents.results:
        if not result.helper:
            held.setdefault(result.holder, []).append(result)

    def spelled(run: Training | None, results: list[Result]) -> list[str]:
        commands = list(ancestry.recipe(run))
        commands += [made for item in results for made in ancestry.commands(item)]
        return [quoted(["python", *command]) for command in dict.fromkeys(commands)]

    found = []
    for run in contents.runs:
        names = ancestry.chain(run.parent)
        stage = str(run.recipe.get("stage", "qa"))
        kind = _STAGES.get(stage, f"{stage} training") + ("" if run.status == "finished" else ", unfinished")
        commands = spelled(run, held.pop(run.folder, []))
        versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
        found.append((run.created, Lineage(contents.place(run.folder), kind, " → ".join(names), commands, versions)))
    for folder, results in held.items():
        system = results[-1].system
        if system.kind in ("model", "adapted"):
            origin = " → ".join(ancestry.chain(system.sources[0]))
        else:
            origin = " + ".join(map(_member_name, system.sources))
        kind = _KINDS.get(system.kind, system.kind)
        found.append((results[0].created, Lineage(contents.place(folder), kind, origin, spelled(None, results))))
    return [lineage for _, lineage in sorted(found, key=lambda item: item[0])]
