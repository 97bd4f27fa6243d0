"""Edits to a loaded model: re-initialising or freezing blocks, and moving weights between heads."""

from collections.abc import Iterable

import torch
from torch import nn
from transformers import PreTrainedModel

from robustqa.errors import UserError


def transformer_blocks(model: PreTrainedModel) -> nn.ModuleList:
    for module in model.base_model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return module
    raise UserError(f"A {model.config.model_type} model has no separate blocks to re-initialise or freeze.")


@torch.no_grad()
def reinitialise(model: PreTrainedModel, top: int, seed: int) -> None:
    """Draw the top blocks afresh: weights from N(0, 0.02), biases 0, LayerNorm gains 1."""
    if top == 0:
        return
    blocks = transformer_blocks(model)
    if not 0 < top <= len(blocks):
        raise UserError(f"Cannot re-initialise {top} blocks: the model has {len(blocks)}.")
    generator = torch.Generator().manual_seed(seed)
    for module in nn.ModuleList(list(blocks)[-top:]).modules():
        for name, parameter in module.named_parameters(recurse=False):
            if "bias" in name:
                parameter.zero_()
            elif parameter.ndim == 1:
                parameter.fill_(1.0)
            else:
                parameter.normal_(0.0, 0.02, generator=generator)


def freeze(model: PreTrainedModel, bottom: int, reinitialised: int = 0) -> None:
    """Stop training the embeddings and the lowest blocks. The backward pass then ends above them."""
    blocks = transformer_blocks(model)
    if bottom > len(blocks):
        raise UserError(f"Cannot freeze {bottom} blocks: the model has {len(blocks)}.")
    if bottom + reinitialised > len(blocks):
        raise UserError(f"Of {len(blocks)} blocks, one would be both random and frozen. Freeze or re-initialise fewer.")
    embeddings = getattr(model.base_model, "embeddings", None) or model.get_input_embeddings()
    nn.ModuleList([embeddings, *list(blocks)[:bottom]]).requires_grad_(False)


def _depths(model: PreTrainedModel) -> dict[nn.Parameter, int]:
    """How far below the top block each weight lies. The embeddings are one below the bottom block."""
    embeddings = getattr(model.base_model, "embeddings", None) or model.get_input_embeddings()
    downwards = [*reversed(transformer_blocks(model)), embeddings]
    return {parameter: depth for depth, module in enumerate(downwards) for parameter in module.parameters()}


def copy_encoder(source: PreTrainedModel, target: PreTrainedModel) -> None:
    """Put `source`'s encoder under `target`'s head."""
    target.base_model.load_state_dict(source.base_model.state_dict())


def copy_weights(source: PreTrainedModel, target: PreTrainedModel, names: Iterable[str]) -> None:
    theirs, ours = source.state_dict(), target.state_dict()
    for name in names:
        if name not in theirs or theirs[name].shape != ours[name].shape:
            raise UserError(f"{source.name_or_path} has no {name} that fits {target.name_or_path}.")
        ours[name].copy_(theirs[name])
