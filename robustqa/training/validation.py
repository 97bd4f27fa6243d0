"""Score a model while it trains, and keep the best one with what it has learnt besides its weights.

That is how long its answers are, when to give none, and how sure it can be.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from robustqa.data.layout import DEV
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, make_windows
from robustqa.inference.evaluate import Evaluator, held_out, model_system, threshold_for
from robustqa.inference.predict import predict
from robustqa.models.loading import Tokenizer, save_model
from robustqa.models.sources import ModelSource, answering_of
from robustqa.results import evaluations
from robustqa.results.calibration import FEWEST_OF_A_KIND, FEWEST_QUESTIONS, Answering, ThresholdFit, fit_confidence
from robustqa.results.comparisons import (
    has_unanswerable,
    hashes,
    own_answers,
    read_trained,
    suitable_limit,
    unseen,
    write_trained,
)
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import Evaluation, System, warn_of_long_answers
from robustqa.results.runs import CHECKPOINT
from robustqa.training.board import samples, score_tags, section_of, section_tags, shown_scores
from robustqa.training.learner import Validation

log = logging.getLogger(__name__)


def validator(
    parent: ModelSource,
    tokenizer: Tokenizer,
    evaluator: Evaluator,
    windows: WindowSettings,
    examples: Sequence[Example],
    dev: Sequence[Example],
    watched: Sequence[Example],
    num_visuals: int,
) -> Callable[[PreTrainedModel], Validation]:
    """Scores a model that trains on `examples`. The best on `dev` is kept with its logits, which later steps reuse.

    The `watched` questions are the target domains' dev set. They are scored too, but only for a curve.
    """
    decoding = suitable_decoding(parent, tokenizer, evaluator, examples, dev)
    trained = np.concatenate([hashes(examples), read_trained([parent.run or parent.folder])])
    answering, encoder = windows.holding(decoding.max_answer_length), PairTokenizer(tokenizer)
    dev_rows = make_windows(dev, encoder, answering, recompute=evaluator.recompute)

    def answers(model: PreTrainedModel, asked: Sequence[Example], rows: Windows, rule: Decoding) -> Evaluation:
        return evaluations.from_logits(System("model", {}, []), asked, rule, predict(model, rows, evaluator.hardware))

    def watch(model: PreTrainedModel, fitted: Decoding) -> dict[str, float]:
        rule = evaluator.for_questions(watched).remembering(fitted).decoding  # as a later evaluation will decode
        rows = make_windows(watched, encoder, answering, recompute=evaluator.recompute)
        scores = shown_scores(held_out(answers(model, watched, rows, rule), trained, None))
        log.info(f"On {DEV}, which does not pick the checkpoint, F1 is {scores.overall.f1:.2f}.")
        return section_tags(section_of(Path(DEV), [], rule.decoder), scores)

    def validate(model: PreTrainedModel) -> Validation:
        evaluation, fit = with_fitted_threshold(answers(model, dev, dev_rows, decoding), trained, evaluator)
        evaluations.log_scores(evaluation)

        def keep(run: Path) -> None:
            save_model(model, tokenizer, run / CHECKPOINT)
            keep_answering(evaluation, fit, trained, windows, run)
            system = model_system(ModelSource(str(run), run / CHECKPOINT, run), answering, evaluator.hardware.precision)
            newest = evaluations.save_evaluation(replace(evaluation, system=system, notes={"in_training": True}), run)
            evaluations.retire_evaluations(run, newest)

        shown, scores = samples(evaluation, num_visuals), shown_scores(evaluation)
        texts = {f"val/{number}_of_{len(shown)}": text for number, text in enumerate(shown, 1)}
        shared = watch(model, evaluation.decoding) if watched else {}
        return Validation(scores.overall.f1, score_tags(scores), keep, texts, scores, shared)

    return validate


def answer_lengths(examples: Sequence[Example], tokenizer: Tokenizer) -> np.ndarray:
    """In tokens."""
    texts = [f" {text}" for text in own_answers(examples)]
    return PairTokenizer(tokenizer).tokenize(texts).counts if texts else np.zeros(0, np.int64)


def suitable_decoding(
    parent: ModelSource, tokenizer: Tokenizer, evaluator: Evaluator, examples: Sequence[Example], dev: Sequence[Example]
) -> Decoding:
    """The questions and the parent decide whatever the user has left open."""
    inherited, lengths = answering_of(parent).decoding, answer_lengths(examples, tokenizer)
    abstains = has_unanswerable([*examples, *dev]) or (inherited.abstains and not dev)
    limit = max(suitable_limit(lengths), inherited.max_answer_length)
    suitable = inherited.changed(abstain=abstains, max_answer_length=limit)
    decoding = evaluator.remembering(suitable).decoding
    if decoding.max_answer_length != Decoding().max_answer_length:
        log.info(f"Answers may have up to {decoding.max_answer_length} tokens, and the run remembers that.")
    if decoding.abstains:
        log.info("The run gives an empty answer where it finds none, and remembers that. --no-abstain stops it.")
    elif inherited.abstains and "abstain" not in evaluator.stated:
        log.info(
            f"{parent.name} abstains, but all the validation questions have an answer, so this run always gives "
            "one. --abstain lets it go on abstaining."
        )
    warn_of_long_answers(lengths, decoding, "training")
    return decoding


def with_fitted_threshold(
    evaluation: Evaluation, trained: np.ndarray, evaluator: Evaluator
) -> tuple[Evaluation, ThresholdFit | None]:
    """The evaluation with the threshold that suits it, and without the credit for the `trained` questions' hashes."""
    decoding, fit = evaluation.decoding, None
    if decoding.abstains and "null_threshold" not in evaluator.stated:
        fit = threshold_for(evaluation, trained)
        log.info(
            fit
            or f"The threshold for abstaining stays {decoding.null_threshold:g}. Fitting it takes {FEWEST_QUESTIONS} "
            f"validation questions that are not trained on, {FEWEST_OF_A_KIND} of them with an answer and "
            f"{FEWEST_OF_A_KIND} with none."
        )
    decoding = replace(decoding, null_threshold=fit.threshold) if fit else decoding
    return held_out(replace(evaluation, decoding=decoding), trained, fit), fit


def keep_answering(
    evaluation: Evaluation, fit: ThresholdFit | None, trained: np.ndarray, windows: WindowSettings, run: Path
) -> None:
    usable = unseen(evaluation.examples, trained)
    confidence = fit_confidence(
        [evaluation.examples[at] for at in usable], [evaluation.predictions[at] for at in usable]
    )
    write_trained(run, trained)
    Answering(evaluation.decoding, asdict(windows), fit, confidence).save(run / CHECKPOINT)


def inherit_answering(parent: ModelSource, run: Path) -> None:
    """Let a run that has learnt no answers itself, as one of TAPT, answer as its parent does."""
    write_trained(run, read_trained([parent.run or parent.folder]))
    theirs = answering_of(parent)
    if replace(theirs.decoding, decoder="exact") != Decoding():
        replace(theirs, confidence=None).save(run / CHECKPOINT)
