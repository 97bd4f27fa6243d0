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
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import args
import util

if TYPE_CHECKING:
    from robustqa.data.records import Example
    from robustqa.data.windows import WindowSettings
    from robustqa.inference.evaluate import Evaluator
    from robustqa.models.loading import Loaded
    from robustqa.models.sources import ModelSource
    from robustqa.training.task import Task

METHOD_FLAGS = ("reinit_layers", "freeze_layers", "one_variant", "domain_rates", "answers", "normalise")


@dataclass(frozen=True)
class Recipe:
    loaded: "Loaded"
    task: "Task"
    identity: dict[str, Any]  # what decides the weights, beyond the settings that every task has
    warnings: list[str] = field(default_factory=list)


def qa_recipe(flags: Namespace, parent: "ModelSource", windows: "WindowSettings", evaluator: "Evaluator") -> Recipe:
    from robustqa.data.readers import read_datasets
    from robustqa.models.loading import load_model
    from robustqa.training import leakage, qa, sampling, views, xtune
    from robustqa.training.identity import data_digest
    from robustqa.training.occurrences import Objective

    examples = read_datasets(flags.train_dir, flags.train_datasets)
    dev = read_datasets(
        flags.val_dir, flags.val_datasets or flags.train_datasets, unique_ids=True, language=flags.language
    )
    dev = sampling.draw(dev, flags.val_questions, seed=0)
    qa.check_labelled(dev, flags.val_dir)
    names = [*flags.eval_datasets, *flags.train_datasets]
    warnings = leakage.overlaps(examples, {flags.val_dir: dev}, flags.eval_dir, names)
    examples = sampling.draw(qa.trainable(examples, flags.train_dir), flags.train_questions, flags.seed)
    identity = {
        "decoding": asdict(evaluator.decoding),
        "data": {"train": data_digest(examples), "val": data_digest(dev)},
    }
    variants: list[Example] = []
    if flags.xtune == "paraphrase":  # reworded questions are then the views, and not rows of their own
        examples, variants = views.split_rewordings(examples)
    sampler = sampling.one_variant_each(examples, flags.seed) if flags.one_variant else sampling.every_example(examples)
    if flags.domain_rates:
        sampler = sampling.by_domain(sampler, examples, flags.domain_rates, flags.seed)

    loaded = load_model(parent, seed=flags.seed)
    objective = args.settings(flags, Objective) if flags.answers or flags.normalise else None
    samples = flags.num_visuals if flags.visualize_predictions else 0
    task = qa.qa_task(
        examples, dev, loaded.tokenizer, windows, evaluator, sampler, samples=samples, objective=objective
    )
    if flags.xtune:
        settings = args.settings(flags, xtune.XTuneSettings)
        loss = xtune.XTuneLoss(settings, xtune.load_teacher(settings, loaded, evaluator.hardware))
        task = xtune.with_xtune(task, examples, variants, loaded.tokenizer, windows, loss)
        identity["xtune"] = settings.identity()
    return Recipe(loaded, task, identity, warnings)


def ner_recipe(flags: Namespace, parent: "ModelSource", windows: "WindowSettings", evaluator: "Evaluator") -> Recipe:
    from robustqa.ner import training as ner
    from robustqa.ner.conll import read_sentences
    from robustqa.training.identity import content_digest

    sentences = read_sentences(flags.train_dir, flags.train_datasets)
    dev = read_sentences(flags.val_dir, flags.val_datasets or flags.train_datasets)
    loaded = ner.load_for_tagging(parent, [*sentences, *dev], flags.new_head, flags.seed)
    task = ner.ner_task(sentences, dev, loaded, windows.max_length, evaluator.hardware)
    data = {"train": content_digest(sentences), "val": content_digest(dev)}
    return Recipe(loaded, task, {"new_head": flags.new_head, "data": data})


def train(flags: Namespace, to_answer: Sequence[Any]) -> None:
    from robustqa.data.readers import find_datasets
    from robustqa.inference.evaluate import window_settings
    from robustqa.models.loading import check_length
    from robustqa.models.sources import find_model
    from robustqa.models.surgery import freeze, reinitialise
    from robustqa.plugins import plugin_digest
    from robustqa.training import loop
    from robustqa.training.identity import open_run
    from robustqa.training.task import TrainSettings, with_own_loss

    parent, files = find_model(flags.model or args.BASE_MODEL), find_datasets(flags.train_dir, flags.train_datasets)
    evaluator, settings = util.evaluator(flags), args.settings(flags, TrainSettings)
    hardware, windows = evaluator.hardware, window_settings(parent, evaluator.window_changes)
    recipe = (ner_recipe if flags.task == "ner" else qa_recipe)(flags, parent, windows, evaluator)
    model = recipe.loaded.model
    check_length(recipe.loaded, windows.max_length)
    reinitialise(model, flags.reinit_layers, flags.seed)  # a resumed run then loads its own weights over these
    if flags.freeze_layers is not None:
        freeze(model, flags.freeze_layers, flags.reinit_layers)
    task = with_own_loss(recipe.task, flags.loss, model, flags.seed) if flags.loss else recipe.task

    identity = recipe.identity | {
        "stage": flags.task,
        "settings": asdict(settings) | args.given(flags, *METHOD_FLAGS),
        "windows": asdict(windows),
        "loss": flags.loss and plugin_digest(flags.loss),
    }
    with open_run(flags.save_dir, flags.run_name, parent, hardware, identity, files) as run:
        util.log_to(run.folder / "log_train.txt")
        head = f", with a fresh {flags.task.upper()} head" if recipe.loaded.fresh or flags.new_head else ""
        util.log.info(f"Run {run.folder}, from {parent.name}{head}")
        for warning in recipe.warnings:
            util.log.warning(warning)
        loop.train(hardware.prepare(model), task, settings, run, hardware, flags.save_seconds)
        if flags.do_eval:  # inside the run, so that an interruption here does not cost the training
            evaluate(flags, to_answer, run.folder, run.folder)


def evaluate(flags: Namespace, to_answer: Sequence[Any], model: str | Path, save_dir: Path) -> None:
    from robustqa.models.sources import find_model
    from robustqa.ner.tagger import Tagger

    evaluator = Tagger(util.evaluator(flags)) if flags.task == "ner" else util.evaluator(flags)
    util.publish(evaluator.evaluate(find_model(model), to_answer, save_dir), save_dir, flags.sub_file)


def main() -> None:
    flags = args.train(__doc__)
    to_answer = util.data_to_answer(flags) if flags.do_eval else []
    if flags.do_train:
        train(flags, to_answer)
    else:
        evaluate(flags, to_answer, flags.model or flags.save_dir, flags.save_dir)


if __name__ == "__main__":
    util.run(main)
