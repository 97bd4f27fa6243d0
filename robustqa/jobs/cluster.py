"""Workers that submit each job through submitit, and wait for it."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Event, Lock
from typing import Any

import submitit

from robustqa.errors import UserError, first_line
from robustqa.jobs.commands import Command
from robustqa.jobs.workers import Worker, launch_logged

# submitit's own limit is 5 minutes, which hardly any training meets.
DEFAULTS = {
    "slurm": {"timeout_min": 720, "gpus_per_node": 1, "cpus_per_task": 4, "mem_gb": 16},
    "local": {"timeout_min": 720},
}
# Slurm refuses a job that asks for one thing in two ways, so each of these takes the default's place.
_OTHER_WAYS = {
    "gpus_per_node": {"slurm_gres", "slurm_gpus_per_task"},
    "cpus_per_task": {"slurm_cpus_per_gpu"},
    "mem_gb": {"slurm_mem_per_cpu", "slurm_mem_per_gpu"},
}
_TIMEOUT = (
    "It reached the cluster's timeout, and saved its work. The same command resumes it, and "
    "--cluster-options timeout_min=N gives it longer."
)
_POLL_SECONDS = 0.5  # it looks for a file; submitit asks Slurm itself less and less often


def cluster_workers(cluster: str, options: Sequence[str], count: int, folder: Path) -> list[Worker]:
    parameters = {"name": "robustqa", **parameters_of(cluster, options)}
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster)
        executor.update_parameters(**parameters)
    except (RuntimeError, NameError, ValueError, TypeError, AssertionError) as error:
        raise UserError(f"submitit cannot use --cluster {cluster}: {' '.join(str(error).split())[:300]}") from None
    submitting = Lock()

    def work(command: Command, log: Path, stop: Event) -> None:
        try:
            with submitting:
                job = executor.submit(_on_node, [str(word) for word in command], log)
            try:
                while not job.done():
                    time.sleep(_POLL_SECONDS)
                    if stop.is_set():
                        raise KeyboardInterrupt
            except KeyboardInterrupt:
                job.cancel(check=False)
                raise
            failure = job.result()
        except (submitit.core.utils.UncompletedJobError, submitit.core.utils.FailedSubmissionError) as error:
            failure = f"{first_line(error)} See {folder}."
        if failure:
            raise UserError(failure)

    return [work] * count


def parameters_of(cluster: str, options: Sequence[str]) -> dict[str, Any]:
    """The defaults, changed by each KEY=VALUE. With nothing after the `=`, a key is left out."""
    given: dict[str, Any] = {}
    for option in options:
        key, equals, value = option.partition("=")
        kind = key.removeprefix(f"{cluster}_")
        if not equals:
            raise UserError(f"--cluster-options takes KEY=VALUE, such as slurm_partition=gpu, not {option!r}.")
        if not value:
            given[key] = None
        elif kind in ("setup", "teardown", "srun_args"):  # each of these may be given several times
            given[key] = [*(given.get(key) or ()), *(shlex.split(value) if kind == "srun_args" else [value])]
        elif kind == "additional_parameters":  # any other option of sbatch, as NAME=VALUE
            name, _, setting = value.partition("=")
            given[key] = (given.get(key) or {}) | {name: setting or True}
        elif key == "mem_gb" and value.replace(".", "", 1).isdecimal():
            given[key] = float(value)
        else:
            given[key] = int(value) if value.isdecimal() else {"true": True, "false": False}.get(value.lower(), value)
    defaults = {
        key: value for key, value in DEFAULTS[cluster].items() if not given.keys() & _OTHER_WAYS.get(key, set())
    }
    return {key: value for key, value in (defaults | given).items() if value is not None}


def _on_node(command: Command, log: Path) -> str | None:
    """What went wrong, if anything. Raised, it would come back inside a traceback."""
    try:
        launch_logged(command, log)
    except UserError as error:
        return str(error)
    except submitit.core.utils.UncompletedJobError:  # raised by submitit's signal handler, shortly before the limit
        return _TIMEOUT
    return None
