"""Train a question-answering model, evaluate one, or both. A drop-in for the course's train.py.

    python train.py --do-train --run-name baseline
    python train.py --do-train --run-name eda --model save/baseline-01 --one-variant \\
        --train-dir datasets/oodomain_train_eda --train-datasets race,relation_extraction,duorc \\
        --val-dir datasets/oodomain_val
    python train.py --do-eval --save-dir save/eda-01 --eval-dir datasets/oodomain_val --sub-file eda.csv

After an interruption, the same command goes on where it stopped.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import args
import robustqa as rq
import util

# A run resumes only if these flags are unchanged. Add here any flag of your own that changes the weights.
METHOD_FLAGS = (
    *("reinit_layers", "freeze_layers", "layer_decay", "one_variant", "domain_rates", "answers", "normalise"),
    "folds",
)


def read_questions(flags: Namespace) -> tuple[list[rq.Example], list[rq.Example], list[str]]:
    """The questions to train on, those that pick the checkpoint, and warnings of any overlap."""
    reading = args.settings(flags, rq.ReadSettings)
    examples = rq.read_datasets(flags.train_dir, flags.train_datasets, settings=reading)
    dev, val_dir = [], flags.train_dir if flags.folds else flags.val_dir
    if not flags.folds:
        dev = rq.read_datasets(val_dir, flags.val_datasets or flags.train_datasets, unique_ids=True, settings=reading)
        dev = rq.sample_questions(dev, flags.val_questions, seed=0)
    held_out = [*flags.eval_datasets, *flags.train_datasets]
    examples, warnings = rq.screen_questions(
        examples, flags.train_dir, dev, val_dir, flags.eval_dir, held_out, reading, has_teacher=bool(flags.teacher)
    )
    return rq.sample_questions(examples, flags.train_questions, flags.seed), dev, warnings


def recipe_for_questions(
    flags: Namespace, model: str, evaluator: rq.Evaluator, fold: rq.Fold | None = None
) -> rq.Recipe:
    parent = rq.find_model(model)
    examples, dev, warnings = (*fold, []) if fold else read_questions(flags)

    # The model keeps its QA head, or else gets a fresh one.
    loaded = rq.load_model(parent, head="qa", seed=flags.seed)

    recipe = rq.qa_recipe(
        parent,
        loaded,
        evaluator,
        examples,
        dev,
        # These say which of the questions an epoch has.
        one_variant=flags.one_variant,
        domain_rates=flags.domain_rates,
        # These choose the loss. Without them, it is the cross-entropy of the answer's start and end.
        answers=flags.answers,
        normalise=flags.normalise,
        xtune=args.settings(flags, rq.XTuneSettings) if flags.xtune else None,
        num_visuals=flags.num_visuals if flags.visualize_predictions else 0,
        seed=flags.seed,
        lessons=rq.ask_teacher(flags.teacher, examples, evaluator, flags.save_dir) if flags.teacher else None,
    )
    return replace(recipe, warnings=warnings)


def make_recipe(flags: Namespace, evaluator: rq.Evaluator, fold: rq.Fold | None = None) -> rq.Recipe:
    model = flags.model or args.BASE_MODEL
    if evaluator.kind.recipe:  # any other --task brings a recipe of its own
        recipe = evaluator.kind.recipe(flags, model, evaluator)
    else:
        recipe = recipe_for_questions(flags, model, evaluator, fold)
    recipe = recipe.with_architecture(flags.architecture, flags.seed)
    # A resumed run loads its own weights over those that are drawn here.
    recipe.edit_blocks(reinitialise_top=flags.reinit_layers, freeze_bottom=flags.freeze_layers, seed=flags.seed)
    return recipe.with_loss(flags.loss, flags.seed).with_learner(flags.learner, flags.layer_decay)


def train(flags: Namespace, evaluator: rq.Evaluator, to_answer: Sequence[Any]) -> None:
    recipe = make_recipe(flags, evaluator).for_tensorboard(evaluator, flags.train_dir, flags.val_dir, flags.save_dir)
    folds = rq.make_folds(recipe.data["train"], flags.folds, flags.seed) if flags.folds else []

    settings, method = args.settings(flags, rq.TrainSettings), args.given(flags, *METHOD_FLAGS)
    files = rq.find_datasets(flags.train_dir, flags.train_datasets)
    with recipe.open_run(flags.save_dir, flags.run_name, settings, method, files) as run:
        util.log_to(run.folder / "log_train.txt")
        head = f", with a fresh {recipe.stage.upper()} head" if recipe.loaded.fresh else ""
        util.log.info(f"Run {run.folder}, from {recipe.parent.name}{head}")
        for warning in recipe.warnings:
            util.log.warning(warning)
        if folds:
            rq.cross_validate(
                folds, partial(make_recipe, flags, evaluator), run, settings, evaluator, flags.save_seconds
            )
        else:
            recipe.train(run, settings, flags.save_seconds)
        if flags.do_eval:  # inside the run, so that an interruption here does not cost the training
            evaluate(evaluator, run.folder, to_answer, run.folder, flags.sub_file, flags.eval_dir)


def evaluate(
    evaluator: rq.Evaluator,
    model: str | Path,
    to_answer: Sequence[Any],
    save_dir: Path,
    sub_file: str,
    data_dir: Path | None = None,
) -> None:
    util.publish(evaluator.evaluate(rq.find_model(model), to_answer, save_dir), save_dir, sub_file, data_dir=data_dir)


def main() -> None:
    flags = args.train(__doc__)
    util.check_plugins(flags.architecture, flags.loss, flags.learner)
    to_answer = util.data_to_answer(flags) if flags.do_eval else []
    evaluator = util.evaluator(flags)
    if flags.do_train:
        train(flags, evaluator, to_answer)
    else:
        evaluate(evaluator, flags.model or flags.save_dir, to_answer, flags.save_dir, flags.sub_file, flags.eval_dir)


if __name__ == "__main__":
    util.run(main)
