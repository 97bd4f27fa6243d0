"""Run scripts, and remember which commands have finished on which inputs, so that none is repeated without a reason."""

import logging
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from robustqa import _parent
from robustqa.cli import scripts_folder
from robustqa.errors import UserError
from robustqa.models.sources import find_model
from robustqa.results.runs import latest_finished, manifest_if_readable, now
from robustqa.storage import digest, file_digest, read_versioned, write_versioned

log = logging.getLogger(__name__)

LEDGER_VERSION = 1
Command = Sequence[object]  # a script's name, then its arguments
Outputs = Sequence[Path] | Callable[[], Sequence[Path]]  # a function, where their names are known only afterwards


def quoted(words: Command) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def spell(command: Command) -> str:
    """The command as a user would type it: in a checkout with python, and elsewhere with robustqa."""
    script, *arguments = map(str, command)
    start = ["python", script] if scripts_folder() == Path.cwd() else ["robustqa", script.removesuffix(".py")]
    return quoted([*start, *arguments])


def launch(command: Command, stop: Event | None = None, **process: Any) -> None:
    """Run a script to its end. If it fails, it has said why, and this process ends with the same code.

    `stop` stands in for Ctrl-C in a thread, which never gets one. `process` goes to Popen.
    """
    script, *arguments = map(str, command)
    environment = {**(process.pop("env", None) or os.environ), _parent.VARIABLE: str(os.getpid())}
    child = subprocess.Popen([sys.executable, str(scripts_folder() / script), *arguments], env=environment, **process)
    try:
        while stop and child.poll() is None:
            if stop.wait(0.1):
                raise KeyboardInterrupt
        code = child.wait()
    except BaseException as interruption:
        # Ctrl-C reaches the child too, but a SIGTERM or a cluster's timeout does not. Whatever else arrives, wait
        # until the child has saved, or the next command would find its run still held.
        with suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
            child.wait(timeout=1)
        if os.name != "nt":  # there it would end the child at once
            child.send_signal(signal.SIGTERM)
        while child.poll() is None:
            with suppress(KeyboardInterrupt):
                child.wait()
        if isinstance(interruption, KeyboardInterrupt):
            raise SystemExit(130) from None
        raise
    if code < 0:
        raise UserError(f"{script} was killed by signal {-code}, perhaps for lack of memory. Run again to go on.")
    if code:
        raise SystemExit(code)


def content_of(item: Path | str) -> str:
    """A hash of a file or a model folder. Any other value stands for itself."""
    if isinstance(item, str):
        return item
    if item.is_file():
        return file_digest(item)
    try:
        return find_model(item).digest
    except UserError:
        return "missing"


@dataclass
class Ledger:
    save_dir: Path
    dry_run: bool = False
    file: str = "steps.json"
    launcher: Callable[[Command], None] | None = None  # in place of `launch`
    quiet: bool = False

    def __post_init__(self) -> None:
        self._path = self.save_dir / self.file
        self.due: list[Command] = []  # the commands that were not done already
        self.entries: dict[str, dict[str, Any]] = {}
        if self._path.exists():
            self.entries = read_versioned(self._path, LEDGER_VERSION)["commands"]

    def run(
        self, label: str, command: Command, inputs: Sequence[Path | str], outputs: Outputs = (), hardware: Command = ()
    ) -> None:
        """Run `command`, unless it has finished on these inputs and its outputs are as it left them.

        The flags in `hardware` say how to compute, not what, so work that finished with others still counts.
        """
        key = self._key(command, inputs)
        command = [*command, *hardware]
        wanted = None if callable(outputs) else self._contents(outputs)
        if wanted is not None and wanted.keys() != self.entries.get(label, {}).get("outputs", wanted).keys():
            del self.entries[label]  # it wrote elsewhere, such as into an earlier run with the same weights
        if not self._skips(label, key, command):
            (self.launcher or launch)(command)
            self._record(label, key=key, outputs=self._contents(outputs() if callable(outputs) else outputs))

    def train(self, name: str, command: Command, inputs: Sequence[Path | str], hardware: Command = ()) -> Path:
        """Like `run`, for a script that makes a numbered run in the save folder. Returns the run."""
        command = [*command, "--run-name", name, "--save-dir", self.save_dir]
        key, entry = self._key(command, inputs), self.entries.get(name, {})
        command += hardware
        if entry.get("key") != key and (earlier := self.entries.get(f"{name} {key}")):
            self._record(name, **earlier)  # a command with other flags in between must not cost a second training
        elif entry.get("key") == key and "started" in entry:  # an interruption may have come just after its end
            run = latest_finished(self.save_dir, name)
            if run and manifest_if_readable(run)["finished"] > entry["started"]:
                self._record_run(name, key, run)
        if not self._skips(name, key, command):
            self._record(name, key=key, started=now())
            (self.launcher or launch)(command)
            run = latest_finished(self.save_dir, name)
            assert run is not None
            self._record_run(name, key, run)
        return self.run_folder(name)

    def has_run(self, label: str, command: Command, inputs: Sequence[Path | str]) -> bool:
        """Whether this is the command that last ran under `label`, on these inputs."""
        return self.entries.get(label, {}).get("key") == self._key(command, inputs)

    def run_folder(self, name: str) -> Path:
        if self.dry_run:
            return self.save_dir / self.entries.get(name, {}).get("run", f"{name}-01")
        return self.save_dir / self.finished(name)["run"]

    def finished(self, label: str) -> dict[str, Any]:
        if "outputs" not in self.entries.get(label, {}) and not self.dry_run:
            raise UserError(
                f"`{label}` is not finished in {self.save_dir}. Run the earlier steps, with the same flags."
            )
        return self.entries.get(label, {"key": ""})

    def _key(self, command: Command, inputs: Sequence[Path | str]) -> str:
        """Paths count by what they hold, so a save folder can move to another machine."""
        return digest([str(part) for part in command if not isinstance(part, Path)], [*map(content_of, inputs)])

    def _contents(self, outputs: Sequence[Path]) -> dict[str, str]:
        return {path.relative_to(self.save_dir).as_posix(): content_of(path) for path in outputs}

    def _skips(self, label: str, key: str, command: Command) -> bool:
        entry = self.entries.get(label, {})
        outputs = entry.get("outputs") if entry.get("key") == key else None
        done = outputs is not None and outputs == self._contents([self.save_dir / name for name in outputs])
        if not done:
            self.due.append(command)
        if not self.quiet:
            log.info(f"{'Done already:' if done else '$'} {spell(command)}")
        return done or self.dry_run

    def _record_run(self, name: str, key: str, run: Path) -> None:
        self.entries[f"{name} {key}"] = entry = {"key": key, "run": run.name, "outputs": self._contents([run])}
        self._record(name, **entry)

    def _record(self, label: str, **entry: Any) -> None:
        self.entries[label] = entry
        if not self.dry_run:
            write_versioned(self._path, LEDGER_VERSION, {"commands": self.entries})
