"""model.onnx, and the check that ONNX Runtime answers with it as torch does."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import window_batch
from robustqa.data.layout import DEV, SAMPLE
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.errors import UserError, first_line
from robustqa.files.readers import inspect_file
from robustqa.inference.predict import predict
from robustqa.models.hardware import choose_hardware
from robustqa.models.loading import Loaded
from robustqa.results.answering_file import Answering
from robustqa.results.decode import decode

PACKAGES = ("onnx", "onnxruntime", "onnxscript")
MODEL = "model.onnx"
OUTPUTS = ("start_logits", "end_logits")
QUESTIONS = 32  # that the check asks
TOLERANCE = 1e-2  # for a logit; rounding alone moves one by about 1e-5


@dataclass(frozen=True)
class Check:
    inputs: list[str]
    questions: int
    difference: float  # the largest, over all logits

    def __str__(self) -> str:
        return (
            f"ONNX Runtime gave the same answers as torch to all {self.questions} questions of a check, "
            f"and their logits differed by at most {self.difference:.1e}."
        )


class _Session(torch.nn.Module):
    """ONNX Runtime in the shape of a model, so that both answer through the same code."""

    def __init__(self, path: Path, config: Any) -> None:
        import onnxruntime  # here, as it is optional

        super().__init__()
        onnxruntime.disable_telemetry_events()
        self.base_model = torch.nn.Identity()  # our forward pass finds no blocks in it, and so calls `forward`
        self.config, self.session = config, onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def forward(self, **inputs: Tensor) -> SimpleNamespace:
        logits = self.session.run(OUTPUTS, {name: values.numpy() for name, values in inputs.items()})
        return SimpleNamespace(**dict(zip(OUTPUTS, map(torch.from_numpy, logits), strict=True)))


def write_checked(loaded: Loaded, answering: Answering, questions: Sequence[Example], folder: Path) -> Check:
    """The check asks some of these `questions`, or without any those of the built-in sample."""
    files = [] if questions else sorted((SAMPLE / DEV).iterdir())
    questions = [*questions, *(example for file in files for example in inspect_file(file).examples)]
    count = min(QUESTIONS, len(questions))
    asked = [questions[number * len(questions) // count] for number in range(count)]
    windows = make_windows(asked, PairTokenizer(loaded.tokenizer), WindowSettings(**answering.windows), cache=False)
    inputs = window_batch(windows, np.array([0, len(windows) - 1])).inputs
    _write(loaded.model, inputs, folder / MODEL)

    hardware = choose_hardware("cpu", "fp32")
    models: list[Any] = [loaded.model, _Session(folder / MODEL, loaded.model.config)]
    ours, theirs = (predict(model, windows, hardware) for model in models)
    answers = [decode(logits, count, answering.decoding).answers(q.context for q in asked) for logits in (ours, theirs)]
    differing = sum((a.start, a.end) != (b.start, b.end) for a, b in zip(*answers, strict=True))
    difference = float(np.abs(ours.scores - theirs.scores).max())
    if differing or difference > TOLERANCE:
        raise UserError(
            f"The ONNX model is not the same: {differing} of {count} answers differ, and logits by up to "
            f"{difference:.1e}. Nothing was written. Leave out --onnx."
        )
    return Check(list(inputs), count, difference)


def _write(model: PreTrainedModel, inputs: dict[str, Tensor], path: Path) -> None:
    shapes = {name: {0: "batch", 1: "tokens"} for name in inputs}
    torch._logging.set_logs(onnx=logging.ERROR)  # it warns of operators that no model of ours has
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model, kwargs=inputs, dynamic_shapes=shapes, output_names=OUTPUTS, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"torch cannot turn this model into ONNX ({cause}). Leave out --onnx.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces, with this machine's paths
    program.save(path)
