"""Commands: how one is printed and launched, and how the files that it names are known by their content."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any

from robustqa import stopping
from robustqa.cli import scripts_folder
from robustqa.errors import UserError
from robustqa.models.sources import find_model
from robustqa.results.runs import CHECKPOINT
from robustqa.storage import file_digest

Command = Sequence[object]  # one of our scripts by its name, or a user's by its absolute path; then the arguments


def quoted(words: Command) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def spell(command: Command) -> str:
    """The command as a user would type it: in a checkout with python, and elsewhere with robustqa."""
    script, *arguments = map(str, command)
    if scripts_folder() == Path.cwd() or Path(script).is_absolute():
        return quoted(["python", script, *arguments])
    return quoted(["robustqa", script.removesuffix(".py"), *arguments])


def launch(command: Command, stop: Event | None = None, **process: Any) -> None:
    """Run a script to its end. If it fails, it has said why, and this process ends with the same code.

    `stop` stands in for Ctrl-C in a thread, which never gets one. `process` goes to Popen.
    """
    script, *arguments = map(str, command)
    environment = {**(process.pop("env", None) or os.environ), stopping.VARIABLE: str(os.getpid())}
    if Path(script).is_absolute():  # a user's copy of one of our scripts imports `args` and `util`, wherever it is
        folders = [environment.get("PYTHONPATH"), str(scripts_folder())]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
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
    files = [path for path in [*item.glob("*"), *item.glob(f"{CHECKPOINT}/*")] if path.is_file()]
    return _model_digest(item, tuple((path.resolve(), path.stat().st_mtime_ns) for path in files))


@cache
def _model_digest(folder: Path, changed: object) -> str:
    """Hashing weights takes a while, so it is done again only when a file has `changed`."""
    try:
        return find_model(folder).digest
    except UserError:
        return "missing"
