"""Edits to a loaded model: re-initialising or freezing blocks, and moving weights between heads."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn
from transformers import PreTrainedModel

from robustqa.errors import UserError


def transformer_blocks(model: PreTrainedModel) -> nn.ModuleList:
    """ALBERT's blocks share their weights, and Funnel's and XLM's are spread over several lists. Those are refused."""
    lists = list(_outer_lists(model.base_model))
    lists = [found for found in lists if any(map(_is_stock, found.modules()))] if len(lists) > 1 else lists
    if len(lists) != 1 or len(lists[0]) != model.config.num_hidden_layers:
        raise UserError(
            f"A {model.config.model_type} model has no single stack of separate blocks, which --reinit-layers, "
            "--freeze-layers and --layer-decay need. Leave them out."
        )
    return lists[0]


def _outer_lists(module: nn.Module) -> Iterator[nn.ModuleList]:
    for child in module.children():
        yield from [child] if isinstance(child, nn.ModuleList) else _outer_lists(child)


def _is_stock(module: nn.Module) -> bool:
    return type(module).__module__.startswith("transformers.")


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


def weight_depths(model: PreTrainedModel) -> dict[nn.Parameter, int]:
    """How far below the top block each weight lies. The embeddings are one below the bottom block."""
    embeddings = getattr(model.base_model, "embeddings", None) or model.get_input_embeddings()
    downwards = [*reversed(transformer_blocks(model)), embeddings]
    return {parameter: depth for depth, module in enumerate(downwards) for parameter in module.parameters()}


def copy_encoder(source: PreTrainedModel, target: PreTrainedModel) -> None:
    """Put `source`'s encoder under `target`'s head. One of the two may have a pooler, which neither uses."""
    ours, theirs = target.base_model.state_dict(), source.base_model.state_dict()
    target.base_model.load_state_dict({name: ours[name] if "pooler" in name else theirs[name] for name in ours})


def copy_weights(source: PreTrainedModel, target: PreTrainedModel, names: Iterable[str]) -> None:
    theirs, ours = source.state_dict(), target.state_dict()
    for name in names:
        if name not in theirs or theirs[name].shape != ours[name].shape:
            raise UserError(f"{source.name_or_path} has no {name} that fits {target.name_or_path}.")
        ours[name].copy_(theirs[name])


def set_dropout(model: nn.Module, rate: float) -> None:
    """For this process alone. The model's config keeps its own rates, so a later training starts from those."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
