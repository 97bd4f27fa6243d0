"""Turn a save folder into the results page: scores with intervals, figures, error analysis and each run's lineage.

    python report.py --save-dir save/cpu
    python report.py --save-dir save/cpu --baseline baseline --system eda-01

It writes SAVE_DIR/report/index.html, with every table beside it as Markdown, LaTeX and CSV, and every figure as PNG and
PDF. It runs no model, and runs that are unfinished or damaged are listed without stopping the rest.
"""

from argparse import Namespace

import args
import robustqa as rq
import util


def parse_flags() -> Namespace:
    parser = args.Parser(__doc__)
    add = parser.group()
    add("--save-dir", type=args.path, default="save/", help="the folder of runs and evaluations, at any depth")
    add("--out-dir", type=args.path, help="where to write (default: SAVE_DIR/report)")
    add("--baseline", metavar="NAME", help="a row or run (default: the table's own, else `baseline`, else the oldest)")
    add("--replaced", action="store_true", help="also show the runs that a pipeline or a sweep has replaced")
    args.add_overwrite(parser)
    add = parser.group("error analysis")
    add("--system", metavar="NAME", help="the row or run to study (default: the first table's best but the baseline)")
    add("--num-errors", type=args.count, default=10, help="errors in the sample")
    add("--seed", type=args.seed, default=42, help="the same seed gives the same sample")
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    out_dir = flags.out_dir or flags.save_dir / "report"
    page = rq.ResultsPage(flags.save_dir, out_dir, flags.baseline, flags.system, flags.replaced)

    page.add_summary()  # the best system, and the one that made the file to hand in
    page.add_problems("Needs attention")
    page.add_scores()  # a section for each pipeline or sweep, set of labelled questions and decoder
    page.add_analysis(flags.num_errors, flags.seed)  # one system's answer lengths, confidence and errors
    page.add_rules("The course's rules")
    page.add_submissions(
        "Test: for the leaderboard" if page.catalogue.for_course else "Test: answers and checked files"
    )
    page.add_curves("Learning curves")
    page.add_lineage("Lineage")
    page.write()


if __name__ == "__main__":
    util.run(main)
