"""Gather the results: every stage's score, the report, and where to look next.

Cost: seconds.
"""

from launcher import TEST, Plan, log, start

from robustqa.pipeline import ledger
from robustqa.pipeline.summary import log_rules, score_table


def step(plan: Plan) -> None:
    command = ["report.py", "--save-dir", plan.save_dir]
    log.info(f"$ {ledger.spell(command)}")
    if plan.ledger.dry_run:
        return
    ledger.launch(command)
    profile, members = plan.profile, plan.best(plan.profile.members)
    stages = {"baseline": "baseline"} | ({"tapt": "TAPT"} if profile.tapt else {})
    stages |= {fine_tune.name: f"fine-tune {fine_tune.name}" for fine_tune in plan.fine_tunes}
    stages |= {"vote": "simple ensemble", "weighted": "weighted ensemble *"}
    if profile.adapts_dev or profile.adapts_test:
        stages["pcl"] = f"PCL on {members[0]} *"
    voted = f"{' + '.join(members)}{' *' * (len(members) < len(plan.candidates))}"
    stages["final"] = f"final: {'per dataset, cross-validated' if profile.expert_flags else voted}"
    log.info(f"\n{score_table(plan, stages)}\n* The weights or the models were chosen on dev.")
    if plan.replaced_translation:
        log.info("WordNet stands in for the report's back translation.")
    log_rules(plan)
    log.info(f"\nLeaderboard file:  {plan.csv('final', TEST)}")
    log.info(f"Report:            {plan.save_dir / 'report' / 'index.html'}")
    log.info(f"TensorBoard:       {ledger.quoted(['tensorboard', '--logdir', plan.save_dir])}")


if __name__ == "__main__":
    start(step, __doc__)
