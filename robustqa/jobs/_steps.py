"""Run one numbered step.

A step first goes through the `jobs` of the steps before it, without running any. So it knows what they have made, and
whether that is still up to date. SAVE_DIR/pipeline.json holds the flags with which each of them last ran.
"""

import ast
import logging
import runpy
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from robustqa.cli import headline, steps
from robustqa.errors import UserError
from robustqa.jobs._commands import spell
from robustqa.jobs._pipeline import Pipeline
from robustqa.jobs._profile import section_of
from robustqa.jobs.flags import Parse
from robustqa.jobs.job import Job
from robustqa.jobs.runner import Progress, run_jobs, warn_of_edits
from robustqa.jobs.workers import local_workers
from robustqa.storage import file_digest, read_versioned, write_versioned

log = logging.getLogger(__name__)

PIPELINE, PIPELINE_VERSION = "pipeline.json", 1
# These may differ from step to step. The profile, the model and the data are those of the present command.
_REMEMBERED = ("max_steps", "indomain_questions", "adapt_test", "precision", "decoder", "engine", "translation_models")
Part = Callable[[Pipeline], None]


def run_step(file: Path, flags: Namespace, parse: Parse, jobs: Part | None = None, then: Part | None = None) -> None:
    """Run the jobs that `jobs` adds and that are due, and `then` whatever else the step does."""
    pipeline = Pipeline(flags, parse)
    log.info(f"\n== {file.stem}: {headline(file)}")
    if flags.dry_run:
        return _run(file, pipeline, jobs, then)
    pipeline.save_dir.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(pipeline.save_dir / ".pipeline.lock", timeout=2):  # status.py takes it for a moment
            _run(file, pipeline, jobs, then)
    except Timeout:
        raise UserError(f"Another pipeline is at work in {pipeline.save_dir}. Wait, or change --save-dir.") from None


def plan_steps(pipeline: Pipeline, before: str | None = None, strict: bool = True) -> None:
    """Add the jobs of all steps. With `before`, those of the steps before that one, with the flags that they had."""
    flags, history = pipeline.flags, _history(pipeline)
    pipeline.plan.loads_code = not before  # step 1 checks all code, and torch would stay in a later step's memory
    for step in (step for step in steps() if step.stem not in pipeline.steps.values()):
        if before and step.stem >= before:
            break
        defined = {node.name for node in ast.parse(step.read_bytes()).body if isinstance(node, ast.FunctionDef)}
        if "jobs" not in defined:
            if strict and section_of(step) in pipeline.profile.sections:
                raise UserError(f"{step} has no function `jobs`, so nothing reads the profile's [{section_of(step)}].")
            continue
        earlier = history.get(step.stem, {}) if before and not flags.all_steps else {}
        pipeline.flags = Namespace(**vars(flags) | earlier.get("flags", {}))
        added = _add(pipeline, step, runpy.run_path(str(step))["jobs"])
        is_done = not any(pipeline.progress.products[job].due for job in added)
        if earlier and is_done and earlier["jobs"] != [job.key for job in added]:
            log.warning(
                f"{step.stem} last ran with another profile, model or data. Its results for these ones are used."
            )
    pipeline.flags = flags


def _add(pipeline: Pipeline, step: Path, jobs: Part) -> list[Job]:
    known = len(pipeline.jobs)
    jobs(pipeline)
    pipeline.steps |= dict.fromkeys(pipeline.jobs[known:], step.stem)
    return pipeline.jobs[known:]


def _history(pipeline: Pipeline) -> dict[str, dict]:
    path = pipeline.save_dir / PIPELINE
    return read_versioned(path, PIPELINE_VERSION)["steps"] if path.exists() else {}


def _run(file: Path, pipeline: Pipeline, jobs: Part | None, then: Part | None) -> None:
    plan_steps(pipeline, before=file.stem)
    if jobs and (own := _add(pipeline, file, jobs)):
        _run_own(file, pipeline, own)
    elif jobs:
        log.info("This profile leaves the step out.")
    if then:
        then(pipeline)


def _run_own(file: Path, pipeline: Pipeline, own: list[Job]) -> None:
    products = pipeline.progress.products
    needed = set(own)
    for job in reversed(pipeline.jobs):
        needed.update(job.parents if job in needed else ())
    if not pipeline.flags.dry_run:
        pipeline.check_up_to_date([job for job in pipeline.jobs if job in needed and job not in own])
    for job in own:
        if not products[job].due or pipeline.flags.dry_run:
            log.info(f"{'$' if products[job].due else 'Done already:'} {spell(products[job].command)}")
    warn_of_edits({job: products[job] for job in own})
    if pipeline.flags.dry_run:
        return

    history, keys = _history(pipeline), [job.key for job in own]
    last = history.get(file.stem, {})
    if last.get("jobs") == keys and last["file"] != file_digest(file):
        log.info(f"{file.name} has changed since it last ran, but it asks for the same commands.")
    flags = {name: getattr(pipeline.flags, name) for name in _REMEMBERED}
    history[file.stem] = {"flags": flags, "jobs": keys, "file": file_digest(file)}
    write_versioned(pipeline.save_dir / PIPELINE, PIPELINE_VERSION, {"steps": history})

    progress = Progress({job: products[job] for job in pipeline.jobs if job in needed})
    run_jobs(progress, pipeline.save_dir, local_workers([]), lambda: None, go_on=False)
    products.update(progress.products)
