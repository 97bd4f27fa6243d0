"""Make one of several models: their common way of answering, and a run with the mean of their weights."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from robustqa import edits
from robustqa.errors import UserError
from robustqa.models.architecture import changes_of
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, load_error, load_trained, save_model
from robustqa.models.sources import ModelSource, answering_of, find_again, find_model
from robustqa.results.calibration import Answering
from robustqa.results.comparisons import read_trained, write_trained
from robustqa.results.decode import Decoding
from robustqa.results.logits import Logits
from robustqa.results.runs import CHECKPOINT, MANIFEST, Run, manifest_if_readable, start_manifest
from robustqa.storage import digest

log = logging.getLogger(__name__)

THIS_FILE = "robustqa/models/soup.py"


def common_decoding(decodings: Sequence[Decoding], shares: Sequence[float] | None = None) -> Decoding:
    """The longest of the members' limits. If any abstains, the mean of their thresholds, with 0 for the others."""
    weighed = [pair for pair in zip(decodings, shares or [1.0] * len(decodings), strict=True) if pair[1]]
    used, weights = zip(*weighed, strict=True)
    common = replace(used[0], max_answer_length=max(decoding.max_answer_length for decoding in used))
    if len({decoding.null_threshold for decoding in used}) == 1:
        return common
    mean = np.average([decoding.null_threshold or 0.0 for decoding in used], weights=weights)
    return replace(common, null_threshold=float(mean))


def on_threshold(logits: Logits, own: Decoding, common: Decoding) -> Logits:
    """A member's logits, changed so that they abstain at the `common` threshold as they did at its `own`."""
    return logits.with_null_lowered((own.null_threshold or 0.0) - (common.null_threshold or 0.0))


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
        if _build(other) != _build(mean):
            raise UserError(
                f"{source.name} and {sources[0].name} differ in their layers or vocabulary, so their weights cannot "
                "be averaged. Use ensemble.py, which votes on answers."
            )
        for name, weight in ours.items():
            weight.lerp_(theirs[name], share / so_far if share else 0.0)
    return mean


def _build(loaded: Loaded) -> object:
    shapes = {name: weight.shape for name, weight in loaded.model.named_parameters()}
    return shapes, [change.meaning for change in changes_of(loaded.model)], loaded.tokenizer.get_vocab()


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
    is_edited = old.get("edits", {}).get(THIS_FILE) != edits.running().edited.get(THIS_FILE)
    if hardware.is_main and (old.get("status") != "finished" or is_edited or load_error(folder)):
        mean = average_weights(sources, shares)
        details = {
            "parent": sources[0].describe(),
            "sources": [source.describe() for source in sources],
            "public_checkpoint": next(filter(None, (source.public_checkpoint for source in sources)), None),
            "base_model": sources[0].manifest.get("base_model"),
        }
        start_manifest(folder, folder.resolve().name, identity, details)
        save_model(mean.model, mean.tokenizer, folder / CHECKPOINT)
        write_trained(folder, read_trained(source.run or source.folder for source in sources))
        theirs = [answering_of(source) for source in sources]  # their fitted confidences do not carry over
        decoding = common_decoding([one.decoding for one in theirs], shares)
        Answering(decoding, theirs[0].windows).save(folder / CHECKPOINT)
        Run(folder).finish()
    hardware.share(None)  # nobody goes on to read the run before it is written
    return find_model(folder)
