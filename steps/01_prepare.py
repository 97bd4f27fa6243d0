"""Look at the data, and try all that the later steps will need.

A wrong offset, a misspelt model, a translator that refuses, a full disk or a broken GPU is far cheaper to find now than
after hours of training.
Cost: seconds, and the first time the model's download.
"""

from launcher import DEV, TEST, TRAIN, Plan, start


def step(plan: Plan) -> None:
    files = [path for split in (TRAIN, DEV, TEST) for path in plan.files(split)]
    plan.ledger.run("audit", ["prepare.py", plan.data_dir], files)
    if not plan.ledger.dry_run:
        from robustqa.pipeline._preflight import check  # here, as it imports torch

        check(plan)


if __name__ == "__main__":
    start(step, __doc__)
