"""Answer questions from Python."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa.data.readability import check_readable
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.inference import bulk
from robustqa.inference.systems import Ensemble, Loader, Model, open_system
from robustqa.models.hardware import choose_hardware
from robustqa.results import calibration
from robustqa.results.calibration import ANSWERING, ConfidenceFit
from robustqa.results.comparisons import unseen
from robustqa.results.decode import N_BEST, Prediction, decode
from robustqa.storage import digest

log = logging.getLogger(__name__)

CHARS_PER_PIECE_TOKEN = 64  # a part of a file then takes about 16 forward passes, on any device


class Reader:
    """A trained system that answers questions over passages of any length.

    `model` is a run folder, a model folder, a hub name, an export, or the folder of an ensemble or a pipeline. The
    lengths count tokens. They, and whether it gives empty answers, are by default the system's own. `dataset` chooses
    the members of an ensemble that has other ones for each dataset.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        device: str = "auto",
        precision: str = "auto",
        max_answer_length: int | None = None,
        max_length: int | None = None,
        overlap: int | None = None,
        max_question_length: int | None = None,
        abstain: bool | None = None,
        null_threshold: float | None = None,
        dataset: str | None = None,
    ) -> None:
        windows = _given(max_length=max_length, overlap=overlap, max_question_length=max_question_length)
        for name, value in (windows | _given(max_answer_length=max_answer_length)).items():
            least = 0 if name == "overlap" else 1
            if value < least:
                raise UserError(f"{name} must be {least} or more, not {value}.")
        changes = _given(max_answer_length=max_answer_length, abstain=abstain, null_threshold=null_threshold)
        self._hardware, self._threshold_is_given = choose_hardware(device, precision), null_threshold is not None
        self._must_answer = abstain is False
        self._saved, self._answering = open_system(model)
        self.system = Loader(self._hardware, windows, changes, dataset).load(self._saved)
        self.model = self.system.model if isinstance(self.system, Model) else None

    def _check_readable(self, examples: Sequence[Example]) -> None:
        for model in self.system.models:
            check_readable(model.encoder.tokenizer, examples)

    @property
    def _fit(self) -> ConfidenceFit | None:
        return self._answering.confidence if self._answering.decoding == self.system.decoding else None

    @property
    def about_confidence(self) -> str:
        """What an answer's confidence means: the figures of its fit, or that there is none."""
        if self._fit:
            return str(self._fit)
        cause = "was fitted for other settings" if self._answering.confidence else "has not been fitted"
        return (
            f"The confidence {cause}, so it is a raw probability, which is often too high. "
            "To fit it, give labelled questions to ask.py --calibrate."
        )

    def answer(self, question: str, context: str) -> Prediction:
        """The best answer. It is empty if the system abstains, or if the passage has no text."""
        return self.top_answers(question, context, 1)[0]

    def top_answers(self, question: str, context: str, k: int = 5) -> list[Prediction]:
        """The `k` best distinct answers, best first, or all of them if the passage has fewer."""
        return self.answer_all([(question, context)], k)[0]

    def answer_all(self, pairs: Iterable[tuple[str, str]], k: int = 1) -> list[list[Prediction]]:
        """`top_answers` for many (question, context) pairs, which is faster than one at a time."""
        if k < 1:
            raise UserError(f"k must be 1 or more, not {k}.")
        examples = [Example(str(index), question, context) for index, (question, context) in enumerate(pairs)]
        if not examples:
            return []
        self._check_readable(examples)
        spans = self.system.spans(examples, max(k, N_BEST), quiet=False)
        found = [spans.best(index, example.context, k) for index, example in enumerate(examples)]
        firsts = self._with_confidence([answers[0] for answers in found])
        return [[first, *answers[1:]] for first, answers in zip(firsts, found, strict=True)]

    def _with_confidence(self, answers: list[Prediction]) -> list[Prediction]:
        return calibration.with_confidence(answers, self._fit) if self._fit else answers

    def write_answers(
        self, rows: Sequence[tuple[Example, Mapping[str, Any]]], out_file: str | Path
    ) -> list[Prediction]:
        """Answer what `read_rows` gave, and write it as CSV or JSON Lines. The same call resumes an interrupted one."""
        examples, out_file = [example for example, _ in rows], Path(out_file)
        self._check_readable(examples)

        def answer(part: Sequence[Example]) -> list[Prediction]:
            return self.system.spans(part, N_BEST, quiet=True).answers(example.context for example in part)

        system = digest(self.system.identity(), self._hardware.precision)
        chars = CHARS_PER_PIECE_TOKEN * self._hardware.piece_tokens
        answers = bulk.answer_in_parts(examples, answer, system, chars, bulk.progress_folder(out_file))
        answers = self._with_confidence(answers)
        bulk.write_rows([row for _, row in rows], answers, out_file)
        return answers

    def calibrate(self, examples: Sequence[Example]) -> None:
        """Fit the confidence on labelled questions, and first the threshold of one model that abstains.

        Unanswerable questions make it abstain. Both fits are kept in its folder, with the settings that they hold for.
        """
        self._check_readable(examples)
        usable = [examples[at] for at in unseen(examples, self._saved.trained())]
        if not calibration.are_enough(usable):
            raise UserError(
                f"Only {len(usable):,} of the {len(examples):,} questions have a label and were not trained on. A fit "
                f"needs {calibration.FEWEST_QUESTIONS}, on at least {calibration.FEWEST_PASSAGES} passages."
            )
        system, threshold_fit = self.system, None
        if not (system.decoding.abstains or self._must_answer or all(example.answers for example in usable)):
            if isinstance(system, Ensemble):  # its way of answering is its evaluations', and a fit cannot change it
                raise UserError(
                    "Some of the questions have no answer, but this ensemble always gives one. Make it again with "
                    "--abstain, or add --no-abstain to fit it as it is."
                )
            log.info("Some of the questions have no answer, so the model abstains from now on.")
            self.system = system = replace(system, decoding=system.decoding.changed(abstain=True))
        if isinstance(system, Model):
            logits, decoding = system.logits(usable, quiet=False), system.decoding
            if decoding.abstains and not self._threshold_is_given:
                at_zero = decode(logits, len(usable), replace(decoding, null_threshold=0.0))
                if threshold_fit := calibration.fit_threshold(usable, at_zero):
                    log.info(threshold_fit)
                    self.system = replace(system, decoding=replace(decoding, null_threshold=threshold_fit.threshold))
            spans = decode(logits, len(usable), self.system.decoding)
        else:
            spans = system.spans(usable, N_BEST, quiet=False)
        confidence = calibration.fit_confidence(usable, spans.answers(example.context for example in usable))
        if self.system.decoding == self._answering.decoding:  # the threshold stays, so its earlier fit still holds
            threshold_fit = threshold_fit or self._answering.threshold_fit
        self._answering = replace(
            self._answering, decoding=self.system.decoding, threshold_fit=threshold_fit, confidence=confidence
        )
        if home := self._saved.found.folder if self._saved.found else self._saved.folder:
            self._answering.save(home)
            log.info(f"The fit is kept in {home / ANSWERING}.")
        else:
            log.warning("A model on the hub cannot keep its fit. export.py makes a folder of it that can.")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
