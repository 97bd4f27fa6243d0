"""Gather the results: every stage's score, the report, and where to look next.

Cost: seconds.
"""

from launcher import TEST, Plan, log, start

from robustqa.pipeline.ledger import quoted
from robustqa.pipeline.profiles import PUBLIC_MODEL
from robustqa.pipeline.summary import score_table


def step(plan: Plan) -> None:
    if plan.ledger.dry_run:
        return
    members = plan.best(plan.profile.members)
    stages = {
        "baseline": "baseline",
        "tapt": "TAPT",
        **{fine_tune.name: f"fine-tune {fine_tune.name}" for fine_tune in plan.profile.fine_tunes},
        "vote": "simple ensemble",
        "weighted": "weighted ensemble *",
        "pcl": f"PCL on {members[0]} *",
        "final": f"final: {' + '.join(members)}" + " *" * (len(members) < len(plan.candidates)),
    }
    log.info(f"\n{score_table(plan, stages)}\n* The weights or the models were chosen on dev.")
    if plan.model == PUBLIC_MODEL:
        log.info("Every row descends from the public SQuAD checkpoint, which a course may not allow.")
    log.info(f"\nLeaderboard file:  {plan.csv('final', TEST)}")
    log.info(f"TensorBoard:       {quoted(['tensorboard', '--logdir', plan.save_dir])}")


if __name__ == "__main__":
    start(step, __doc__)
