"""The table that ends a pipeline."""

from collections.abc import Mapping

from robustqa.pipeline.plan import Plan
from robustqa.results.intervals import interval
from robustqa.results.metrics import marks, score


def score_table(plan: Plan, stages: Mapping[str, str]) -> str:
    """A row for each stage, by its title: dev scores, and the paired difference from the first."""
    dev = [example for example in plan.dev if example.answers is not None]
    passages, datasets = [example.context for example in dev], [example.dataset for example in dev]
    rows = [["Dev, exact decoder", "F1", "EM", "F1 gain (95% interval)", *dict.fromkeys(datasets)]]
    first: list[float] = []
    for stage, title in stages.items():
        answers = plan.dev_answers(stage)
        scores = score(dev, answers)
        assert scores is not None
        f1s = [100 * marks(item, answers[item.key])[0] for item in dev]
        gain = ""
        if first:
            found = interval([ours - theirs for ours, theirs in zip(f1s, first, strict=True)], passages, datasets)
            gain = f"{found.mean:+.2f} ({found.low:+.1f} to {found.high:+.1f})"
        first = first or f1s
        by_dataset = [f"{result.f1:.1f}" for result in scores.datasets.values()]
        rows.append([title, f"{scores.overall.f1:.2f}", f"{scores.overall.em:.2f}", gain, *by_dataset])
    left, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(left), *map(str.rjust, row[1:], widths)]) for row in rows)
