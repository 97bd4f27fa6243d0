"""The simple ensemble: where the members disagree, the one that is surest of its answer wins.

    python ensemble.py --runs save/baseline-01 save/eda-01 --save-dir save/vote --eval-dir datasets/oodomain_val
    python ensemble.py --runs save/baseline-01 save/eda-01 --save-dir save/vote --sub-file vote.csv

Members may differ in their tokenizers, and each keeps the windows that it was trained with. Each one's logits are
saved with it, so a second ensemble runs no model.
"""

from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    args.add_members(parser)
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    examples = util.questions_to_answer(flags)

    members = rq.load_members(flags.runs, examples, util.evaluator(flags), flags.save_dir, own_windows=True)
    members = rq.distinct(members)
    util.publish(rq.vote(members), flags.save_dir, flags.sub_file, members, flags.eval_dir)


if __name__ == "__main__":
    util.run(main)
