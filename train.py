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
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

import args
import robustqa as rq
import util

if TYPE_CHECKING:  # torch takes seconds to import, and --help should not wait for it
    from numpy import ndarray
    from torch import Tensor
    from transformers import PreTrainedModel

# A run resumes only if these flags are unchanged. Add here any flag of your own that changes the weights.
METHOD_FLAGS = (
    *("reinit_layers", "freeze_layers", "layer_decay", "dropout"),
    *("one_variant", "domain_rates", "answers", "normalise", "folds"),
)


def read_questions(flags: Namespace) -> tuple[list[rq.Example], list[rq.Example]]:
    """The questions to train on, and those that pick the checkpoint."""
    reading = args.settings(flags, rq.ReadSettings)
    examples = rq.read_datasets(flags.train_dir, flags.train_datasets, settings=reading)
    if flags.folds:
        return examples, []
    names = flags.val_datasets or flags.train_datasets
    return examples, rq.read_datasets(flags.val_dir, names, unique_ids=True, settings=reading)


def screen(flags: Namespace, dev: list[rq.Example], examples: list[rq.Example]) -> tuple[list[rq.Example], list[str]]:
    """The examples that have an answer and are not among `dev`, and warnings of any overlap with held-out files."""
    val_dir = flags.train_dir.parent / "the held-out fold" if flags.folds else flags.val_dir
    held_out, reading = [*flags.eval_datasets, *flags.train_datasets], args.settings(flags, rq.ReadSettings)
    return rq.screen_questions(
        examples, flags.train_dir, dev, val_dir, flags.eval_dir, held_out, reading, has_teacher=bool(flags.teacher)
    )


def recipe_for_questions(
    flags: Namespace, model: str, evaluator: rq.Evaluator, fold: rq.Fold | None = None
) -> rq.Recipe:
    parent, warnings = rq.find_model(model), list[str]()
    examples, dev = fold or read_questions(flags)
    without_leaks = partial(screen, flags, dev)
    if not fold:
        examples, warnings = without_leaks(examples)
        examples = rq.sample_questions(examples, flags.train_questions, flags.seed, flags.mix)
        dev = rq.sample_questions(dev, flags.val_questions, seed=0)

    # An in-domain training also draws the curve of the target domains' dev set, which never picks the checkpoint.
    watched = []
    if args.settings(flags, rq.TrainSettings).epoch_eval and not flags.folds:
        watched = rq.target_dev(flags.val_dir, flags.eval_datasets, args.settings(flags, rq.ReadSettings))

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
        transform=rq.Transform(flags.transform or transform, flags.num_epochs, without_leaks),
        # A row is one window of a passage. With --crop, it is a short piece round the answer instead.
        crops=args.settings(flags, rq.CropSettings) if flags.crop else None,
        loss=loss,
        # These say what a row is taught. Without them, it is the labelled start and end.
        answers=flags.answers,
        normalise=flags.normalise,
        passage_only=flags.passage_only,
        xtune=args.settings(flags, rq.XTuneSettings) if flags.xtune else None,
        lessons=rq.ask_teacher(flags.teacher, examples, evaluator, flags.save_dir) if flags.teacher else None,
        watched=watched,
        num_visuals=flags.num_visuals if flags.visualize_predictions else 0,
        seed=flags.seed,
    )
    return replace(recipe, warnings=list(dict.fromkeys([*warnings, *recipe.warnings])))


# The next five functions are the training itself, and are yours to edit. The loop that calls them adds resuming,
# devices and TensorBoard. --transform and --loss replace the functions of those names, and a --learner may override
# the other three. --xtune brings its own loss, and --task ner its own loss and examples.
# If you need torch, import it inside your function. The decoder, which turns logits into answers, is
# robustqa/results/decode.py.


def transform(examples: list[rq.Example], rng: Random, epoch: int) -> Iterable[rq.Example]:
    """The examples of one epoch. It may drop, add or rewrite some, and takes every random choice from `rng`."""
    return examples


def epoch(learner: rq.Learner, number: int) -> Iterable[ndarray]:
    """The rows of each step in one epoch. They must depend only on the seed and the epoch's number."""
    settings = learner.settings
    rows = learner.task.shuffled_rows(number, settings.seed)
    return rq.in_batches(rows, settings.batch_size * settings.accumulation)


def loss(model: PreTrainedModel, batch: rq.Batch) -> Tensor:
    """The mean loss of a batch's rows. `batch.targets["span"]` has each answer's first and last position."""
    # [rows, 2, width], for the start and the end. They are -10,000 at the padding, where `batch.mask` is false.
    logits = rq.span_logits(model, batch)
    # By default this is cross_entropy(logits.flatten(0, 1), batch.targets["span"].flatten()).
    return rq.span_cross_entropy(logits, batch)  # robustqa/training/losses.py has what other flags make of it


def step(learner: rq.Learner, rows: ndarray, number: int, lr: float) -> Tensor:
    """Learn from some rows at this learning rate, and return their loss."""
    mean_loss = learner.compute_gradients(rows, number)  # this calls `loss`, and fills in every weight's .grad
    learner.update(lr)  # this clips the gradients, and takes a step of learner.optimizer, which is AdamW
    return mean_loss


def scored_weights(learner: rq.Learner) -> Iterable[Tensor]:
    """The weights that are scored on the validation questions, and saved if they score best: the latest ones."""
    return learner.parameters


def make_recipe(flags: Namespace, evaluator: rq.Evaluator, fold: rq.Fold | None = None) -> rq.Recipe:
    model = flags.model or args.BASE_MODEL
    if evaluator.kind.recipe:  # any other --task brings its own
        recipe = evaluator.kind.recipe(flags, model, evaluator)
    else:
        recipe = recipe_for_questions(flags, model, evaluator, fold)
    recipe = recipe.with_architecture(flags.architecture, flags.seed)
    # A resumed run loads its own weights over those that are drawn here.
    recipe.edit_blocks(flags.reinit_layers, flags.freeze_layers, flags.seed, flags.dropout)
    recipe = recipe.with_loss(flags.loss, flags.seed)
    return recipe.with_learner(flags.learner, flags.layer_decay, epoch=epoch, step=step, scored_weights=scored_weights)


def train(flags: Namespace, evaluator: rq.Evaluator, to_answer: Sequence[Any]) -> None:
    recipe = make_recipe(flags, evaluator).for_tensorboard(evaluator, flags.train_dir, flags.val_dir, flags.save_dir)
    rq.check_readable(recipe.loaded.tokenizer, evaluator.kind.examples(to_answer))  # now, and not after the training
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
    util.check_plugins(flags.transform, flags.architecture, flags.loss, flags.learner)
    to_answer = util.data_to_answer(flags) if flags.do_eval else []
    evaluator = util.evaluator(flags)
    if flags.do_train:
        train(flags, evaluator, to_answer)
    else:
        evaluate(evaluator, flags.model or flags.save_dir, to_answer, flags.save_dir, flags.sub_file, flags.eval_dir)


if __name__ == "__main__":
    util.run(main)
