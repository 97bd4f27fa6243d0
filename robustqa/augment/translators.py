"""Translators: Google's service, whose failures are many and by default silent, and local Marian and T5 models.

Each translation is kept on disk, so that none is paid for twice.
"""

import asyncio
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import googletrans
import tenacity
import torch
import transformers
from filelock import FileLock
from tqdm import tqdm

from robustqa import storage
from robustqa.errors import UserError, first_line
from robustqa.models.hardware import choose_hardware
from robustqa.models.loading import NO_REMOTE_CODE, check_not_made_up
from robustqa.models.sources import ModelSource, find_model

log = logging.getLogger(__name__)

PIVOTS = ("es", "fr", "de", "zh-cn", "ja", "ru", "pt", "it", "nl", "ko")
ATTEMPTS = 6  # with pauses of 2, 4, 8, 16 and 32 seconds between them
_AT_ONCE = 4  # requests; the service throttles the eager
_MOST_CHARACTERS = 5_000  # the service refuses long texts, and no retry would help
PROBE = "Where is the nearest railway station?"
T5_PIVOTS = {"de": "German", "fr": "French", "ro": "Romanian"}  # the three that T5 was trained to write
_BATCH = 32
_MOST_TOKENS = 256
FORMAT_VERSION = 1
_SAVE_EVERY = 10  # seconds; the most work that a killed process loses

Request = Callable[[list[str]], Sequence[str | BaseException]]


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
        done = _translate(list(dict.fromkeys(current.values())), leg)
        current = {text: done[now] for text, now in current.items() if done[now] and not is_echo(now, done[now])}
    return current


def is_cached(texts: Sequence[str], route: Route) -> bool:
    """Whether `round_trip` would have nothing left to translate."""
    # Each leg is looked at only if all those before it are complete.
    needed = ((leg, round_trip(texts, route[:at]).values()) for at, leg in enumerate(route))
    return all(_read(_cache_file(leg)).keys() >= set(found) for leg, found in needed)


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
    known, saved_at = len(done), monotonic()
    with tqdm(desc=leg.name, total=len(pending), unit="text", disable=None, leave=False) as bar:
        try:
            for text, translation in leg.translate(pending):
                done[text] = " ".join(translation.split())
                bar.update()
                if monotonic() - saved_at > _SAVE_EVERY:
                    _save(path, leg, done)
                    saved_at = monotonic()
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


def pivots(languages: Sequence[str] | None) -> list[str]:
    codes = list(dict.fromkeys(code.lower() for code in languages or PIVOTS))
    for code in codes:
        if code == "en" or code not in googletrans.LANGUAGES:
            raise UserError(f"{code!r} is not a pivot language of Google's. Use codes such as {','.join(PIVOTS)}.")
    return codes


def google_routes(languages: Sequence[str] | None, attempts: int) -> list[Route]:
    def leg(source: str, target: str) -> Leg:
        translate = partial(_ask_google, source, target, attempts)
        return Leg(f"Google {source} to {target}", ("google", source, target), translate)

    return [[leg("en", code), leg(code, "en")] for code in pivots(languages)]


def _ask_google(source: str, target: str, attempts: int, texts: list[str]) -> Iterator[tuple[str, str]]:
    # Without raise_exception, a throttled request returns its input as if that were the translation.
    translator = googletrans.Translator(raise_exception=True)

    async def one(text: str) -> str:
        translation = (await translator.translate(text, src=source, dest=target)).text
        if not translation.strip() or is_echo(text, translation):
            # A name may rightly come back as it went. A plain sentence may not.
            plain = (await translator.translate(PROBE, src="en", dest=target if source == "en" else source)).text
            if not plain.strip() or is_echo(PROBE, plain):
                raise ConnectionError("it hands texts back untranslated")
        return translation

    async def several(batch: list[str]) -> list[str | BaseException]:
        return await asyncio.gather(*map(one, batch), return_exceptions=True)

    with asyncio.Runner() as runner:
        try:
            yield from with_retries(lambda batch: runner.run(several(batch)), attempts, texts)
        finally:
            runner.run(translator.client.aclose())


