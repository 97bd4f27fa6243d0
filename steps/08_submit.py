"""Answer dev and test with the final ensemble, and check both CSVs.

`full` votes over all three models, as the report does. `small`, `demo` and `cpu` take the two with the best dev F1,
because each member has to read the whole test set. In `best` each dataset chooses its own members, which read only that
part.
Cost: 8 to 23 minutes on 2 cores for a member that reads the whole test set.
"""

from launcher import DEV, TEST, Plan, start


def step(plan: Plan) -> None:
    for split in (DEV, TEST):
        if plan.profile.expert_flags:
            flags = ["--per-dataset", "--val-dir", plan.data_dir / DEV]
            plan.combine("final", "ensemble_weighted.py", plan.candidates, split, *flags)
        else:
            plan.combine("final", "ensemble.py", plan.best(plan.profile.members), split)
        csv = plan.csv("final", split)
        command = ["submit.py", csv, "--eval-dir", plan.data_dir / split, "--eval-datasets", plan.names]
        plan.ledger.run(f"check on {split}", command, [csv, *plan.files(split)])


if __name__ == "__main__":
    start(step, __doc__)
