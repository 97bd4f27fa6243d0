"""The places where a job can run: this terminal, one of the local GPUs, or a cluster. Each takes one job at a time."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event

from robustqa.errors import UserError
from robustqa.jobs.commands import Command, launch

# Runs a command to its end, as `launch` does. Unless it has the terminal, it writes to the log file that it is given.
Worker = Callable[[Command, Path, Event], None]


def visible_gpus() -> list[str]:
    """Asks the driver and not torch, which would take seconds to import and then hold memory for the whole sweep."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in chosen.split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()


def local_workers(gpus: Sequence[str]) -> list[Worker]:
    def on(gpu: str) -> Worker:
        def work(command: Command, log: Path, stop: Event) -> None:
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu}
            if len(gpus) == 1:
                launch(command, env=environment)
            else:
                launch_logged(command, log, stop, environment)

        return work

    return [on(gpu) for gpu in gpus] or [lambda command, log, stop: launch(command)]


def cpu_workers(most: int) -> list[Worker]:
    """Up to `most` processes side by side, which share the cores and write to their logs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        cores = min(cores, max(int(limit), 1))
    count = min(most, cores)
    environment = os.environ | {"OMP_NUM_THREADS": str(cores // count)}
    return [lambda command, log, stop: launch_logged(command, log, stop, environment)] * count


def calm_worker(command: Command, log: Path, stop: Event) -> None:
    """Only warnings, errors and progress bars reach the terminal. A user's own script keeps all of it."""
    if Path(str(command[0])).is_absolute():
        return launch(command)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        launch(command, stdout=file)


def launch_logged(
    command: Command, log: Path, stop: Event | None = None, environment: dict[str, str] | None = None
) -> None:
    """`launch`, with the output in a file, and its last line as the error."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        try:
            launch(command, stop, env=environment, stdout=file, stderr=subprocess.STDOUT)
        except SystemExit:
            last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            raise UserError(f"{last.removeprefix('error: ')} (from {log})") from None
