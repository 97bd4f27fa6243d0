"""The table of the course's rules that each system's lineage touches."""

from collections.abc import Sequence
from dataclasses import asdict

from robustqa.report.systems import Comparison
from robustqa.report.tables import Table, Value
from robustqa.results._rules import RULES, Touched, is_course_data, of_system


def rules_table(comparisons: Sequence[Comparison]) -> Table | None:
    """A row for each system that has answered the course's questions, if any has."""
    touched: dict[str, Touched] = {}
    for comparison in comparisons:
        questions = comparison.questions
        if is_course_data(example.key for example in questions.examples):
            split = "validation" if questions.labelled else "test"
            for row in comparison.rows:
                for trial in row.trials:
                    touched.setdefault(row.label, {}).update(of_system(asdict(trial.result.system), split))
    if not touched:
        return None
    columns = ["System", *(words[0].upper() + words[1:] for words in RULES.values())]
    rows: list[list[Value]] = [[label, *(found.get(rule, "no") for rule in RULES)] for label, found in touched.items()]
    note = "A course may not allow these, or starting from this project at all: ask its staff."
    return Table("rules", "What each system's lineage uses", columns, rows, note, widths=(2, 2, 3, 2, 2))
