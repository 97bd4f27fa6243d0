"""Prediction on OpenVINO and ONNX Runtime, if they are installed: pip install -e ".[peers]"

Both get the model as ONNX and one unpadded window at a time, so that they do no work on padding or on a mask.
"""

import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from workloads import BATCH, Result, Workload, best_positions, timed

ONNX_FILE = Path("peers.onnx")  # in the benchmark's temporary folder
Answers = list[tuple[int, int]]

os.environ["CI"] = "true"  # turns OpenVINO's telemetry off


def export(work: Workload) -> None:
    if ONNX_FILE.exists():
        return
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(work.model).eval()
    length = {1: torch.export.Dim.DYNAMIC}
    torch.onnx.export(model, (torch.ones(1, 16, dtype=torch.long),), ONNX_FILE, dynamic_shapes=(length,), verbose=False)


def _predict(work: Workload, answer: Callable[[list[np.ndarray]], Answers]) -> Result:
    windows = work.windows(work.examples())
    rows = np.sort(np.concatenate(work.grouped(windows.lengths)))
    answer([np.array([windows.input_ids(row)]) for row in rows[:BATCH]])
    with timed(windows.lengths[rows].sum()) as result:
        result.answers = answer([np.array([windows.input_ids(row)]) for row in rows])
    return result


def onnxruntime(work: Workload) -> Result:
    from onnxruntime import InferenceSession, disable_telemetry_events

    disable_telemetry_events()
    session = InferenceSession(ONNX_FILE, providers=["CPUExecutionProvider"])
    return _predict(work, lambda inputs: [best_positions(*session.run(None, {"input_ids": ids})) for ids in inputs])


def openvino(work: Workload) -> Result:
    """In its mode for throughput, which works on several windows side by side."""
    from openvino import AsyncInferQueue, Core

    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": work.precision.replace("fp", "f"),
    }
    queue = AsyncInferQueue(Core().compile_model(ONNX_FILE, "CPU", settings))

    def answer(inputs: list[np.ndarray]) -> Answers:
        found = {}
        queue.set_callback(lambda request, place: found.update({place: best_positions(*request.results.values())}))
        for place, ids in enumerate(inputs):
            queue.start_async([ids], place)
        queue.wait_all()
        return [found[place] for place in range(len(inputs))]

    return _predict(work, answer)
