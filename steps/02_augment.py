"""Make ten variants of each training question, and the corpus for TAPT.

127 questions a domain are few, and rewording them costs no labels. This comes before any training, so that a missing
translator shows at once.
Cost: a minute or two; back translation through Google takes about an hour, and resumes. --translator opus
translates on this machine, and --no-backtranslation takes WordNet instead.
"""

from launcher import LEFT_OUT, TRAIN, Plan, log, start


def engine_flags(engine: str | None) -> list[str]:
    return ["--engine", "textaugment"] if engine == "textaugment" else []


def step(plan: Plan) -> None:
    originals = ["--train-dir", plan.data_dir / TRAIN, "--train-datasets", plan.names]
    for method in dict.fromkeys(fine_tune.method for fine_tune in plan.fine_tunes if fine_tune.method):
        files = plan.augmented(method)
        local = plan.translation_models if method == "backtranslation" else None
        command = ["aug.py", "--method", method, *originals, "--out-dir", files[0].parent]
        command += ["--translation-models", *local] if local else engine_flags(plan.engine)
        plan.ledger.run(f"{method} variants", command, plan.files(TRAIN), files)
    if plan.profile.tapt:
        command = ["aug_context.py", *originals, "--out-file", plan.corpus]
        # A folder that has a corpus from the default engine keeps it, or all that follows would be trained again.
        if plan.engine or not plan.ledger.has_run("corpus", command, plan.files(TRAIN)):
            command += [*engine_flags(plan.engine or plan.profile.corpus_engine), *plan.profile.corpus_flags]
        plan.ledger.run("corpus", command, plan.files(TRAIN), [plan.corpus])
    else:
        log.info(LEFT_OUT)


if __name__ == "__main__":
    start(step, __doc__)
