"""One optimiser step on one batch, however it has to be spread over pieces and processes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.data.batches import cut_into_pieces
from robustqa.models.hardware import Hardware
from robustqa.models.packing import packs
from robustqa.training.state import seed_step
from robustqa.training.task import Task, TrainSettings


class Learner:
    def __init__(self, model: PreTrainedModel, task: Task, settings: TrainSettings, hardware: Hardware) -> None:
        self.model, self.task, self.settings, self.hardware = model, task, settings, hardware
        self.modules = nn.ModuleList([model, *([task.loss] if isinstance(task.loss, nn.Module) else [])])
        self.modules.to(hardware.device)
        self.parameters = [parameter for parameter in self.modules.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, settings.lr, weight_decay=settings.weight_decay, fused=True)
        self.scaler = hardware.scaler()
        # A piece touches few of the word embeddings, and a CPU would spend a while on zeros for the rest.
        embeddings: Any = model.get_input_embeddings()
        embeddings.sparse = hardware.device.type == "cpu" and not hardware.compile
        self._vocabulary = embeddings.weight
        self._weights = np.ones(len(task.lengths)) if task.weights is None else task.weights
        self._most_tokens = settings.batch_size * int(task.lengths.max())  # what accumulation promises

    def compute_gradients(self, rows: np.ndarray, step: int) -> Tensor:
        """Leave the gradient of the whole batch's mean loss in every process, and return that loss."""
        hardware, lengths = self.hardware, self.task.lengths
        ours = rows[np.argsort(-lengths[rows], kind="stable")][hardware.rank :: hardware.processes]
        self.modules.train()
        while True:
            seed_step(self.settings.seed, step, hardware.rank)
            self.optimizer.zero_grad()
            total = torch.zeros((), device=hardware.device)
            budget = min(hardware.piece_tokens, self._most_tokens)
            try:
                for piece in cut_into_pieces(ours, lengths, budget, packs(self.model)):
                    total += self._backward(piece, step, float(self._weights[piece].sum() / self._weights[rows].sum()))
                break
            except (RuntimeError, MemoryError) as error:
                hardware.shrink_pieces(error, len(piece), int(lengths[piece].sum()))
        if (gradient := self._vocabulary.grad) is not None and gradient.is_sparse:
            self._vocabulary.grad = gradient.coalesce().to_dense()
        if hardware.processes > 1:
            for parameter in self.parameters:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            hardware.add_up([total, *(parameter.grad for parameter in self.parameters if parameter.grad is not None)])
        return total

    def _backward(self, piece: np.ndarray, step: int, share: float) -> Tensor:
        with self.hardware.autocast():
            loss = self.task.loss(self.model, self.task.collate(piece, step).to(self.hardware.device)) * share
        self.scaler.scale(loss).backward()
        return loss.detach()

    def update(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        if self.settings.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    @torch.no_grad()
    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.sum() for parameter in self.parameters]).isfinite().all())
