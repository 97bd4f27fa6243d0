"""Make ten variants of each training question, and the corpus for TAPT.

127 questions a domain are few, and rewording them costs no labels. This comes before any training, so that a missing
translator shows at once.
Cost: a minute or two; back translation through Google takes about an hour, and resumes.
"""

from launcher import TRAIN, Plan, start


def step(plan: Plan) -> None:
    originals = ["--train-dir", plan.data_dir / TRAIN, "--train-datasets", plan.names]
    for method in dict.fromkeys(fine_tune.method for fine_tune in plan.profile.fine_tunes):
        files = plan.augmented(method)
        local = plan.translation_models if method == "backtranslation" else None
        command = ["aug.py", "--method", method, *originals, "--out-dir", files[0].parent]
        command += ["--translation-models", *local] if local else []
        plan.ledger.run(f"{method} variants", command, plan.files(TRAIN), files)
    plan.ledger.run(
        "corpus", ["aug_context.py", *originals, "--out-file", plan.corpus], plan.files(TRAIN), [plan.corpus]
    )


if __name__ == "__main__":
    start(step, __doc__)
