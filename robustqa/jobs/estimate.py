"""A rough time for the jobs that are due: their tokens, counted without a tokenizer, over a rate."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from robustqa.data.readers import inspect_file
from robustqa.data.text import read_text
from robustqa.jobs.job import Job, _is_own, data_files
from robustqa.ner.conll import read_conll
from robustqa.results.runs import MANIFEST, manifest_if_readable

TRAINING_RATE, PREDICTING_RATE = 450, 1400  # DistilBERT's tokens a second on 2 cores in fp32, from the benchmark
START_SECONDS = 6  # importing torch
_WORD = re.compile(r"\w+|[^\w\s]")
_TOKENS_PER_WORD = 1.06  # WordPiece on the target domains, with punctuation marks counted as words
_LINE_TOKENS = 24  # of a sentence in TAPT's corpus
_ADAPTATION_PASSES = {"none": 1, "oil": 14}  # in plain predictions; OIL replays five batches
_USUAL_PASSES = 3  # forward and backward, and the score before adaptation


@dataclass(frozen=True)
class Size:
    tokens: float = 0
    rows: float = 0


def estimate(jobs: Sequence[Job], defaults: Callable[[str], Mapping[str, Any]], save_dir: Path) -> str:
    """The time on one device, and what it rests on."""
    rate, basis = _training_rate(save_dir)
    trained = predicted = 0.0
    for job in (job for job in jobs if not _is_own(job.script)):
        flags = {**defaults(job.script), **job.flags}
        if job.script in ("train", "tapt"):
            size = _corpus(flags["corpus"], defaults) if job.script == "tapt" else _training_data(flags, defaults)
            per_epoch = max(1, size.rows / (flags["batch-size"] * flags["accumulation"]))
            epochs = min(flags["num-epochs"], (flags["max-steps"] or math.inf) / per_epoch)
            copies = (2 if flags.get("xtune") else 1) * (2 if flags.get("xtune-teacher") else 1)  # views; stage 2
            trained += copies * epochs * size.tokens
            if job.script == "train":
                at_ends = 1 if flags.get("no-epoch-eval") else math.ceil(epochs)
                predicted += (at_ends + epochs * per_epoch // flags["eval-every"]) * _size(flags, "val").tokens
        elif job.script == "adapt":
            passes = _ADAPTATION_PASSES.get(flags["method"], _USUAL_PASSES)
            predicted += passes * flags["steps"] * _size(flags, "eval").tokens
        elif "eval-dir" in job.flags:
            models = flags.get("runs") or [flags["model"]]
            predicted += sum(not _has_answered(model, flags) for model in models) * _size(flags, "eval").tokens
    seconds = (trained + predicted * TRAINING_RATE / PREDICTING_RATE) / rate + START_SECONDS * len(jobs)
    time = f"{seconds / 3600:,.1f} hours" if seconds > 2 * 3600 else f"{math.ceil(seconds / 60)} minutes"
    return (
        f"Estimate: about {time} on one device, to train on {trained:,.0f} tokens and predict {predicted:,.0f}.\n"
        f"Basis: {basis}. Tokens are reckoned from words. Augmentation, downloads and your own scripts are not counted."
    )


def _training_rate(save_dir: Path) -> tuple[float, str]:
    """Measured, on the hardware of the newest finished run, if there is one."""
    manifests = (manifest_if_readable(path.parent) for path in save_dir.glob(f"*/{MANIFEST}"))
    finished = sorted((found for found in manifests if found.get("finished")), key=lambda found: found["finished"])
    results = [found["results"] for found in finished if found.get("results", {}).get("seconds")]
    if not results:
        rates = f"{TRAINING_RATE} tokens a second in training and {PREDICTING_RATE:,} in prediction"
        return (
            TRAINING_RATE,
            f"DistilBERT on 2 CPU cores in fp32, at {rates}, as {save_dir} has no finished run to go by",
        )
    alike = [result for result in results if result["hardware"] == results[-1]["hardware"]]
    rate = sum(result["tokens"] for result in alike) / sum(result["seconds"] for result in alike)
    return rate, (
        f"{rate:,.0f} tokens a second in training, measured by {len(alike)} finished run(s) in {save_dir} "
        f"({alike[0]['hardware']}), and prediction {PREDICTING_RATE / TRAINING_RATE:.2f} times as fast"
    )


def _has_answered(model: object, flags: Mapping[str, Any]) -> bool:
    """A run keeps the logits of its validation, and an ensemble's members answer in jobs of their own."""
    if not isinstance(model, Job) or model.script == "tapt" or _is_own(model.script):
        return False
    return data_files(model.flags, "val" if model.script == "train" else "eval") == data_files(flags, "eval")


def _training_data(flags: Mapping[str, Any], defaults: Callable[[str], Mapping[str, Any]]) -> Size:
    size, source, copies = _size(flags, "train"), flags["train-dir"], 1
    while isinstance(source, Job) and not flags["one-variant"]:
        copies *= 1 + source.flags.get("num-aug", defaults("aug")["num-aug"])
        source = source.flags["train-dir"]
    if rates := flags["domain-rates"]:
        parts = [
            (rates.get(name, 1), _size({**flags, "train-datasets": [name]}, "train"))
            for name in flags["train-datasets"]
        ]
        size = Size(sum(rate * part.tokens for rate, part in parts), sum(rate * part.rows for rate, part in parts))
    return Size(copies * size.tokens, copies * size.rows)


def _corpus(corpus: Job | Path, defaults: Callable[[str], Mapping[str, Any]]) -> Size:
    if isinstance(corpus, Path):
        tokens = _tokens(read_text(corpus))
    else:
        flags = {**defaults("aug_context"), **corpus.flags}
        examples = [example for path in data_files(flags, "train") for example in inspect_file(path).examples]
        passages = set() if flags["questions-only"] else {example.context for example in examples}
        tokens = (1 + flags["num-aug"]) * sum(map(_tokens, [*passages, *(example.question for example in examples)]))
    return Size(tokens, tokens / _LINE_TOKENS)


def _size(flags: Mapping[str, Any], role: str) -> Size:
    files, length, overlap = data_files(flags, role), flags["max-length"] or 384, flags["overlap"] or 128
    sizes = [_sentences(path) if flags.get("task") == "ner" else _windows(path, length, overlap) for path in files]
    return Size(sum(size.tokens for size in sizes), sum(size.rows for size in sizes))


@cache
def _windows(path: Path, length: int, overlap: int) -> Size:
    tokens, rows, count = 0.0, 0, cache(_tokens)
    for example in inspect_file(path).examples:
        lead, passage = _tokens(example.question) + 3, count(example.context)
        windows = max(1, math.ceil((passage - overlap) / max(1, length - lead - overlap)))
        tokens, rows = tokens + windows * lead + passage + (windows - 1) * overlap, rows + windows
    return Size(tokens, rows)


@cache
def _sentences(path: Path) -> Size:
    sentences = read_conll(path)
    return Size(sum(_tokens(" ".join(sentence.words)) + 2 for sentence in sentences), len(sentences))


def _tokens(text: str) -> float:
    return _TOKENS_PER_WORD * len(_WORD.findall(text))
