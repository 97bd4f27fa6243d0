"""robustqa's way, through the code and the defaults that the scripts use."""

import tempfile
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np
from course import logits_to_decode
from transformers import PreTrainedModel
from workloads import BATCH, WARM_UP, Result, Workload, best_positions, timed

from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, label_windows, make_windows
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.predict import predict as run_model
from robustqa.inference.predict import window_outputs
from robustqa.models.hardware import Hardware, choose_hardware
from robustqa.models.loading import load_model, load_tokenizer
from robustqa.models.sources import find_model
from robustqa.results import decode as decoding
from robustqa.results.logits import blank_logits
from robustqa.settings import StreamSettings, TrainSettings
from robustqa.training import mlm
from robustqa.training.learner import Learner, Task
from robustqa.training.qa import qa_recipe
from robustqa.tta.pcl import PCL
from robustqa.tta.stream import Stream


def _train(model: PreTrainedModel, task: Task, work: Workload, hardware: Hardware) -> Result:
    learner, batches = Learner(hardware.prepare(model), task, TrainSettings(), hardware), work.shuffled(task.lengths)

    def step(rows: np.ndarray, number: int) -> None:
        learner.compute_gradients(rows, number)
        learner.update(3e-5)

    for _ in range(WARM_UP):
        step(batches[0], 0)
    with timed(task.lengths[np.concatenate(batches)].sum()) as result:
        for number, rows in enumerate(batches, 1):
            step(rows, number)
    return result


def train(work: Workload) -> Result:
    examples, source = work.examples(), find_model(work.model)
    loaded = load_model(source)
    hardware = choose_hardware(work.device, work.precision)
    task = qa_recipe(source, loaded, Evaluator(hardware), examples, examples[:1]).task
    return _train(loaded.model, task, work, hardware)


def tapt(work: Workload) -> Result:
    loaded, hardware = load_model(find_model(work.model), head="mlm"), choose_hardware(work.device, work.precision)
    corpus = mlm.make_corpus(work.lines(), loaded.tokenizer, 384, 0.15, 0)
    return _train(loaded.model, mlm.mlm_task(corpus, hardware, 0, print), work, hardware)


def _only(windows: Windows, rows: np.ndarray) -> Windows:
    return replace(windows, example=windows.example[rows], first=windows.first[rows], size=windows.size[rows])


def _warmed_up(work: Workload, hardware: Hardware) -> tuple[PreTrainedModel, Windows]:
    windows, model = work.windows(work.examples()), hardware.prepare(load_model(find_model(work.model)).model)
    rows = np.sort(np.concatenate(work.grouped(windows.lengths)))
    run_model(model, _only(windows, rows[:BATCH]), hardware)
    return model, _only(windows, rows)


def predict(work: Workload) -> Result:
    hardware = choose_hardware(work.device, work.precision)
    model, windows = _warmed_up(work, hardware)
    with timed(windows.lengths.sum()) as result:
        logits = run_model(model, windows, hardware)
    result.answers = [best_positions(*scores.T) for scores in np.split(logits.scores, logits.bounds[1:-1])]
    return result


def pcl(work: Workload) -> Result:
    """With the guard on, over one stream, so that it probes about as often as on a real dataset."""
    hardware = choose_hardware(work.device, work.precision)
    model, windows = _warmed_up(work, hardware)
    for some in (_only(windows, np.arange(BATCH)), windows):  # the first stream is the warm-up
        outputs, folder = window_outputs(some, blank_logits(some)), Path(tempfile.mkdtemp(dir=Path.cwd()))
        with timed(some.lengths.sum()) as result:
            Stream(model, outputs, np.zeros_like(some.example), PCL, StreamSettings(), hardware).run(
                folder, folder, inf
            )
    return result


def features(work: Workload) -> Result:
    examples, tokenizer = work.examples(), load_tokenizer(find_model(work.model))
    with timed(0) as result:
        windows = make_windows(examples, PairTokenizer(tokenizer), WindowSettings(), recompute=True)
        label_windows(windows, examples)
    return replace(result, tokens=int(windows.lengths.sum()))


def decode(work: Workload) -> Result:
    choose_hardware(work.device, work.precision)
    logits, contexts = logits_to_decode(work)
    with timed(len(logits.scores)) as result:
        decoding.decode(logits, len(contexts), decoding.Decoding()).answers(contexts)
    return result
