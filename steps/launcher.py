"""Turn a step's flags into the plan that it follows."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import args
import util
from robustqa.errors import UserError
from robustqa.pipeline.ledger import Ledger
from robustqa.pipeline.plan import DEV, TEST, TRAIN, Plan, option
from robustqa.pipeline.profiles import PROFILES

__all__ = ["DEV", "LEFT_OUT", "TEST", "TRAIN", "Plan", "log", "option", "start"]
log = util.log
LEFT_OUT = "This profile leaves the step out."


def start(step: Callable[[Plan], None], description: str | None) -> None:
    def main() -> None:
        from filelock import FileLock, Timeout

        flags = args.pipeline(description)
        profile = PROFILES[flags.profile]
        profile = replace(profile, adapts_test=profile.adapts_test or flags.adapt_test)
        if flags.indomain_questions:
            if not profile.trains_indomain:
                raise UserError(
                    f"--indomain-questions is for small and full: {flags.profile} has no in-domain training."
                )
            profile = replace(profile, indomain_questions=flags.indomain_questions)
        replaced = flags.no_backtranslation and profile.translates
        profile = profile.without_translation() if replaced else profile
        model = flags.model or profile.model
        plan = Plan(
            profile,
            Ledger(flags.save_dir or Path("save", flags.profile), flags.dry_run),
            flags.data_dir or profile.data_dir,
            flags.datasets,
            args.path(model) if args.path(model).exists() else model,
            flags.indomain_datasets,
            flags.max_steps,
            flags.translation_models,
            None if flags.precision == "auto" else flags.precision,
            None if flags.decoder == "exact" else flags.decoder,
            flags.engine,
            None if flags.device == "auto" else flags.device,
            replaced,
        )
        for split in (TRAIN, DEV, TEST, *(("indomain_train", "indomain_val") * profile.trains_indomain)):
            plan.files(split)  # a missing file should stop the first step, not the last
        log.info(f"\n== {Path(sys.argv[0]).stem}: {(description or '').splitlines()[0]}")
        if flags.dry_run:
            return step(plan)
        plan.save_dir.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(plan.save_dir / ".pipeline.lock", blocking=False):
                step(plan)
        except Timeout:
            raise UserError(f"Another pipeline is at work in {plan.save_dir}. Wait, or change --save-dir.") from None

    util.run(main)
