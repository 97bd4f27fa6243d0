"""The table that ends a pipeline."""

from collections.abc import Mapping

from robustqa._released.pipeline__plan import Plan
from robustqa.columns import aligned
from robustqa.results.intervals import paired_gain
from robustqa.results.metrics import marks, score


def score_table(plan: Plan, stages: Mapping[str, str]) -> str:
    """A row for each stage, by its title: dev scores, and the paired difference from the first."""
    dev = [example for example in plan.dev if example.answers is not None]
    rows = [["Dev, exact decoder", "F1", "EM", "F1 gain (95% interval)", *dict.fromkeys(item.dataset for item in dev)]]
    first: list[float] = []
    for stage, title in stages.items():
        answers = plan.dev_answers(stage)
        scores = score(dev, answers)
        assert scores is not None
        f1s = [100 * marks(item, answers[item.key])[0] for item in dev]
        gain = paired_gain(f1s, first, dev) if first else ""
        first = first or f1s
        by_dataset = [f"{result.f1:.1f}" for result in scores.datasets.values()]
        rows.append([title, f"{scores.overall.f1:.2f}", f"{scores.overall.em:.2f}", gain, *by_dataset])
    return "\n".join(aligned(rows))
