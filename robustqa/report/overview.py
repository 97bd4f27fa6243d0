"""`status`: what a save folder holds, what is running, what is best, and what can be deleted."""

import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from tqdm import tqdm

from robustqa.catalogue.entries import DAMAGED, FINISHED, INTERRUPTED, RUNNING, Entry, absolute, walk
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.formats import printable
from robustqa.catalogue.grouping import best_of, comparisons
from robustqa.catalogue.results import Result
from robustqa.catalogue.rows import Comparison, Row
from robustqa.cli import commands
from robustqa.jobs.commands import quoted, spell
from robustqa.results.evaluation_files import EVALUATIONS
from robustqa.results.old_commands import value_of
from robustqa.results.runs import STATE
from robustqa.storage import delete_file, is_scratch, previous_version
from robustqa.terminal import aligned

log = logging.getLogger(__name__)

Json = dict[str, Any]
_ABANDONED_AFTER = 600  # seconds; a younger scratch file may still be being written


class Status:
    """What a save folder holds at this moment. Print it for the table, or take `as_json()`."""

    def __init__(self, save_dir: str | Path) -> None:
        self.save_dir, self.catalogue = Path(save_dir), Catalogue(save_dir)

    def __str__(self) -> str:
        """It is made from the JSON alone, so the two always say the same."""
        status = self.as_json()
        summary = f"{self.save_dir} uses {_size(status['bytes'])}"
        if not status["entries"]:
            return "\n".join([f"{summary}, and holds no run or evaluation.", *_what_to_do(status)])
        paragraphs = [[f"{summary}."], _table(status), [*_best(status)], [*_what_to_do(status)]]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def as_json(self) -> Json:
        """docs/runs.md describes its keys."""
        catalogue = self.catalogue
        found, sets = comparisons(catalogue), list[dict[Entry, Result]]()
        for results in catalogue.dev_sets():  # an entry shows one score: that on the first set which it has answered
            if any(all(entry not in earlier for earlier in sets) for entry in results):
                sets.append(results)
        for problem in (problem for problem in catalogue.problems if problem.state == DAMAGED):
            log.warning(f"Ignored {catalogue.place(problem.path)}: {problem.detail}")
        rows = {result: (each, row) for each in reversed(found) for row in each.rows for result in row.results}
        entries = {entry: self._entry(entry, sets, rows) for entry in catalogue.entries}
        dev = [self._dev(next(iter(results.values())), found, entries) for results in sets]
        return {
            "format_version": 1,
            "save_dir": str(self.save_dir),
            "bytes": sum(catalogue.sizes.values()),
            "entries": list(entries.values()),
            "dev": dev,
            "best": dev[0]["best"] if dev else None,
            "last_checked": self._last_checked(),
            "pipelines": [*self._pipelines()],
            "sweeps": [
                {"name": catalogue.place(s.folder), "cells": [c.status for c in s.cells]} for s in catalogue.sweeps
            ],
            "unneeded": self.unneeded(),
            "replaced": self._replaced(),
        }

    def unneeded(self) -> list[Json]:
        """What killed processes have left. That is never a run's weights: only the user knows what those are for."""
        root, found = self.catalogue.root, {}
        entries = [entry for entry in self.catalogue.entries if entry.holder.is_relative_to(root)]
        for holder in {entry.holder for entry in entries} - {
            entry.holder for entry in entries if entry.state == RUNNING
        }:
            for path in filter(is_scratch, [*holder.glob(".*"), *holder.glob(f"{EVALUATIONS}/*/.*")]):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                        found[path] = "half written by a process that was killed"
        for state in (entry.folder / STATE for entry in entries if entry.run and entry.run.status == "finished"):
            found |= dict.fromkeys([state, previous_version(state)], "the state to resume a training that has finished")
        # Nothing is deleted through a link, which may lead into another project.
        inside = [path for path in found if path.exists() and path.resolve() == root.resolve() / path.relative_to(root)]
        sizes = {path: sum(walk(path).values()) if path.is_dir() else path.stat().st_size for path in sorted(inside)}
        return [{"path": self._path(path), "bytes": size, "reason": found[path]} for path, size in sizes.items()]

    def describe_unneeded(self, items: Sequence[Json]) -> str:
        lines = [f"Nothing needs these, which take {_total(items)}:" if items else "There is nothing to free."]
        lines += map(_sized, items)
        if replaced := self._replaced():
            lines += ["These runs were replaced, but may have made a file that you handed in, so they stay:"]
        return "\n".join([*lines, *map(_sized, replaced)])

    def free(self, agreed: Sequence[Json]) -> str:
        """Delete those that are still unneeded, since work may have begun while the user read the list."""
        deleted = [item for item in Status(self.save_dir).unneeded() if item in agreed]
        for path in (Path(item["path"]) for item in deleted):
            for file in [*path.glob("*.safetensors")] if path.is_dir() else [path]:
                delete_file(file)  # on Colab's Drive, this keeps it out of the trash
            if path.is_dir():
                shutil.rmtree(path)
        kept = len(agreed) - len(deleted)
        return f"Freed {_total(deleted)}." + f" {kept} of them stayed, as the folder has changed meanwhile." * bool(
            kept
        )

    @cached_property
    def _sizes(self) -> dict[Entry, int]:
        catalogue, sizes = self.catalogue, dict.fromkeys(self.catalogue.entries, 0)
        owners = {entry.holder: catalogue.main_of(entry.holder) for entry in sizes}
        owners |= {entry.folder: entry for entry in sizes if entry.is_work}
        owners |= {result.folder: entry for entry in sizes for result in entry.results}
        for folder, size in catalogue.sizes.items():
            if owner := next(filter(None, map(owners.get, (folder, *folder.parents))), None):
                sizes[owner] += size
        return sizes

    def _replaced(self) -> list[Json]:
        runs = [entry for entry in self.catalogue.entries if entry.replaced and entry.run]
        return [{"path": self._path(run.folder), "bytes": self._sizes[run], "reason": run.detail} for run in runs]

    def _path(self, path: Path) -> str:
        """As the user can type it, from where they are."""
        root = self.catalogue.root
        return str(self.save_dir / path.relative_to(root) if path.is_relative_to(root) else path)

    def _entry(
        self, entry: Entry, sets: Sequence[Mapping[Entry, Result]], rows: Mapping[Result, tuple[Comparison, Row]]
    ) -> Json:
        number = next((number for number, results in enumerate(sets) if entry in results), None)
        result = None if number is None else sets[number][entry]
        # An entry has several results if it was decoded in several ways. The one in a step's table stands for it.
        theirs = [
            other for other in reversed(entry.results) if other in rows and result and other.setting == result.setting
        ]
        result = max(theirs, key=lambda other: rows[other][1].is_current, default=result)
        comparison, row = rows.get(result, (None, None)) if result else (None, None)
        is_whole_folder = entry.is_work or self.catalogue.main_of(entry.holder) is entry
        return {
            "name": self.catalogue.name(entry),
            "row": row and row.label,
            "path": self._path(entry.holder if is_whole_folder else entry.folder),
            "kind": entry.kind,
            "state": entry.state,
            "detail": entry.detail,
            "f1": result and result.score.f1,
            "em": result and result.score.em,
            "dev": number,
            "kept": entry.run and (entry.run.kept or None),
            "remarks": comparison.notes(replace(row, results=[result])) if comparison and row and result else [],
            "transductive": bool(result and result.system.transductive),
            "bytes": self._sizes[entry],
            "progress": entry.progress,
            "resume": _resuming(entry) if entry.state == INTERRUPTED and entry.command else None,
        }

    def _dev(self, first: Result, found: Sequence[Comparison], entries: Mapping[Entry, Json]) -> Json:
        best = None
        if place := best_of(self.catalogue, found, first.setting):
            comparison, row = place
            best = entries[self.catalogue.owners[row.first]] | {"row": row.label, "f1": row.f1, "em": row.em}
            best |= {"seeds": len(row.results), "remarks": comparison.notes(row)}
        return {
            "datasets": first.questions.datasets,
            "count": len(first.questions.examples),
            "task": first.header.task,
            "decoder": "" if first.questions.tagged else first.decoding.decoder,
            "rules": first.rules or None,
            "questions": first.about_questions,
            "never_answering": first.shown.never_answering and first.shown.never_answering.f1,
            "best": best,
        }

    def _last_checked(self) -> Json | None:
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

    def _pipelines(self) -> Iterator[Json]:
        for pipeline in (pipeline for pipeline in self.catalogue.pipelines if pipeline.has_steps):
            path, state = self._path(pipeline.folder), self.catalogue.state_of(pipeline)
            resume = spell(["run.py", "--save-dir", path]) if pipeline.remembers_flags and state != RUNNING else None
            yield {"path": path, "state": state, "step": pipeline.step, "resume": resume}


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


