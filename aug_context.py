"""Build the corpus for task-adaptive pretraining: passages, questions and answers, with variants.

    python aug_context.py --out-file datasets/tapt_corpus.txt
    python aug_context.py --out-file datasets/tapt_questions.txt --questions-only

It reads the original datasets, not aug.py's output. Each passage is taken once and cut into sentences, which EDA
varies. The questions are varied by --question-method. The result is tapt.py's --corpus.
"""

import args
import util
from robustqa.augment._files import log_variants, read_for_corpus, write_corpus
from robustqa.augment.corpus import by_passage, sentences
from robustqa.augment.methods import Settings, make_variants


def main() -> None:
    flags = args.aug_context(__doc__)
    for_sentences = Settings(method="eda", num_aug=flags.num_aug, engine=flags.engine, seed=flags.seed)
    for_questions = args.settings(flags, Settings, method=flags.question_method)
    examples = read_for_corpus(flags.train_dir, flags.train_datasets, flags.out_file)

    groups = by_passage(examples)
    split = {passage: [] if flags.questions_only else sentences(passage) for passage in groups}
    of_questions = make_variants([example.question for example in examples], for_questions)
    of_sentences = make_variants([sentence for found in split.values() for sentence in found], for_sentences)
    if of_sentences:
        log_variants(f"{len(groups):,} passages", "sentence", of_sentences, flags.num_samples, flags.seed)
    log_variants("Questions", "question", of_questions, 0 if of_sentences else flags.num_samples, flags.seed)

    # Questions and answers stay beside their passage, so that a held-out block is a fair mix of all three.
    items = []
    for passage, group in groups.items():
        items += [(sentence, of_sentences) for sentence in split[passage]]
        for example in group:
            items.append((example.question, of_questions))
            if not flags.questions_only:
                items += [(answer.text, {}) for answer in example.answers or ()]  # an answer gets no variants
    write_corpus(flags.out_file, items)


if __name__ == "__main__":
    util.run(main)
