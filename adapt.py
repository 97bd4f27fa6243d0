"""Test-time adaptation: the model learns from the unlabelled questions while it answers them.

    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --eval-dir datasets/oodomain_val
    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --sub-file pcl.csv --loss code

The source model is never changed, and labels serve only to score. --save-dir can then be one of an ensemble's --runs.
"""

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.adapt(__doc__)

    data, evaluator = util.data_to_answer(flags), util.evaluator(flags)
    source, options = rq.find_model(flags.model), args.given(flags, *args.ADAPTATION_OPTIONS)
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
