"""Find out in seconds what would stop a pipeline hours later."""

import copy
import logging
import shutil
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import window_batch
from robustqa.data.readers import read_datasets
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, label_windows, make_windows
from robustqa.errors import UserError, first_line
from robustqa.inference.predict import predict
from robustqa.models.hardware import Hardware, choose_hardware
from robustqa.models.loading import Loaded, Tokenizer, check_length, load_model, load_trained, pretrained_ancestor
from robustqa.models.sources import find_model
from robustqa.pipeline.plan import DEV, TEST, TRAIN, Plan
from robustqa.pipeline.profiles import SAMPLE
from robustqa.results.leaderboard import check_ids
from robustqa.training import qa

log = logging.getLogger(__name__)

OUTPUT_PER_BYTE = 25  # bytes of logits, predictions and variants, for each byte of the target domains' files
# How far logits and gradients may be from the CPU's in fp32, as a share of their size. A broken kernel is far beyond.
TOLERANCE = {"fp32": 0.02, "bf16": 0.25, "fp16": 0.25}


def check(plan: Plan) -> None:
    """Try all that the later steps need, and name every failure."""
    model = cache(lambda: _starting_model(plan))
    trials = {
        "Data": lambda: _data(plan),
        "Model": lambda: f"{plan.model}, with {model().model.num_parameters():,} weights",
        "Translator": lambda: _translator(plan),
        "Disk": lambda: _disk(plan, model()),
        "Device": lambda: _device(plan, model()),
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


def _data(plan: Plan) -> str:
    counts = []
    for split in (TRAIN, DEV, TEST, *(("indomain_train", "indomain_val") if plan.profile.trains_indomain else ())):
        folder, trains = plan.data_dir / split, split.endswith("train")
        names = plan.indomain if split.startswith("indomain") else plan.datasets
        examples = read_datasets(folder, names, unique_ids=not trains)
        if trains and not any(example.trainable for example in examples):
            raise UserError(f"No question in {folder} has an answer in its passage. Put labelled questions there.")
        if split.endswith("val") and all(example.answers is None for example in examples):
            raise UserError(f"The questions in {folder} have no labels, so they cannot rank models. Label them.")
        if split in (DEV, TEST):
            check_ids(examples)
        counts.append(f"{len(examples):,} in {split}")
    return ", ".join(counts)


def _starting_model(plan: Plan) -> Loaded:
    source = find_model(plan.model)
    loaded = load_model(source) if plan.profile.trains_indomain else load_trained(source)
    flags = dict(zip(plan.profile.window_flags[::2], plan.profile.window_flags[1::2], strict=True))
    check_length(loaded, int(flags.get("--max-length", source.manifest.get("windows", {}).get("max_length", 384))))
    if plan.profile.tapt and source.has_qa_head and (ancestor := pretrained_ancestor(source)):
        load_model(find_model(ancestor), head="mlm")  # TAPT borrows its head
    return loaded


def _translator(plan: Plan) -> str:
    if not plan.profile.translates:
        return "not needed"
    if "outputs" in plan.ledger.entries.get("backtranslation variants", {}):
        return "its work is done"
    from robustqa.augment.backtranslation import _try_translator

    questions = [example.question for example in read_datasets(plan.data_dir / TRAIN, plan.datasets)]
    return _try_translator(questions, plan.engine or "default", plan.translation_models)


def _disk(plan: Plan, loaded: Loaded) -> str:
    profile, done = plan.profile, {label for label, entry in plan.ledger.entries.items() if "outputs" in entry}
    runs = {fine_tune.name for fine_tune in plan.fine_tunes} | ({"tapt"} if profile.tapt else set())
    runs |= {"baseline", "tapt-encoder"} if profile.trains_indomain else set()
    # A training's state is three times its model, and is there twice during a save.
    needed = 4 * loaded.model.num_parameters() * (len(runs - done) + 6) if runs - done else 0
    if f"check on {TEST}" not in done:
        data = [path for split in (TRAIN, DEV, TEST) for path in plan.files(split)]
        needed += OUTPUT_PER_BYTE * sum(path.stat().st_size for path in data)
    needed -= sum(path.stat().st_size for path in plan.save_dir.glob("*/state.safetensors"))
    free = shutil.disk_usage(plan.save_dir).free
    sizes = f"{free / 1e9:,.1f} GB free, and this profile needs up to {max(0, needed) / 1e9:,.1f} GB"
    if free < needed:
        raise UserError(f"The disk of {plan.save_dir} has {sizes}. Make room, or choose another --save-dir.")
    return sizes


def _device(plan: Plan, loaded: Loaded) -> str:
    hardware = choose_hardware(plan.device or "auto", plan.precision or "auto")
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
        loss = qa.span_loss(model, batch.to(hardware.device))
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
