"""OIL (Ye et al., 2022): imitate a slowly moving teacher, replaying the latest batches."""

import copy
from collections import deque

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from robustqa.data.batches import Batch
from robustqa.tta.adapted_model import AdaptedModel


def imitation(student: Tensor, teacher: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The loss on the rows where the student is within `gamma` of the teacher's answer, and which rows those are."""
    labels = teacher.argmax(-1)
    kept = cross_entropy(student, labels, reduction="none") < gamma
    return cross_entropy((2 * student - teacher)[kept], labels[kept]), kept


class OIL(nn.Module):
    """A module, so that the teacher is saved with the rest when a run is interrupted."""

    def __init__(
        self, subject: AdaptedModel, memory: int = 5, gamma: float = 0.5, alpha: float = 0.99, beta: float = 1.0
    ) -> None:
        super().__init__()
        self.subject, self.gamma, self.alpha, self.beta = subject, gamma, alpha, beta
        self.teacher = copy.deepcopy(subject.model).eval()
        self.memory: deque[Batch] = deque(maxlen=memory)

    def forward(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            logits = self.subject.logits(batch)
            if self.beta != 1:  # 2s - t - beta (s - t), which at 1 is s
                logits = logits + (1 - self.beta) * (logits - self.subject.logits(batch, self.teacher))
        if not self.memory or self.memory[-1] is not batch:
            self.memory.append(batch)
        self.subject.model.train()
        for remembered in self.memory:
            self.imitate(remembered)
        self.subject.model.eval()
        return logits

    def imitate(self, batch: Batch) -> None:
        subject = self.subject
        with torch.no_grad():
            teacher = subject.counted(subject.logits(batch, self.teacher), batch)
        loss, kept = imitation(subject.counted(subject.logits(batch), batch), teacher, self.gamma)
        subject.measures["kept"] = kept.float().mean()
        if kept.any():
            subject.descend(loss)
        with torch.no_grad():
            for slow, fast in zip(self.teacher.parameters(), subject.model.parameters(), strict=True):
                if fast.requires_grad:
                    slow.lerp_(fast, 1 - self.alpha)
        torch.clear_autocast_cache()
