"""A run as its manifest tells it: what decided its weights, what it came from, and how it learnt."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.edits import on_record
from robustqa.results.runs import read_manifest

# Whatever else a manifest holds decides the weights.
_ABOUT_THE_RUN = {"name", "status", "fingerprint", "created", "finished", "versions", "results", "edits"}
_ABOUT_ITS_ORIGIN = {
    "command",
    "finished_by",
    "data_commands",
    "data_files",
    "data_rules",
    "data_sizes",
    "parent",
    "sources",
    "teachers",
    "transformed",  # the digest of what a transform made, which follows from its code and the seed
}


@dataclass(frozen=True, eq=False)
class Training:
    """A run, as its manifest tells it."""

    folder: Path
    manifest: dict[str, Any]
    name: str
    stage: str
    status: str
    created: str
    commands: list[tuple[str, ...]]  # those that made its data, then its own
    recipe: dict[str, Any]  # what decides its weights, apart from the seed
    seed: int | None
    sources: list[dict[str, Any]]  # the models whose weights it starts from: its parent, or a soup's members
    teachers: list[dict[str, Any]]
    data_files: dict[str, str]  # each with the digest that it had
    versions: dict[str, str]
    losses: list[float]
    validations: list[dict[str, float]]
    kept: str  # where in the training its checkpoint is from
    kept_early: bool  # whether that is before the end
    edits: dict[str, str]  # the code that it ran, where that was not the shipped code


def read_training(folder: Path) -> Training:
    """Each field is given its type here, so that a damaged one fails now and not where it is used."""
    manifest = read_manifest(folder)
    settings, results = dict(manifest.get("settings", {})), manifest.get("results") or {}
    seed, edits = settings.pop("seed", None), dict(manifest.get("edits", {}))
    recipe = {key: value for key, value in manifest.items() if key not in _ABOUT_THE_RUN | _ABOUT_ITS_ORIGIN}
    validations = [{tag: float(row[tag]) for tag in ("step", *row)} for row in results.get("validations", ())]
    if "loss_before" in results:
        validations.insert(0, {"step": 0, "val/MLM_loss": float(results["loss_before"])})
    return Training(
        folder,
        manifest,
        str(manifest["name"]),
        str(manifest["stage"]),
        str(manifest["status"]),
        str(manifest["created"]),
        [tuple(map(str, command)) for command in (*manifest.get("data_commands", ()), manifest["command"])],
        recipe | {"settings": settings} | on_record(edits),
        seed,
        [*map(_source, manifest.get("sources") or [manifest["parent"]])],
        [*map(_source, manifest.get("teachers", ()))],
        dict(manifest.get("data_files", {})),
        dict(manifest.get("versions") or {}),
        [float(loss) for loss in results.get("losses", ())],
        validations,
        kept_epoch(manifest),
        results.get("best_step") not in (None, results.get("step")),
        edits,
    )


def kept_epoch(manifest: Mapping[str, Any]) -> str:
    """Such as "epoch 1 of 4". A training that was cut short gives its step, and one that picked nothing gives ""."""
    settings, results = manifest.get("settings", {}), manifest.get("results") or {}
    best, last, epochs = results.get("best_step"), results.get("step"), settings.get("num_epochs")
    if not best:
        return ""
    stopped_early = settings.get("patience") and results["stale"] >= settings["patience"]
    if settings.get("max_steps") or stopped_early or not epochs:
        return f"step {best:,} of {last:,}"
    return f"epoch {round(epochs * best / last, 1):g} of {epochs:g}"


def _source(described: Mapping[str, Any]) -> dict[str, Any]:
    return {**described, "name": str(described["name"])}
