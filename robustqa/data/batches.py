"""Padded tensors for some rows, and the cutting of a batch into pieces that fit in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from robustqa.data.tokens import Template
from robustqa.data.windows import Windows


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Tensor]  # what any Hugging Face encoder takes: `model(**batch.inputs)` works
    lengths: np.ndarray  # kept on the host, so that reading them never waits for a GPU
    targets: dict[str, Tensor] = field(default_factory=dict)
    step: int = 0  # in training: the steps taken so far
    total_steps: int = 1
    likeliest_span: bool = False  # of several right spans, only the likeliest is trained, as --answers best asks
    null_is_last: bool = False

    @classmethod
    def of(cls, encoding: Mapping[str, Tensor]) -> "Batch":
        """From a tokenizer's output: `tokenizer(..., padding=True, return_tensors="pt")`, padded on the right."""
        return cls(dict(encoding), encoding["attention_mask"].sum(dim=1).cpu().numpy())

    @property
    def mask(self) -> Tensor:
        """[rows, width], true at real tokens."""
        return self.inputs["attention_mask"].bool()

    @property
    def null(self) -> Tensor:
        """[rows], the position of [CLS], which stands for "no answer here". It is 0, but in XLNet a row's last."""
        return (
            (self.mask.sum(dim=1) - 1) if self.null_is_last else self.mask.new_zeros(len(self.mask), dtype=torch.long)
        )

    def select(self, rows: np.ndarray) -> "Batch":
        """The inputs of these rows, without the targets."""
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return replace(self, inputs=inputs, lengths=self.lengths[rows], targets={})

    def resized(self, width: int) -> "Batch":
        """With the inputs' padding cut off at this width, or filled up to it with zeros."""
        change = (0, width - self.mask.shape[1])
        return replace(self, inputs={name: torch.nn.functional.pad(ids, change) for name, ids in self.inputs.items()})

    def typed(self, lead: np.ndarray, second_type: int | None) -> "Batch":
        """With token types, if the model takes them: `second_type` from each row's position `lead` on."""
        if second_type is None:
            return self
        in_passage = torch.arange(self.mask.shape[1]) >= torch.from_numpy(lead)[:, None]
        return replace(self, inputs=self.inputs | {"token_type_ids": (in_passage & self.mask) * second_type})

    def with_gaps(self, lead: np.ndarray, gaps: np.ndarray, first_position: int) -> "Batch":
        """With position ids that skip `gaps` numbers before each row's position `lead`, where its passage begins."""
        places = np.arange(self.mask.shape[1])
        positions = np.where(places < self.lengths[:, None], places + (places >= lead[:, None]) * gaps[:, None], 0)
        return replace(self, inputs=self.inputs | {"position_ids": torch.from_numpy(positions + first_position)})

    def to(self, device: torch.device) -> "Batch":
        inputs, targets = (
            {name: transfer(values, device) for name, values in group.items()} for group in (self.inputs, self.targets)
        )
        return replace(self, inputs=inputs, targets=targets)


def transfer(values: Tensor, device: torch.device) -> Tensor:
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values.to(device)


def pad(rows: Sequence[Sequence[int] | np.ndarray], pad_id: int, **targets: np.ndarray) -> Batch:
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, pad_id, np.int64)
    ids[mask] = np.concatenate(rows)
    inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}
    return Batch(inputs, lengths, {name: torch.from_numpy(values).long() for name, values in targets.items()})


def window_batch(windows: Windows, rows: np.ndarray, **targets: np.ndarray) -> Batch:
    return pair_batch([windows.input_ids(row) for row in rows], windows.lead[rows], windows.template, **targets)


def pair_batch(rows: Sequence[Sequence[int]], lead: np.ndarray, template: Template, **targets: np.ndarray) -> Batch:
    """Rows that each hold a question and, from the position `lead` on, a passage."""
    batch = replace(pad(rows, template.pad, **targets), null_is_last=template.null_is_last)
    batch = batch.typed(lead, template.second_type)
    if template.null_type is not None:
        batch.inputs["token_type_ids"][torch.arange(len(rows)), batch.null] = template.null_type
    return batch


def cut_into_pieces(rows: np.ndarray, lengths: np.ndarray, budget: int, packed: bool) -> list[np.ndarray]:
    """Group `rows`, longest first, into pieces of at most `budget` tokens, or of one row.

    Padding counts against the budget unless the model packs its rows.
    """
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    cuts, used, width = [], 0, 0
    for index, length in enumerate(lengths[rows].tolist()):
        if used and used + (length if packed else width) > budget:
            cuts.append(index)
            used = 0
        width = width if used else length
        used += length if packed else width
    return np.split(rows, cuts) if len(rows) else []
