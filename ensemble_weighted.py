"""The weighted ensemble: decode a weighted mean of the members' start and end logits.

    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/mean --sub-file mean.csv
    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/mean --weights 1 3

Without --weights, a member's weight is the rank of its dev F1: 3, 2 and 1 for three members. The members must share
their tokenizer and windows; ensemble.py combines those that do not.
"""

from argparse import Namespace
from collections.abc import Sequence

import args
import util
from robustqa.data.records import Example
from robustqa.errors import UserError


def dev_questions(flags: Namespace, examples: Sequence[Example]) -> Sequence[Example]:
    from robustqa.data.readers import read_datasets
    from robustqa.inference.members import questions_all_answered
    from robustqa.results.evaluations import split_of

    if not flags.val_dir and not flags.val_datasets and split_of(examples) == "validation":
        return examples
    folder = flags.val_dir or flags.eval_dir.parent / "oodomain_val"
    if flags.val_dir or folder.is_dir():
        dev = read_datasets(folder, flags.val_datasets or flags.eval_datasets, unique_ids=True, language=flags.language)
    else:
        dev = questions_all_answered(flags.runs)
    if split_of(dev) != "validation":
        raise UserError("There is no labelled dev set to rank the members on. Set --val-dir, or give --weights.")
    return dev


def main() -> None:
    flags = args.ensemble_weighted(__doc__)
    examples = util.questions_to_answer(flags)

    from robustqa.inference import combine
    from robustqa.inference.members import load_members

    evaluator = util.evaluator(flags)
    if weights := flags.weights:
        combine.check_weights(weights, len(flags.runs))
    else:
        dev = dev_questions(flags, examples)
        on_dev = load_members(flags.runs, dev, evaluator, flags.save_dir)
        combine.aligned_logits(on_dev)  # refuse now, and not after the test set has been answered
        weights = combine.rank_weights([member.f1 for member in on_dev])

    reuse = not flags.weights and dev is examples
    members = on_dev if reuse else load_members(flags.runs, examples, evaluator, flags.save_dir)
    remarks = [f"{member}, weight {weight / sum(weights):.2f}" for member, weight in zip(members, weights, strict=True)]
    if not flags.weights:
        remarks.append("The weights were chosen on dev, so a score on the same questions is a little optimistic.")
    util.publish(combine.average(members, weights), flags.save_dir, flags.sub_file, remarks)


if __name__ == "__main__":
    util.run(main)
