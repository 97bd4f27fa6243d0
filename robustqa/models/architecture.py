"""Change a model with a user's function, and keep that function with the weights, so that loading can repeat it.

A checkpoint's code runs only if the user has named that very code on this machine, or has allowed it.
"""

import copy
import hashlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa import edits
from robustqa.errors import UserError, first_line
from robustqa.models.sources import ARCHITECTURE_KEY, WEIGHT_FILES, ModelSource
from robustqa.plugins import (
    Reference,
    existing_file,
    helper_modules,
    parse_reference,
    plugin_from_code,
    provide_modules,
)
from robustqa.storage import cache_dir, check_version

ARCHITECTURE_VERSION = 1
CODE_FILE = "architecture_{}.py"
HELPER_FILE = "architecture_{}.{}.py"  # in an export, each of the user's modules that such a file imports
TRUST_VARIABLE = "ROBUSTQA_TRUST_CODE"  # --trust-code sets it
_TRUSTED: set[str] = set()
_MASK: ContextVar[Tensor | None] = ContextVar("mask", default=None)


@dataclass(frozen=True)
class Change:
    code: bytes
    reference: Reference
    helpers: Mapping[str, bytes] = field(default_factory=dict)  # by their modules' names, if they travel with it

    @property
    def meaning(self) -> tuple[str, str]:
        """It is the same for two changes that differ only in their comments or their files' names."""
        return edits.code_digest(self.code), self.reference.call

    @property
    def trust_file(self) -> Path:
        """The call counts too, or a run could name anything that a trusted file imports."""
        key = hashlib.sha256(hashlib.sha256(self.code).digest() + ascii(self.reference.call).encode())
        for module, code in self.helpers.items():
            key.update(hashlib.sha256(code).digest() + ascii(module).encode())
        return cache_dir("trusted") / key.hexdigest()

    def trust(self) -> None:
        """Remember that the user has named this very code, so that a checkpoint which brings it may run it."""
        _TRUSTED.add(self.trust_file.name)
        with suppress(OSError):  # with a cache that cannot be written, the next command asks again
            self.trust_file.parent.mkdir(parents=True, exist_ok=True)
            self.trust_file.touch()


def changes_of(model: PreTrainedModel) -> tuple[Change, ...]:
    return getattr(model, "robustqa_changes", ())


def needs_whole_rows(model: PreTrainedModel) -> bool:
    """Whether a user's code runs in or around the encoder. It could mix rows that are laid end to end."""
    return getattr(model.base_model, "robustqa_whole_rows", False)


def is_untouched(module: nn.Module) -> bool:
    """Whether calling it runs a library's own `forward`, and nothing else."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    wrapped = any(map(vars(module).get, ("forward", "_compiled_call_impl", "gradient_checkpointing")))
    library = type(module).forward.__module__.startswith(("torch.nn.", "transformers.", "robustqa.models."))
    return library and not (hooks or wrapped)


def plain_class(model: PreTrainedModel) -> Any:
    return next(kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers."))


def change_model(model: PreTrainedModel, reference: str, seed: int) -> PreTrainedModel:
    """Apply the function that is named as FILE.py:NAME, unless the model's parent has done so."""
    named = existing_file(reference)
    change = Change(edits.read_plugin(named.file), named)
    for earlier in changes_of(model):
        if earlier.meaning == change.meaning:
            return model
        if earlier.reference.name == named.name:
            raise UserError(
                f"The model has another version of {named.name} already: {earlier.reference}. Leave out "
                "--architecture to train it further, or start from a plain model."
            )
    change.trust()
    return apply(model, [change], seed)


def apply(model: PreTrainedModel, changes: Sequence[Change], seed: int) -> PreTrainedModel:
    for change in changes:
        earlier, settings = changes_of(model), model.config.to_dict()
        encoder = [(module, type(module)) for module in model.base_model.modules()]
        provide_modules(change.helpers)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            changed = plugin_from_code(change.code, change.reference)(model)
        if not isinstance(changed, plain_class(model)):
            raise UserError(
                f"{change.reference.name} returned a {type(changed).__name__}. An architecture changes the model "
                "that it is given, as in model.qa_outputs = MyHead(), and returns that model."
            )
        model, base = changed, changed.base_model
        # Loading starts from the plain model, so the checkpoint's config must stay the plain model's.
        model.__dict__.setdefault("robustqa_plain_config", settings)
        model.__dict__["robustqa_changes"] = (*earlier, change)
        same_encoder = encoder == [(module, type(module)) for module in base.modules()]
        if not (same_encoder and all(map(is_untouched, [model, *base.modules()]))):
            base.__dict__["robustqa_whole_rows"] = True
        _provide_masks(model, [model, base] if needs_whole_rows(model) else [model])
    return model.eval()


def plain_config(model: PreTrainedModel) -> Any:
    settings = getattr(model, "robustqa_plain_config", None) or model.config.to_dict()
    return type(model.config).from_dict(copy.deepcopy(settings))


