"""The weighted ensemble: decode a weighted mean of the members' start and end logits, or average their weights.

    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/mean --sub-file mean.csv
    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/mean --weights 1 3
    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/chosen --per-dataset
    python ensemble_weighted.py --runs save/eda-01 --save-dir save/soup --soup --with-parent

Without --weights, a member's weight is the rank of its dev F1: 3, 2 and 1 for three members. The members must share
their tokenizer and windows; ensemble.py combines those that do not.
"""

from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

import args
import util
from robustqa.data.records import Example
from robustqa.errors import UserError

if TYPE_CHECKING:
    from robustqa.inference.evaluate import Evaluator
    from robustqa.results.evaluations import Evaluation

Result = tuple["Evaluation", list[str]]  # with what to tell the user about it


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


def by_logits(flags: Namespace, examples: Sequence[Example], evaluator: "Evaluator") -> Result:
    from robustqa.inference import combine
    from robustqa.inference.members import load_members

    if weights := flags.weights:
        combine.shares_of(weights, len(flags.runs))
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
    return combine.average(members, weights), remarks


def per_dataset(flags: Namespace, examples: Sequence[Example], evaluator: "Evaluator") -> Result:
    from robustqa.inference.members import load_for, load_members
    from robustqa.inference.selection import select
    from robustqa.results.evaluations import split_of

    dev = dev_questions(flags, examples)
    selection = select(load_members(flags.runs, dev, evaluator, flags.save_dir))
    remarks = [
        f"{dataset}: "
        + " + ".join(f"{share:.2f} {name}" for name, share in zip(flags.runs, shares, strict=True) if share)
        for dataset, shares in selection.weights.items()
    ]
    asked, known = ({(item.key, item.question, item.context) for item in part} for part in (examples, dev))
    if asked <= known:
        remarks.append(
            f"These weights score {selection.tuned_f1:.2f} F1 on the dev set that chose them. Below, each question is "
            "answered with weights that were chosen without its passage."
        )
        return selection.held_out.applied_to(examples, evaluator.decoding), remarks

    selection.check(examples)
    if split_of(examples) == "validation" and asked & known:
        remarks.append(
            f"{len(asked & known):,} of these questions helped choose the weights, so the score is optimistic."
        )
    members = {}
    for number, name in enumerate(flags.runs):
        datasets = selection.datasets_of(number)
        if any(example.dataset in datasets for example in examples):
            members[number] = load_for(name, datasets, examples, evaluator, flags.save_dir)
    return selection.answer(examples, members), remarks


def soup(flags: Namespace, examples: Sequence[Example], evaluator: "Evaluator") -> Result:
    from robustqa.inference.combine import shares_of
    from robustqa.models.soup import make_soup, parent_of
    from robustqa.models.sources import find_model

    sources = [find_model(name) for name in flags.runs]
    if flags.with_parent:
        sources.append(parent_of(sources[0]))
    shares = shares_of(flags.weights or [1.0] * len(sources), len(sources))
    model = make_soup(sources, shares, flags.save_dir, evaluator.hardware)
    remarks = [f"Member {source.name}, weight {share:.2f}" for source, share in zip(sources, shares, strict=True)]
    return evaluator.evaluate(model, examples, flags.save_dir), [*remarks, f"The averaged model is {flags.save_dir}"]


def main() -> None:
    flags = args.ensemble_weighted(__doc__)
    examples = util.questions_to_answer(flags)
    combine = soup if flags.soup else per_dataset if flags.per_dataset else by_logits
    evaluation, remarks = combine(flags, examples, util.evaluator(flags))
    util.publish(evaluation, flags.save_dir, flags.sub_file, remarks)


if __name__ == "__main__":
    util.run(main)
