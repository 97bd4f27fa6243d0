"""Which entries are out of date, as far as their records tell. Planning the jobs again would take too long."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from robustqa.results._recorded import flag_of, parts_of
from robustqa.results.runs import CHECKPOINT
from robustqa.status._entries import FINISHED, INTERRUPTED, OUT_OF_DATE, Entry, absolute
from robustqa.status._launchers import Launchers
from robustqa.storage import file_digest

Parents = Mapping[Entry, Sequence[Entry]]
Name = Callable[[Path], str]


def mark_out_of_date(entries: Sequence[Entry], launchers: Launchers, name: Name) -> Parents:
    """Change the state of those that are, and give the entries that each one builds on."""
    parents, reasons = _find_parents(entries, name)
    content = cache(file_digest)
    for entry in entries:
        if changed := _changed_data(entry, content):
            reasons[entry] = f"{changed} has changed since"
    for entry, successor in _replacements(entries, launchers, parents).items():
        entry.replaced = True
        later = "a later result in its folder" if successor.holder == entry.holder else name(successor.holder)
        reasons[entry] = f"replaced by {later}"
    for entry in sorted(entries, key=lambda entry: entry.created):  # parents come first
        if stale := [parent for parent in parents[entry] if parent in reasons]:
            reasons.setdefault(entry, f"it builds on {name(stale[0].folder)}, which is out of date")
    for entry in entries:
        if entry.manifest and entry.state == FINISHED and not (entry.folder / CHECKPOINT).is_dir():
            reasons[entry] = "; ".join(filter(None, [reasons.get(entry), "its weights have been deleted"]))
        if entry in reasons and entry.state in (FINISHED, INTERRUPTED):
            unfinished = "unfinished, and " if entry.state == INTERRUPTED else ""
            entry.state, entry.detail, entry.progress = OUT_OF_DATE, unfinished + reasons[entry], None
    return parents


def with_ancestors(entries: Iterable[Entry], parents: Parents) -> set[Entry]:
    found, waiting = set(), list(entries)
    while waiting:
        if (entry := waiting.pop()) not in found:
            found.add(entry)
            waiting += parents[entry]
    return found


def _digests(entry: Entry) -> set[str]:
    """How others may have recorded it: as a member by its system, and as a parent by its weights."""
    systems = {answered.system.digest for answered in entry.answered}
    return systems | (
        {answered.system.sources[0]["digest"] for answered in entry.answered} if entry.manifest else set()
    )


def _find_parents(entries: Sequence[Entry], name: Name) -> tuple[Parents, dict[Entry, str]]:
    """A source is looked for at its place first, since two runs can have the same weights."""
    digests = {entry: _digests(entry) for entry in entries}
    by_place, by_digest = defaultdict(list), defaultdict(list)
    for entry in entries:
        for place in {entry.holder, *(answered.folder for answered in entry.answered)} if not entry.is_work else ():
            by_place[place].append(entry)
        for digest in digests[entry]:
            by_digest[digest].append(entry)

    parents: dict[Entry, list[Entry]] = {entry: [] for entry in entries}
    reasons = {}
    for entry in entries:
        for source in entry.sources:
            place = entry.place_of(source["name"])
            place = place.parent if place.name == CHECKPOINT else place
            there = by_place.get(place) or by_place.get(absolute(source["run"] or place), [])
            there = [other for other in there if other is not entry]
            same = [other for other in by_digest[source["digest"]] if other is not entry]
            found = [other for other in there if other in same] or there or same
            parents[entry] += found[:1]
            # A run that is younger than its child has taken the place of another.
            if found and found[0].manifest and digests[found[0]] and not same and found[0].created > entry.created:
                reasons[entry] = f"{name(found[0].folder)}, which it builds on, has been made anew"
    return parents, reasons


def _changed_data(entry: Entry, content: Callable[[Path], str]) -> str | None:
    """A file that is not found has perhaps only moved, and one that is older than the run need not be read."""
    for typed, digest in entry.manifest.get("data_files", {}).items():
        with suppress(OSError, ValueError):
            file = entry.place_of(typed)
            if file.stat().st_ctime > datetime.fromisoformat(entry.created).timestamp() and content(file) != digest:
                return "/".join(parts_of(typed)[-2:])
    return None


def _replacements(entries: Sequence[Entry], launchers: Launchers, parents: Parents) -> dict[Entry, Entry]:
    """What a pipeline or a sweep has made and no longer uses, each with what it now uses under that name."""
    if not launchers.all_read:
        return {}
    in_sweeps = with_ancestors(launchers.in_cells, parents)
    renewed = set(map(_job_name, launchers.in_pipeline))
    in_pipelines = launchers.in_pipeline | {old for old in launchers.in_old_pipeline if _job_name(old) not in renewed}
    # An unfinished sweep does not list the parents that it has trained for the cells to come.
    successors = in_pipelines if launchers.unfinished_sweeps else in_pipelines | in_sweeps
    current = {_job_name(entry): entry for entry in entries if entry in successors}
    unused = launchers.made - in_pipelines - in_sweeps
    found = {entry: current[_job_name(entry)] for entry in unused if _job_name(entry) in current}
    for work in (entry for entry in entries if entry.is_work and entry.command):
        for entry in (entry for entry in entries if entry.holder == work.holder):
            later = [answered.command for answered in entry.answered if answered.created > work.created]
            if work.command in later or (entry in successors and _task(work.command) in map(_task, later)):
                found[work] = entry
    return found


def _job_name(entry: Entry) -> tuple[Path, str, bool]:
    """In a sweep, a folder's name ends with its job's key."""
    name = entry.manifest.get("name", entry.holder.name)
    return entry.holder.parent, re.sub(r"-[0-9a-f]{8}$", "", name), bool(entry.manifest)


def _task(command: Sequence[str]) -> tuple[str, str | None]:
    return command[0], flag_of(command, "--eval-dir")
