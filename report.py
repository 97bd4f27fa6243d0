"""Turn a save folder into the results page: scores with intervals, figures, error analysis and each run's lineage.

    python report.py --save-dir save/cpu
    python report.py --save-dir save/cpu --baseline baseline --system eda-01

It writes SAVE_DIR/report/index.html, with every table beside it as Markdown, LaTeX and CSV, and every figure as PNG and
PDF. It runs no model, and runs that are unfinished or damaged are listed without stopping the rest.
"""

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.report(__doc__)
    page = rq.ResultsPage(flags.save_dir, flags.out_dir or flags.save_dir / "report", flags.baseline, flags.system)

    page.add_summary()  # the best system, and the one that made the file to hand in
    page.add_problems("Needs attention")
    for study in page.add_studies():  # one for each set of labelled questions and each decoder
        study.add_scores("Scores")
        study.add_settings("Settings")
        if study.has_answers:
            study.add_lengths("Answer lengths")
            study.add_confidence("Confidence")
            study.add_errors("Errors", flags.num_errors, flags.seed)
            study.add_every_answer("Every answer")
        else:
            study.add_entities("Entities")
    page.add_rules("The course's rules")
    page.add_submissions("Test: for the leaderboard" if page.for_course else "Test: answers and checked files")
    page.add_runs("Runs")
    page.write()


if __name__ == "__main__":
    util.run(main)
