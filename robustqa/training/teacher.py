"""Teach a model what another system would answer. Spans pass between their tokenizers as offsets of characters."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from robustqa.data.readability import check_readable
from robustqa.data.records import Answer, Example
from robustqa.data.windows import Windows, window_targets
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.reader import Reader
from robustqa.inference.systems import Ensemble, Model
from robustqa.models.hardware import Hardware
from robustqa.models.sources import ModelSource
from robustqa.results.comparisons import exact_hashes
from robustqa.results.decode import N_BEST, Prediction, Spans
from robustqa.storage import digest, read_arrays, write_arrays
from robustqa.terminal import progress_bar

log = logging.getLogger(__name__)

LESSONS, LESSONS_VERSION = ".lessons", 1  # the folder in the save folder that keeps the teachers' answers
PART = 128  # questions that are answered and kept at a time


@dataclass(frozen=True)
class Lessons:
    examples: list[Example]  # a question that had no label has the teacher's answer
    answers: list[list[Prediction]]  # the teacher's best for each, with their probabilities
    models: list[ModelSource]  # whose lineage the student joins
    digest: str


def ask_teacher(name: str, examples: Sequence[Example], evaluator: Evaluator, save_dir: str | Path) -> Lessons:
    """Let a model or an ensemble answer the questions, and label those that have no label."""
    hardware = evaluator.hardware
    settings: dict[str, Any] = {"device": hardware.device.type, "precision": hardware.precision}
    settings |= {"abstain": evaluator.decoding_changes.get("abstain"), **evaluator.window_changes}
    answers: dict[Example, list[Prediction]] = {}
    models: dict[str, ModelSource] = {}
    systems = []
    for dataset in dict.fromkeys(example.dataset for example in examples):
        system = Reader(name, dataset=dataset, **settings).system  # an ensemble's members may depend on the dataset
        models |= {model.source.digest: model.source for model in system.models}
        systems.append(system.identity())
        asked = [example for example in examples if example.dataset == dataset]
        for model in system.models:
            check_readable(model.encoder.tokenizer, asked)
        answers.update(zip(asked, _answers(system, asked, hardware, Path(save_dir, LESSONS)), strict=True))

    unlabelled = sum(example.answers is None for example in examples)
    log.info(f"The teacher has answered {len(examples):,} questions, of which {unlabelled:,} have no label.")
    labelled = [_with_answer(item, answers[item][0]) if item.answers is None else item for item in examples]
    return Lessons(labelled, [answers[example] for example in examples], [*models.values()], digest(systems))


def _answers(
    system: Model | Ensemble, examples: Sequence[Example], hardware: Hardware, folder: Path
) -> Iterator[list[Prediction]]:
    """They are kept, so that a run resumes with the same targets on any device."""
    with progress_bar("Asking the teacher", len(examples), "question") as bar:
        for low in range(0, len(examples), PART):
            part = examples[low : low + PART]
            file = folder / f"{digest(system.identity(), exact_hashes(part).tolist())}.safetensors"
            arrays = hardware.share(read_arrays(file, LESSONS_VERSION)[0] if file.exists() else None)
            if arrays is None:
                found = system.spans(part, N_BEST, quiet=True)
                arrays = {name: values for name, values in asdict(found).items() if values is not None}
                if hardware.is_main:
                    write_arrays(file, LESSONS_VERSION, arrays)
            spans = Spans(**arrays)
            for at, example in enumerate(part):
                # A teacher that always answers has nothing to say about a question that has no answer.
                is_silent = example.answers == () and spans.null is None
                yield [Prediction("", 0, 0, 1.0)] if is_silent else spans.best(at, example.context, N_BEST + 1)
            bar.update(len(part))


def _with_answer(example: Example, answer: Prediction) -> Example:
    return replace(example, answers=(Answer(answer.text, answer.start),) if answer.text else ())


def soft_targets(windows: Windows, answers: Sequence[Sequence[Prediction]]) -> list[np.ndarray]:
    """For each window, [2, length]: the probability that the teacher's answer starts, or ends, at each token.

    Over all the windows of a question, each adds up to 1. Windows that hold the same span share its probability, and
    all of them share that of no answer, at their [CLS].
    """
    targets = [np.zeros((2, length), np.float32) for length in windows.lengths]
    for rank in range(max(map(len, answers))):
        ranked = [found[rank] if rank < len(found) else Prediction("", 0, 0, 0.0) for found in answers]
        spans = window_targets(windows, [[(answer.start, answer.end)] if answer.text else [] for answer in ranked])
        spans = [
            found if ranked[example].text else np.array([[null, null]])
            for found, example, null in zip(spans, windows.example, windows.null, strict=True)
        ]
        holders = np.bincount(windows.example, list(map(len, spans)))
        for target, found, example in zip(targets, spans, windows.example, strict=True):
            for span in found:
                target[[0, 1], span] += ranked[example].probability / holders[example]
    # A span that none of the student's windows holds whole is lost, and the others make up for it.
    totals = np.bincount(windows.example, [target[0].sum() for target in targets])
    return [target / (float(totals[example]) or 1) for target, example in zip(targets, windows.example, strict=True)]
