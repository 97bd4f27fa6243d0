"""Score a question-answering model while it trains, and keep the best one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from transformers import PreTrainedModel

from robustqa.data.records import Example
from robustqa.data.windows import Windows, WindowSettings
from robustqa.inference.evaluate import Evaluator, model_system
from robustqa.inference.predict import predict
from robustqa.models.loading import Tokenizer, save_model
from robustqa.models.sources import ModelSource
from robustqa.results import evaluations, metrics
from robustqa.results.evaluations import System
from robustqa.results.runs import CHECKPOINT
from robustqa.training._answering import AnswerFitter
from robustqa.training._comparison import samples
from robustqa.training.task import Validation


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
