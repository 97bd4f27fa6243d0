"""A run as its manifest tells it: what decided its weights, what it came from, and how it learnt."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.results.runs import read_manifest

# Whatever else a manifest holds decides the weights.
_ABOUT_THE_RUN = {"name", "status", "fingerprint", "created", "finished", "versions", "results"}
_ABOUT_ITS_ORIGIN = {
    "command",
    "finished_by",
    "data_commands",
    "data_files",
    "data_rules",
    "data_sizes",
    "parent",
    "sources",
}


@dataclass(frozen=True, eq=False)
class Training:
    """A run, as its manifest tells it."""

    folder: Path
    name: str
    status: str
    created: str
    commands: list[tuple[str, ...]]  # those that made its data, then its own
    recipe: dict[str, Any]  # what decides its weights, apart from the seed
    seed: int | None
    parent: dict[str, Any]
    versions: dict[str, str]
    losses: list[float]
    validations: list[dict[str, float]]
    sources: list[dict[str, Any]]  # the models whose weights it starts from: its parent, or a soup's members


def read_training(folder: Path) -> Training:
    manifest = read_manifest(folder)
    settings, results = dict(manifest["settings"]), manifest.get("results") or {}
    seed = settings.pop("seed", None)
    recipe = {key: value for key, value in manifest.items() if key not in _ABOUT_THE_RUN | _ABOUT_ITS_ORIGIN}
    validations = [{tag: float(row[tag]) for tag in ("step", *row)} for row in results.get("validations", ())]
    if "loss_before" in results:
        validations.insert(0, {"step": 0, "val/MLM_loss": float(results["loss_before"])})
    return Training(
        folder,
        str(manifest["name"]),
        str(manifest["status"]),
        str(manifest["created"]),
        [tuple(map(str, command)) for command in (*manifest.get("data_commands", ()), manifest["command"])],
        recipe | {"settings": settings},
        seed,
        dict(manifest.get("parent") or {}),
        dict(manifest.get("versions") or {}),
        [float(loss) for loss in results.get("losses", ())],
        validations,
        [dict(source) for source in manifest.get("sources") or [manifest.get("parent") or {}]],
    )
