"""Turn a save folder into a report: scores with intervals, figures, error analysis and each run's lineage.

    python report.py --save-dir save/cpu
    python report.py --save-dir save/cpu --baseline baseline --system eda-01

It writes SAVE_DIR/report/index.html, with every table beside it as Markdown, LaTeX and CSV, and every figure as PNG and
PDF. It runs no model, and runs that are unfinished or damaged are listed without stopping the rest.
"""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import args
import util

if TYPE_CHECKING:
    from robustqa.report.analysis import Analysis
    from robustqa.report.page import Section


def study(analysis: "Analysis", flags: Namespace, out_dir: Path) -> "Section":
    """Everything about one set of questions under one decoder."""
    from robustqa.report import answer_figures, diagnoses, entities, mistakes, score_figures, scores
    from robustqa.report.page import Block, Browser, Section

    several = len(analysis.systems) > 1
    results: list[Block] = [*analysis.remarks, scores.score_table(analysis)]
    results += [score_figures.gains(analysis)] if several else []
    results += [score_figures.by_dataset(analysis), *scores.detail_tables(analysis)]

    parts: dict[str, list[Block]] = {"Scores": results, "Settings": [*score_figures.against_settings(analysis)]}
    if analysis.comparison.questions.tagged:
        parts["Entities"] = [entities.kinds_table(analysis), *([entities.change_table(analysis)] if several else [])]
        return Section(analysis.comparison.slug, analysis.comparison.title, parts)

    errors: list[Block] = [answer_figures.kinds(analysis), scores.kinds_table(analysis)]
    if drawn := mistakes.sample(analysis, flags.num_errors, flags.seed):
        written = diagnoses.update_diagnoses(out_dir / diagnoses.FILE, drawn)
        errors.append(mistakes.sample_table(analysis, drawn, written))
        errors.append(
            f"To fill in the last column, write in {diagnoses.FILE} beside this page and run report.py again."
        )
    if analysis.subject is not analysis.baseline:
        errors.append(mistakes.change_table(analysis))

    parts |= {
        "Answer lengths": [answer_figures.lengths(analysis)],
        "Confidence": [answer_figures.confidence(analysis), scores.confidence_table(analysis)],
        "Errors": errors,
        "Every answer": [Browser(mistakes.browser_data(analysis))],
    }
    return Section(analysis.comparison.slug, analysis.comparison.title, parts)


def main() -> None:
    flags = args.report(__doc__)
    out_dir = flags.out_dir or flags.save_dir / "report"

    from robustqa.report import curves, folders, lineage, page, scores, systems
    from robustqa.report._rules import rules_table
    from robustqa.report.analysis import analyse
    from robustqa.report.entities import analyse_tagging

    contents = folders.read_save_dir(flags.save_dir)
    ancestry = lineage.Ancestry(contents)
    found = systems.comparisons(ancestry)
    scored = [comparison for comparison in found if comparison.questions.labelled]
    for flag, name in args.given(flags, "baseline", "system").items():
        systems.check_name(scored, name, f"--{flag}")

    sections = []
    for problem in contents.problems:
        util.log.warning(f"{problem.place}: {problem.state}. {problem.detail}")
    if contents.problems:
        sections.append(page.Section("problems", "Needs attention", {"": [scores.problem_table(contents)]}))
    for comparison in scored:
        if comparison.questions.tagged:
            analysis = analyse_tagging(comparison, found, flags.baseline)
        else:
            analysis = analyse(comparison, found, flags.baseline, flags.system)
        util.log.info(f"{comparison.title}: {len(analysis.systems)} system(s), against {analysis.baseline.row.label}")
        sections.append(study(analysis, flags, out_dir))
    if not scored:
        util.log.warning("Nothing has been evaluated on labelled questions, so the report has no scores.")

    submissions: list[page.Block] = [scores.unscored_table(other) for other in found if other not in scored]
    submissions += [scores.upload_table(contents)] if contents.checked else []
    if rules := rules_table(found):
        sections.append(page.Section("rules", "The course's rules", {"": [rules]}))
    if submissions:
        sections.append(page.Section("leaderboard", "For the leaderboard", {"": submissions}))
    about_runs: dict[str, list[page.Block]] = {
        "Learning curves": [*curves.learning_curves(contents)],
        "Lineage": ["Open a run for the commands that make it again.", lineage.lineages(ancestry)],
    }
    sections.append(page.Section("runs", "Runs", about_runs))

    files = page.write_report(out_dir, f"Report on {contents.root.name}", sections)
    tables, figures = (sum(name.endswith(suffix) for name in files) for suffix in (".tex", ".png"))
    util.log.info(f"Wrote {out_dir / page.PAGE}, with {tables} table(s) and {figures} figure(s) beside it.")


if __name__ == "__main__":
    util.run(main)