def _size(size: float) -> str:
    return tqdm.format_sizeof(size, "B")


def _total(items: Sequence[Json]) -> str:
    return _size(sum(item["bytes"] for item in items))


def _sized(item: Json) -> str:
    return "  " + printable(f"{item['path']} ({_size(item['bytes'])}): {item['reason']}")


def _table(status: Json) -> list[str]:
    rows, states = [["", "kind", "dev F1", "EM", "disk"]], ["state"]
    for entry in status["entries"]:
        mark = f"[{entry['dev'] + 1}] " if len(status["dev"]) > 1 and entry["f1"] is not None else ""
        scores = ["", ""] if entry["f1"] is None else [f"{mark}{entry['f1']:5.2f}", f"{entry['em']:.2f}"]
        name = entry["name"] if entry["row"] in (None, entry["name"]) else f"{entry['name']} ({entry['row']})"
        rows.append([printable(name), printable(entry["kind"]), *scores, _size(entry["bytes"])])
        details = [entry["detail"]] if entry["detail"] else []
        if progress := entry["progress"]:
            details.append(f"step {progress['step']:,} of {progress['total']:,}")
            details += [f"about {tqdm.format_interval(progress['seconds_left'])} left"] * (entry["state"] == RUNNING)
        state = f"{entry['state']}: {', '.join(details)}" if details else entry["state"]
        states.append(printable("; ".join([state, *entry["remarks"]])))
    return [f"{row}  {state}" for row, state in zip(aligned(rows), states, strict=True)]


