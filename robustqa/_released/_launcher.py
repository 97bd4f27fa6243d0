"""steps/launcher.py, for a step that is written as `start(step, __doc__)` and follows a `Plan`."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

import args
import util
from robustqa._released.pipeline__ledger import Ledger
from robustqa._released.pipeline__plan import Plan
from robustqa._released.pipeline__profiles import PROFILES, FineTune, Profile
from robustqa.data._layout import DEV, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.jobs._pipeline import Pipeline
from robustqa.jobs._steps import plan_steps
from robustqa.jobs.job import TRAINING

log = logging.getLogger("robustqa")
LEFT_OUT = "This profile leaves the step out."


def start(step: Callable[[Plan], None], description: str | None) -> None:
    def main() -> None:
        flags = args.pipeline(description)
        pipeline, name = Pipeline(flags, args.parse), Path(sys.argv[0]).stem
        plan_steps(pipeline, before=name, strict=False)
        flags = pipeline.flags  # with those that the save folder remembers
        model = flags.model or pipeline.profile.model
        plan = Plan(
            _profile(flags, pipeline),
            Ledger(pipeline.save_dir, flags.dry_run),
            pipeline.data_dir,
            flags.datasets,
            args.path(model) if args.path(model).exists() else model,
            flags.indomain_datasets,
            flags.max_steps,
            flags.translation_models,
        )
        log.info(f"\n== {name}: {(description or '').splitlines()[0]}")
        _show_finished_jobs(pipeline, plan.ledger)
        if flags.dry_run:
            return step(plan)
        plan.save_dir.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(plan.save_dir / ".pipeline.lock", blocking=False):
                step(plan)
        except Timeout:
            raise UserError(f"Another pipeline is at work in {plan.save_dir}. Wait, or change --save-dir.") from None

    util.run(main)


def _profile(flags: Namespace, pipeline: Pipeline) -> Profile:
    profile = PROFILES.get(flags.profile)
    if profile is None:
        fine_tunes = tuple(FineTune(name, "baseline", None) for name in pipeline.tables("finetune"))
        trains = pipeline.tables("baseline").get("baseline", {}).get("script") == "train"
        profile = Profile(pipeline.profile.model, fine_tunes, trains_indomain=trains)
    return replace(profile, adapts_test=profile.adapts_test or flags.adapt_test)


def _show_finished_jobs(pipeline: Pipeline, ledger: Ledger) -> None:
    """Put what the earlier steps have made into the step's ledger, under the labels that it looks for."""
    for job, product in pipeline.progress.products.items():
        if product.due:
            continue
        label, outputs = job.label, product.outputs
        if job.script == "aug":
            label = f"{job.flags['method']} variants"
        elif "sub-file" in job.flags:
            label = f"{(job.home or job).label} on {job.flags['eval-dir'].name}"
            outputs = outputs[-1:]
        contents = ledger._contents(outputs)
        if ledger.entries.get(label, {}).get("outputs") != contents:
            run = {"run": product.path.name} if job.script in TRAINING else {}
            ledger.entries[label] = {"key": "", "outputs": contents, **run}
