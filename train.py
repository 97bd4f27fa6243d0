"""Train a question-answering model, evaluate one, or both. A drop-in for the course's train.py.

    python train.py --do-train --run-name baseline
    python train.py --do-train --run-name eda --model save/baseline-01 --one-variant \\
        --train-dir datasets/oodomain_train_eda --train-datasets race,relation_extraction,duorc \\
        --val-dir datasets/oodomain_val
    python train.py --do-eval --save-dir save/eda-01 --eval-dir datasets/oodomain_val --sub-file eda.csv

After an interruption, the same command goes on where it stopped.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import args
import util
from robustqa.data.records import Example


def train(flags: Namespace, to_answer: Sequence[Example]) -> None:
    from robustqa.data.readers import find_dataset, read_datasets
    from robustqa.inference.evaluate import window_settings
    from robustqa.models.loading import check_length, load_model
    from robustqa.models.sources import find_model
    from robustqa.models.surgery import reinitialise
    from robustqa.plugins import plugin_digest
    from robustqa.training import leakage, loop, qa, sampling
    from robustqa.training.start import data_digest, open_run
    from robustqa.training.task import TrainSettings

    parent = find_model(flags.model or args.BASE_MODEL)
    examples = read_datasets(flags.train_dir, flags.train_datasets)
    dev = read_datasets(flags.val_dir, flags.val_datasets or flags.train_datasets, unique_ids=True)
    qa.check_labelled(dev, flags.val_dir)
    warnings = leakage.overlaps(examples, {flags.val_dir: dev}, flags.eval_dir, flags.eval_datasets)
    examples = qa.trainable(examples, flags.train_dir)

    evaluator, settings = util.evaluator(flags), args.settings(flags, TrainSettings)
    evaluator.hardware.check_can_learn()
    windows = window_settings(parent, evaluator.window_changes)
    loaded = load_model(parent, seed=flags.seed)
    check_length(loaded, windows.max_length)
    reinitialise(loaded.model, flags.reinit_layers, flags.seed)  # a resumed run then loads its own weights over these

    sampler = sampling.one_variant_each(examples, flags.seed) if flags.one_variant else sampling.every_example(examples)
    loss = qa.load_loss(flags.loss, loaded.model, flags.seed) if flags.loss else qa.span_loss
    samples = flags.num_visuals if flags.visualize_predictions else 0
    task = qa.qa_task(examples, dev, loaded.tokenizer, windows, evaluator, sampler, loss, samples)

    identity = {
        "stage": "qa",
        "settings": asdict(settings) | args.given(flags, "reinit_layers", "one_variant"),
        "windows": asdict(windows),
        "decoding": asdict(evaluator.decoding),
        "loss": flags.loss and plugin_digest(flags.loss),
        "data": {"train": data_digest(examples), "val": data_digest(dev)},
    }
    files = [find_dataset(flags.train_dir, name) for name in flags.train_datasets]
    with open_run(flags.save_dir, flags.run_name, parent, evaluator.hardware, identity, files) as run:
        util.log_to(run.folder / "log_train.txt")
        util.log.info(f"Run {run.folder}, from {parent.name}" + ", with a fresh QA head" * bool(loaded.fresh))
        for warning in warnings:
            util.log.warning(warning)
        loop.train(
            evaluator.hardware.prepare(loaded.model), task, settings, run, evaluator.hardware, flags.save_seconds
        )
        if flags.do_eval:  # inside the run, so that an interruption here does not cost the training
            evaluate(flags, to_answer, run.folder, run.folder)


def evaluate(flags: Namespace, examples: Sequence[Example], model: str | Path, save_dir: Path) -> None:
    from robustqa.models.sources import find_model
    from robustqa.results.evaluations import publish, split_of

    evaluation = util.evaluator(flags).evaluate(find_model(model), examples, save_dir)
    util.log_to(save_dir / f"log_{split_of(examples)}.txt")
    publish(evaluation, save_dir, flags.sub_file)


def main() -> None:
    flags = args.train(__doc__)
    to_answer = util.questions_to_answer(flags) if flags.do_eval else []
    if flags.do_train:
        train(flags, to_answer)
    else:
        evaluate(flags, to_answer, flags.model or flags.save_dir, flags.save_dir)


if __name__ == "__main__":
    util.run(main)
