"""Answer questions from Python."""

from collections.abc import Iterable
from pathlib import Path

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import make_windows
from robustqa.errors import UserError
from robustqa.inference.evaluate import window_settings
from robustqa.inference.predict import predict
from robustqa.models.hardware import choose_hardware
from robustqa.models.loading import check_length, load_trained
from robustqa.models.sources import find_model
from robustqa.results.decode import N_BEST, Decoding, Prediction, decode


class Reader:
    """A trained model that answers questions over passages of any length.

    `model` is a run folder, a model folder or a hub name. The lengths count tokens; by default they are the run's own.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        device: str = "auto",
        precision: str = "auto",
        max_answer_length: int = 30,
        max_length: int | None = None,
        overlap: int | None = None,
        max_question_length: int | None = None,
    ) -> None:
        given = {"max_length": max_length, "overlap": overlap, "max_question_length": max_question_length}
        windows = {name: value for name, value in given.items() if value is not None}
        for name, value in (windows | {"max_answer_length": max_answer_length}).items():
            least = 0 if name == "overlap" else 1
            if value < least:
                raise UserError(f"{name} must be {least} or more, not {value}.")
        source = find_model(model)
        loaded = load_trained(source)
        self._windows = window_settings(source, windows)
        check_length(loaded, self._windows.max_length)
        self._decoding = Decoding(max_answer_length=max_answer_length)
        self._encoder = PairTokenizer(loaded.tokenizer)
        self._hardware = choose_hardware(device, precision)
        self.model = self._hardware.prepare(loaded.model)

    def answer(self, question: str, context: str) -> Prediction:
        """The best answer. It is empty only if the passage has no text."""
        return self.top_answers(question, context, 1)[0]

    def top_answers(self, question: str, context: str, k: int = 5) -> list[Prediction]:
        """The `k` best distinct spans, best first, or all of them if the passage has fewer."""
        return self.answer_all([(question, context)], k)[0]

    def answer_all(self, pairs: Iterable[tuple[str, str]], k: int = 1) -> list[list[Prediction]]:
        """`top_answers` for many (question, context) pairs, which is faster than one at a time."""
        if k < 1:
            raise UserError(f"k must be 1 or more, not {k}.")
        examples = [Example(str(index), question, context) for index, (question, context) in enumerate(pairs)]
        if not examples:
            return []
        windows = make_windows(examples, self._encoder, self._windows, cache=False)
        spans = decode(predict(self.model, windows, self._hardware), len(examples), self._decoding, max(k, N_BEST))
        return [spans.best(index, example.context, k) for index, example in enumerate(examples)]
