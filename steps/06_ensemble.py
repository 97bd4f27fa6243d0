"""Combine the baseline and the fine-tunes, by vote and by weighted logits.

Models that were trained differently make different mistakes.
Cost: seconds, because the members' dev logits are saved.
"""

from launcher import Plan, start


def step(plan: Plan) -> None:
    plan.combine("vote", "ensemble.py", plan.candidates)
    plan.combine("weighted", "ensemble_weighted.py", plan.candidates)


if __name__ == "__main__":
    start(step, __doc__)
