"""Hand the batch's mask to any module of a user's whose `forward` has a parameter for it."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_MASK: ContextVar[Tensor | None] = ContextVar("mask", default=None)


def provide_masks(model: nn.Module, *entrances: nn.Module) -> None:
    """The `entrances` are the modules that are called with the batch."""
    for entrance in entrances:
        if _note not in entrance._forward_pre_hooks.values():
            entrance.register_forward_pre_hook(_note, with_kwargs=True)
    for module in model.modules():
        if (
            module not in entrances
            and _parameter(type(module).forward)
            and _give not in module._forward_pre_hooks.values()
        ):
            module.register_forward_pre_hook(_give, with_kwargs=True)


@cache
def _parameter(forward: Callable[..., Any]) -> tuple[int, str] | None:
    """The place and the name of the mask among the arguments."""
    if forward.__module__.startswith(("torch.", "transformers.")):
        return None
    names = list(inspect.signature(forward).parameters)[1:]
    return next(((at, name) for at, name in enumerate(names) if name in ("mask", "attention_mask")), None)


def _note(module: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
    _MASK.set(named.get("attention_mask", positional[1] if len(positional) > 1 else None))


def _give(module: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
    place = _parameter(type(module).forward)
    if not place or place[0] < len(positional) or place[1] in named:
        return None
    mask = _MASK.get()
    if mask is None:  # a call without one has no padding
        mask = torch.ones(positional[0].shape[:2], device=positional[0].device)
    return positional, named | {place[1]: mask.bool()}
