"""Carry texts through translations, keeping each one on disk so that none is paid for twice."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from robustqa import storage
from robustqa.errors import UserError

FORMAT_VERSION = 1
_SAVE_EVERY = 10  # seconds; the most work that a killed process loses


@dataclass(frozen=True)
class Leg:
    """One translator in one direction."""

    name: str  # for the progress bar
    identity: tuple[str, ...]  # everything that decides its output, and so names its cache
    translate: Callable[[list[str]], Iterator[tuple[str, str]]]  # (text, translation) as each is done, in any order


Route = Sequence[Leg]


def round_trip(texts: Sequence[str], route: Route) -> dict[str, str]:
    """What each text is at the route's end. One that any leg hands back blank or unchanged drops out."""
    current = {text: text for text in texts}
    for leg in route:
        current = _carried(current, _translate(list(dict.fromkeys(current.values())), leg))
    return current


def is_cached(texts: Sequence[str], route: Route) -> bool:
    """Whether `round_trip` would have nothing left to translate."""
    current = {text: text for text in texts}
    for leg in route:
        done = _read(_cache_file(leg))
        if any(now not in done for now in current.values()):
            return False
        current = _carried(current, done)
    return True


def _carried(current: dict[str, str], done: dict[str, str]) -> dict[str, str]:
    """Each text one leg further on."""
    return {text: done[now] for text, now in current.items() if done[now] and not is_echo(now, done[now])}


def is_echo(text: str, translation: str) -> bool:
    return text.casefold().split() == translation.casefold().split()


def _cache_file(leg: Leg) -> Path:
    return storage.cache_dir("translations") / f"{storage.digest(*leg.identity)}.json"


def _translate(texts: list[str], leg: Leg) -> dict[str, str]:
    path = _cache_file(leg)
    done = _read(path)
    pending = [text for text in texts if text not in done]
    if not pending:
        return done
    known, saved_at = len(done), time.monotonic()
    with tqdm(desc=leg.name, total=len(pending), unit="text", disable=None, leave=False) as bar:
        try:
            for text, translation in leg.translate(pending):
                done[text] = " ".join(translation.split())
                bar.update()
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    _save(path, leg, done)
                    saved_at = time.monotonic()
        finally:
            if len(done) > known:
                _save(path, leg, done)
    return done


def _read(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    found = storage.read_versioned(path, FORMAT_VERSION).get("translations")
    if not isinstance(found, dict) or not all(isinstance(text, str) for text in found.values()):
        raise UserError(f"{path} is damaged. Delete it, and its translations will be made again.")
    return found


def _save(path: Path, leg: Leg, done: dict[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # another run may be adding to the same file
        storage.remove_scratch(path.parent, path.name)
        storage.write_versioned(path, FORMAT_VERSION, {"translator": leg.name, "translations": _read(path) | done})
