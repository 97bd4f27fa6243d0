"""Test-time adaptation: the model learns from the unlabelled questions while it answers them.

    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --eval-dir datasets/oodomain_val
    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --sub-file pcl.csv --loss code

The source model is never changed, and labels serve only to score. --save-dir can then be one of an ensemble's --runs.
"""

import args
import util


def main() -> None:
    flags = args.adapt(__doc__)

    from robustqa.models.sources import find_model
    from robustqa.tta.adaptation import Adaptation, stream_settings

    data, evaluator = util.data_to_answer(flags), util.evaluator(flags)
    settings = stream_settings(evaluator, vars(flags), args.given(flags, *args.ADAPTATION_OPTIONS))
    source = find_model(flags.model)
    adaptation = Adaptation(evaluator, source, data, settings, flags.fisher_data)
    util.log_to(flags.save_dir / f"log_{adaptation.split}.txt")

    # Where there are labels, the source model is scored first, for comparison.
    before = None
    if adaptation.split == "validation" and settings.method != "none":
        before = evaluator.evaluate(source, data, flags.save_dir / "source")
    after = adaptation.run(flags.save_dir, flags.save_seconds)

    scores = {"Before": before.scores.overall, "After": after.scores.overall} if before else {}
    remarks = [f"{when} adaptation: F1 {score.f1:.2f}, EM {score.em:.2f}" for when, score in scores.items()]
    util.publish(after, flags.save_dir, flags.sub_file, remarks)


if __name__ == "__main__":
    util.run(main)
