"""The built-in losses. Span logits are shaped [rows, 2, width]: a start and an end logit for each position."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.models.forward import MASKED, apply_head, encode, without_question


def span_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """The mean of the start's and the end's cross-entropy, or the loss that the batch's other targets ask for."""
    logits, targets = without_question(logits, batch), batch.targets
    if "spans" not in targets:
        return cross_entropy(logits.flatten(0, 1), targets["span"].flatten())

    # --answers and --normalise give a row several right spans, or join several rows in one softmax.
    loss = any_span_loss(logits, targets["spans"], targets["member"], batch.likeliest_span, targets["unanswerable"])
    if "taught" in targets:  # --teacher
        return (loss + teacher_loss(logits, targets["taught"], targets["member"])) / 2
    return loss


def any_span_loss(
    logits: Tensor, spans: Tensor, member: Tensor, best: bool = False, unanswerable: Tensor | None = None
) -> Tensor:
    """Minus half the log of the probability of all the target spans together, or of the likeliest alone.

    `member` is [groups, windows], and the softmax runs over all positions of a group's windows. With one target and
    one window to a group, this is the usual cross-entropy.

    A group that is `unanswerable` wants each of its windows' [CLS] to be likely, and not just one of them, because
    the decoder abstains by the lowest.
    """
    scores = logits.gather(-1, spans.clamp(min=0).mT).sum(dim=1).masked_fill(spans[..., 0] < 0, MASKED)
    outside = ~member.bool()[..., None]
    in_groups = torch.where(outside, MASKED, scores).flatten(1)
    wanted = in_groups.amax(-1) if best else in_groups.logsumexp(-1)
    if unanswerable is not None:
        every_null = (member * scores[:, 0]).sum(-1) / member.sum(-1)
        wanted = torch.where(unanswerable.bool(), every_null, wanted)
    return (log_normaliser(logits, member) - wanted).mean() / 2


def teacher_loss(logits: Tensor, taught: Tensor, member: Tensor) -> Tensor:
    """The mean cross-entropy of start and end against the teacher's, with one softmax over a question's windows."""
    wanted = (member * (taught * logits).sum(dim=(1, 2))).sum(-1)
    has_target = (member * taught[:, 0].sum(-1)).sum(-1)  # 1, or 0 if all of the teacher's spans are lost
    return (has_target * log_normaliser(logits, member) - wanted).mean() / 2


def log_normaliser(logits: Tensor, member: Tensor) -> Tensor:
    """For each group, what a start logit plus an end logit exceeds the log of that span's probability by."""
    return torch.where(~member.bool()[..., None], MASKED, logits.logsumexp(-1)).logsumexp(dim=1).sum(-1)


def mlm_loss(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The MLM head is as wide as the vocabulary, so it runs on the masked positions alone."""
    rows, positions = batch.targets["places"].T
    logits = apply_head(model, encode(model, batch)[rows, positions][None]).logits[0]
    return cross_entropy(logits.float(), batch.targets["labels"])
