"""Google Translate through googletrans, whose failures are many and by default silent."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import sleep

import googletrans
import tenacity

from robustqa.augment.round_trips import Leg, Route, is_echo
from robustqa.errors import UserError, first_line

log = logging.getLogger(__name__)

PIVOTS = ("es", "fr", "de", "zh-cn", "ja", "ru", "pt", "it", "nl", "ko")
_ATTEMPTS = 6  # with pauses of 2, 4, 8, 16 and 32 seconds between them
_AT_ONCE = 4  # requests; the service throttles the eager
_LONGEST = 5_000  # characters; the service refuses long texts, and no retry would help
_PROBE = "Where is the nearest railway station?"
_WITHOUT_GOOGLE = (
    "To go on without Google, translate locally with --translator opus or --translation-models, or give a pipeline or "
    "a sweep --no-backtranslation."
)

Request = Callable[[list[str]], Sequence[str | BaseException]]


def pivots(languages: Sequence[str] | None) -> list[str]:
    codes = list(dict.fromkeys(code.lower() for code in languages or PIVOTS))
    for code in codes:
        if code == "en" or code not in googletrans.LANGUAGES:
            raise UserError(f"{code!r} is not a pivot language of Google's. Use codes such as {','.join(PIVOTS)}.")
    return codes


def google_routes(languages: Sequence[str] | None) -> list[Route]:
    return [[_leg("en", code), _leg(code, "en")] for code in pivots(languages)]


def _leg(source: str, target: str) -> Leg:
    return Leg(f"Google {source} to {target}", ("google", source, target), partial(_translate, source, target))


def _translate(source: str, target: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    # Without raise_exception, a throttled request returns its input as if that were the translation.
    translator = googletrans.Translator(raise_exception=True)

    async def one(text: str) -> str:
        translation = (await translator.translate(text, src=source, dest=target)).text
        if not translation.strip() or is_echo(text, translation):
            # A name may rightly come back as it went. A plain sentence may not.
            await _probe(translator, target if source == "en" else source)
        return translation

    async def several(batch: list[str]) -> list[str | BaseException]:
        return await asyncio.gather(*map(one, batch), return_exceptions=True)

    with asyncio.Runner() as runner:
        try:
            yield from with_retries(lambda batch: runner.run(several(batch)), texts)
        finally:
            runner.run(translator.client.aclose())


async def _probe(translator: googletrans.Translator, language: str) -> None:
    translation = (await translator.translate(_PROBE, src="en", dest=language)).text
    if not translation.strip() or is_echo(_PROBE, translation):
        raise ConnectionError("it hands texts back untranslated")


def try_once() -> None:
    """One request and no retry, so that a refusal shows in seconds."""

    async def probe() -> None:
        async with googletrans.Translator(raise_exception=True) as translator:
            await _probe(translator, PIVOTS[0])

    try:
        asyncio.run(probe())
    except Exception as error:  # googletrans raises a bare Exception for a refusal
        raise UserError(f"Google Translate does not work from here ({first_line(error)}). {_WITHOUT_GOOGLE}") from None


def with_retries(request: Request, texts: list[str]) -> Iterator[tuple[str, str]]:
    """Ask for a few texts at a time, and again after ever longer pauses for those that fail."""
    yield from ((text, "") for text in texts if len(text) > _LONGEST)
    texts = [text for text in texts if len(text) <= _LONGEST]
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        wait=tenacity.wait_exponential(2),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        sleep=sleep,
        before_sleep=_warn_of_pause,
        retry_error_callback=_cause,
    )
    for start in range(0, len(texts), _AT_ONCE):
        done: dict[str, str] = {}
        cause = retrying(_ask_for_the_rest, request, texts[start : start + _AT_ONCE], done)
        yield from done.items()
        if cause:
            raise UserError(
                f"Google Translate failed {_ATTEMPTS} times running ({cause}). Finished translations are "
                f"kept: run the same command later. {_WITHOUT_GOOGLE}"
            )


def _ask_for_the_rest(request: Request, texts: list[str], done: dict[str, str]) -> str | None:
    """Add translations to `done`. If any fails, give the cause."""
    pending, cause = [text for text in texts if text not in done], None
    for text, result in zip(pending, request(pending), strict=True):
        if isinstance(result, str):
            done[text] = result
        else:
            cause = cause or first_line(result)
    return cause


def _cause(state: tenacity.RetryCallState) -> str | None:
    return state.outcome.result() if state.outcome else None


def _warn_of_pause(state: tenacity.RetryCallState) -> None:
    log.warning(f"Google Translate failed ({_cause(state)}). Trying again in {state.upcoming_sleep:.0f} s.")