def with_retries(request: Request, attempts: int, texts: list[str]) -> Iterator[tuple[str, str]]:
    """Ask for a few texts at a time, and again after ever longer pauses for those that fail."""
    yield from ((text, "") for text in texts if len(text) > _MOST_CHARACTERS)
    texts = [text for text in texts if len(text) <= _MOST_CHARACTERS]
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Exception),
        wait=tenacity.wait_exponential(2),
        stop=tenacity.stop_after_attempt(attempts),
        sleep=sleep,
        before_sleep=lambda state: log.warning(f"Google Translate failed. Next try in {state.upcoming_sleep:.0f} s."),
        reraise=True,
    )
    for start in range(0, len(texts), _AT_ONCE):
        done: dict[str, str] = {}
        try:
            retrying(_ask_for_the_rest, request, texts[start : start + _AT_ONCE], done)
        except Exception as error:  # googletrans raises a bare Exception for a refusal
            yield from done.items()
            raise UserError(
                f"Google Translate does not work from here ({first_line(error)}). Any finished translations are kept "
                "for the next try. To go on without Google, translate locally with --translator opus or "
                "--translation-models, or give a pipeline or a sweep --no-backtranslation."
            ) from None
        yield from done.items()


def _ask_for_the_rest(request: Request, texts: list[str], done: dict[str, str]) -> None:
    """Add translations to `done`, and then raise the first failure."""
    pending = [text for text in texts if text not in done]
    results = dict(zip(pending, request(pending), strict=True))
    done |= {text: result for text, result in results.items() if isinstance(result, str)}
    for result in results.values():
        if not isinstance(result, str):
            raise result


def local_routes(pairs: Sequence[str], languages: Sequence[str] | None) -> list[Route]:
    """A route for each OUT,BACK pair, or for each pivot of a pair that starts with a T5."""
    models = [_pair(pair) for pair in pairs]
    if languages and not any(_is_t5(source) for pair in models for source in pair):
        raise UserError("Marian models decide their own language. Leave out --languages.")
    if unknown := [code for code in languages or () if code not in T5_PIVOTS]:
        raise UserError(f"T5 does not translate {unknown[0]!r}. Choose --languages from {','.join(T5_PIVOTS)}.")
    routes: list[Route] = []
    for out, back in models:
        if _is_t5(back) and not _is_t5(out) and len(languages or ()) != 1:
            raise UserError(f"{back.name} must be told which language {out.name} writes. Give that one --languages.")
        pivots = [T5_PIVOTS[code] for code in languages or T5_PIVOTS]
        for pivot in pivots if _is_t5(out) else pivots[:1]:
            routes.append([_local_leg(out, f"English to {pivot}"), _local_leg(back, f"{pivot} to English")])
    return routes


def _pair(pair: str) -> tuple[ModelSource, ModelSource]:
    names = [name.strip() for name in pair.split(",")]
    if len(names) != 2 or not all(names):
        raise UserError(f"--translation-models takes pairs written OUT,BACK with no space, not {pair!r}.")
    out, back = map(find_model, names)
    for source in (out, back):
        if source.config.get("model_type") not in ("marian", "t5"):
            raise UserError(f"{source.name} is not a translation model. Choose a Marian (opus-mt) model or a T5.")
    return out, back


def _is_t5(source: ModelSource) -> bool:
    return source.config["model_type"] == "t5"


def _local_leg(source: ModelSource, direction: str) -> Leg:
    prompt, name = (f"translate {direction}: ", direction) if _is_t5(source) else ("", source.name)
    return Leg(name, ("local", source.digest, prompt), partial(_generate, source, prompt))


@lru_cache(maxsize=2)  # a T5 pair serves several pivots, while ten Marian pairs should not all stay in memory
def _load(location: str, digest: str) -> tuple[Any, Any]:
    """`digest` is here for the cache, since a folder's content can change."""
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
            tokenizer = transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=False)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(location, dtype=torch.float32, **NO_REMOTE_CODE)
    except Exception as error:  # each weight and vocabulary format has errors of its own
        raise UserError(f"The translation model {location} does not load: {first_line(error)}") from error
    return tokenizer, model.to(choose_hardware(precision="fp32").device).eval()


def _generate(source: ModelSource, prompt: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    tokenizer, model = _load(source.location, source.digest)
    check_not_made_up(source, tokenizer)
    limit = min(_MOST_TOKENS, getattr(model.config, "max_position_embeddings", _MOST_TOKENS) - 1)
    lengths = {text: len(tokenizer(prompt + text).input_ids) for text in texts}
    yield from ((text, "") for text in texts if lengths[text] > limit)  # half a question is no paraphrase
    # Texts of one length need little padding, and finish decoding together.
    ordered = sorted((text for text in texts if lengths[text] <= limit), key=lengths.__getitem__)
    for start in range(0, len(ordered), _BATCH):
        batch = ordered[start : start + _BATCH]
        inputs = tokenizer([prompt + text for text in batch], padding=True, return_tensors="pt").to(model.device)
        room = min(limit, 2 * lengths[batch[-1]] + 8)  # stops a model that repeats itself
        with torch.inference_mode():
            written = model.generate(**inputs, num_beams=1, do_sample=False, max_new_tokens=room)
        yield from zip(batch, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True)
