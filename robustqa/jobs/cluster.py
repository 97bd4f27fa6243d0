"""Workers that submit each job through submitit, and wait for it."""

import time
from collections.abc import Sequence
from pathlib import Path
from threading import Event, Lock

import submitit

from robustqa.errors import UserError, first_line
from robustqa.jobs._commands import Command
from robustqa.jobs.workers import Worker, launch_logged

# submitit's own limit is 5 minutes, which hardly any training meets.
DEFAULTS = {
    "slurm": {"timeout_min": 720, "gpus_per_node": 1, "cpus_per_task": 4, "mem_gb": 16},
    "local": {"timeout_min": 720},
}
_TIMEOUT = (
    "It reached the cluster's timeout, and saved its work. The same command resumes it, and "
    "--cluster-options timeout_min=N gives it longer."
)
_POLL_SECONDS = 0.5  # it looks for a file; submitit asks Slurm itself less and less often


def cluster_workers(cluster: str, options: Sequence[str], count: int, folder: Path) -> list[Worker]:
    parameters: dict[str, object] = {"name": "robustqa", **DEFAULTS[cluster]}
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise UserError(f"--cluster-options takes KEY=VALUE, such as slurm_partition=gpu, not {option!r}.")
        parameters[key] = int(value) if value.isdecimal() else value
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster)
        executor.update_parameters(**parameters)
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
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


def _on_node(command: Command, log: Path) -> str | None:
    """What went wrong, if anything. Raised, it would come back inside a traceback."""
    try:
        launch_logged(command, log)
    except UserError as error:
        return str(error)
    except submitit.core.utils.UncompletedJobError:  # raised by submitit's signal handler, shortly before the limit
        return _TIMEOUT
    return None
