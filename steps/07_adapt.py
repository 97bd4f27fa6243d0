"""Adapt the best model at test time, with PCL.

It learns from the unlabelled questions while it answers them, so its result is transductive, and it stays out of the
final ensemble. The test set gets this pass in `demo`, and otherwise with --adapt-test.
Cost: 6 minutes on 2 cores; 50 more for the test set.
"""

from launcher import DEV, LEFT_OUT, TEST, Plan, log, start


def step(plan: Plan) -> None:
    if not (plan.profile.adapts_dev or plan.profile.adapts_test):
        return log.info(LEFT_OUT)
    (best,) = plan.best(1)
    model = plan.model_of(best)
    for split in (DEV, TEST) if plan.profile.adapts_test else (DEV,):
        plan.answer(
            "pcl", ["adapt.py", "--method", "pcl", "--model", model, *plan.profile.window_flags], [model], split
        )


if __name__ == "__main__":
    start(step, __doc__)
