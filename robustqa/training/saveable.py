"""Refuse to train a model that its checkpoint would not give back.

A checkpoint holds a config, weights and the code of --architecture. What any other code adds to the model is not in it.
"""

from dataclasses import replace

import torch

from robustqa.errors import UserError
from robustqa.models.architecture import apply, changes_of, is_untouched, needs_whole_rows, plain_class, plain_config
from robustqa.models.forward import span_logits
from robustqa.models.loading import NO_KERNELS, within_positions
from robustqa.training.learner import Learner, is_plugin

TOLERANCE = 1e-4  # on logits; both models run in fp32 and without dropout, so they differ by far less


def check_saveable(learner: Learner) -> None:
    is_ours = not learner.task.has_own_loss and not is_plugin(type(learner)) and not changes_of(learner.model)
    if is_ours and all(map(is_untouched, learner.model.modules())):
        return
    if difference := _difference_after_loading(learner):
        raise UserError(
            f"The saved model would not be the one in training: {difference}. Change the model only with "
            "--architecture, and make all that you add a module, parameter or buffer of the model."
        )


@torch.no_grad()
def _difference_after_loading(learner: Learner) -> str | None:
    model, task, hardware = learner.model, learner.task, learner.hardware
    if needs_whole_rows(model) and not changes_of(model):
        return None  # TAPT saves a changed encoder by putting it back into its QA model
    plain, weights = plain_class(model), model.state_dict()
    options = {"output_loading_info": True, "ignore_mismatched_sizes": True, **NO_KERNELS}
    # An architecture may write to the weights that it is given, so it gets a copy.
    given = {name: value.clone() for name, value in weights.items()} if changes_of(model) else weights
    loaded, report = plain.from_pretrained(None, config=plain_config(model), state_dict=given, **options)
    resized = [name for name, *_ in report["mismatched_keys"]]
    misfits = sorted(report["unexpected_keys"]) + sorted(report["missing_keys"]) + resized
    if changes := changes_of(model):
        loaded = apply(loaded.cpu(), changes, seed=learner.settings.seed + 1)
        shapes = [{(name, value.shape) for name, value in one.state_dict().items()} for one in (model, loaded)]
        if not (misfits := sorted(name for name, _ in shapes[0] ^ shapes[1])):
            loaded.load_state_dict(weights)
    if misfits:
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


@torch.no_grad()
def padding_counts(learner: Learner) -> bool:
    """Whether a changed model's logits depend on the padding, and so on what else is in a batch."""
    if not changes_of(learner.model):
        return False
    rows = learner.task.rows(0)
    batch = learner.task.collate(rows[[learner.task.lengths[rows].argmin()]], 0).to(learner.hardware.device)
    padded = batch.resized(within_positions(learner.model, batch.mask.shape[1] + 32))
    learner.modules.eval()
    with torch.compiler.set_stance("force_eager"):
        alone, beside = (span_logits(learner.model, one).mT[one.mask] for one in (batch, padded))
    return not torch.allclose(alone, beside, 1e-3, 1e-3)
