"""Look at the data.

A wrong offset or a dev question in the training set is far cheaper to find now than after training.
Cost: seconds.
"""

from launcher import DEV, TEST, TRAIN, Plan, start


def step(plan: Plan) -> None:
    files = [path for split in (TRAIN, DEV, TEST) for path in plan.files(split)]
    plan.ledger.run("audit", ["prepare.py", plan.data_dir], files)


if __name__ == "__main__":
    start(step, __doc__)
