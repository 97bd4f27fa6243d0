"""Build the corpus for task-adaptive pretraining: passages, questions and answers, with variants.

    python aug_context.py --out-file datasets/tapt_corpus.txt
    python aug_context.py --out-file datasets/tapt_questions.txt --questions-only
    python aug_context.py --out-file datasets/tapt_leases.txt --corpus leases/      # a folder of text files

It reads the original datasets, not aug.py's output. Each passage is taken once and cut into sentences, which EDA
varies. The questions are varied by --question-method. The result is tapt.py's --corpus.
"""

from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group()
    add("--out-file", type=args.path, required=True, help="the corpus to write, an item a line")
    add("--questions-only", action="store_true", help="leave out the passages and the answers")
    add("--question-method", default="eda", help="how to vary the questions: any of aug.py's methods for them")
    add("--corpus", type=args.path, help="a text file or a folder of them; datasets then join only if you name them")
    args.add_augmentation(parser)
    flags = parser.parse_args()
    typed = parser.parse_args(namespace=Namespace(train_dir=None, train_datasets=None))
    if (flags.corpus or flags.documents) and not (typed.train_dir or typed.train_datasets):
        flags.corpus, flags.train_datasets = flags.corpus or flags.documents, []
    if flags.corpus and flags.questions_only:
        parser.error("--questions-only would leave out all the text files: leave it out, or name only datasets")
    return flags


def main() -> None:
    flags = parse_flags()
    for_sentences = rq.AugmentSettings(method="eda", num_aug=flags.num_aug, engine=flags.engine, seed=flags.seed)
    for_questions = args.settings(flags, rq.AugmentSettings, method=flags.question_method)
    reading = args.settings(flags, rq.ReadSettings)
    corpus = rq.CorpusFile(flags.train_dir, flags.train_datasets, flags.out_file, reading, flags.corpus)

    split = {passage: [] if flags.questions_only else rq.split_sentences(passage) for passage in corpus.by_passage}
    of_questions = rq.make_variants([example.question for example in corpus.originals], for_questions)
    of_sentences = rq.make_variants([sentence for found in split.values() for sentence in found], for_sentences)
    corpus.log_variants(of_sentences, of_questions, flags.num_samples, flags.seed)

    # Questions and answers stay beside their passage, so that a held-out block is a fair mix of all three.
    items = []
    for passage, group in corpus.by_passage.items():
        items += [(sentence, of_sentences) for sentence in split[passage]]
        for example in group:
            items.append((example.question, of_questions))
            if not flags.questions_only:
                items += [(answer.text, {}) for answer in example.answers or ()]  # an answer gets no variants
    corpus.write(items)


if __name__ == "__main__":
    util.run(main)
