"""Joint masked language modelling: one training learns to answer, and to fill in masked words of the same windows.

--loss "examples/joint_mlm.py:JointMLM(weight=0.3)"
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

import robustqa as rq


class JointMLM(nn.Module):
    def __init__(
        self,
        model: PreTrainedModel,
        weight: float = 0.3,
        mask_rate: float = 0.15,
        head_from: str = "distilbert/distilbert-base-uncased",
    ) -> None:
        super().__init__()
        self.weight, self.mask_rate = weight, mask_rate
        # A QA model has lost its MLM head, so it borrows that of its pretrained ancestor, and leaves it as it is.
        donor = rq.load_model(rq.find_model(head_from), head="mlm")
        self.head = donor.model.requires_grad_(False)
        setattr(self.head, self.head.base_model_prefix, nn.Identity())  # the donor's encoder is not needed
        self.mask_id, self.special_ids = donor.tokenizer.mask_token_id, donor.tokenizer.all_special_ids

    def forward(self, model: PreTrainedModel, batch: rq.Batch) -> dict[str, Tensor]:
        # The answer is learnt from the text as it is, since a mask could hide it.
        span = rq.span_cross_entropy(rq.span_head(model, rq.encode(model, batch), batch), batch)
        return {"span": span, "mlm": self.weight * self.mlm_loss(model, batch)}

    def mlm_loss(self, model: PreTrainedModel, batch: rq.Batch) -> Tensor:
        ids = batch.inputs["input_ids"]
        ordinary = batch.mask & ~torch.isin(ids, ids.new_tensor(self.special_ids))
        chosen = ordinary & (torch.rand(ids.shape, device=ids.device) < self.mask_rate)
        masked = replace(batch, inputs=batch.inputs | {"input_ids": ids.masked_fill(chosen, self.mask_id)})
        # The head is as wide as the vocabulary, so it runs on the masked positions alone.
        logits = rq.apply_head(self.head, rq.encode(model, masked)[chosen][None]).logits[0]
        return cross_entropy(logits.float(), ids[chosen], reduction="sum") / chosen.sum().clamp(min=1)
