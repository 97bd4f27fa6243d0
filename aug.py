"""Write variants of each training question, or of its passage with the answer carried along.

    python aug.py --method eda --out-dir datasets/oodomain_train_eda
    python aug.py --method backtranslation --out-dir datasets/oodomain_train_bt
    python aug.py --method answer-swap --out-dir datasets/oodomain_train_swap
    python aug.py --method my_idea.py:augment --out-dir datasets/oodomain_train_mine

The files keep their names and the original questions, so --out-dir serves as train.py's --train-dir.
"""

from dataclasses import asdict, replace

import args
import util
from robustqa.data.records import Example


def main() -> None:
    flags = args.aug(__doc__)

    from robustqa import storage
    from robustqa.augment.methods import PASSAGE_METHODS, Settings, make_variants
    from robustqa.augment.passages import passage_variants
    from robustqa.augment.questions import add_variants, describe, passage_samples, refuse_overwriting, samples
    from robustqa.data.readers import find_dataset, read_datasets
    from robustqa.data.writer import write_squad
    from robustqa.results.origins import remember_origin

    settings = args.settings(flags, Settings)
    names = {find_dataset(flags.train_dir, name): name for name in flags.train_datasets}
    refuse_overwriting(names, [flags.out_dir / source.name for source in names], "--out-dir")
    datasets = {source: read_datasets(flags.train_dir, [name]) for source, name in names.items()}
    flags.out_dir.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the work, not after

    variants: dict[Example, list[Example]] = {}
    if settings.method in PASSAGE_METHODS:
        unit = "passage"
        for examples in datasets.values():
            variants |= passage_variants(examples, settings.method, settings.num_aug, settings.seed)
        shown = passage_samples(variants, flags.num_samples, flags.seed)
    else:
        unit, everything = "question", [example for examples in datasets.values() for example in examples]
        texts = make_variants((example.question for example in everything), settings)
        variants = {item: [replace(item, question=text) for text in texts[item.question]] for item in everything}
        shown = samples(texts, flags.num_samples, flags.seed)

    for sample in shown:
        util.log.info(sample)
    for source, examples in datasets.items():
        about = {"augmentation": asdict(settings), "source": source.name, "source_digest": storage.file_digest(source)}
        write_squad(flags.out_dir / source.name, add_variants(examples, variants), about)
        remember_origin(flags.out_dir / source.name)
        util.log.info(describe(source.name, examples, variants, unit))
    if not any(variants.values()):
        util.log.warning(f"{flags.method} changed no {unit}, so the files hold only the originals.")
    util.log.info(f"Wrote {flags.out_dir}")


if __name__ == "__main__":
    util.run(main)