def save_changed(model: PreTrainedModel, folder: Path) -> None:
    folder.mkdir(parents=True)
    config, changes = plain_config(model), changes_of(model)
    config.architectures = [plain_class(model).__name__]
    record = {"format_version": ARCHITECTURE_VERSION, "calls": [change.reference.call for change in changes]}
    if any(change.helpers for change in changes):
        record["helpers"] = [[*change.helpers] for change in changes]
    setattr(config, ARCHITECTURE_KEY, record)
    config.save_pretrained(folder)
    for number, change in enumerate(changes, 1):
        (folder / CODE_FILE.format(number)).write_bytes(change.code)
        for module, code in change.helpers.items():
            (folder / HELPER_FILE.format(number, module)).write_bytes(code)
    safetensors.torch.save_model(model, str(folder / WEIGHT_FILES[0]), {"format": "pt"})


def take_helpers_along(model: PreTrainedModel) -> None:
    """From now on, the model is saved with the files that its architecture imports, as another machine lacks them."""
    changes = [replace(one, helpers=one.helpers or helper_modules(one.reference.file)) for one in changes_of(model)]
    for change in changes:
        change.trust()
    model.__dict__["robustqa_changes"] = tuple(changes)


def without_helpers(source: ModelSource) -> list[Path]:
    """The model's code files whose helpers, if they have any, are the user's present files and may have been edited."""
    files = sorted(source.folder.glob(CODE_FILE.format("*"))) if source.folder else []
    exported = {file.name.partition(".")[0] for file in files if "." in file.stem}
    return [file for file in files if file.name.partition(".")[0] not in exported]


def saved_changes(source: ModelSource) -> list[Change]:
    """They are refused unless the user trusts their code."""
    record: Mapping[str, Any] = source.architecture or {}
    try:
        check_version(source.file("config.json"), int(record["format_version"]), ARCHITECTURE_VERSION)
        calls = [parse_reference(f"code.py:{call}") for call in record["calls"]]
        modules = record.get("helpers", [[]] * len(calls))
        parts = [part for names in modules for name in names for part in str.split(name, ".")]
        if len(modules) != len(calls) or not all(part.isidentifier() for part in parts):
            raise ValueError("these are not the names of modules")
    except (KeyError, TypeError, ValueError):
        raise UserError(f"The config.json of {source.name} is damaged in {ARCHITECTURE_KEY}. Copy it again.") from None
    changes = []
    for number, call in enumerate(calls, 1):
        file = source.file(CODE_FILE.format(number))
        helpers = {name: source.file(HELPER_FILE.format(number, name)).read_bytes() for name in modules[number - 1]}
        changes.append(change := Change(file.read_bytes(), Reference(file, call.name, call.options), helpers))
        if not (change.trust_file.name in _TRUSTED or change.trust_file.exists() or os.getenv(TRUST_VARIABLE) == "1"):
            beside = f" and its helpers, {HELPER_FILE.format(number, '*')}" if helpers else ""
            raise UserError(
                f"This model needs the code {change.reference}{beside}, which you have not run on this machine. Read "
                f"it, and if you trust it, add --trust-code or set {TRUST_VARIABLE}=1."
            )
        change.trust()
    return changes


def restore(model: PreTrainedModel, changes: Sequence[Change], source: ModelSource) -> PreTrainedModel:
    """From the plain model, the one that was saved."""
    model = apply(model, changes, seed=0)
    try:
        safetensors.torch.load_model(model, source.file(WEIGHT_FILES[0]))
    except RuntimeError as error:
        cause = first_line(RuntimeError(str(error).partition("\n")[2].strip()))
        raise UserError(
            f"The weights of {source.name} do not fit what {changes[-1].reference} makes: {cause}"
        ) from None
    return model


def _provide_masks(model: nn.Module, entrances: Sequence[nn.Module]) -> None:
    """Hand the mask that the `entrances` are called with to any user's module whose `forward` asks for it."""
    for module in model.modules():
        hook = _note_mask if module in entrances else _give_mask if _mask_parameter(type(module).forward) else None
        if hook and hook not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(hook, with_kwargs=True)


@cache
def _mask_parameter(forward: Callable[..., Any]) -> tuple[int, str] | None:
    """The place and the name of the mask among the arguments."""
    if forward.__module__.startswith(("torch.", "transformers.")):
        return None
    names = list(inspect.signature(forward).parameters)[1:]
    return next(((at, name) for at, name in enumerate(names) if name in ("mask", "attention_mask")), None)


def _note_mask(module: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
    _MASK.set(named.get("attention_mask", positional[1] if len(positional) > 1 else None))


def _give_mask(module: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
    place = _mask_parameter(type(module).forward)
    if not place or place[0] < len(positional) or place[1] in named:
        return None
    mask = _MASK.get()
    if mask is None:  # a call without one has no padding
        mask = torch.ones(positional[0].shape[:2], device=positional[0].device)
    return positional, named | {place[1]: mask.bool()}
