"""Answer dev and test with the final ensemble, and check both CSVs.

`full` votes over all three models, as the report does. The other profiles take the two with the best dev F1, because
each member has to read the whole test set.
Cost: 23 minutes a member on 2 cores.
"""

from launcher import DEV, TEST, Plan, start


def step(plan: Plan) -> None:
    members = plan.best(plan.profile.members)
    for split in (DEV, TEST):
        plan.combine("final", "ensemble.py", members, split)
        csv = plan.csv("final", split)
        command = ["submit.py", csv, "--eval-dir", plan.data_dir / split, "--eval-datasets", plan.names]
        plan.ledger.run(f"check on {split}", command, [csv, *plan.files(split)])


if __name__ == "__main__":
    start(step, __doc__)