def _best(status: Json) -> Iterator[str]:
    for number, dev in enumerate(status["dev"], 1):
        mark, found = f"[{number}] " * (len(status["dev"]) > 1), "none has finished"
        if best := dev["best"]:
            notes = [f"the mean of {best['seeds']} seeds"] * (best["seeds"] > 1) + best["remarks"]
            notes += ["transductive"] * best["transductive"] + [best["state"]] * (best["state"] != FINISHED)
            found = f"{best['row']}, F1 {best['f1']:.2f}" + "".join(f" ({note})" for note in notes)
        yield printable(f"{mark}Best on {dev['questions']}: {found}.")
        if dev["never_answering"] is not None:
            yield f"{mark}Never answering scores {dev['never_answering']:.2f}."
    if status["dev"]:
        yield "A score that was picked on dev is optimistic. report.py gives gains and intervals."
    if not (upload := status["last_checked"]):
        yield "No file has been checked with submit.py."
        return
    line = f"Last checked: {upload['file']}, on {datetime.fromisoformat(upload['checked']).astimezone():%Y-%m-%d %H:%M}"
    line += f", with F1 {upload['f1']:.2f}" if upload["f1"] is not None else ""
    line += f", made by {upload['made_by']}" if upload["made_by"] else ""
    line += f" ({upload['note']})" if upload["note"] else ""
    yield printable(line + (". It has changed or gone since." if upload["changed"] else "."))


def _what_to_do(status: Json) -> Iterator[str]:
    for pipeline in status["pipelines"]:
        start, step = f"The pipeline in {printable(pipeline['path'])}", pipeline["step"]
        if pipeline["state"] == RUNNING:
            yield f"{start} is running."
        elif pipeline["state"] == INTERRUPTED:
            remedy = f"This resumes it, with its runs:\n  {pipeline['resume']}" if pipeline["resume"] else None
            yield f"{start} has stopped{f' in {step}' if step else ''}. {remedy or 'Repeat its command to resume it.'}"
        elif step:
            yield f"{start} has run its jobs as far as {step}."
    for sweep in status["sweeps"]:
        counts = ", ".join(f"{sweep['cells'].count(state)} {state}" for state in sorted(set(sweep["cells"])))
        remedy = "" if set(sweep["cells"]) <= {"finished"} else " If it is not running, repeat its command."
        yield f"The cells of {printable(sweep['name'])}: {counts}.{remedy}"
    for entry in (entry for entry in status["entries"] if entry["state"] == INTERRUPTED):
        how = f":\n  {entry['resume']}" if entry["resume"] else ", repeat its command, which is not on record."
        yield f"To resume {printable(entry['name'])}{how}"
    if status["unneeded"]:
        command = spell(["status.py", "--save-dir", status["save_dir"], "--free"])
        yield f"Nothing needs {_total(status['unneeded'])}. This lists it, and asks before it deletes:\n  {command}"
    if status["replaced"]:
        yield f"Replaced runs hold {_total(status['replaced'])}. Delete the folder of any that you no longer need."
