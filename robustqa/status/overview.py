"""A save folder's status, as data. `_wording` turns that into text."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robustqa.catalogue.entries import DAMAGED, FINISHED, INTERRUPTED, RUNNING, Entry, absolute
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.pipelines import Pipeline
from robustqa.catalogue.results import Result, ways_of_answering
from robustqa.cli import commands
from robustqa.jobs.commands import quoted, spell
from robustqa.results.comparisons import best_first
from robustqa.results.old_commands import value_of
from robustqa.status import space, wording
from robustqa.status.space import Unneeded

log = logging.getLogger(__name__)


class Status:
    """What a save folder holds at this moment. Print it for the table, or take `as_json()`."""

    def __init__(self, save_dir: str | Path) -> None:
        self.save_dir, self.catalogue = Path(save_dir), Catalogue(save_dir)
        for problem in self.catalogue.problems:
            if problem.state == DAMAGED:
                log.warning(f"Ignored {self.catalogue.place(problem.path)}: {problem.detail}")
        # An entry shows one score: that on the first set of questions which it has answered.
        self._sets: list[dict[Entry, Result]] = []
        for results in self.catalogue.dev_sets():
            if any(all(entry not in earlier for earlier in self._sets) for entry in results):
                self._sets.append(results)

    def __str__(self) -> str:
        return wording.overview(self.as_json())

    def as_json(self) -> dict[str, Any]:
        """docs/runs.md describes its keys."""
        catalogue = self.catalogue
        rows = {entry: self._row(entry) for entry in catalogue.entries}
        dev = [self._dev(number, rows) for number in range(len(self._sets))]
        return {
            "format_version": 1,
            "save_dir": str(self.save_dir),
            "bytes": sum(catalogue.sizes.values()),
            "entries": list(rows.values()),
            "dev": dev,
            "best": dev[0]["best"] if dev else None,
            "last_checked": self._last_checked(),
            "pipelines": [self._pipeline(pipeline) for pipeline in catalogue.pipelines if pipeline.state],
            "sweeps": [
                {"name": catalogue.place(sweep.folder), "cells": [cell.status for cell in sweep.cells]}
                for sweep in catalogue.sweeps
            ],
            "unneeded": self._listed(self.unneeded()),
            "replaced": self._replaced(),
        }

    def unneeded(self) -> list[Unneeded]:
        """What killed processes have left. That is never a run's weights: only the user knows what those are for."""
        root = self.catalogue.root
        inside = space.leftovers([entry for entry in self.catalogue.entries if entry.holder.is_relative_to(root)])
        # Nothing is deleted through a link, which may lead into another project.
        return [item for item in inside if item.path.resolve() == root.resolve() / item.path.relative_to(root)]

    def describe_unneeded(self) -> str:
        return wording.to_free(self._listed(self.unneeded()), self._replaced())

    def free(self, agreed: Sequence[Unneeded]) -> str:
        """Delete those that are still unneeded, since work may have begun while the user read the list."""
        still = set(Status(self.save_dir).unneeded())
        deleted = [item for item in agreed if item in still]
        for item in deleted:
            space.delete(item.path)
        return wording.freed(sum(item.size for item in deleted), len(agreed) - len(deleted))

    def _replaced(self) -> list[dict[str, Any]]:
        runs = [entry for entry in self.catalogue.entries if entry.replaced and entry.run]
        return [{"path": self._path(run.folder), "bytes": run.size, "reason": run.detail} for run in runs]

    def _path(self, path: Path) -> str:
        """As the user can type it, from where they are."""
        root = self.catalogue.root
        return str(self.save_dir / path.relative_to(root) if path.is_relative_to(root) else path)

    def _listed(self, items: Sequence[Unneeded]) -> list[dict[str, Any]]:
        return [{"path": self._path(item.path), "bytes": item.size, "reason": item.reason} for item in items]

    def _row(self, entry: Entry) -> dict[str, Any]:
        number = next((number for number, results in enumerate(self._sets) if entry in results), None)
        result, remarks = None, []
        if number is not None:
            results = self._sets[number]
            result, ways = results[entry], dict(zip(results, ways_of_answering([*results.values()]), strict=True))
            remarks = [result.header.caveat, ways[entry]]
        if entry.run and entry.run.kept_early:
            remarks.append(f"kept {entry.run.kept}")
        is_whole_folder = entry.is_work or self.catalogue.main_of(entry.holder) is entry
        return {
            "name": self.catalogue.name(entry),
            "path": self._path(entry.holder if is_whole_folder else entry.folder),
            "kind": entry.kind,
            "state": entry.state,
            "detail": entry.detail,
            "f1": result and result.score.f1,
            "em": result and result.score.em,
            "dev": number,
            "kept": entry.run and (entry.run.kept or None),
            "remarks": list(filter(None, remarks)),
            "transductive": bool(result and result.system.transductive),
            "bytes": entry.size,
            "progress": entry.progress,
            "resume": _resuming(entry) if entry.state == INTERRUPTED and entry.command else None,
        }

    def _dev(self, number: int, rows: Mapping[Entry, dict[str, Any]]) -> dict[str, Any]:
        results = self._sets[number]
        first = next(iter(results.values()))
        final = [e for e in results if rows[e]["dev"] == number and e.has_final_scores and not e.replaced]
        by_folder = {results[entry].folder: entry for entry in sorted(final, key=lambda e: e.state != FINISHED)}
        best = by_folder[best_first([*by_folder])[0]] if final else None
        scores = first.header.scores
        assert scores
        return {
            "datasets": list(scores.datasets),
            "count": scores.overall.count,
            "task": first.header.task,
            "decoder": first.decoding.decoder if first.header.task == "qa" else "",
            "rules": first.rules or None,
            "never_answering": scores.never_answering and scores.never_answering.f1,
            "best": best and rows[best],
        }

    def _last_checked(self) -> dict[str, Any] | None:
        if not (checked := self.catalogue.checked):
            return None
        # A file may have gone back to what an earlier check saw.
        file = next((each for each in reversed(checked) if each.path == checked[-1].path and each.intact), checked[-1])
        upload = file.upload
        return {
            "file": self._path(file.path),
            "checked": upload.checked,
            "split": upload.split,
            "f1": upload.f1,
            "made_by": upload.maker and self._path(absolute(file.ledger / upload.maker.folder)),
            "note": upload.note,
            "changed": not file.intact,
        }

    def _pipeline(self, pipeline: Pipeline) -> dict[str, Any]:
        command = spell(["run.py", "--save-dir", self._path(pipeline.folder)])
        resume = command if pipeline.remembers_flags and pipeline.state != RUNNING else None
        return {"path": self._path(pipeline.folder), "state": pipeline.state, "step": pipeline.step, "resume": resume}


def _resuming(entry: Entry) -> str:
    """Its command, after a `cd` to where that was typed. If the save folder has moved, the command names its place."""
    script, *arguments = entry.command
    typed, start = Path(value_of(entry.command, "--save-dir") or "save").expanduser(), Path.cwd()
    # A member of an ensemble keeps its progress in its own folder, which is not the command's --save-dir.
    is_at_home = not (entry.is_work and (script.startswith("ensemble") or "--do-train" in arguments))
    if is_at_home and typed.resolve() != entry.save_dir.resolve():
        above = [folder for folder in entry.save_dir.parents if absolute(folder / typed) == entry.save_dir]
        if above:
            start = above[0]
        else:
            arguments += ["--save-dir", str(entry.save_dir)]
    if script.removesuffix(".py") not in commands():  # a user's own
        command = quoted(["python", script, *arguments])
    elif start == Path.cwd():
        command = spell([script, *arguments])
    else:
        command = quoted(["robustqa", script.removesuffix(".py"), *arguments])
    return command if start == Path.cwd() else f"{quoted(['cd', start])} && {command}"
