"""The adaptation methods by name. Each takes an `AdaptedModel`, and gives a function from a batch to its logits."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from robustqa.data.batches import Batch
from robustqa.errors import UserError
from robustqa.plugins import load_plugin
from robustqa.tta.adapted_model import AdaptedModel
from robustqa.tta.eata import EATA
from robustqa.tta.oil import OIL
from robustqa.tta.pcl import PCL
from robustqa.tta.tent import Tent

Method = Callable[[Batch], Tensor]


def no_adaptation(subject: AdaptedModel) -> Method:
    return torch.no_grad()(subject.logits)


METHODS: dict[str, Callable[..., Method]] = {"none": no_adaptation, "pcl": PCL, "tent": Tent, "eata": EATA, "oil": OIL}


def find_method(name: str) -> Callable[..., Method]:
    return METHODS.get(name) or load_plugin(name)


def _all_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a method's options, defaults included, so that a saved result says what made it."""
    parameters = list(inspect.signature(find_method(name)).parameters.values())[1:]
    defaults = {parameter.name: parameter.default for parameter in parameters}
    if foreign := [option for option in given if option not in defaults]:
        raise UserError(f"--{foreign[0]} is not an option of --method {name}.")
    return defaults | dict(given)
