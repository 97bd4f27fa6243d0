"""Score a model while it trains, and keep the best one with what it has learnt besides its weights.

That is how long its answers are, when to give none, and how sure it can be.
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings
from robustqa.inference.evaluate import Evaluator, held_out, model_system, threshold_for
from robustqa.inference.predict import predict
from robustqa.models.loading import Tokenizer, save_model
from robustqa.models.remembered import answering_of
from robustqa.models.sources import ModelSource
from robustqa.results import evaluations, metrics
from robustqa.results.answering_file import Answering, ThresholdFit
from robustqa.results.calibration import FEWEST_OF_A_KIND, FEWEST_QUESTIONS, fit_confidence
from robustqa.results.comparisons import has_unanswerable, own_answers, suitable_limit
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import Evaluation, System, warn_of_long_answers
from robustqa.results.runs import CHECKPOINT
from robustqa.results.trained_on import hashes, read_trained, unseen, write_trained
from robustqa.training.dashboard import samples
from robustqa.training.task import Validation

log = logging.getLogger(__name__)


def answer_lengths(examples: Sequence[Example], tokenizer: Tokenizer) -> np.ndarray:
    """In tokens."""
    texts = [f" {text}" for text in own_answers(examples)]
    return PairTokenizer(tokenizer).tokenize(texts).counts if texts else np.zeros(0, np.int64)


def inherit_answering(parent: ModelSource, run: Path) -> None:
    """Let a run that has learnt no answers itself, as one of TAPT, answer as its parent does."""
    write_trained(run, read_trained([parent.run or parent.folder]))
    theirs = answering_of(parent)
    if replace(theirs.decoding, decoder="exact") != Decoding():
        replace(theirs, confidence=None).save(run / CHECKPOINT)


@dataclass(frozen=True)
class AnswerFitter:
    """Decodes a model's dev logits with a threshold that is fitted to them, and keeps that with the checkpoint."""

    decoding: Decoding
    windows: WindowSettings
    fits_threshold: bool
    trained: np.ndarray  # the hashes of the questions that the run and its ancestors train on

    @classmethod
    def for_run(
        cls,
        parent: ModelSource,
        tokenizer: Tokenizer,
        evaluator: Evaluator,
        windows: WindowSettings,
        examples: Sequence[Example],
        dev: Sequence[Example] = (),
    ) -> "AnswerFitter":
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
        fits_threshold = decoding.abstains and "null_threshold" not in evaluator.stated
        trained = np.concatenate([hashes(examples), read_trained([parent.run or parent.folder])])
        return cls(decoding, windows, fits_threshold, trained)

    def fitted(self, evaluation: Evaluation) -> tuple[Evaluation, ThresholdFit | None]:
        """The evaluation with the threshold that suits it, and without the credit for what it has seen."""
        fit = None
        if self.fits_threshold:
            fit = threshold_for(evaluation, self.trained)
            log.info(
                fit
                or f"The threshold for abstaining stays {self.decoding.null_threshold:g}. Fitting it takes "
                f"{FEWEST_QUESTIONS} validation questions that are not trained on, {FEWEST_OF_A_KIND} of them with an "
                f"answer and {FEWEST_OF_A_KIND} with none."
            )
        decoding = replace(self.decoding, null_threshold=fit.threshold) if fit else self.decoding
        return held_out(replace(evaluation, decoding=decoding), self.trained, fit), fit

    def keep(self, evaluation: Evaluation, fit: ThresholdFit | None, run: Path) -> None:
        usable = unseen(evaluation.examples, self.trained)
        confidence = fit_confidence(
            [evaluation.examples[at] for at in usable], [evaluation.predictions[at] for at in usable]
        )
        write_trained(run, self.trained)
        Answering(evaluation.decoding, asdict(self.windows), fit, confidence).save(run / CHECKPOINT)


@dataclass(frozen=True)
class Validator:
    """Scores a model in training, and keeps the best one with its logits, so that no later step has to repeat them."""

    examples: Sequence[Example]
    windows: Windows
    settings: WindowSettings
    tokenizer: Tokenizer
    evaluator: Evaluator
    samples: int = 0
    fitter: AnswerFitter | None = None  # without one, the evaluator's decoding holds, and the run remembers none

    def __call__(self, model: PreTrainedModel) -> Validation:
        logits = predict(model, self.windows, self.evaluator.hardware)
        decoding = (self.fitter or self.evaluator).decoding
        evaluation = evaluations.from_logits(System("model", {}, []), self.examples, decoding, logits)
        evaluation, fit = self.fitter.fitted(evaluation) if self.fitter else (evaluation, None)
        evaluations.log_scores(evaluation)

        def keep(run: Path) -> None:
            save_model(model, self.tokenizer, run / CHECKPOINT)
            if self.fitter:
                self.fitter.keep(evaluation, fit, run)
            system = model_system(
                ModelSource(str(run), run / CHECKPOINT, run), self.settings, self.evaluator.hardware.precision
            )
            newest = evaluations.save_evaluation(replace(evaluation, system=system, notes={"in_training": True}), run)
            evaluations.retire_evaluations(run, newest)

        shown = samples(evaluation, self.samples)
        texts = {f"val/{number}_of_{len(shown)}": text for number, text in enumerate(shown, 1)}
        scores = evaluation.shown
        assert scores is not None
        return Validation(scores.overall.f1, score_tags(scores), keep, texts, scores)


def score_tags(scores: metrics.Scores) -> dict[str, float]:
    named = {"val": scores.overall} | {f"val_{name}": score for name, score in scores.datasets.items()}
    return {
        f"{name}/{tag}": value for name, score in named.items() for tag, value in (("F1", score.f1), ("EM", score.em))
    }
