"""The programs that commands.py times. Each imports only what it needs, as it may run on other libraries than ours."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median


def _time_answers(answer: Callable[..., object], question: str, passage: str, times: str) -> None:
    """After a first answer about the passage's start, print the median seconds of as many more."""
    context, seconds = Path(passage).read_text(encoding="utf-8"), []
    print(ascii(answer(question=question, context=context[:4000])))
    for _ in range(int(times)):
        start = time.perf_counter()
        answer(question=question, context=context)
        seconds.append(time.perf_counter() - start)
    print(median(seconds or [0]))


def reader(model: str, *asked: str) -> None:
    import robustqa as rq

    _time_answers(rq.Reader(model).answer, *asked)


def pipeline(model: str, *asked: str) -> None:
    import transformers

    _time_answers(transformers.pipeline("question-answering", model), *asked)  # type: ignore[call-overload]


def windows(model: str, file: str) -> None:
    from transformers import AutoTokenizer

    import robustqa as rq
    from robustqa.data.tokens import PairTokenizer
    from robustqa.data.windows import WindowSettings, make_windows

    examples, encoder = rq.read_datasets(Path(), [file]), PairTokenizer(AutoTokenizer.from_pretrained(model))
    start = time.process_time()
    make_windows(examples, encoder, WindowSettings())
    print(time.process_time() - start)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
