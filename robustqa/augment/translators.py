"""Local translation models: Marian's, which know one direction each, and T5, which is told its direction."""

import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
import transformers

from robustqa.augment.round_trips import Leg, Route
from robustqa.errors import UserError, first_line
from robustqa.models.hardware import choose_hardware
from robustqa.models.loading import NO_REMOTE_CODE, check_not_made_up
from robustqa.models.sources import ModelSource, find_model

T5_PIVOTS = {"de": "German", "fr": "French", "ro": "Romanian"}  # the three that T5 was trained to write
_BATCH = 32
_LONGEST = 256  # tokens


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
            routes.append([_leg(out, f"English to {pivot}"), _leg(back, f"{pivot} to English")])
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


def _leg(source: ModelSource, direction: str) -> Leg:
    prompt, name = (f"translate {direction}: ", direction) if _is_t5(source) else ("", source.name)
    return Leg(name, ("local", source.digest, prompt), partial(_translate, source, prompt))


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


def _translate(source: ModelSource, prompt: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    tokenizer, model = _load(source.location, source.digest)
    check_not_made_up(source, tokenizer)
    limit = min(_LONGEST, getattr(model.config, "max_position_embeddings", _LONGEST) - 1)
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
