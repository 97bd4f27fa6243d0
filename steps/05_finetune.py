"""Fine-tune a second time, on the augmented target-domain questions.

This is the only stage that sees the target domains' labels. On a laptop an epoch draws one variant of each question,
so ten-fold data costs no more than the originals.
Cost: 13 minutes a run on 2 cores.
"""

from launcher import DEV, Plan, start


def step(plan: Plan) -> None:
    for fine_tune in plan.profile.fine_tunes:
        plan.ledger.finished(f"{fine_tune.method} variants")
        parent, files = plan.model_of(fine_tune.parent), plan.augmented(fine_tune.method)
        data = ["--train-dir", files[0].parent, "--train-datasets", plan.names, "--val-dir", plan.data_dir / DEV]
        flags = [*plan.profile.fine_tune_flags, "--visualize-predictions", *plan.cap()]
        command = ["train.py", "--do-train", "--model", parent, *data, *flags]
        plan.ledger.train(fine_tune.name, command, [parent, *files, *plan.files(DEV)])
        plan.evaluate(fine_tune.name)


if __name__ == "__main__":
    start(step, __doc__)
