"""Test-time adaptation: the model learns from the unlabelled questions while it answers them.

    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --eval-dir datasets/oodomain_val
    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --sub-file pcl.csv --loss code

The source model is never changed, and labels serve only to score. --save-dir can then be one of an ensemble's --runs.
"""

from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util

METHOD_OPTIONS = ("dropout", "noise", "loss", "threshold", "beta", "memory", "gamma", "alpha")


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group()
    add("--method", default=rq.StreamSettings.method, help="none, pcl, tent, eata, oil, or FILE.py:NAME for your own")
    add("--model", required=True, help="a hub name, model folder or run; it is never written to")
    add("--save-dir", type=args.path, required=True, help="where to write")
    args.add_task(add)
    add = parser.group("the stream")
    add("--lr", type=args.amount, help=f"Adam's learning rate (default: {rq.StreamSettings.lr}; for ner, 5e-5)")
    add(
        "--batch-size",
        type=args.positive,
        help=f"samples in a batch (default: {rq.StreamSettings.batch_size}; for ner, 16)",
    )
    add("--parameters", choices=["layernorm", "all"], default=rq.StreamSettings.parameters, help="which ones adapt")
    add("--steps", type=args.positive, default=rq.StreamSettings.steps, help="updates on each batch")
    add("--predict-after", action="store_true", help="answer after a batch's update, not from the pass before it")
    add("--online", action="store_true", help="carry the weights from one dataset to the next")
    add("--no-guard", dest="guard", action="store_false", default=None, help="go on adapting after a collapse")
    add("--seed", type=args.seed, default=rq.StreamSettings.seed, help="for the stream's order and the noise")
    args.add_save_seconds(add)
    add = parser.group("the methods")
    add("--loss", choices=["paper", "code"], help="pcl: the paper's KL (default), or the CE of its authors' code")
    add(
        "--dropout",
        type=args.share,
        help="pcl: on the features (default: 0.3; ner: 0.1); tent, eata: in the model (default: 0)",
    )
    add("--noise", type=args.amount, help="pcl: the standard deviation of the noise on the features (default: 1)")
    add("--threshold", type=args.amount, help="eata: keep samples with an entropy below this (default: ln(1000)/2 - 1)")
    add(
        "--beta",
        type=args.amount,
        help="eata: the Fisher term's weight (default: 5e-4); "
        "oil: the further below 1, the more its answers lean away from the teacher's (default: 1)",
    )
    add("--fisher-data", type=args.path, help="eata: a source-domain file for that term (default: the stream's start)")
    add(
        "--fisher-batches",
        type=args.positive,
        default=rq.StreamSettings.fisher_batches,
        help="eata: batches to estimate it on",
    )
    add("--memory", type=args.positive, help="oil: batches to replay (default: 5; for ner, 16)")
    add("--gamma", type=args.amount, help="oil: keep samples with a loss below this (default: 0.5)")
    add("--alpha", type=args.share, help="oil: the share of itself that the teacher keeps at each step (default: 0.99)")
    args.add_evaluation(parser)
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()

    data, evaluator = util.data_to_answer(flags), util.evaluator(flags)
    source, options = rq.find_model(flags.model), args.given(flags, *METHOD_OPTIONS)
    adaptation = rq.Adaptation(evaluator, source, data, vars(flags), options, flags.fisher_data)
    util.log_to(flags.save_dir / f"log_{adaptation.split}.txt")

    # Where there are labels, the source model is scored first, for comparison.
    before = None
    if adaptation.split == "validation" and flags.method != "none":
        before = evaluator.evaluate(source, data, flags.save_dir / "source")
    after = adaptation.run(flags.save_dir, flags.save_seconds)

    scores = {"Before": before.scores.overall, "After": after.scores.overall} if before else {}
    remarks = [f"{when} adaptation: F1 {score.f1:.2f}, EM {score.em:.2f}" for when, score in scores.items()]
    util.publish(after, flags.save_dir, flags.sub_file, remarks, flags.eval_dir, before)


if __name__ == "__main__":
    util.run(main)
