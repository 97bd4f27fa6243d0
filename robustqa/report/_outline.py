"""The results page as report.py puts it together: each method adds one part, unless there is nothing to show."""

import logging
from collections.abc import Iterator
from pathlib import Path

from robustqa.report import answer_figures, curves, diagnoses, entities, mistakes, score_figures, scores
from robustqa.report.analysis import Analysis, analyse
from robustqa.report.folders import read_save_dir
from robustqa.report.lineage import Ancestry, lineages
from robustqa.report.page import PAGE, Block, Browser, Section, write_report
from robustqa.report.systems import check_name, comparisons

log = logging.getLogger(__name__)


class Study:
    """The section about one set of questions under one decoder."""

    def __init__(self, analysis: Analysis, out_dir: Path) -> None:
        self.analysis, self.out_dir = analysis, out_dir
        self.has_answers = analysis.comparison.questions.task.has_answers
        self.parts: dict[str, list[Block]] = {}

    def add_scores(self, heading: str) -> None:
        blocks = self.parts[heading] = [*self.analysis.remarks, scores.score_table(self.analysis)]
        if len(self.analysis.systems) > 1:
            blocks.append(score_figures.gains(self.analysis))
        blocks += [score_figures.by_dataset(self.analysis), *scores.detail_tables(self.analysis)]

    def add_settings(self, heading: str) -> None:
        self.parts[heading] = [*score_figures.against_settings(self.analysis)]

    def add_entities(self, heading: str) -> None:
        self.parts[heading] = [entities.kinds_table(self.analysis)]
        if len(self.analysis.systems) > 1:
            self.parts[heading].append(entities.change_table(self.analysis))

    def add_lengths(self, heading: str) -> None:
        self.parts[heading] = [answer_figures.lengths(self.analysis)]

    def add_confidence(self, heading: str) -> None:
        self.parts[heading] = [answer_figures.confidence(self.analysis), scores.confidence_table(self.analysis)]

    def add_errors(self, heading: str, count: int, seed: int) -> None:
        analysis, file = self.analysis, diagnoses.FILE
        blocks = self.parts[heading] = [answer_figures.kinds(analysis), scores.kinds_table(analysis)]
        if drawn := mistakes.sample(analysis, count, seed):
            written = diagnoses.update_diagnoses(self.out_dir / file, drawn)
            blocks.append(mistakes.sample_table(analysis, drawn, written))
            blocks.append(f"To fill in the last column, write in {file} beside this page and run report.py again.")
        if analysis.subject is not analysis.baseline:
            blocks.append(mistakes.change_table(analysis))

    def add_every_answer(self, heading: str) -> None:
        self.parts[heading] = [Browser(mistakes.browser_data(self.analysis))]


class ResultsPage:
    """The page about a save folder. `baseline` and `system` name the row to measure from and the row to study."""

    def __init__(self, save_dir: Path, out_dir: Path, baseline: str | None = None, system: str | None = None) -> None:
        self.out_dir, self.baseline, self.system = out_dir, baseline, system
        self.contents = read_save_dir(save_dir)
        self.ancestry = Ancestry(self.contents)
        self.found = comparisons(self.ancestry)
        self.scored = [comparison for comparison in self.found if comparison.questions.labelled]
        self.sections: list[Section] = []
        for flag, name in (("--baseline", baseline), ("--system", system)):
            if name is not None:
                check_name(self.scored, name, flag)

    def add_problems(self, title: str) -> None:
        for problem in self.contents.problems:
            log.warning(f"{problem.place}: {problem.state}. {problem.detail}")
        if self.contents.problems:
            self.sections.append(Section("problems", title, {"": [scores.problem_table(self.contents)]}))

    def add_studies(self) -> Iterator[Study]:
        """An empty section for each set of labelled questions and each decoder, for the caller to fill."""
        if not self.scored:
            log.warning("Nothing has been evaluated on labelled questions, so the results page has no scores.")
        for comparison in self.scored:
            analysis = analyse(comparison, self.found, self.baseline, self.system)
            log.info(f"{comparison.title}: {len(analysis.systems)} system(s), against {analysis.baseline.row.label}")
            study = Study(analysis, self.out_dir)
            self.sections.append(Section(comparison.slug, comparison.title, study.parts))
            yield study

    def add_rules(self, title: str) -> None:
        if rules := scores._rules_table(self.found):
            self.sections.append(Section("rules", title, {"": [rules]}))

    def add_submissions(self, title: str) -> None:
        tables = [scores.unscored_table(comparison) for comparison in self.found if comparison not in self.scored]
        if self.contents.checked:
            tables.append(scores.upload_table(self.contents))
        if tables:
            self.sections.append(Section("leaderboard", title, {"": tables}))

    def add_runs(self, title: str) -> None:
        parts: dict[str, list[Block]] = {
            "Learning curves": [*curves.learning_curves(self.contents)],
            "Lineage": ["Open a run for the commands that make it again.", lineages(self.ancestry)],
        }
        self.sections.append(Section("runs", title, parts))

    def write(self) -> None:
        files = write_report(self.out_dir, f"Results in {self.contents.root.name}", self.sections)
        tables, figures = (sum(name.endswith(suffix) for name in files) for suffix in (".tex", ".png"))
        log.info(f"Wrote {self.out_dir / PAGE}, with {tables} table(s) and {figures} figure(s) beside it.")
