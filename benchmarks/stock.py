"""The best stock way: transformers' Trainer with dynamic padding, its length grouping and mixed precision."""

from typing import Any

import numpy as np
import torch
import transformers
from course import tokenized_lines
from workloads import BATCH, WARM_UP, Result, Workload, best_positions, clock, peak_mb, timed

from robustqa.data.windows import Windows, label_windows


class InOrder(transformers.Trainer):
    """The batches come already grouped by its own rule, over the whole dataset."""

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        items: Any = self.train_dataset
        return torch.utils.data.SequentialSampler(items)


class Stopwatch(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(clock())


def _trainer(model: Any, work: Workload, collator: Any, items: Any = None) -> transformers.Trainer:
    settings = transformers.TrainingArguments(
        "stock",
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        num_train_epochs=1,
        learning_rate=3e-5,
        max_grad_norm=0,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=work.device == "cpu",
        bf16=work.precision == "bf16",
        fp16=work.precision == "fp16",
        dataloader_pin_memory=work.device == "cuda",
    )
    trainer = InOrder(model, settings, data_collator=collator, train_dataset=items)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _train(model: Any, work: Workload, items: list[Any], lengths: np.ndarray, collator: Any) -> Result:
    batches, stopwatch = work.grouped(lengths), Stopwatch()
    rows = np.concatenate([*batches[-1:] * WARM_UP, *batches])
    trainer = _trainer(model, work, collator, [items[row] for row in rows])
    trainer.add_callback(stopwatch)
    trainer.train()
    seconds = stopwatch.times[-1] - stopwatch.times[WARM_UP - 1]
    return Result(int(lengths[np.concatenate(batches)].sum()), seconds, peak_mb())


def _qa(work: Workload, windows: Windows) -> tuple[Any, list[dict[str, Any]], Any]:
    collator = transformers.DataCollatorWithPadding(transformers.AutoTokenizer.from_pretrained(work.model))
    items = [{"input_ids": windows.input_ids(row)} for row in range(len(windows))]
    return transformers.AutoModelForQuestionAnswering.from_pretrained(work.model), items, collator


def train(work: Workload) -> Result:
    examples = work.examples()
    windows = work.windows(examples)
    model, items, collator = _qa(work, windows)
    for item, (start, end) in zip(items, label_windows(windows, examples).tolist(), strict=True):
        item.update(start_positions=start, end_positions=end)
    return _train(model, work, items, windows.lengths, collator)


def tapt(work: Workload) -> Result:
    return _train(transformers.AutoModelForMaskedLM.from_pretrained(work.model), work, *tokenized_lines(work))


def predict(work: Workload) -> Result:
    windows = work.windows(work.examples())
    model, items, collator = _qa(work, windows)
    trainer, rows = _trainer(model, work, collator), np.concatenate(work.grouped(windows.lengths))
    chosen: Any = [items[row] for row in rows]
    trainer.predict(chosen[-BATCH:])
    with timed(windows.lengths[rows].sum()) as result:
        starts, ends = list(trainer.predict(chosen).predictions)
    lengths = windows.lengths[rows]
    result.answers = [best_positions(starts[at, : lengths[at]], ends[at, : lengths[at]]) for at in np.argsort(rows)]
    return result
