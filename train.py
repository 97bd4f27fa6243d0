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
from pathlib import Path
from typing import TYPE_CHECKING, Any

import args
import util

if TYPE_CHECKING:
    from robustqa.inference.evaluate import Evaluator
    from robustqa.models.sources import ModelSource
    from robustqa.training.recipe import Recipe

# A run resumes only if these flags are unchanged. Add here any flag of your own that changes the weights.
METHOD_FLAGS = ("reinit_layers", "freeze_layers", "one_variant", "domain_rates", "answers", "normalise")


def qa_recipe(flags: Namespace, parent: "ModelSource", evaluator: "Evaluator") -> "Recipe":
    from robustqa.data.readers import read_datasets
    from robustqa.models.loading import load_model
    from robustqa.training.leakage import overlaps
    from robustqa.training.occurrences import Objective
    from robustqa.training.qa import check_labelled, make_sampler, qa_task, trainable
    from robustqa.training.recipe import Recipe
    from robustqa.training.sampling import draw
    from robustqa.training.views import split_rewordings
    from robustqa.training.xtune import XTuneSettings

    # Which questions to train on, and which pick the checkpoint.
    examples = read_datasets(flags.train_dir, flags.train_datasets)
    dev_names = flags.val_datasets or flags.train_datasets
    dev = read_datasets(flags.val_dir, dev_names, unique_ids=True, language=flags.language)
    dev = draw(dev, flags.val_questions, seed=0)
    check_labelled(dev, flags.val_dir)
    warnings = overlaps(examples, {flags.val_dir: dev}, flags.eval_dir, [*flags.eval_datasets, *flags.train_datasets])
    examples = draw(trainable(examples, flags.train_dir), flags.train_questions, flags.seed)
    data = {"train": examples, "val": dev}

    # Which of them an epoch has. For xTune, reworded questions are views of their originals, and not rows of their own.
    examples, variants = split_rewordings(examples) if flags.xtune == "paraphrase" else (examples, [])
    sampler = make_sampler(examples, flags.one_variant, flags.domain_rates, flags.seed)

    # The model keeps its QA head, or else gets a fresh one.
    loaded = load_model(parent, seed=flags.seed)
    windows = evaluator.window_settings(parent, loaded)

    # The loss.
    objective = args.settings(flags, Objective) if flags.answers or flags.normalise else None
    samples = flags.num_visuals if flags.visualize_predictions else 0
    task = qa_task(examples, dev, loaded.tokenizer, windows, evaluator, sampler, samples=samples, objective=objective)
    recipe = Recipe("qa", parent, loaded, task, data, {"windows": windows, "decoding": evaluator.decoding}, warnings)
    if flags.xtune:
        recipe = recipe.with_xtune(args.settings(flags, XTuneSettings), examples, variants, windows, evaluator.hardware)
    return recipe


def train(flags: Namespace, evaluator: "Evaluator", to_answer: Sequence[Any]) -> None:
    from robustqa.data.readers import find_datasets
    from robustqa.models.sources import find_model
    from robustqa.models.surgery import freeze, reinitialise
    from robustqa.training import loop
    from robustqa.training.task import TrainSettings

    parent, files = find_model(flags.model or args.BASE_MODEL), find_datasets(flags.train_dir, flags.train_datasets)
    hardware, settings = evaluator.hardware, args.settings(flags, TrainSettings)
    make_recipe = evaluator.kind.recipe or qa_recipe  # any other --task brings a recipe of its own
    recipe = make_recipe(flags, parent, evaluator)

    model = recipe.loaded.model
    reinitialise(model, flags.reinit_layers, flags.seed)  # a resumed run then loads its own weights over these
    if flags.freeze_layers is not None:
        freeze(model, flags.freeze_layers, flags.reinit_layers)
    recipe = recipe.with_loss(flags.loss, flags.seed)

    method = args.given(flags, *METHOD_FLAGS)
    with recipe.open_run(flags.save_dir, flags.run_name, settings, method, hardware, files) as run:
        util.log_to(run.folder / "log_train.txt")
        head = f", with a fresh {recipe.stage.upper()} head" if recipe.loaded.fresh else ""
        util.log.info(f"Run {run.folder}, from {parent.name}{head}")
        for warning in recipe.warnings:
            util.log.warning(warning)
        loop.train(hardware.prepare(model), recipe.task, settings, run, hardware, flags.save_seconds)
        if flags.do_eval:  # inside the run, so that an interruption here does not cost the training
            evaluate(evaluator, run.folder, to_answer, run.folder, flags.sub_file)


def evaluate(
    evaluator: "Evaluator", model: str | Path, to_answer: Sequence[Any], save_dir: Path, sub_file: str
) -> None:
    from robustqa.models.sources import find_model

    util.publish(evaluator.evaluate(find_model(model), to_answer, save_dir), save_dir, sub_file)


def main() -> None:
    flags = args.train(__doc__)
    to_answer = util.data_to_answer(flags) if flags.do_eval else []
    evaluator = util.evaluator(flags)
    if flags.do_train:
        train(flags, evaluator, to_answer)
    else:
        evaluate(evaluator, flags.model or flags.save_dir, to_answer, flags.save_dir, flags.sub_file)


if __name__ == "__main__":
    util.run(main)
