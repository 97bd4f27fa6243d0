"""Run scripts, and remember which commands have finished on which inputs, so that none is repeated without a reason."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa._released.results__runs import latest_finished
from robustqa.errors import UserError
from robustqa.jobs._commands import Command, content_of, launch, quoted, spell
from robustqa.results.runs import manifest_if_readable, now
from robustqa.storage import digest, read_versioned, write_versioned

log = logging.getLogger(__name__)

LEDGER_VERSION = 1
Outputs = Sequence[Path] | Callable[[], Sequence[Path]]  # a function, where their names are known only afterwards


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

    def run(self, label: str, command: Command, inputs: Sequence[Path | str], outputs: Outputs = ()) -> None:
        """Run `command`, unless it has finished on these inputs and its outputs are as it left them."""
        key = self._key(command, inputs)
        wanted = None if callable(outputs) else self._contents(outputs)
        if wanted is not None and wanted.keys() != self.entries.get(label, {}).get("outputs", wanted).keys():
            del self.entries[label]  # it wrote elsewhere, such as into an earlier run with the same weights
        if not self._skips(label, key, command):
            (self.launcher or launch)(command)
            self._record(label, key=key, outputs=self._contents(outputs() if callable(outputs) else outputs))

    def train(self, name: str, command: Command, inputs: Sequence[Path | str]) -> Path:
        """Like `run`, for a script that makes a numbered run in the save folder. Returns the run."""
        command = [*command, "--run-name", name, "--save-dir", self.save_dir]
        key, entry = self._key(command, inputs), self.entries.get(name, {})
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
