"""A save folder's status, as data. `_wording` turns that into text."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from robustqa.cli import commands
from robustqa.errors import UserError
from robustqa.jobs._commands import quoted, spell
from robustqa.results import uploads
from robustqa.results._recorded import flag_of
from robustqa.status import _space, _wording
from robustqa.status._currency import mark_out_of_date
from robustqa.status._dev import dev_scores
from robustqa.status._entries import (
    FINISHED,
    INTERRUPTED,
    RUNNING,
    Entry,
    Questions,
    absolute,
    read_entries,
    walk,
    warning_if_damaged,
)
from robustqa.status._launchers import PipelineState, read_launchers
from robustqa.status._space import Unneeded
from robustqa.storage import file_digest


class Status:
    """What a save folder holds at this moment. Print it for the table, or take `as_json()`."""

    def __init__(self, save_dir: str | Path) -> None:
        self.save_dir, self._root = Path(save_dir), absolute(save_dir)
        if not self._root.is_dir():
            raise UserError(f"{save_dir} is not a folder. Set --save-dir to the folder that holds your runs.")
        self._sizes = walk(self._root)
        self._entries = read_entries(self._root, self._sizes)
        self._launchers = read_launchers(sorted(self._sizes), self._entries)
        mark_out_of_date(self._entries, self._launchers, self._name)
        self._dev_sets, self._scores = dev_scores(self._entries)
        self._uploads: list[tuple[Path, uploads.Upload]] = []
        for folder in self._sizes:
            with warning_if_damaged(folder / uploads.LEDGER):
                self._uploads += [(folder, upload) for upload in uploads.read_ledger(folder)]

    def __str__(self) -> str:
        return _wording.overview(self.as_json())

    def as_json(self) -> dict[str, Any]:
        """docs/status.md describes its keys."""
        dev = [self._dev(questions) for questions in self._dev_sets]
        return {
            "format_version": 1,
            "save_dir": str(self.save_dir),
            "bytes": sum(self._sizes.values()),
            "entries": [self._row(entry) for entry in self._entries],
            "dev": dev,
            "best": dev[0]["best"] if dev else None,
            "last_checked": self._last_checked(),
            "pipelines": [self._pipeline(pipeline) for pipeline in self._launchers.pipelines],
            "sweeps": [
                {"name": self._name(sweep.folder), "cells": [cell.status for cell in sweep.cells]}
                for sweep in self._launchers.sweeps
            ],
            "unneeded": self._listed(self.unneeded()),
            "replaced": self._replaced(),
        }

    def unneeded(self) -> list[Unneeded]:
        """What killed processes have left. That is never a run's weights: only the user knows what those are for."""
        return self._inside(list(_space.leftovers(self._entries)))

    def describe_unneeded(self) -> str:
        return _wording.to_free(self._listed(self.unneeded()), self._replaced())

    def free(self, agreed: Sequence[Unneeded]) -> str:
        """Delete those that are still unneeded, since work may have begun while the user read the list."""
        still = set(Status(self.save_dir).unneeded())
        deleted = [item for item in agreed if item in still]
        for item in deleted:
            _space.delete(item.path)
        return _wording.freed(sum(item.size for item in deleted), len(agreed) - len(deleted))

    def _replaced(self) -> list[dict[str, Any]]:
        runs = [entry for entry in self._entries if entry.replaced and entry.manifest]
        return [{"path": self._path(run.folder), "bytes": run.size, "reason": run.detail} for run in runs]

    def _inside(self, items: Sequence[Unneeded]) -> list[Unneeded]:
        """Nothing is deleted through a link, which may lead into another project."""
        root = self._root.resolve()
        return [item for item in items if item.path.resolve() == root / item.path.relative_to(self._root)]

    def _name(self, path: Path) -> str:
        return path.name if path == self._root else path.relative_to(self._root).as_posix()

    def _path(self, path: Path) -> str:
        """As the user can type it, from where they are."""
        return str(self.save_dir / path.relative_to(self._root) if path.is_relative_to(self._root) else path)

    def _listed(self, items: Sequence[Unneeded]) -> list[dict[str, Any]]:
        return [{"path": self._path(item.path), "bytes": item.size, "reason": item.reason} for item in items]

    def _row(self, entry: Entry) -> dict[str, Any]:
        scored, place = self._scores.get(entry), entry.holder if entry.is_work else entry.folder
        score = scored and scored.score
        return {
            "name": self._name(place),
            "path": self._path(place),
            "kind": entry.kind,
            "state": entry.state,
            "detail": entry.detail,
            "f1": score and score.f1,
            "em": score and score.em,
            "dev": scored and self._dev_sets.index(scored.questions),
            "transductive": bool(scored and scored.system.transductive),
            "bytes": entry.size,
            "progress": entry.progress,
            "resume": _resuming(entry) if entry.state == INTERRUPTED and entry.command else None,
        }

    def _best(self, questions: Questions) -> Entry | None:
        """Of those whose score is final. Of equals, the first that is up to date."""
        f1s = {
            entry: scored.score.f1
            for entry in self._entries
            if (scored := self._scores.get(entry)) and scored.score and scored.questions == questions
            if entry.manifest.get("status") != "unfinished"
        }
        return max(f1s, key=lambda entry: (f1s[entry], entry.state == FINISHED), default=None)

    def _dev(self, questions: Questions) -> dict[str, Any]:
        best = self._best(questions)
        described = {name: value for name, value in asdict(questions).items() if name != "digest"}
        return described | {"best": best and self._row(best)}

    def _last_checked(self) -> dict[str, Any] | None:
        if not self._uploads:
            return None
        folder, upload = max(self._uploads, key=lambda pair: pair[1].checked)
        file = absolute(folder / upload.file)
        return {
            "file": self._path(file),
            "checked": upload.checked,
            "split": upload.split,
            "f1": upload.f1,
            "made_by": upload.maker and self._path(absolute(folder / upload.maker.folder)),
            "note": upload.note,
            "changed": not file.is_file() or file_digest(file) != upload.digest,
        }

    def _pipeline(self, pipeline: PipelineState) -> dict[str, Any]:
        command = spell(["run.py", "--save-dir", self._path(pipeline.folder)])
        resume = command if pipeline.remembers_flags and pipeline.state != RUNNING else None
        return {"path": self._path(pipeline.folder), "state": pipeline.state, "step": pipeline.step, "resume": resume}


def _resuming(entry: Entry) -> str:
    """Its command, after a `cd` to where that was typed. If the save folder has moved, the command names its place."""
    script, *arguments = entry.command
    typed, start = Path(flag_of(entry.command, "--save-dir") or "save").expanduser(), Path.cwd()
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
