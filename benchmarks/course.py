"""The course's way: every window padded to 384, random batches of 16, fp32, default AdamW."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from workloads import WARM_UP, Result, Workload, best_positions, timed

from robustqa.data.windows import Windows, label_windows
from robustqa.results.evaluations import read_evaluation
from robustqa.results.logits import Logits, blank_logits

LENGTH = 384


def padded(windows: Windows, rows: np.ndarray) -> dict[str, Tensor]:
    ids = [windows.input_ids(row) for row in rows]
    return {
        "input_ids": torch.tensor([row + [windows.template.pad] * (LENGTH - len(row)) for row in ids]),
        "attention_mask": torch.tensor([[1] * len(row) + [0] * (LENGTH - len(row)) for row in ids]),
    }


def _train(model: Any, work: Workload, lengths: np.ndarray, collate: Callable[[np.ndarray], Any]) -> Result:
    model.to(work.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5)

    def step(rows: np.ndarray) -> None:
        optimizer.zero_grad()
        loss = model(**{name: values.to(work.device) for name, values in collate(rows).items()}).loss
        loss.backward()
        optimizer.step()
        loss.item()

    batches = work.shuffled(lengths)
    for _ in range(WARM_UP):
        step(batches[0])
    with timed(lengths[np.concatenate(batches)].sum()) as result:
        for rows in batches:
            step(rows)
    return result


def train(work: Workload) -> Result:
    examples = work.examples()
    windows = work.windows(examples)
    spans = torch.from_numpy(label_windows(windows, examples))

    def collate(rows: np.ndarray) -> dict[str, Tensor]:
        return padded(windows, rows) | {"start_positions": spans[rows, 0], "end_positions": spans[rows, 1]}

    model = transformers.AutoModelForQuestionAnswering.from_pretrained(work.model)
    return _train(model, work, windows.lengths, collate)


def tokenized_lines(work: Workload) -> tuple[list[dict[str, list[int]]], np.ndarray, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)
    ids = tokenizer(work.lines(), truncation=True, max_length=LENGTH)["input_ids"]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    return [{"input_ids": row} for row in ids], np.array([len(row) for row in ids]), collator


def tapt(work: Workload) -> Result:
    """A sentence a row, padded only to its batch's longest, with the MLM head on every position."""
    items, lengths, collator = tokenized_lines(work)
    model = transformers.AutoModelForMaskedLM.from_pretrained(work.model)
    return _train(model, work, lengths, lambda rows: collator([items[row] for row in rows]))


@torch.no_grad()
def predict(work: Workload) -> Result:
    windows = work.windows(work.examples())
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(work.model).to(work.device).eval()
    found = {}

    def answer(rows: np.ndarray) -> None:
        output = model(**{name: values.to(work.device) for name, values in padded(windows, rows).items()})
        for row, start, end in zip(rows, output.start_logits.cpu(), output.end_logits.cpu(), strict=True):
            found[row] = best_positions(start[: windows.lengths[row]].numpy(), end[: windows.lengths[row]].numpy())

    batches = work.shuffled(windows.lengths)
    answer(batches[0])
    with timed(windows.lengths[np.concatenate(batches)].sum()) as result:
        for rows in batches:
            answer(rows)
    result.answers = [found[row] for row in sorted(found)]
    return result


def features(work: Workload) -> Result:
    """Every question and passage pair, padded, as Python lists. Finding the labels is left out, in its favour."""
    examples = work.examples()
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)
    with timed(work.windows(examples).lengths.sum()) as result:
        tokenizer(
            [example.question for example in examples],
            [example.context for example in examples],
            truncation="only_second",
            stride=128,
            max_length=LENGTH,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            padding="max_length",
        )
    return result


def logits_to_decode(work: Workload) -> tuple[Logits, list[str]]:
    """A model's, if they are at hand. Random ones flatter the loop, since fewer of their pairs make a span."""
    if work.evaluation and (saved := read_evaluation(work.evaluation)).logits:
        return saved.logits, [example.context for example in saved.examples]
    examples = work.examples()
    logits = blank_logits(work.windows(examples))
    logits.scores[:] = np.random.default_rng(0).normal(size=logits.scores.shape)
    return logits, [example.context for example in examples]


def decode(work: Workload) -> Result:
    """Each window's top 20 starts against its top 20 ends, in a Python loop."""
    logits, contexts = logits_to_decode(work)
    offsets = [
        [span if span[0] >= 0 else None for span in part.tolist()]
        for part in np.split(logits.chars, logits.bounds[1:-1])
    ]
    with timed(len(logits.scores)) as result:
        candidates: list[list[dict[str, Any]]] = [[] for _ in contexts]
        for example, scores, spans in zip(
            logits.example, np.split(logits.scores, logits.bounds[1:-1]), offsets, strict=True
        ):
            starts, ends = scores.T
            best_ends = np.argsort(ends)[:-21:-1].tolist()
            for start in np.argsort(starts)[:-21:-1].tolist():
                for end in best_ends:
                    if start >= len(spans) or end >= len(spans) or spans[start] is None or spans[end] is None:
                        continue
                    if end < start or end - start + 1 > 30:
                        continue
                    candidates[example].append(
                        {"span": (spans[start][0], spans[end][1]), "score": starts[start] + ends[end]}
                    )
        for context, found in zip(contexts, candidates, strict=True):
            best = sorted(found, key=lambda candidate: candidate["score"], reverse=True)[:20]
            if best:
                weights = np.exp([candidate["score"] - best[0]["score"] for candidate in best])
                for candidate, chance in zip(best, weights / weights.sum(), strict=True):
                    candidate.update(text=context[slice(*candidate["span"])], probability=chance)
    return result
