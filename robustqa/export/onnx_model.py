"""model.onnx, and the check that ONNX Runtime gives torch's logits with it."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import window_batch
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.errors import UserError, first_line
from robustqa.models.loading import Loaded

PACKAGES = ("onnx", "onnxruntime", "onnxscript")
MODEL = "model.onnx"
OUTPUTS = ("start_logits", "end_logits")
TOLERANCE = 1e-2  # for a logit; rounding alone moves one by about 1e-5


def write_checked(loaded: Loaded, settings: WindowSettings, path: Path) -> None:
    """The check takes passages of many lengths, in batches of several shapes."""
    import onnxruntime  # here, as it is optional

    questions = [Example(str(size), "Who?", "Ines keeps the lighthouse. " * size**2) for size in range(1, 13)]
    windows = make_windows(questions, PairTokenizer(loaded.tokenizer), settings, cache=False)
    rows = np.linspace(0, len(windows) - 1, 32, dtype=int)
    batches = [window_batch(windows, part) for part in np.split(rows, [2, 3, 8, 16, 24])]
    _write(loaded.model, batches[0].inputs, path)

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for batch in batches:
        with torch.inference_mode():
            ours = loaded.model(**batch.inputs)
        theirs = session.run(OUTPUTS, {name: values.numpy() for name, values in batch.inputs.items()})
        difference = np.abs(np.stack([ours[name] for name in OUTPUTS]) - theirs)[:, batch.mask.numpy()].max()
        if not difference <= TOLERANCE:
            raise UserError(f"The ONNX model is not the same: a logit differs by {difference:.1e}. Leave out --onnx.")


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
