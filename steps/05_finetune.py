"""Fine-tune a second time, on the target-domain questions.

This is the only stage that sees the target domains' labels. On a laptop an epoch draws one variant of each question,
so ten-fold data costs no more than the originals. `best` trains on the originals: one model on all domains, and an
expert on each domain that has enough passages.
Cost: 13 minutes a run on 2 cores; for `best`, under 30 in all.
"""

from launcher import DEV, TRAIN, Plan, option, start


def step(plan: Plan) -> None:
    for fine_tune in plan.fine_tunes:
        parent, files = plan.model_of(fine_tune.parent), plan.files(TRAIN)
        if fine_tune.method:
            plan.ledger.finished(f"{fine_tune.method} variants")
            files = plan.augmented(fine_tune.method)
        data = ["--train-dir", files[0].parent, "--train-datasets", fine_tune.dataset or plan.names]
        data += ["--val-dir", plan.data_dir / DEV, *(["--val-datasets", plan.names] if fine_tune.dataset else [])]
        flags = [*plan.profile.window_flags, *plan.profile.fine_tune_flags, *fine_tune.flags]
        flags += option("--decoder", plan.decoder)
        command = ["train.py", "--do-train", "--model", parent, *data, *flags, "--visualize-predictions", *plan.cap()]
        plan.train(fine_tune.name, command, [parent, *files, *plan.files(DEV)])
        plan.evaluate(fine_tune.name)


if __name__ == "__main__":
    start(step, __doc__)
