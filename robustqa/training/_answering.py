"""What a run learns besides its weights: how long its answers are, when to give none, and how sure it can be."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from robustqa.data._layout import COURSE_INDOMAIN
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings
from robustqa.inference.evaluate import Evaluator
from robustqa.models.loading import Tokenizer
from robustqa.models.sources import ModelSource
from robustqa.results._answering_file import Answering, ThresholdFit
from robustqa.results._calibration import FEWEST_OF_A_KIND, FEWEST_QUESTIONS, fit_confidence, fit_threshold
from robustqa.results._rules import COURSE_DATASETS
from robustqa.results._trained_on import hashes, read_trained, unseen, write_trained
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import Evaluation, _warn_of_long_answers
from robustqa.results.runs import CHECKPOINT

log = logging.getLogger(__name__)

COVERED = 0.99  # the share of the training answers that the limit leaves room for


def answer_lengths(examples: Sequence[Example], tokenizer: Tokenizer) -> np.ndarray:
    """In tokens. The course's datasets are left out: their limit is the course's 30."""
    own = (example for example in examples if example.dataset not in (*COURSE_DATASETS, *COURSE_INDOMAIN))
    texts = [f" {answer.text.strip()}" for example in own if (answer := example.training_answer)]
    return PairTokenizer(tokenizer).tokenize(texts).counts if texts else np.zeros(0, np.int64)


def suitable_limit(lengths: np.ndarray) -> int:
    """Room for nearly all the answers, rounded up to a ten, and never less than the usual limit."""
    needed = int(np.quantile(lengths, COVERED, method="higher")) if len(lengths) else 0
    return max(Decoding().max_answer_length, -(-needed // 10) * 10)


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
    ) -> "AnswerFitter":
        """The training questions decide whatever the user has left open."""
        lengths = answer_lengths(examples, tokenizer)
        has_unanswerable = any(example.answers == () for example in examples)
        suitable = Decoding("exact", suitable_limit(lengths), 0.0 if has_unanswerable else None)
        decoding = evaluator._remembering(suitable).decoding
        if decoding.max_answer_length != Decoding().max_answer_length:
            log.info(f"Answers may have up to {decoding.max_answer_length} tokens, and the run remembers that.")
        if decoding.abstains:
            log.info("The run gives an empty answer where it finds none, and remembers that. --no-abstain stops it.")
        _warn_of_long_answers(lengths, decoding, "training")
        fits_threshold = decoding.abstains and "null_threshold" not in evaluator._stated
        return cls(decoding, windows, fits_threshold, np.concatenate([hashes(examples), read_trained([parent.run])]))

    def with_threshold(self, evaluation: Evaluation) -> tuple[Evaluation, ThresholdFit | None]:
        """An evaluation under `decoding`, decoded again with the threshold that suits it best, if one can be fitted."""
        if not self.fits_threshold:
            return evaluation, None
        dev = evaluation.examples
        usable = unseen(dev, self.trained)
        if fit := fit_threshold([dev[at] for at in usable], evaluation.spans.select(usable), dev):
            log.info(fit)
            evaluation = evaluation.applied_to(dev, replace(self.decoding, null_threshold=fit.threshold))
        else:
            log.info(
                f"The threshold for abstaining stays 0. Fitting it takes {FEWEST_QUESTIONS} validation questions that "
                f"are not trained on, {FEWEST_OF_A_KIND} of them with an answer and {FEWEST_OF_A_KIND} with none."
            )
        return evaluation, fit

    def keep(self, evaluation: Evaluation, fit: ThresholdFit | None, run: Path) -> None:
        usable = unseen(evaluation.examples, self.trained)
        confidence = fit_confidence(
            [evaluation.examples[at] for at in usable], [evaluation.predictions[at] for at in usable]
        )
        if confidence:
            log.info(confidence)
        write_trained(run, self.trained)
        Answering(evaluation.decoding, asdict(self.windows), fit, confidence).save(run / CHECKPOINT)
