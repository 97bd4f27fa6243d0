"""How a command is printed and launched, and the workers that run jobs here, on a GPU or on a cluster."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any

from robustqa import errors
from robustqa.cli import scripts_folder
from robustqa.edits import RECORD_VARIABLE
from robustqa.errors import UserError, first_line

Command = Sequence[object]  # one of our scripts by its name, or a user's by its absolute path; then the arguments
Worker = Callable[[Command, Path, Event], None]  # it runs one job at a time, as `work` does

# submitit's own limit is 5 minutes, which hardly any training meets.
_CLUSTER_DEFAULTS = {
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


def quoted(words: Command) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def spell(command: Command) -> str:
    """The command as a user would type it: in a checkout with python, and elsewhere with robustqa."""
    script, *arguments = map(str, command)
    if scripts_folder() == Path.cwd() or Path(script).is_absolute():
        return quoted(["python", script, *arguments])
    return quoted(["robustqa", script.removesuffix(".py"), *arguments])


def launch(command: Command, stop: Event | None = None, env: Mapping[str, str] | None = None, **process: Any) -> None:
    """Run a script to its end. If it fails, it has said why, and this process ends with the same code.

    `stop` stands in for Ctrl-C in a thread, which never gets one. `env` has further variables for it.
    """
    script, *arguments = map(str, command)
    environment = {**os.environ, **(env or {}), errors.LAUNCHER_VARIABLE: str(os.getpid())}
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
            raise SystemExit(errors.INTERRUPTED_STATUS) from None
        raise
    if code < 0:
        raise UserError(f"{script} was killed by signal {-code}, perhaps for lack of memory. Run again to go on.")
    if code:
        raise SystemExit(code)


def work(command: Command, log: Path, stop: Event | None = None, shown: str = "all", **variables: str) -> None:
    """Run a job's command, which leaves a record of its code beside the `log`.

    Of its output, "all", "warnings" or "nothing" is `shown`, and the rest goes to the log.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    variables[RECORD_VARIABLE] = str(log.with_suffix(".code"))
    if shown == "all" or (shown == "warnings" and Path(str(command[0])).is_absolute()):  # a user's script shows all
        return launch(command, env=variables)
    with log.open("ab") as file:
        if shown == "warnings":
            return launch(command, env=variables, stdout=file)
        try:
            launch(command, stop, env=variables, stdout=file, stderr=subprocess.STDOUT)
        except SystemExit as end:
            if end.code == errors.INTERRUPTED_STATUS:  # no failure, after which a sweep would go on to its next job
                raise
            last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
            raise UserError(f"{last.removeprefix('error: ')} (from {log})") from None


def visible_gpus() -> list[str]:
    """Asks the driver and not torch, which would take seconds to import and then hold memory for the whole sweep."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in chosen.split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()


def local_workers(gpus: Sequence[str]) -> list[Worker]:
    shown = "all" if len(gpus) == 1 else "nothing"
    return [partial(work, shown=shown, CUDA_VISIBLE_DEVICES=gpu) for gpu in gpus] or [work]


def cpu_workers(most: int) -> list[Worker]:
    """Up to `most` processes side by side, which share the cores and write to their logs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        cores = min(cores, max(int(limit), 1))
    count = min(most, cores)
    return [partial(work, shown="nothing", OMP_NUM_THREADS=str(cores // count))] * count


def cluster_workers(cluster: str, options: Sequence[str], count: int, folder: Path) -> list[Worker]:
    """Each submits its job through submitit, and waits for it."""
    import submitit  # here, as nothing else needs it

    parameters = {"name": "robustqa", **parameters_of(cluster, options)}
    try:
        executor = submitit.AutoExecutor(folder, cluster=cluster)
        executor.update_parameters(**parameters)
    except (RuntimeError, NameError, ValueError, TypeError, AssertionError) as error:
        raise UserError(f"submitit cannot use --cluster {cluster}: {' '.join(str(error).split())[:300]}") from None
    submitting = Lock()

    def submit(command: Command, log: Path, stop: Event) -> None:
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

    return [submit] * count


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
        key: value
        for key, value in _CLUSTER_DEFAULTS[cluster].items()
        if not given.keys() & _OTHER_WAYS.get(key, set())
    }
    return {key: value for key, value in (defaults | given).items() if value is not None}


def _on_node(command: Command, log: Path) -> str | None:
    """What went wrong, if anything. Raised, it would come back inside a traceback."""
    import submitit

    try:
        work(command, log, shown="nothing")
    except UserError as error:
        return str(error)
    except SystemExit:
        return errors.INTERRUPTED
    except submitit.core.utils.UncompletedJobError:  # raised by submitit's signal handler, shortly before the limit
        return _TIMEOUT
    return None
