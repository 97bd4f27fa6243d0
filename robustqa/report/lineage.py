"""For each run and each other system: what it descends from, and the commands that make it again."""

from collections import Counter
from dataclasses import dataclass

from robustqa.catalogue.entries import Entry, source_name
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.lineage import Lineage
from robustqa.catalogue.paths import Paths, is_on_hub
from robustqa.jobs.commands import quoted

KINDS = {"vote": "simple ensemble", "weighted": "weighted ensemble", "soup": "weight average"}


@dataclass(frozen=True)
class Origin:
    place: str
    kind: str
    origin: str  # its ancestors, oldest first, or its members
    commands: list[str]
    versions: str
    remarks: list[str]


def lineages(catalogue: Catalogue, replaced: bool = False) -> list[Origin]:
    """Oldest first."""
    paths = Paths(catalogue)
    entries = [e for e in catalogue.entries if (e.run or e.results) and (replaced or not e.replaced)]
    return [_origin(catalogue, entry, paths) for entry in sorted(entries, key=lambda entry: entry.created)]


def _origin(catalogue: Catalogue, entry: Entry, paths: Paths) -> Origin:
    lineage = Lineage(catalogue)
    lineage.add_run(entry)
    for result in entry.results:
        lineage.add_result(result)
    remarks = [f"{name} is needed too. This save folder has no record of how it was made." for name in lineage.lost]
    trained: Counter[object] = Counter()
    for run in (each.run for each in lineage.runs if each.run and each.kind != "soup"):
        trained[run.folder.parent, run.name] += 1
        if (name := f"{run.name}-{trained[run.folder.parent, run.name]:02d}") != run.folder.name:
            remarks.append(f"In an empty folder, {run.folder.name} is called {name}. Rename it, or edit what follows.")
    return Origin(
        catalogue.name(entry),
        KINDS.get(entry.kind, entry.kind) + ("" if entry.has_final_scores else ", unfinished"),
        _descent(catalogue, entry),
        [quoted(["python", *paths.command(step.command)]) for step in lineage.steps],
        ", ".join(f"{name} {version}" for name, version in entry.run.versions.items()) if entry.run else "",
        remarks,
    )


def _descent(catalogue: Catalogue, entry: Entry) -> str:
    if entry.kind in KINDS or not entry.sources:
        return " + ".join(map(source_name, entry.sources))
    first, runs = catalogue.ancestors(entry.sources[0], entry)
    start = first["name"] if is_on_hub(first) else source_name(first)
    return " → ".join([start, *(catalogue.place(run.folder) for run in runs)])
