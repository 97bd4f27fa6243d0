"""Write variants of each training question, or of its passage with the answer carried along.

    python aug.py --method eda --out-dir datasets/oodomain_train_eda
    python aug.py --method backtranslation --out-dir datasets/oodomain_train_bt
    python aug.py --method answer-swap --out-dir datasets/oodomain_train_swap
    python aug.py --method my_idea.py:augment --out-dir datasets/oodomain_train_mine

The files keep their names and the original questions, so --out-dir serves as train.py's --train-dir.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group()
    add(
        "--method",
        required=True,
        help="for questions: word2vec, wordnet, eda, backtranslation, or FILE.py:NAME, your own (text, rng) -> text; "
        "for passages: passage-synonyms, distractors or answer-swap",
    )
    add("--out-dir", type=args.path, required=True, help="where to write; it can serve as the next --train-dir")
    args.add_augmentation(parser)
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    settings = args.settings(flags, rq.AugmentSettings)
    files = rq.VariantFiles(flags.train_dir, flags.train_datasets, flags.out_dir, args.settings(flags, rq.ReadSettings))

    variants = {}
    if settings.varies_passages:
        # A distractor or a new answer comes from the same dataset, so the datasets are varied one at a time.
        for examples in files.datasets.values():
            variants.update(rq.passage_variants(examples, settings.method, settings.num_aug, settings.seed))
    else:
        # A reworded question keeps its original's passage and answers.
        originals = [example for examples in files.datasets.values() for example in examples]
        reworded = rq.make_variants([example.question for example in originals], settings)
        for example in originals:
            variants[example] = [replace(example, question=text) for text in reworded[example.question]]

    files.write(variants, settings, flags.num_samples)


if __name__ == "__main__":
    util.run(main)
