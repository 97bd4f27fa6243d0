"""Refuse to train a model that its checkpoint would not give back.

A checkpoint holds a config and weights. Hooks, wrappers and extra layers that a user's code adds are not in it.
"""

from dataclasses import replace
from typing import Any

import torch

from robustqa.errors import UserError
from robustqa.models._blocks import _untouched
from robustqa.models.loading import _NO_REMOTE_CODE
from robustqa.training.learner import Learner

TOLERANCE = 1e-4  # on logits; both models run in fp32 and without dropout, so they differ by far less


def check_saveable(learner: Learner) -> None:
    loss_is_ours = getattr(learner.task.loss, "__module__", "").startswith("robustqa.")
    if loss_is_ours and all(map(_untouched, learner.model.modules())):
        return
    if difference := _difference_after_loading(learner):
        raise UserError(
            f"The saved model would not be the one in training: {difference}. A checkpoint holds only the plain "
            "model, so train its own weights, and keep layers that only the loss needs in the loss's class."
        )


@torch.no_grad()
def _difference_after_loading(learner: Learner) -> str | None:
    model, task, hardware = learner.model, learner.task, learner.hardware
    plain: Any = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers."))
    config = type(model.config).from_dict(model.config.to_dict())
    options = {"output_loading_info": True, "ignore_mismatched_sizes": True, **_NO_REMOTE_CODE}
    loaded, report = plain.from_pretrained(None, config=config, state_dict=model.state_dict(), **options)
    resized = [name for name, *_ in report["mismatched_keys"]]
    if misfits := sorted(report["unexpected_keys"]) + sorted(report["missing_keys"]) + resized:
        return f"its weights do not fit a {plain.__name__}, such as {misfits[0]}"

    replace(hardware, compile=False).prepare(loaded)
    learner.modules.eval()
    inputs = task.collate(task.rows(0)[:2], 0).to(hardware.device).inputs
    with torch.compiler.set_stance("force_eager"):
        live, saved = model(**inputs), loaded(**inputs)
    for name in saved:
        if "logits" in name and not torch.allclose(live[name], saved[name], TOLERANCE, TOLERANCE, equal_nan=True):
            return "it gives other logits, as when a hook or a replaced layer takes part"
    return None
