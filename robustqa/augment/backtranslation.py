"""Variants by translation into a pivot language and back."""

import logging
from collections.abc import Sequence

from robustqa.augment.meaning import keeps_meaning
from robustqa.augment.round_trips import Route, is_cached, round_trip
from robustqa.augment.wordnet import load_wordnet

log = logging.getLogger(__name__)


def back_translate(
    texts: Sequence[str], engine: str, languages: Sequence[str] | None, models: Sequence[str] | None
) -> dict[str, list[str]]:
    """Each text's round trips, at most one for each pivot. The report's engine filters none, as the report did not."""
    filtered = engine != "textaugment"
    if filtered:
        load_wordnet()  # the filter needs it, and a lack should show before the slow part
    routes = _routes(engine, languages, models)
    worded = _worded(texts)
    found: dict[str, list[str]] = {text: [] for text in texts}
    for number, route in enumerate(routes, 1):
        returned = round_trip(worded, route)
        changed = {text: variant for text, variant in returned.items() if variant.split() != text.split()}
        kept = {text: variant for text, variant in changed.items() if not filtered or keeps_meaning(text, variant)}
        for text, variant in kept.items():
            found[text].append(variant)
        log.info(
            f"Pivot {number} of {len(routes)}, {route[0].name}: {len(changed):,} of {len(worded):,} texts came back "
            f"changed, and {len(kept):,} of those are kept"
        )
    return found


def try_translator(texts: Sequence[str], engine: str, models: Sequence[str] | None) -> str:
    """Raise now what `back_translate` would raise later, and otherwise say what will translate."""
    routes = _routes(engine, None, models)
    if all(is_cached(_worded(texts), route) for route in routes):
        return "every translation is in the cache"
    if models:
        for leg in (leg for route in routes for leg in route):
            list(leg.translate(["Where is the station?"]))
        return " ".join(models)
    from robustqa.augment.google import try_once

    try_once()
    return "Google answers"


def _worded(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if any(map(str.isalpha, text))]


def _routes(engine: str, languages: Sequence[str] | None, models: Sequence[str] | None) -> list[Route]:
    # Each of the three imports a heavy library that the others do not need.
    if models:
        from robustqa.augment.translators import local_routes

        return local_routes(models, languages)
    if engine == "textaugment":
        from robustqa.augment.textaugment_engine import translation_routes

        return translation_routes(languages)
    from robustqa.augment.google import google_routes

    return google_routes(languages)
