"""The adaptation methods by name. Each takes an `AdaptedModel`, and gives a function from a batch to its logits."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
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


def all_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a method's options, defaults included, so that a saved result says what made it."""
    method = find_method(name)
    parameters = list(inspect.signature(method).parameters.values())[1:]
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    written = method.keywords if isinstance(method, partial) else {}  # as in FILE.py:NAME(option=1)
    defaults = {parameter.name: parameter.default for parameter in named} | written
    if foreign := [option for option in given if option not in defaults]:
        raise UserError(f"--{foreign[0]} is not an option of --method {name}.")
    if twice := [option for option in given if option in written]:
        raise UserError(f"--{twice[0]} is given in --method {name} too. Leave one of the two out.")
    options = defaults | dict(given)
    if missing := [option for option, value in options.items() if value is inspect.Parameter.empty]:
        raise UserError(f"--method {name} needs a value for {missing[0]}. Write it as FILE.py:NAME({missing[0]}=1).")
    # A result is known by these. So one that is not in use is left out, and stored results stay the same system.
    return {option: value for option, value in options.items() if value is not None or name not in METHODS}
