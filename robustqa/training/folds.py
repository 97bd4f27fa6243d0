"""Cross-validated training: each training question is scored by a model that has not seen its passage or wording."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.splitting import into_folds
from robustqa.inference.evaluate import Evaluator, window_settings
from robustqa.models.loading import load_error, save_model
from robustqa.models.soup import average_weights, common_decoding
from robustqa.models.sources import ModelSource, find_model
from robustqa.results import evaluations
from robustqa.results.comparisons import hashes, read_trained, write_trained
from robustqa.results.evaluations import Evaluation, System
from robustqa.results.logits import joined
from robustqa.results.runs import CHECKPOINT, Run, manifest_if_readable, numbered_runs
from robustqa.settings import TrainSettings
from robustqa.training.loop import Progress
from robustqa.training.recipe import Recipe
from robustqa.training.validation import keep_answering, with_fitted_threshold

log = logging.getLogger(__name__)

Fold = tuple[list[Example], list[Example]]  # the questions to train on, and those to score
_NEVER = 10**9  # steps


def make_folds(examples: Sequence[Example], count: int, seed: int) -> list[Fold]:
    """Each question is scored in one fold, and trained on in all the others. Augmented variants are never scored."""
    parts = into_folds(examples, count, seed)
    originals = {example.key: example for example in reversed(examples) if example.variant_of is None}
    folds = [
        (
            [example for other in parts if other is not part for example in other],
            [example for example in part if originals.get(example.key) is example],
        )
        for part in parts
    ]
    if not all(held_out for _, held_out in folds):
        raise UserError(f"The training questions have too few passages or ids for {count} folds. Lower --folds.")
    return folds


def cross_validate(
    folds: Sequence[Fold],
    make_recipe: Callable[[Fold], Recipe],
    run: Run,
    settings: TrainSettings,
    evaluator: Evaluator,
    save_seconds: float,
) -> None:
    """Train a model for each fold, and score their answers together. `run` gets the mean of the models' weights."""
    if run.results and not load_error(run.folder):
        return log.info("Its training has ended already.")
    # A fold keeps its last checkpoint. Picking one on the questions that it is scored on would flatter it.
    settings = replace(settings, epoch_eval=False, eval_every=_NEVER, patience=None)
    place, models = run.folder / "folds", []
    for number, fold in enumerate(folds, 1):
        log.info(f"Fold {number} of {len(folds)}: {len(fold[1]):,} questions are held out.")
        if not (done := _finished(place, f"fold{number}")):
            done = _train(make_recipe(fold), place, f"fold{number}", settings, save_seconds)
        models.append(find_model(done))

    mean = average_weights(models, [1.0] * len(models))
    save_model(mean.model, mean.tokenizer, run.checkpoint)
    write_trained(run.folder, read_trained(model.run for model in models))
    result = _held_out_answers(folds, models, evaluator, run.folder)
    log.info(f"Cross-validated, on the training questions: {evaluations.save_evaluation(result, run.folder)}")
    evaluations.log_scores(result, heading="Cross-validated")
    log.info(f"{run.folder} holds the mean of the {len(folds)} models' weights, which has seen every question.")

    results = [model.manifest["results"] for model in models]
    totals = {name: sum(result[name] for result in results) for name in ("step", "tokens", "seconds")}
    run.record_training(asdict(Progress()) | totals | {"hardware": results[-1]["hardware"]})
    for path in place.glob("*/*"):  # only the curves stay
        if not path.name.startswith("events."):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _finished(place: Path, name: str) -> Path | None:
    runs = numbered_runs(place, name).values()
    return next((run for run in runs if manifest_if_readable(run).get("status") == "finished"), None)


def _train(recipe: Recipe, place: Path, name: str, settings: TrainSettings, save_seconds: float) -> Path:
    with recipe.open_run(place, name, settings, {}, []) as run:
        recipe.train(run, settings, save_seconds)
    return run.folder


def _held_out_answers(
    folds: Sequence[Fold], models: Sequence[ModelSource], evaluator: Evaluator, run: Path
) -> Evaluation:
    """Every fold's answers as one evaluation. The run's threshold and confidence are fitted on them, and kept."""
    parts = [
        evaluator.evaluate(model, held_out, model.run or run)
        for model, (_, held_out) in zip(models, folds, strict=True)
    ]
    examples = [example for part in parts for example in part.examples]
    logits = joined([part.logits for part in parts], [len(part.examples) for part in parts])
    source = ModelSource(str(run), run / CHECKPOINT, run)
    system = System("cross-validation", {"folds": len(folds)}, [source.describe()], source.public_checkpoint)
    # Each fold has fitted a threshold on the very questions that it is scored on, so none of those is used.
    decoding = common_decoding([part.decoding for part in parts])
    if decoding.abstains and "null_threshold" not in evaluator.stated:
        decoding = replace(decoding, null_threshold=0.0)
    # A fold's parent may have trained on some of them, and so may the fold itself on copies with other spacing.
    trained = hashes(example for part in parts for example in part.examples if example.key in part.seen.trained_on)
    result = evaluations.from_logits(system, examples, decoding, logits, {"cross_validated": True})
    result, fit = with_fitted_threshold(result, trained, evaluator)
    keep_answering(result, fit, trained, window_settings(models[0], {}), run)  # the run's own hashes stay
    return result
