"""The tables that only taggers have."""

import numpy as np

from robustqa.ner.conll import entities, kinds
from robustqa.ner.tagging import entity_score
from robustqa.report.analysis import Analysis, Scored
from robustqa.report.scores import system_table
from robustqa.report.systems import Row
from robustqa.report.tables import Number, Table, Value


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

    note = f"Gold entities, from {analysis.baseline.row.label} (before) to each row's first seed (after)."
    return system_table(analysis, "changes", "Entities lost and won", note, cells)
