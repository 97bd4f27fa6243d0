from collections.abc import Sequence

from robustqa.report.analysis import Analysis, analyse
from robustqa.report.systems import Comparison


def analyse_tagging(comparison: Comparison, found: Sequence[Comparison], baseline: str | None) -> Analysis:
    return analyse(comparison, found, baseline, None)
