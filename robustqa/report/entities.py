"""Score taggers. Entity F1 is a ratio of sums and not a mean, so it has a bootstrap of its own, over sentences."""

from collections.abc import Sequence

import numpy as np

from robustqa.ner.conll import entities, kinds
from robustqa.ner.tagging import entity_score, ratio, tally
from robustqa.report.analysis import Analysis, Scored, missing_names
from robustqa.report.resampling import RESAMPLES, Estimates, intervals
from robustqa.report.scores import system_table
from robustqa.report.systems import Comparison, Row, grouped, with_baseline
from robustqa.report.tables import Number, Table, Value

_AT_ONCE = 500  # resamples, which bounds the memory


def analyse_tagging(comparison: Comparison, found: Sequence[Comparison], baseline: str | None) -> Analysis:
    comparison, reference = with_baseline(comparison, found, baseline)
    rows, examples = comparison.rows, comparison.questions.examples
    trials = [trial for row in rows for trial in row.trials]
    twice_found, total = np.array([[tally(*pair) for pair in trial.result.tags] for trial in trials]).transpose(2, 0, 1)
    right = twice_found == total
    counts = np.stack([twice_found, total, right, np.ones_like(total)]).astype(np.float64)  # [4, trials, sentences]

    rng = np.random.default_rng(0)
    strata = grouped(range(len(examples)), lambda index: examples[index].dataset)
    sums = np.stack([_resampled(counts[:, :, part], rng) for _, part in sorted(strata.items())], axis=1)
    sums = np.concatenate([sums.sum(axis=1, keepdims=True), sums], axis=1)  # [4, overall and datasets, trials, draws]
    cuts = np.cumsum([len(row.trials) for row in rows])[:-1]
    f1, em = ([seeds.mean(axis=1) for seeds in np.split(ratio(*pair), cuts, axis=1)] for pair in (sums[:2], sums[2:]))

    def estimates(means: np.ndarray) -> Estimates:
        overall, *datasets = intervals(means)
        return Estimates(overall, dict(zip(sorted(strata), datasets, strict=True)), None)

    at = rows.index(reference)
    by_seed = np.split(ratio(twice_found.sum(axis=1), total.sum(axis=1))[:, None], cuts)
    systems = [
        Scored(row, [], by_seed[n], exact, *map(estimates, (f1[n], em[n], f1[n] - f1[at], em[n] - em[at])))
        for n, (row, exact) in enumerate(zip(rows, np.split(right, cuts), strict=True))
    ]
    best = max(systems, key=lambda system: (system.row is not reference, system.f1.overall.mean))
    return Analysis(comparison, systems, systems[at], best, None, missing_names(comparison, baseline, reference))


def _resampled(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sums over the last axis: as observed, and then in each resample. Every system gets the same draws."""
    size = counts.shape[-1]
    draws = (rng.multinomial(size, np.full(size, 1 / size), _AT_ONCE) for _ in range(RESAMPLES // _AT_ONCE))
    return np.concatenate([counts.sum(axis=-1, keepdims=True), *(counts @ times.T for times in draws)], axis=-1)


def kinds_table(analysis: Analysis) -> Table:
    names = kinds(tag for gold, _ in analysis.baseline.row.trials[0].result.tags for tag in gold)

    def cells(system: Scored) -> dict[str, Value]:
        means = (np.mean([entity_score(trial.result.tags, name).f1 for trial in system.row.trials]) for name in names)
        return {f"{name} F1": Number(float(mean)) for name, mean in zip(names, means, strict=True)}

    return system_table(analysis, "types", "F1 by type of entity", "", cells)


def change_table(analysis: Analysis) -> Table:
    def found_by(row: Row) -> set[tuple[int, object]]:
        pairs = enumerate(row.trials[0].result.tags)
        return {(at, entity) for at, (gold, ours) in pairs for entity in set(entities(gold)) & set(entities(ours))}

    before = found_by(analysis.baseline.row)

    def cells(system: Scored) -> dict[str, Value]:
        after = found_by(system.row)
        counts = {
            "Right to wrong": len(before - after),
            "Wrong to right": len(after - before),
            "Net": len(after) - len(before),
        }
        return {name: None if system is analysis.baseline else Number(count, 0) for name, count in counts.items()}

    note = f"Gold entities, against {analysis.baseline.row.label}, for each row's first seed."
    return system_table(analysis, "changes", "Entities lost and won", note, cells)
