"""Task-adaptive pretraining: go on with masked language modelling, on text from the target domains.

    python tapt.py --corpus datasets/tapt_corpus.txt --run-name tapt                             # variant 2
    python tapt.py --corpus datasets/tapt_corpus.txt --run-name tapt --model save/baseline-01    # variant 1

Variant 2 starts from a pretrained encoder, and train.py gives the result a fresh QA head. Variant 1 starts from a
trained QA model, and puts its head back afterwards. Either run serves as train.py's --model.
"""

import args
import util


def main() -> None:
    flags = args.tapt(__doc__)

    from robustqa.models.loading import check_length, load_model
    from robustqa.models.sources import find_model
    from robustqa.training import loop
    from robustqa.training.mlm import borrow_mlm_head, checkpoint_writer, make_corpus, mlm_task, read_corpus
    from robustqa.training.recipe import Recipe
    from robustqa.training.task import TrainSettings

    lines, parent = read_corpus(flags.corpus), find_model(flags.model)
    hardware, settings = util.hardware(flags), args.settings(flags, TrainSettings)
    loaded = load_model(parent, head="mlm", seed=flags.seed)
    check_length(loaded, flags.max_length)
    corpus = make_corpus(lines, loaded.tokenizer, flags.max_length, flags.mask_rate, flags.seed)

    # A QA model has lost its MLM head, and a random one would spend the first steps wrecking the encoder.
    donor = borrow_mlm_head(loaded, parent, flags.mlm_head_from) if loaded.fresh else None
    model = hardware.prepare(loaded.model)

    variant = 1 if parent.has_qa_head else 2
    keep = checkpoint_writer(loaded, qa_head_from=parent if variant == 1 else None)
    task = mlm_task(corpus, hardware, flags.seed, keep)
    recipe = Recipe("tapt", parent, loaded, task, {"corpus": lines}, {"mlm_head": donor})

    method = args.given(flags, "mask_rate", "max_length")
    details = {"variant": variant, "windows": parent.manifest.get("windows", {})}
    with recipe.open_run(flags.save_dir, flags.run_name, settings, method, hardware, [flags.corpus], **details) as run:
        util.log_to(run.folder / "log_train.txt")
        util.log.info(f"Run {run.folder}: variant {variant}, from {parent.name}")
        before = -task.validate(model).score
        util.log.info(f"Held-out MLM loss before: {before:.3f}")
        progress = loop.train(model, task, settings, run, hardware, flags.save_seconds, {"loss_before": before})
        util.log.info(f"Held-out MLM loss after: {-(progress.best_score or 0):.3f}")


if __name__ == "__main__":
    util.run(main)
