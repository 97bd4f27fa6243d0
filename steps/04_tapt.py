"""Go on pretraining on the target domains' text.

Masked language modelling teaches the encoder their vocabulary and style without a label. `small` and `full` start from
plain DistilBERT and then repeat the in-domain training (the report's variant 2). `demo` and `cpu` have no in-domain
data, so they start from the baseline and put its QA head back (variant 1).
Cost: about 10 minutes on 2 cores, and for variant 2 the baseline's time again.
"""

from launcher import LEFT_OUT, Plan, log, start


def step(plan: Plan) -> None:
    if not plan.profile.tapt:
        return log.info(LEFT_OUT)
    plan.ledger.finished("corpus")
    steps = plan.profile.tapt_steps
    command = ["tapt.py", "--corpus", plan.corpus, "--model", plan.model, *plan.profile.tapt_flags]
    command += ["--num-epochs", "1", *plan.cap(steps)] if steps else plan.cap()
    if plan.profile.trains_indomain:
        encoder = plan.train("tapt-encoder", command, [plan.model, plan.corpus])
        plan.train_indomain("tapt", encoder)
    else:
        plan.train("tapt", command, [plan.model, plan.corpus])
    plan.evaluate("tapt")


if __name__ == "__main__":
    start(step, __doc__)
