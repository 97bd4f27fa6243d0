"""Get the in-domain model, and score it on the target domains.

Every later gain is measured from here. `small` and `full` train it on SQuAD, NewsQA and Natural Questions; the other
profiles take the public SQuAD DistilBERT, or your own run through --model.
Cost on 2 cores: 20 to 45 minutes for `small`, and 3 without training. For `full`, hours on a GPU.
"""

from launcher import Plan, start


def step(plan: Plan) -> None:
    if plan.profile.trains_indomain:
        plan.train_indomain("baseline", plan.model)
    plan.evaluate("baseline")


if __name__ == "__main__":
    start(step, __doc__)
