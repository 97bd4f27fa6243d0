"""Average the weights of models that share an ancestor, and save the result as an ordinary run."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from robustqa.errors import UserError
from robustqa.models.architecture import changes_of
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, load_error, load_trained, save_model
from robustqa.models.remembered import keep_common_answering
from robustqa.models.sources import ModelSource, find_again, find_model
from robustqa.results.runs import CHECKPOINT, MANIFEST, Run, manifest_if_readable, start_manifest
from robustqa.storage import digest

log = logging.getLogger(__name__)


def parent_of(source: ModelSource) -> ModelSource:
    """The model that a run was trained from."""
    if not source.run or not source.manifest.get("parent"):
        raise UserError(f"{source.name} has no parent on record. Name the parent among --runs instead.")
    if source.manifest["settings"].get("reinit_layers"):
        log.warning(f"{source.name} redrew some blocks, so averaging them with its parent's makes little sense.")
    return find_again(source.manifest["parent"], source.run, "Name it among --runs instead of --with-parent.")


@torch.no_grad()
def average_weights(sources: Sequence[ModelSource], shares: Sequence[float]) -> Loaded:
    """Only two models are in memory at a time."""
    mean, so_far = load_trained(sources[0]), shares[0]
    ours = dict(mean.model.named_parameters())
    for source, share in zip(sources[1:], shares[1:], strict=True):
        other, so_far = load_trained(source), so_far + share
        theirs = dict(other.model.named_parameters())
        shapes = [{name: weight.shape for name, weight in weights.items()} for weights in (ours, theirs)]
        code = [[(change.code, change.reference.call) for change in changes_of(one.model)] for one in (mean, other)]
        if shapes[0] != shapes[1] or code[0] != code[1] or other.tokenizer.get_vocab() != mean.tokenizer.get_vocab():
            raise UserError(
                f"{source.name} and {sources[0].name} differ in their layers or vocabulary, so their weights cannot "
                "be averaged. Use ensemble.py, which votes on answers."
            )
        for name, weight in ours.items():
            weight.lerp_(theirs[name], share / so_far if share else 0.0)
    return mean


def make_soup(
    sources: Sequence[ModelSource], shares: Sequence[float], folder: str | Path, hardware: Hardware
) -> ModelSource:
    """Make `folder` a run that holds the average, unless it does already. It takes the first member's windows."""
    folder = Path(folder)
    identity = {
        "stage": "soup",
        "settings": {"weights": list(shares)},
        "members": [source.digest for source in sources],
        "windows": sources[0].manifest.get("windows", {}),
    }
    old = manifest_if_readable(folder)
    holds_model = any((folder / name).exists() for name in (CHECKPOINT, MANIFEST, "config.json"))
    is_ours = old.get("fingerprint") == digest(identity)
    if hardware.share(holds_model and not is_ours):
        raise UserError(f"{folder} holds another model, which the average would overwrite. Choose another --save-dir.")
    if hardware.is_main and (old.get("status") != "finished" or load_error(folder)):
        mean = average_weights(sources, shares)
        details = {
            "parent": sources[0].describe(),
            "sources": [source.describe() for source in sources],
            "public_checkpoint": next(filter(None, (source.public_checkpoint for source in sources)), None),
            "base_model": sources[0].manifest.get("base_model"),
        }
        start_manifest(folder, folder.resolve().name, identity, details)
        save_model(mean.model, mean.tokenizer, folder / CHECKPOINT)
        keep_common_answering(sources, shares, folder)
        Run(folder).finish()
    hardware.share(None)  # nobody goes on to read the run before it is written
    return find_model(folder)
