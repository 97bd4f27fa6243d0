"""The model under adaptation, as every method sees it: logits to take and a loss to descend, for spans or for tags."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.errors import UserError
from robustqa.models.forward import apply_head, encode, span_head, span_logits, without_question
from robustqa.models.surgery import set_dropout

Method = Callable[[Batch], Tensor]  # it updates its `AdaptedModel` on the batch, and gives the batch's logits


class AdaptedModel(nn.Module):
    """Wraps a QA or token-classification model, and freezes all of it but the `parameters`: "layernorm" or "all".

    Logits are [rows, distributions, classes] in fp32: start and end over a window's positions, or each token over tags.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        lr: float = 2e-4,
        parameters: str = "layernorm",
        scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        super().__init__()
        check_adaptable(model, parameters)
        self.model = model.eval().requires_grad_(parameters == "all")
        for module in filter(_is_norm, model.modules()):
            module.requires_grad_(True)
        self.trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(self.trainable, lr, fused=True)
        self.scaler = scaler or torch.amp.GradScaler(enabled=False)  # needed only under fp16
        # A method may be given a bare model, with no kind of task, so here the model's own class decides.
        self.tags = "TokenClassification" in type(model).__name__
        self.measures: dict[str, Tensor] = {}  # of the latest batch, for TensorBoard and the guard
        self.calibration: Callable[[], Iterable[Batch]] = list  # text for methods that measure the model first

    def head(self, states: Tensor, batch: Batch) -> Tensor:
        return apply_head(self.model, states).logits.float() if self.tags else span_head(self.model, states, batch)

    def logits(self, batch: Batch, model: PreTrainedModel | None = None) -> Tensor:
        """Of the adapted model, or of a copy such as a teacher."""
        model = model or self.model
        return apply_head(model, encode(model, batch)).logits.float() if self.tags else span_logits(model, batch)

    def counted(self, logits: Tensor, batch: Batch) -> Tensor:
        """The distributions that count, [n, classes]: two for each window, or one for each word."""
        if self.tags:
            return logits[batch.targets.get("words", batch.mask).bool()]
        return without_question(logits, batch).flatten(0, 1)

    def null_classes(self, batch: Batch) -> Tensor | int:
        """The class that says "nothing here" in each distribution that counts: the tag O, or the position of [CLS]."""
        return (self.model.config.label2id or {}).get("O", -1) if self.tags else batch.null.repeat_interleave(2)

    def use_dropout(self, rate: float) -> None:
        """From now on every pass, and so every prediction, has this dropout throughout the model."""
        set_dropout(self.model, rate)
        self.model.train(rate > 0)

    def descend(self, loss: Tensor) -> None:
        self.measures["loss"] = loss.detach()
        self.optimizer.zero_grad()
        with torch.autocast(loss.device.type, enabled=False):
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        torch.clear_autocast_cache()  # it would go on serving casts of the old weights


def _is_norm(module: nn.Module) -> bool:
    """By type: only one of DistilBERT's 13 is named LayerNorm. DeBERTa and MobileBERT have types of their own."""
    is_single = not list(module.children())  # SqueezeBERT's ConvDropoutLayerNorm is three layers
    return isinstance(module, nn.LayerNorm) or (is_single and type(module).__name__.endswith("Norm"))


def check_adaptable(model: PreTrainedModel, parameters: str) -> None:
    if parameters != "all" and not any(list(norm.parameters()) for norm in filter(_is_norm, model.modules())):
        raise UserError(f"A {model.config.model_type} model has no LayerNorm to adapt. Use --parameters all.")


def soft_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Each row's -sum p log q in nats, where p and q are the softmaxes of `target` and `logits`."""
    return -(target.softmax(-1) * logits.log_softmax(-1)).sum(-1)


def entropy(logits: Tensor) -> Tensor:
    return soft_cross_entropy(logits, logits)
