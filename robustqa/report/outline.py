"""The results page as report.py puts it together: each method adds one part, unless there is nothing to show."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from robustqa import outputs
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.results import Result
from robustqa.errors import UserError
from robustqa.report import answer_figures, curves, diagnoses, entities, mistakes, score_figures, scores
from robustqa.report.analysis import Analysis, analyse
from robustqa.report.lineage import lineages
from robustqa.report.page import PAGE, WRITER, Block, Browser, Section, write_report
from robustqa.report.summary import Line, summary
from robustqa.report.systems import Row, check_name, comparisons, rows_named
from robustqa.report.tables import Table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Mark:
    """The word that stands beside the system which made the file to hand in."""

    word: str = ""
    maker: Result | None = None

    def put_on(self, table: Table, rows: Sequence[Row]) -> Table:
        tags = dict(table.tags)
        for at, row in enumerate(rows):
            if self.maker and any(trial.result.same_system(self.maker) for trial in row.trials):
                tags[at] = [*tags.get(at, ()), self.word]
        return replace(table, tags=tags)


class Study:
    """The section about one set of questions under one decoder."""

    def __init__(self, analysis: Analysis, out_dir: Path, mark: _Mark, is_main: bool) -> None:
        self.analysis, self.out_dir, self.mark = analysis, out_dir, mark
        self.is_main = is_main  # whether it is the page's first, or the first with the system that was asked for
        self.has_answers = not analysis.comparison.questions.tagged
        self.parts: dict[str, list[Block]] = {}
        self.closer_look: dict[str, list[Block]] = {}  # these parts follow the scores of all the studies

    def add_scores(self, heading: str) -> None:
        overall = self.mark.put_on(scores.score_table(self.analysis), self.analysis.comparison.rows)
        blocks = self.parts[heading] = [*self.analysis.remarks, overall]
        if any(map(self.analysis.has_gain, self.analysis.systems)):
            blocks.append(score_figures.gains(self.analysis))
        if self.has_answers and (abstaining := scores.abstention_table(self.analysis)):
            blocks.append(abstaining)

    def add_details(self, heading: str) -> None:
        self.parts[heading] = [*scores.detail_tables(self.analysis)]
        if self.is_main:
            self.parts[heading].append(score_figures.by_dataset(self.analysis))

    def add_settings(self, heading: str) -> None:
        self.parts[heading] = [*score_figures.against_settings(self.analysis)]

    def add_entities(self, heading: str) -> None:
        self.closer_look[heading] = [entities.kinds_table(self.analysis)]
        if len(self.analysis.systems) > 1:
            self.closer_look[heading].append(entities.change_table(self.analysis))

    def add_lengths(self, heading: str) -> None:
        self.closer_look[heading] = [answer_figures.lengths(self.analysis)]

    def add_confidence(self, heading: str) -> None:
        self.closer_look[heading] = [answer_figures.confidence(self.analysis), scores.confidence_table(self.analysis)]

    def add_errors(self, heading: str, count: int, seed: int) -> None:
        analysis, file = self.analysis, diagnoses.FILE
        blocks = self.closer_look[heading] = [answer_figures.kinds(analysis), scores.kinds_table(analysis)]
        if drawn := mistakes.sample(analysis, count, seed):
            written, unread = diagnoses.update_diagnoses(self.out_dir / file, drawn)
            blocks += [mistakes.sample_table(analysis, drawn, written), *unread]
            blocks.append(f"To fill in the last column, write in {file} beside this page and run report.py again.")
        if analysis.subject is not analysis.baseline:
            blocks.append(mistakes.change_table(analysis))

    def add_every_answer(self, heading: str) -> None:
        self.closer_look[heading] = [Browser(mistakes.browser_data(self.analysis))]


class ResultsPage:
    """The page about a save folder. `baseline` and `system` name the row to measure from and the row to study.

    What a pipeline or a sweep has `replaced` is left out, unless that is true.
    """

    def __init__(
        self,
        save_dir: str | Path,
        out_dir: str | Path,
        baseline: str | None = None,
        system: str | None = None,
        replaced: bool = False,
    ) -> None:
        self.out_dir, self.baseline, self.system, self.replaced = Path(out_dir), baseline, system, replaced
        self.catalogue = catalogue = Catalogue(save_dir)
        if not (catalogue.entries or catalogue.results or catalogue.problems or catalogue.sweeps):
            raise UserError(f"{save_dir} holds no run and no evaluation. Train or evaluate first, or check --save-dir.")
        outputs.check([self.out_dir / PAGE], WRITER)
        self.found = comparisons(catalogue, replaced)
        self.scored = [comparison for comparison in self.found if comparison.questions.labelled]
        self.for_course, file = catalogue.for_course, catalogue.handed_in
        self.mark = _Mark("upload" if self.for_course else "checked", file.maker if file else None)
        self.summary: list[Line] = []
        self.sections: list[Section] = []
        for flag, name in (("--baseline", baseline), ("--system", system)):
            if name is not None:
                check_name(self.scored, name, flag)

    @cached_property
    def analyses(self) -> list[Analysis]:
        return [analyse(comparison, self.found, self.baseline, self.system) for comparison in self.scored]

    def add_summary(self) -> None:
        self.summary = list(summary(self.catalogue, self.found, self.analyses))
        count = sum(entry.replaced for entry in self.catalogue.entries)
        if count and not self.replaced:
            self.summary.append(("", f"{count} replaced run(s) or system(s) are left out. --replaced shows them."))

    def add_problems(self, title: str) -> None:
        problems = scores.problem_table(self.catalogue)
        for place, state, detail in problems.rows:
            log.warning(f"{place}: {state}. {detail}")
        if problems.rows:
            self.sections.append(Section("problems", title, {"": [problems]}))

    def add_studies(self) -> Iterator[Study]:
        """An empty section for each set of labelled questions and each decoder, for the caller to fill."""
        if not self.scored:
            log.warning("Nothing has been evaluated on labelled questions, so the results page has no scores.")
        named = [each for each in self.analyses if self.system and rows_named(each.comparison.rows, self.system)]
        closer_looks = []
        for analysis in self.analyses:
            comparison = analysis.comparison
            log.info(f"{comparison.title}: {len(analysis.systems)} system(s), against {analysis.baseline.row.label}")
            study = Study(analysis, self.out_dir, self.mark, analysis is (named or self.analyses)[0])
            self.sections.append(Section(comparison.slug, comparison.title, study.parts))
            yield study
            if study.closer_look:
                title = f"A closer look at {analysis.subject.row.label}, on {comparison.split}"
                closer_looks.append(Section(f"{comparison.slug}-analysis", title, study.closer_look))
        self.sections += closer_looks

    def add_rules(self, title: str) -> None:
        if rules := scores.rules_table(self.found):
            self.sections.append(Section("rules", title, {"": [rules]}))

    def add_submissions(self, title: str) -> None:
        unscored = (comparison for comparison in self.found if comparison not in self.scored)
        tables = [self.mark.put_on(scores.unscored_table(each, self.found), each.rows) for each in unscored]
        if self.catalogue.checked:
            tables.append(scores.upload_table(self.catalogue, self.found))
        if tables:
            self.sections.append(Section("answers", title, {"": tables}))

    def add_runs(self, title: str) -> None:
        how = (
            "Open a run for the commands that made it. A path outside the save folder is cut to its last name, so to "
            "run them in an empty folder, put those files there. A run's manifest.json has the whole paths."
        )
        parts: dict[str, list[Block]] = {
            "Learning curves": [*curves.learning_curves(self.catalogue, self.found, self.replaced)],
            "Lineage": [how, lineages(self.catalogue, self.replaced)],
        }
        self.sections.append(Section("runs", title, parts))

    def write(self) -> None:
        files = write_report(self.out_dir, f"Results in {self.catalogue.root.name}", self.sections, self.summary)
        tables, figures = (sum(name.endswith(suffix) for name in files) for suffix in (".tex", ".png"))
        log.info(f"Wrote {self.out_dir / PAGE}, with {tables} table(s) and {figures} figure(s) beside it.")
