"""Find out in seconds what would stop a pipeline hours later."""

import copy
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.augment.backtranslation import try_translator
from robustqa.data.batches import window_batch
from robustqa.data.layout import DEV, SAMPLE, TEST, TRAIN
from robustqa.data.readability import check_readable
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, label_windows, make_windows
from robustqa.errors import UserError, first_line
from robustqa.files.fields import ReadSettings
from robustqa.files.readers import inspect_file, read_datasets
from robustqa.inference.predict import predict
from robustqa.jobs.checks import check_models
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, augmentation, data_files, reading_of
from robustqa.jobs.pipeline import Pipeline
from robustqa.jobs.runner import disk_bytes
from robustqa.models.forward import span_logits
from robustqa.models.hardware import Hardware, choose_hardware
from robustqa.models.loading import Loaded, Tokenizer, check_length, load_model, load_trained
from robustqa.models.sources import find_model, pretrained_ancestor
from robustqa.results.leaderboard import check_ids
from robustqa.results.runs import STATE
from robustqa.training.losses import span_cross_entropy

log = logging.getLogger(__name__)

# How far logits and gradients may be from the CPU's in fp32, as a share of their size. A broken kernel is far beyond.
TOLERANCE = {"fp32": 0.02, "bf16": 0.25, "fp16": 0.25}


def check_machine(pipeline: Pipeline) -> None:
    """Try all that the pipeline's jobs need, and name every failure."""
    model = cache(lambda: _starting_model(pipeline))
    trials = {
        "Data": lambda: _data(pipeline),
        "Model": lambda: _model(pipeline, model()),
        "Translator": lambda: _translator(pipeline),
        "Disk": lambda: _disk(pipeline, model()),
        "Device": lambda: _device(pipeline, model()),
    }
    needs = {"Translator": "Data", "Disk": "Model", "Device": "Model"}
    failures: dict[str, str] = {}
    for name, trial in trials.items():
        try:
            if needs.get(name) not in failures:
                log.info(f"{name:12}{trial()}")
        except UserError as error:
            failures[name] = str(error)
    if failures:
        *others, last = failures.values()
        for failure in others:
            log.error(failure)
        raise UserError(last)


def _reading(pipeline: Pipeline) -> dict[Path, tuple[list[str], ReadSettings]]:
    """The folders of data that the jobs read, each with its datasets and the way to read them."""
    found: dict[Path, tuple[list[str], ReadSettings]] = {}
    for job in (job for job in pipeline.jobs if not job.is_own):
        for role in ("train", "val", "eval"):
            if isinstance(folder := job.flags.get(f"{role}-dir"), Path):
                names, _ = found.setdefault(folder, ([], reading_of(job.flags)))
                names += [name for name in job.flags.get(f"{role}-datasets", ()) if name not in names]
    return found


def _data(pipeline: Pipeline) -> str:
    counts = []
    for folder, (names, reading) in _reading(pipeline).items():
        trains = folder.name.endswith("train")
        examples = read_datasets(folder, names, unique_ids=not trains, settings=reading)
        if trains and not any(example.trainable for example in examples):
            raise UserError(f"No question in {folder} has an answer in its passage. Put labelled questions there.")
        if folder.name.endswith("val") and all(example.answers is None for example in examples):
            raise UserError(f"The questions in {folder} have no labels, so they cannot rank models. Label them.")
        if folder.name in (DEV, TEST):
            check_ids(examples)
        counts.append(f"{len(examples):,} in {folder.name}")
    return ", ".join(counts)


def _starting_model(pipeline: Pipeline) -> Loaded:
    """Try each model that a job starts from, and give the first."""
    scripts: dict[Path | str, set[str]] = defaultdict(set)
    for job in pipeline.jobs:
        if job.script in (*TRAINING, "evaluate", "adapt") and not isinstance(job.flags["model"], Job):
            scripts[job.flags["model"]].add(job.script)
    models = []
    for name, users in (scripts or {pipeline.model: set()}).items():
        source = find_model(name)
        models.append(load_trained(source) if users & {"evaluate", "adapt"} else load_model(source))
        remembered = source.manifest.get("windows", {}).get("max_length", WindowSettings.max_length)
        check_length(models[-1], int(pipeline.profile.windows.get("max-length", remembered)))
        if "tapt" in users and source.has_qa_head and (ancestor := pretrained_ancestor(source)):
            load_model(find_model(ancestor), head="mlm")  # TAPT borrows its head
    return models[0]


