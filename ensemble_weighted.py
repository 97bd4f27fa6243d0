"""The weighted ensemble: decode a weighted mean of the members' start and end logits, or average their weights.

    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/mean --sub-file mean.csv
    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/mean --weights 1 3
    python ensemble_weighted.py --runs save/baseline-01 save/eda-01 --save-dir save/chosen --per-dataset
    python ensemble_weighted.py --runs save/eda-01 --save-dir save/soup --soup --with-parent

Without --weights, a member's weight is the rank of its dev F1: 3, 2 and 1 for three members. The members must share
their tokenizer and windows; ensemble.py combines those that do not.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    args.add_members(parser)
    add = parser.group("weights")
    add("--weights", type=args.amount, nargs="+", help="one for each run (default: the rank of its dev F1)")
    add(
        "--val-dir",
        type=args.path,
        help="the dev set (default: --eval-dir if it has labels, or the oodomain_val beside it)",
    )
    add("--val-datasets", type=args.names, help="files in it (default: --eval-datasets)")
    add(
        "--per-dataset", action="store_true", help="choose the members for each dataset, and cross-validate that on dev"
    )
    add = parser.group("weight averaging")
    add("--soup", action="store_true", help="average the models' weights, equally by default; SAVE_DIR becomes a run")
    add("--with-parent", action="store_true", help="add the model that the first run was trained from, as the last")
    flags = parser.parse_args()
    if flags.per_dataset and (flags.weights or flags.soup):
        parser.error("--per-dataset chooses its own weights, for logits: leave out --weights and --soup")
    if flags.with_parent and not flags.soup:
        parser.error("--with-parent needs --soup")
    return flags


def dev_questions(flags: Namespace, examples: list[rq.Example]) -> list[rq.Example]:
    """--val-dir, or else the questions to answer if they have labels, or else the oodomain_val beside them."""
    if not flags.val_dir and not flags.val_datasets and any(example.answers is not None for example in examples):
        return examples
    beside = flags.eval_dir.parent / "oodomain_val"
    folder = flags.val_dir or (beside if beside.is_dir() else None)
    datasets, reading = flags.val_datasets or flags.eval_datasets, args.settings(flags, rq.ReadSettings)
    return rq.read_dev_questions(flags.runs, folder, datasets, settings=reading)


def by_logits(flags: Namespace, examples: list[rq.Example]) -> None:
    evaluator, names, weights, dev = util.evaluator(flags), flags.runs, flags.weights, None
    if not weights:
        dev = dev_questions(flags, examples)
        evaluator = evaluator.for_questions(dev)  # so that the test set is answered under dev's rule
        members = rq.distinct(rq.load_members(names, dev, evaluator, flags.save_dir))
        names, weights = [member.name for member in members], rq.rank_weights(rq.comparable_f1s(members))
    shares = rq.shares_of(weights, len(names))
    if dev is not examples:
        if dev:  # members that do not fit together are refused here, before they answer the test set
            rq.average_logits(members, weights)
        members = rq.load_members(names, examples, evaluator, flags.save_dir)

    remarks = [f"{member}, weight {share:.2f}" for member, share in zip(members, shares, strict=True)]
    if dev:
        remarks.append("The weights were chosen on dev, so a score on the same questions is a little optimistic.")
    util.publish(rq.average_logits(members, weights), flags.save_dir, flags.sub_file, remarks, flags.eval_dir)


def per_dataset(flags: Namespace, examples: list[rq.Example]) -> None:
    dev = dev_questions(flags, examples)
    evaluator = util.evaluator(flags).for_questions(dev)
    members = rq.distinct(rq.load_members(flags.runs, dev, evaluator, flags.save_dir))
    selection = rq.choose_per_dataset(members)
    remarks = []
    for dataset, shares in selection.weights.items():
        team = [f"{share:.2f} {member.name}" for member, share in zip(members, shares, strict=True) if share]
        remarks.append(f"{dataset}: {' + '.join(team)}")

    asked, known = ({(item.key, item.question, item.context) for item in part} for part in (examples, dev))
    if asked <= known:
        result = selection.held_out.applied_to(examples, selection.held_out.decoding)
        remarks.append(
            f"These weights score {selection.tuned_f1:.2f} F1 on the dev set that chose them. Below, each question is "
            "answered with weights that were chosen without its passage."
        )
    else:
        result = selection.evaluate(examples, evaluator, flags.save_dir)
    util.publish(result, flags.save_dir, flags.sub_file, remarks, flags.eval_dir)


def soup(flags: Namespace, examples: list[rq.Example]) -> None:
    evaluator, sources = util.evaluator(flags), [rq.find_model(name) for name in flags.runs]
    if flags.with_parent:
        sources.append(rq.parent_of(sources[0]))
    digests = [source.digest for source in sources]
    equal = [float(digest not in digests[:at]) for at, digest in enumerate(digests)]  # identical weights count once
    shares = rq.shares_of(flags.weights or equal, len(sources))
    model = rq.make_soup(sources, shares, flags.save_dir, evaluator.hardware)

    remarks = [f"Member {source.name}, weight {share:.2f}" for source, share in zip(sources, shares, strict=True)]
    remarks.append(f"The averaged model is {flags.save_dir}")
    result = evaluator.evaluate(model, examples, flags.save_dir)
    util.publish(result, flags.save_dir, flags.sub_file, remarks, flags.eval_dir)


def main() -> None:
    flags = parse_flags()
    examples = util.questions_to_answer(flags)
    if flags.soup:
        soup(flags, examples)
    elif flags.per_dataset:
        per_dataset(flags, examples)
    else:
        by_logits(flags, examples)


if __name__ == "__main__":
    util.run(main)
