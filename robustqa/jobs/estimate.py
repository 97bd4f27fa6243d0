"""A rough time and disk space for the jobs that are due. The time is their tokens, counted by words, over a rate."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from robustqa.data._documents import read_corpus
from robustqa.data._layout import TARGET_SPLITS, TEST
from robustqa.data._settings import ReadSettings
from robustqa.data.readers import inspect_file
from robustqa.jobs.job import TRAINING, Job, _is_own, _reading_of, data_files
from robustqa.jobs.ledger import Product
from robustqa.ner.conll import read_conll
from robustqa.results.evaluations import EVALUATIONS
from robustqa.results.runs import CHECKPOINT, MANIFEST, manifest_if_readable

TRAINING_RATE, PREDICTING_RATE = 450, 1400  # DistilBERT's tokens a second on 2 cores in fp32, from the benchmark
START_SECONDS = 6  # importing torch
_WORD = re.compile(r"\w+|[^\w\s]")
_TOKENS_PER_WORD = 1.06  # WordPiece on the target domains, with punctuation marks counted as words
_LINE_TOKENS = 24  # of a sentence in TAPT's corpus
_ADAPTATION_PASSES = {"none": 1, "oil": 14}  # in plain predictions; OIL replays five batches
_USUAL_PASSES = 3  # forward and backward, and the score before adaptation
_MOST_COUNTED = 2000  # questions of a file, which stand for all of it
_OUTPUT_PER_BYTE = 25  # bytes of logits, predictions and variants, for each byte of the target domains' files
_WEIGHTS, _DISTILBERT_BYTES = ("model.safetensors", "pytorch_model.bin"), 268_000_000
Defaults = Callable[[str], Mapping[str, Any]]  # a script's flags


@dataclass(frozen=True)
class Size:
    tokens: float = 0
    rows: float = 0
    questions: int = 0


def estimate(jobs: Sequence[Job], defaults: Defaults, save_dir: Path) -> str:
    """The time on one device, and what it rests on."""
    time, (trained, predicted) = duration(seconds(jobs, defaults, save_dir, {})), _tokens_of(jobs, defaults, {})
    return (
        f"Estimate: about {time} on one device, to train on {trained:,.0f} tokens and predict {predicted:,.0f}.\n"
        f"{basis(save_dir)}"
    )


def seconds(jobs: Sequence[Job], defaults: Defaults, save_dir: Path, products: Mapping[Job, Product]) -> float:
    (trained, predicted), (rate, _) = _tokens_of(jobs, defaults, products), _training_rate(save_dir)
    return (trained + predicted * TRAINING_RATE / PREDICTING_RATE) / rate + START_SECONDS * len(jobs)


def basis(save_dir: Path) -> str:
    left_out = "Augmentation, downloads and your own scripts are not counted."
    return f"Basis: {_training_rate(save_dir)[1]}. Tokens are reckoned from words. {left_out}"


def duration(seconds: float) -> str:
    if seconds > 2 * 3600:
        return f"{seconds / 3600:,.1f} hours"
    return f"{math.ceil(seconds / 60)} minutes" if seconds > 60 else "a minute"


def disk_bytes(jobs: Collection[Job], model_bytes: int) -> int:
    """The most that these jobs add to the save folder, while one of them trains."""
    runs = sum(job.script in TRAINING or _is_own(job.script) for job in jobs)
    files = {path for job in jobs for path in job.inputs if isinstance(path, Path) and path.is_file()}
    text = sum(path.stat().st_size for path in files if path.parent.name in TARGET_SPLITS)
    # A training's state is three times its model, and is there twice during a save.
    return (model_bytes * (runs + 6) if runs else 0) + _OUTPUT_PER_BYTE * text


def model_bytes(name: str) -> int:
    """The size of a model's weights if they are on this machine, and else DistilBERT's. It downloads nothing."""
    from huggingface_hub import try_to_load_from_cache  # here, as only an estimate needs it

    folder = Path(name).expanduser()
    files = [place / file for place in (folder / CHECKPOINT, folder) for file in _WEIGHTS]
    with suppress(ValueError):  # no name on the hub
        files += [Path(found) for file in _WEIGHTS if isinstance(found := try_to_load_from_cache(name, file), str)]
    return next((file.stat().st_size for file in files if file.is_file()), _DISTILBERT_BYTES)


def gigabytes(size: int) -> str:
    return f"{math.ceil(size / 1e8) / 10:,.1f} GB"


def _tokens_of(jobs: Sequence[Job], defaults: Defaults, products: Mapping[Job, Product]) -> tuple[float, float]:
    """Those that the jobs train on, and those that they predict."""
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
            models = [model for model in flags.get("runs") or [flags["model"]] if not _has_answered(model, flags)]
            if flags["eval-dir"].name == TEST:  # an earlier ensemble may have asked them
                models = [model for model in models if not _has_test_answers(model, products)]
            predicted += len(models) * _size(flags, "eval").tokens
    return trained, predicted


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


def _has_test_answers(model: Job | Path | str, products: Mapping[Job, Product]) -> bool:
    folder = products[model].path if isinstance(model, Job) and model in products else model
    return isinstance(folder, Path) and any(folder.glob(f"{EVALUATIONS}/test-*"))


def _training_data(flags: Mapping[str, Any], defaults: Defaults) -> Size:
    size, source, copies = _size(flags, "train"), flags["train-dir"], 1
    while isinstance(source, Job) and not flags["one-variant"]:
        copies *= 1 + {**defaults("aug"), **source.flags}["num-aug"]
        source = source.flags["train-dir"]
    if rates := flags["domain-rates"]:
        parts = [
            (rates.get(name, 1), _size({**flags, "train-datasets": [name]}, "train"))
            for name in flags["train-datasets"]
        ]
        size = Size(sum(rate * part.tokens for rate, part in parts), sum(rate * part.rows for rate, part in parts))
    return Size(copies * size.tokens, copies * size.rows)


def _corpus(corpus: Job | Path, defaults: Defaults) -> Size:
    if isinstance(corpus, Path):
        tokens = sum(_tokens(line) for lines in read_corpus(corpus).values() for line in lines)
    else:
        flags = {**defaults("aug_context"), **corpus.flags}
        files, reading = data_files(flags, "train"), _reading_of(flags)
        examples = [example for path in files for example in inspect_file(path, reading).examples]
        passages = set() if flags["questions-only"] else {example.context for example in examples}
        tokens = (1 + flags["num-aug"]) * sum(map(_tokens, [*passages, *(example.question for example in examples)]))
    return Size(tokens, tokens / _LINE_TOKENS)


def _size(flags: Mapping[str, Any], role: str) -> Size:
    files, length, overlap = data_files(flags, role), flags["max-length"] or 384, flags["overlap"] or 128
    how = length, overlap, tuple((flags.get("fields") or {}).items()), flags.get("documents")
    sizes = [_sentences(path) if flags.get("task") == "ner" else _windows(path, *how) for path in files]
    share = min(1, (flags.get(f"{role}-questions") or math.inf) / max(1, sum(size.questions for size in sizes)))
    return Size(share * sum(size.tokens for size in sizes), share * sum(size.rows for size in sizes))


@cache
def _windows(
    path: Path, length: int, overlap: int, fields: tuple[tuple[str, str], ...], documents: Path | None
) -> Size:
    tokens, rows, count = 0.0, 0, cache(_tokens)
    examples = inspect_file(path, ReadSettings(dict(fields), documents)).examples
    counted = examples[:: math.ceil(len(examples) / _MOST_COUNTED)]
    for example in counted:
        lead, passage = _tokens(example.question) + 3, count(example.context)
        windows = max(1, math.ceil((passage - overlap) / max(1, length - lead - overlap)))
        tokens, rows = tokens + windows * lead + passage + (windows - 1) * overlap, rows + windows
    return Size(tokens * len(examples) / len(counted), rows * len(examples) / len(counted), len(examples))


@cache
def _sentences(path: Path) -> Size:
    sentences = read_conll(path)
    return Size(sum(_tokens(" ".join(sentence.words)) + 2 for sentence in sentences), len(sentences))


def _tokens(text: str) -> float:
    return _TOKENS_PER_WORD * len(_WORD.findall(text))