def _model(pipeline: Pipeline, loaded: Loaded) -> str:
    check_models(pipeline.ledger, pipeline.jobs)
    for folder, (names, reading) in _reading(pipeline).items():
        if folder.name in (TRAIN, DEV, TEST):
            try:
                examples = read_datasets(folder, names, settings=reading)
            except UserError:  # the trial of the data has said so
                continue
            check_readable(loaded.tokenizer, examples)
    return f"{pipeline.model}, with {loaded.model.num_parameters():,} weights"


def _translator(pipeline: Pipeline) -> str:
    found = []
    for job in pipeline.ledger.due():
        if job.script in AUGMENTING and augmentation(job.flags) == "backtranslation":
            files, reading = data_files(job.flags, "train"), reading_of(job.flags)
            questions = [item.question for path in files for item in inspect_file(path, reading).examples]
            engine, models = job.flags.get("engine", "default"), job.flags.get("translation-models")
            found.append(try_translator(questions, engine, models))
    return "; ".join(found) or "not needed"


def _disk(pipeline: Pipeline, loaded: Loaded) -> str:
    save_dir = pipeline.save_dir
    needed = disk_bytes(pipeline.ledger.due(), 4 * loaded.model.num_parameters())
    needed -= sum(path.stat().st_size for path in save_dir.glob(f"*/{STATE}"))
    free = shutil.disk_usage(save_dir).free
    sizes = f"{free / 1e9:,.1f} GB free, and this profile needs up to {max(0, needed) / 1e9:,.1f} GB"
    if free < needed:
        raise UserError(f"The disk of {save_dir} has {sizes}. Make room, or choose another --save-dir.")
    return sizes


def _device(pipeline: Pipeline, loaded: Loaded) -> str:
    hardware = choose_hardware(pipeline.flags.device, pipeline.flags.precision)
    remedies = ["--precision fp32"] if hardware.precision != "fp32" else []
    remedies += ["--device cpu"] if hardware.device.type != "cpu" else []
    remedy = f"Add {' or '.join(remedies)}." if remedies else "Choose another --model."
    try:
        found = _predict_and_train(hardware.prepare(copy.deepcopy(loaded.model)), loaded.tokenizer, hardware)
    except (RuntimeError, TypeError) as error:  # torch's back ends raise both
        raise UserError(f"A trial step failed on {hardware} ({first_line(error)}). {remedy}") from None
    expected = _predict_and_train(loaded.model, loaded.tokenizer, choose_hardware("cpu", "fp32"))  # no fast paths
    for name in expected:
        error_share = float((found[name] - expected[name]).norm() / expected[name].norm())
        if not error_share <= TOLERANCE[hardware.precision]:
            raise UserError(f"On {hardware}, {name} differ from the CPU's in fp32 by {error_share:.0%}. {remedy}")
    return f"{hardware}; a prediction and a training step agree with the CPU's in fp32"


def _predict_and_train(model: PreTrainedModel, tokenizer: Tokenizer, hardware: Hardware) -> dict[str, Tensor]:
    """On a long window and a short one, with dropout off, because each device draws its own masks."""
    examples = [read_datasets(SAMPLE / TRAIN, [name])[0] for name in ("race", "relation_extraction")]
    windows = make_windows(examples, PairTokenizer(tokenizer), WindowSettings())
    logits = torch.from_numpy(predict(model, windows, hardware).scores)

    batch = window_batch(windows, np.arange(len(windows)), span=label_windows(windows, examples))
    batch.targets["span"].clamp_(max=1)  # a wrong answer: a trained model has next to no gradient for the right one
    with hardware.autocast():
        batch = batch.to(hardware.device)
        loss = span_cross_entropy(span_logits(model, batch), batch)
    hardware.scaler().scale(loss).backward()
    trained = [weight for weight in model.parameters() if weight.grad is not None][-16:]  # the head and the top block
    gradients = _glimpse(weight.grad for weight in model.parameters()) / hardware.scaler().get_scale()
    before = _glimpse(trained)
    torch.optim.AdamW(trained, lr=1e-3, fused=True).step()
    change = _glimpse(trained) - before
    # AdamW moves each weight by about the rate, even where its gradient is only rounding. So weigh by the gradient.
    return {"logits": logits, "gradients": gradients, "updates": change * gradients[-len(change) :].abs()}


def _glimpse(tensors: Iterable[Tensor | None]) -> Tensor:
    """The first values of each, on the CPU."""
    return torch.cat([tensor.detach().flatten()[:4096].cpu() for tensor in tensors if tensor is not None])
