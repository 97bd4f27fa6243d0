"""Where each job's work goes in the save folder, and whether it is done.

SAVE_DIR/
    NAME-01/       a training run. In a sweep, each NAME here ends with the job's key
    NAME/          an evaluation of a given model, an adaptation or an ensemble
    data/NAME/     augmented data, or a corpus

A job has an attempt for each set of inputs and each version of the code that it has run on. It is done if an attempt on
today's inputs and code has left outputs that are still there. So an edit makes a new attempt, and undoing it finds the
old one. A job that is `kept` is also content with an attempt by other code, and then predates that edit.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from robustqa import edits
from robustqa.errors import UserError
from robustqa.jobs import upgrade
from robustqa.jobs.commands import quoted
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, Table, content_of, data_files, with_parents
from robustqa.results.evaluations import QUESTIONS, System, saved_evaluations
from robustqa.results.job_records import (
    FIRST_LEDGER,
    LEDGER,
    VERSION,
    Attempt,
    RowRecord,
    read_job_file,
    relative,
    runs_of,
    write_job_file,
)
from robustqa.results.runs import MANIFEST, manifest_if_readable, now, numbered_runs
from robustqa.storage import digest, read_versioned, write_versioned

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, save_dir: Path) -> None:
        self.save_dir, self.folder, self.code = save_dir, save_dir / LEDGER, edits.Code()
        self.files = {file.stem[-8:]: file for file in self.folder.glob("*.json")}  # of the jobs that have begun
        self.kept: set[Job] = set()
        self.attempts: dict[Job, Attempt] = {}  # the one that has made each job's result, or is due; parents first
        self.outdated: dict[Job, Attempt] = {}  # for a job that only other code has made, the last such attempt
        self.failures: dict[Job, str] = {}
        self._defaults: dict[str, Table] = {}

    def look_up(self, jobs: Iterable[Job]) -> None:
        """Find how far these jobs are, each after its parents. This writes nothing."""
        for job in jobs:
            if job not in self.attempts:
                self.look_again(job)

    def look_again(self, job: Job) -> None:
        everything, key = self._read(job), self._key(job)
        same = [attempt for attempt in everything if attempt.key == key]
        if job.outlasts_parents and not same:
            same = everything
        done = [attempt for attempt in same if self._stands(job, attempt)]
        fitting = [attempt for attempt in done if not self._changed(job, attempt.code)]
        self.outdated.pop(job, None)
        if done and not fitting:
            self.outdated[job] = done[-1]
        if found := fitting or (done if job in self.kept else []):
            self.attempts[job] = found[-1]
            return
        name = job.folder or self.file_of(job).stem
        if job.is_own or job.flags.get("soup"):  # its model is never overwritten, so other attempts keep their folders
            others = (one for one in everything if one not in same or self._changed(job, one.code))
            name = self.file_of(job).stem
            taken = {one.name or name for one in others}
            while name in taken:
                name = name[:-8] + digest(name)[:8]
        begun = [replace(attempt, name=attempt.name or name) for attempt in same if attempt.started]
        self.attempts[job] = begun[-1] if begun else Attempt(key, name)

    def take_over(self, other: "Ledger", jobs: list[Job]) -> None:
        """Count these jobs as another ledger does, which may be that of another save folder."""
        self.kept |= other.kept.intersection(jobs)
        for job in jobs if other.save_dir.resolve() != self.save_dir.resolve() else ():
            if outputs := {str(path.resolve()): content_of(path) for path in other.outputs(job)}:
                self.attempts[job] = replace(other.attempts[job], outputs=outputs)
                self.outdated |= {job: self.attempts[job]} if job in other.outdated else {}

    def is_due(self, job: Job) -> bool:
        return not self.attempts[job].outputs

    def due(self, jobs: Iterable[Job] | None = None) -> list[Job]:
        return [job for job in (self.attempts if jobs is None else jobs) if self.is_due(job)]

    def has_finished(self, job: Job) -> bool:
        """On any inputs, and with any code."""
        return any(one.outputs for one in self._stored(job))

    def has_only_older_parents(self, job: Job) -> bool:
        """Whether a due job has yet to begin, and still has a result from what its parents had made before."""
        return not self.attempts[job].started and any(self._stands(job, one) for one in self._stored(job))

    def outputs(self, job: Job) -> list[Path]:
        """What its children depend on. The last of an evaluation's is its CSV, if it has one."""
        return [self.save_dir / name for name in self.attempts[job].outputs]

    def path(self, job: Job) -> Path:
        """What its @name stands for: the run, the folder or the file that it has made, or will make."""
        return self._path(job, self.attempts[job])

    def evaluation(self, job: Job) -> Path | None:
        return None if self.is_due(job) else self.outputs(job)[0].parent

    def command(self, job: Job) -> list[object]:
        return job.command(self._located, self._where(job, self.attempts[job].name))

    def predates(self, job: Job) -> list[str]:
        """The files that have changed since a kept job was made, or since a model that it only answers with was."""
        own = self._changed(job, self.outdated[job].code) if job in self.outdated and not self.is_due(job) else []
        theirs = [] if job.makes_model else [file for parent in job.parents for file in self.predates(parent)]
        return sorted({*own, *theirs})

    def rows(self, job: Job, label: str) -> list[RowRecord]:
        """The row of a job that scores, after a row for each other version of the code that has made it."""
        ours, folder = self.attempts[job], self.path(job.home or job)
        row = RowRecord(label, job.axes, job.seed, folder if folder.exists() else None, name=job.name)
        others = [one for one in self._stored(job) if one.outputs]
        if self.is_due(job):  # one whose parent has failed has not been tried, so it is still pending
            current = replace(row, status="failed" if {job, job.home} & self.failures.keys() else "pending")
            is_for_an_edit = any(one in self.outdated for one in self.due(with_parents([job])))
            others = others if is_for_an_edit else []
        else:
            current = replace(row, evaluation=self.evaluation(job), edits=ours.edits, predates=self.predates(job))
            others = [one for one in others if one.edits != ours.edits]
        versions = {}
        for one in others:
            name, content = next(iter(one.outputs.items()))
            if name not in ours.outputs and content_of(self.save_dir / name) == content:
                place, changed = (self.save_dir / name).parent, edits.differences(one.edits, ours.edits)
                earlier = replace(row, folder=place.parents[1], evaluation=place, earlier=True)
                versions[digest(one.edits)] = replace(earlier, edits=one.edits, predates=changed)
        return [*sorted(versions.values(), key=lambda one: (bool(one.edits), str(one.evaluation))), current]

    def log_edits(self, jobs: Iterable[Job]) -> None:
        """Say which of these jobs run again because of an edit, and which are kept despite one."""
        kept: dict[str, Job] = {}
        for job in (job for job in jobs if job in self.outdated):
            new, old = self.path(job).name, self._path(job, self.outdated[job]).name
            if self.is_due(job):
                again = "runs again" if new == old else f"is made again as {new}. {old} stays"
                log.info(f"{', '.join(self._changed(job, self.outdated[job].code))} changed, so {job.label} {again}.")
            else:
                kept.setdefault(old, job)
        if kept:
            files = ", ".join(sorted({file for job in kept.values() for file in self.predates(job)}))
            example = quoted(["--rerun", max(kept.values(), key=lambda job: job.makes_model).name])
            log.info(f"Made before the edit of {files}, and kept: {', '.join(kept)}. To repeat one, add {example}")

    def file_of(self, job: Job) -> Path:
        """The first to run a job gives its file a name."""
        slug = re.sub(r"[^a-z0-9]+", "-", job.label.lower())[:60].strip("-") or Path(job.script).stem
        return self.files.get(job.key) or self.folder / f"{slug}-{job.key}.json"

    def defaults_seen(self, script: str, defaults: Table) -> list[Table]:
        """The script's defaults under each version of the code that has worked here, from the first on."""
        plain = float | int | str | None
        self._defaults[script] = {flag: value for flag, value in defaults.items() if isinstance(value, plain)}
        seen = [read_versioned(file, VERSION) for file in self.folder.glob(f"defaults/{script}-*.json")]
        return sorted(seen, key=lambda defaults: defaults.get("created", ""))

    def note_use(self) -> None:
        """Let the attempts that serve now be the last used, which are the ones to keep after the next edit."""
        for script, defaults in self._defaults.items():
            if not (file := self.folder / "defaults" / f"{script}-{digest(defaults)}.json").exists():
                write_versioned(file, VERSION, defaults | {"created": now()})
        for job, attempt in self.attempts.items():
            if attempt in self._stored(job)[:-1]:
                with suppress(Timeout), self.holding(job):
                    self._write(job, attempt)

    @contextmanager
    def holding(self, job: Job) -> Iterator[None]:
        """Raises Timeout while another sweep is at the job."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f"{job.key}.lock", blocking=False):
            for file in self.folder.glob(f"*-{job.key}.json"):  # another sweep may have begun it meanwhile
                self.files[job.key] = file
            yield

    def begin(self, job: Job) -> None:
        """A training may be interrupted, or be finished by hand. Its command then tells which run was its."""
        if job.script in TRAINING:
            self._write(job, replace(self.attempts[job], started=now(), command=[*map(str, self.command(job))]))

    def finish(self, job: Job, code: Table, seconds: float | None) -> None:
        if not (outputs := self._written(job)):
            raise UserError(f"{job.program} has ended, but left no result of `{job.label}` in {self.path(job)}.")
        self._write(job, replace(self._ended(job, self.attempts[job], outputs, code), seconds=seconds))
        self.outdated.pop(job, None)

    def _key(self, job: Job) -> str:
        """It is empty while a parent is due, since nobody knows yet what that will make."""
        if self.due(job.parents):
            return ""
        inputs = [*job.inputs, *(path for parent in job.parents for path in self.outputs(parent))]
        recipe = job.command(lambda *_: Path(), self._where(job, self.file_of(job).stem), for_key=True)
        return digest([str(word) for word in recipe if not isinstance(word, Path)], [*map(content_of, inputs)])

    def _stored(self, job: Job) -> list[Attempt]:
        return list(read_job_file(self.file_of(job)).commands.values())

    def _read(self, job: Job) -> list[Attempt]:
        """The job's attempts, with any that has ended unseen, and with any that the first release has made."""
        found, key = [], self._key(job)
        for one in self._stored(job):
            begun = replace(one, name=one.name or self.file_of(job).stem)
            runs = self._finished_runs(begun) if one.started and one.key == key else []
            found.append(self._ended(job, begun, runs, _code_of(runs[0])) if runs else one)
        if key and key not in (one.key for one in found) and (self.save_dir / FIRST_LEDGER).exists():
            command = job.command(self._located, self._where(job, job.folder or job.name))
            if outputs := upgrade.outputs_of(job, command, self._located, self.save_dir):
                found.append(self._ended(job, Attempt(key), outputs, {}))
        return found

    def _write(self, job: Job, attempt: Attempt) -> None:
        """As the job's last attempt, in place of any that it continues or has written over."""

        def is_replaced(one: Attempt) -> bool:
            ours, theirs = (([*each.outputs][:1], each.code.get("edits")) for each in (attempt, one))
            return one.key == attempt.key and (ours == theirs or bool(one.started))

        attempts = [*(one for one in self._read(job) if not is_replaced(one)), attempt]
        file = self.files[job.key] = self.file_of(job)
        write_job_file(file, replace(read_job_file(file), commands={str(n): one for n, one in enumerate(attempts)}))
        self.attempts[job] = attempt

    def _ended(self, job: Job, attempt: Attempt, outputs: list[Path], code: Table) -> Attempt:
        own = code.get("edits", {})
        if job.script == "evaluate":  # its script has the training too, and a new loss is no new way to score
            own = {name: found for name, found in own.items() if name.startswith(edits.ANSWERS)}
        inherited = {name: found for parent in job.parents for name, found in self.attempts[parent].edits.items()}
        contents = {relative(path, self.save_dir): content_of(path) for path in outputs}
        return Attempt(attempt.key, attempt.name, outputs=contents, code=code, edits=inherited | own)

    def _changed(self, job: Job, code: Table) -> list[str]:
        return self.code.changed(code or job.released_code, job.program, [file.parent for file in job.plugin_files])

    def _stands(self, job: Job, attempt: Attempt) -> bool:
        """Whether the attempt has made its outputs, and they are as it left them."""
        contents = {self.save_dir / name: content for name, content in attempt.outputs.items()}
        if not contents or any(content_of(path) != content for path, content in contents.items()):
            return False
        if job.is_final and not _is_latest(next(iter(contents)).parent):
            return False
        return not job.home or self._path(job, attempt).resolve() == self.path(job.home).resolve()

    def _finished_runs(self, attempt: Attempt) -> list[Path]:
        """The run that a training's command has finished since it was started, if there is one."""
        runs = runs_of(attempt, self.save_dir)
        ended = [run for run in runs if runs[run].get("finished", "") > attempt.started]
        return [run for run in ended if content_of(run) != "missing"][:1]

    def _written(self, job: Job) -> list[Path]:
        """What this very command wrote. Other commands may have written runs of that name, or into that folder."""
        if job.script in TRAINING:
            return self._finished_runs(self.attempts[job])
        place = self._place(job, self.attempts[job].name)
        if job.is_own:  # it leaves a model in its folder, or a run inside it
            runs = [path.parent for path in place.glob(f"*/{MANIFEST}")]
            runs.sort(key=lambda run: manifest_if_readable(run).get("finished", ""), reverse=True)
            return [model for model in (place, *runs) if content_of(model) != "missing"][:1]
        if job.script in AUGMENTING:
            return [place / file.name for file in data_files(job.flags, "train")] if job.script == "aug" else [place]
        for folder, header in saved_evaluations(place).items():
            if header["command"] == [*map(str, self.command(job))]:
                csv = [place / f"{header['split']}_{job.flags['sub-file']}"] if "sub-file" in job.flags else []
                return [folder / QUESTIONS, *csv]
        return []

    def _path(self, job: Job, attempt: Attempt) -> Path:
        for output in (self.save_dir / name for name in attempt.outputs):
            return output.parents[2] if output.name == QUESTIONS else output.parent if job.script == "aug" else output
        if job.script not in TRAINING:
            return self._place(job, attempt.name)
        for run, manifest in runs_of(attempt, self.save_dir).items() if attempt.started else ():
            if "finished" not in manifest and not self._changed(job, _code_of(run)):
                return run  # the command will resume it
        return self.save_dir / f"{attempt.name}-{max(numbered_runs(self.save_dir, attempt.name), default=0) + 1:02d}"

    def _place(self, job: Job, name: str) -> Path:
        """Where a job writes that makes no numbered run."""
        data, stem = self.save_dir / "data", self.file_of(job).stem
        if job.script == "aug":
            return data / (job.folder.removesuffix("-data") or stem)
        if job.script == "aug_context":
            return data / f"{job.folder}.txt" if job.folder else data / stem / "corpus.txt"
        return self.path(job.home) if job.home else self.save_dir / (name or job.folder or stem)

    def _where(self, job: Job, name: str) -> Table:
        if job.script in TRAINING:
            return {"run-name": name, "save-dir": self.save_dir}
        return {{"aug": "out-dir", "aug_context": "out-file"}.get(job.script, "save-dir"): self._place(job, name)}

    def _located(self, flag: str, job: Job) -> Path:
        path = self.path(job)
        # A folder of answers stands for the latest system that wrote to it. If it has others, name ours exactly.
        if flag == "runs" and not job.makes_model and not (path / MANIFEST).exists():
            systems = {System(**header["system"]).digest for header in saved_evaluations(path).values()}
            return (len(systems) > 1 and self.evaluation(job)) or path
        return path


def _code_of(run: Path) -> Table:
    """In place of the record that an interrupted job has not left."""
    manifest = manifest_if_readable(run)
    return {"edits": manifest["edits"]} if "edits" in manifest else {}


def _is_latest(evaluation: Path) -> bool:
    """Whether no other system has answered its questions in that folder since. The latest is the folder's own."""
    headers = saved_evaluations(evaluation.parent.parent)
    if not (ours := headers.get(evaluation)):
        return False
    latest = next(header for header in headers.values() if header["questions"] == ours["questions"])
    return len({(System(**one["system"]).digest, digest(one.get("edits"))) for one in (latest, ours)}) == 1
