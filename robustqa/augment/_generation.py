"""Write new questions about passages with a T5. Many are wrong, so a teacher has to confirm each."""

import logging
import random
from collections.abc import Iterator, Sequence
from functools import partial

import sentencex
import torch

from robustqa.augment import round_trips, translators
from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.models.sources import ModelSource, find_model

log = logging.getLogger(__name__)

PROMPT = "Generate a question that this text answers: "
SENTENCE_WORDS = range(6, 80)  # a shorter sentence has nothing to ask about
EXCERPT_WORDS = 120  # a short passage costs the teacher and the student less than a whole document
_BATCH, _LONGEST_QUESTION = 32, 24


def generate_questions(
    examples: Sequence[Example], corpus: Sequence[str], dev: Sequence[Example], count: int, model: str, seed: int
) -> list[Example]:
    """Up to `count` questions about the passages of the `examples` and the `corpus`, but none of those of `dev`.

    The datasets take turns. Each question begins with the first word of one of its dataset's own, so that the kinds of
    question keep their shares. Its label is the sentence that it was written about.
    """
    source, rng = find_model(model), random.Random(seed)
    if source.config.get("model_type") != "t5":
        raise UserError(f"--generator takes a T5 that follows instructions, and {model} is none.")
    datasets = list(dict.fromkeys(example.dataset for example in examples))
    if corpus and len(datasets) > 1:
        raise UserError("--corpus holds one domain's text, so name that dataset alone in --train-datasets.")
    held_out = {example.context.strip() for example in dev}
    pools = []
    for dataset in datasets:
        own = [example for example in examples if example.dataset == dataset]
        passages = dict.fromkeys([*(example.context for example in own), *corpus])
        sentences = [found for passage in passages if passage.strip() not in held_out for found in _sentences(passage)]
        openers = [word for example in own for word in example.question.split()[:1]]
        pools += [(dataset, sentences, openers)] if sentences and openers else []
    if not pools:
        raise UserError("--generate finds no sentence to ask about, outside the passages of the validation questions.")

    drawn = {}
    for number in range(count):
        dataset, sentences, openers = pools[number % len(pools)]
        excerpt, sentence = rng.choice(sentences)
        drawn[f"{rng.choice(openers)}\n{sentence.text}"] = dataset, excerpt, sentence
    writer = round_trips.Leg("Writing questions", ("questions", source.digest, PROMPT), partial(_write, source))
    written = round_trips.round_trip(list(drawn), [writer])
    translators._load.cache_clear()
    found = [
        Example(f"generated-{number}", written[request], excerpt, (sentence,), dataset)
        for number, (request, (dataset, excerpt, sentence)) in enumerate(drawn.items())
        if request in written
    ]
    for example in found[:3]:
        log.info(f"Generated for {example.dataset}: {example.question}")
    return found


def _sentences(passage: str) -> Iterator[tuple[str, Answer]]:
    """Each sentence that is worth a question, with the excerpt of the passage that it stands in."""
    excerpts, words = [list[str]()], 0
    for sentence in sentencex.segment("en", passage):
        if words >= EXCERPT_WORDS:
            excerpts, words = [*excerpts, []], 0
        excerpts[-1].append(" ".join(sentence.split()))
        words += len(sentence.split())
    for sentences in excerpts:
        excerpt = " ".join(filter(None, sentences))
        for sentence in sentences:
            if len(sentence.split()) in SENTENCE_WORDS:
                yield excerpt, Answer(sentence, excerpt.index(sentence))


def _write(source: ModelSource, requests: list[str]) -> Iterator[tuple[str, str]]:
    """A request is the question's first word and, on a second line, the sentence."""
    tokenizer, model = translators._load(source.location, source.digest)
    start = model.generation_config.decoder_start_token_id
    ordered = sorted(requests, key=len)
    for low in range(0, len(ordered), _BATCH):
        batch = ordered[low : low + _BATCH]
        openers, sentences = zip(*(request.split("\n") for request in batch), strict=True)
        # The word's first token is enough to steer the question, and keeps the rows equally long.
        begun = torch.tensor([[start, tokenizer(word).input_ids[0]] for word in openers], device=model.device)
        inputs = tokenizer([PROMPT + text for text in sentences], padding=True, return_tensors="pt").to(model.device)
        with torch.inference_mode():
            written = model.generate(
                **inputs, decoder_input_ids=begun, num_beams=1, do_sample=False, max_new_tokens=_LONGEST_QUESTION
            )
        yield from zip(batch, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True)
