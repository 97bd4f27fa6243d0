"""Build the corpus for task-adaptive pretraining: passages, questions and answers, with variants.

    python aug_context.py --out-file datasets/tapt_corpus.txt
    python aug_context.py --out-file datasets/tapt_questions.txt --questions-only

It reads the original datasets, not aug.py's output. Each passage is taken once and cut into sentences, which EDA
varies. The questions are varied by --question-method. The result is tapt.py's --corpus.
"""

import args
import util


def main() -> None:
    flags = args.aug_context(__doc__)

    from robustqa import storage
    from robustqa.augment.corpus import by_passage, corpus_lines, sentences
    from robustqa.augment.methods import Settings, Variants, make_variants
    from robustqa.augment.questions import describe, refuse_overwriting, samples
    from robustqa.data.readers import find_dataset, read_datasets
    from robustqa.results.origins import remember_origin

    for_sentences = Settings(method="eda", num_aug=flags.num_aug, engine=flags.engine, seed=flags.seed)
    for_questions = args.settings(flags, Settings, method=flags.question_method)
    sources = [find_dataset(flags.train_dir, name) for name in flags.train_datasets]
    refuse_overwriting(sources, [flags.out_file], "--out-file")
    read = read_datasets(flags.train_dir, flags.train_datasets)
    examples = [example for example in read if example.variant_of is None]
    if len(examples) < len(read):
        util.log.warning(f"Left out {len(read) - len(examples):,} questions that are variants already.")
    flags.out_file.parent.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the work, not after

    groups = by_passage(examples)
    split = {passage: [] if flags.questions_only else sentences(passage) for passage in groups}
    of_questions = make_variants((example.question for example in examples), for_questions)
    of_sentences = make_variants((sentence for found in split.values() for sentence in found), for_sentences)

    # Questions and answers stay beside their passage, so that a held-out block is a fair mix of all three.
    items: list[tuple[str, Variants]] = []
    for passage, group in groups.items():
        items += [(sentence, of_sentences) for sentence in split[passage]]
        for example in group:
            items.append((example.question, of_questions))
            if not flags.questions_only:
                items += [(answer.text, {}) for answer in example.answers or ()]
    lines = corpus_lines(items)
    storage.write_text(flags.out_file, "".join(f"{line}\n" for line in lines))
    remember_origin(flags.out_file)

    for sample in samples(of_sentences or of_questions, flags.num_samples, flags.seed):
        util.log.info(sample)
    if of_sentences:
        util.log.info(describe(f"{len(groups):,} passages", list(of_sentences), of_sentences, "sentence"))
    util.log.info(describe("Questions", list(of_questions), of_questions, "question"))
    util.log.info(f"Wrote {len(lines):,} lines to {flags.out_file}")


if __name__ == "__main__":
    util.run(main)
