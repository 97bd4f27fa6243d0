"""Load and save ordinary Hugging Face models and their tokenizers."""

import logging
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers
from transformers import PreTrainedModel

from robustqa.errors import UserError, first_line
from robustqa.models.architecture import changes_of, restore, save_changed, saved_changes
from robustqa.models.forward import try_family
from robustqa.models.packing import PACKABLE, first_position
from robustqa.models.sources import (
    TOKENIZER_FILES,
    TOKENIZER_SETTINGS,
    WEIGHT_FILES,
    ModelSource,
    find_model,
    missing_file,
)
from robustqa.results.runs import CHECKPOINT
from robustqa.storage import SCRATCH_SUFFIX, commit

log = logging.getLogger(__name__)

Tokenizer = Any  # a fast tokenizer of transformers, whose classes differ between its releases

REMEDY = "Choose an encoder that docs/methods.md lists, such as DistilBERT or RoBERTa."
HEADS = {
    "qa": "AutoModelForQuestionAnswering",
    "mlm": "AutoModelForMaskedLM",
    "ner": "AutoModelForTokenClassification",
    "none": "AutoModel",
}
_WORK = {"qa": "answering questions", "mlm": "filling in masked words", "ner": "tagging"}
# Left to itself, transformers fetches and runs kernels from the hub: on a GPU, or where a config.json names one, which
# its earlier versions obey in two spellings.
NO_KERNELS: dict[str, Any] = {"use_kernels": False, "attn_implementation": None}
NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False, "_attn_implementation": None, **NO_KERNELS}
# The weights of parts that take no part in an answer: a pooler, another task's head, or a discriminator.
_BESIDE_THE_HEAD = re.compile(
    r"pooler|position_ids|discrim|advers|domain_?(class|head|pred)|^(cls|classifier|disc|qa_outputs)\."
    r"|mlm|lm_head|lm_predictions|mask_predictions|generator_|^vocab_(transform|layer_norm|projector)",
    re.IGNORECASE,
)
FEWEST_TOKENS = 3  # beside the special ones; a tokenizer that was made up has at most a mark for a word's start


@dataclass(frozen=True)
class Loaded:
    model: PreTrainedModel
    tokenizer: Tokenizer
    fresh: frozenset[str]  # the head's weights that the source lacked, and that are therefore random


def load_tokenizer(source: ModelSource) -> Tokenizer:
    """Where a file is missing, transformers makes up a tokenizer without a word. So what it gives is checked."""
    files = source.tokenizer_files
    if source.folder and files.keys().isdisjoint(TOKENIZER_FILES):
        if files or not (base := source.base_vocabulary):  # with some of a tokenizer's files, it had one of its own
            raise UserError(f"{source.folder} has no tokenizer.json. Save the model's tokenizer into that folder.")
        log.warning(f"{source.folder} has no tokenizer, so that of {base} is used.")
        return load_tokenizer(find_model(base))
    if "vocab.json" in files:
        source.file("merges.txt")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder or source.name, trust_remote_code=False)
    except Exception as error:  # tokenizers raises a bare Exception for a damaged file
        raise UserError(f"The tokenizer of {source.name} does not load: {first_line(error)}") from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"{source.name} has no fast tokenizer, which character offsets need. Choose another model.")
    check_not_made_up(source, tokenizer)
    # Without its settings, BERT's tokenizer lowers the case of every text, even for a vocabulary that has both.
    is_unset = TOKENIZER_SETTINGS not in files
    if is_unset and {"the", "The"} <= tokenizer.get_vocab().keys() and tokenizer.tokenize("The") == ["the"]:
        raise source.lacks(TOKENIZER_SETTINGS)
    if source.config.get("model_type") == "distilbert":
        # It gets BERT's tokenizer, which gives token types. DistilBERT takes none, and ONNX and transformers 4 fail on
        # them. The tokenizer saves what is in its `init_kwargs`.
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"]
    return tokenizer


def check_not_made_up(source: ModelSource, tokenizer: Tokenizer) -> None:
    """Without its vocabulary's file, a tokenizer loads with nothing but its special tokens."""
    if len(tokenizer) >= len(set(tokenizer.all_special_ids)) + FEWEST_TOKENS:
        return
    if source.tokenizer_files.keys().isdisjoint(TOKENIZER_FILES):
        raise source.lacks(TOKENIZER_FILES[0])
    raise UserError(
        f"The tokenizer.json of {source.name} holds only special tokens, as when the vocabulary was missing while it "
        "was trained. Train it again."
    )


def load_model(source: ModelSource, head: str = "qa", seed: int = 0, labels: Sequence[str] = ()) -> Loaded:
    """The model in fp32 and eval mode. A head that the source lacks, or one for new `labels`, is drawn from `seed`."""
    if source.config.get("is_encoder_decoder"):
        raise UserError(f"{source.name} is an encoder-decoder. {REMEDY}")
    family, heads = str(source.config.get("model_type")), getattr(transformers, HEADS[head])._model_mapping
    if head in _WORK and family in transformers.CONFIG_MAPPING and transformers.CONFIG_MAPPING[family] not in heads:
        raise UserError(f"{source.name} is a {family} model, which has no head for {_WORK[head]}. {REMEDY}")
    transformers.logging.disable_progress_bar()
    tokenizer = load_tokenizer(source)
    if source.architecture:
        return _load_changed(source, head, seed, tokenizer)
    model, report = _from_pretrained(source, head, seed, labels)
    _refuse_dropped(source, model, head, report["unexpected_keys"])
    fresh = frozenset(report["missing_keys"])
    if lost := sorted(name for name in fresh if name.startswith(f"{model.base_model_prefix}.") and "pool" not in name):
        raise UserError(f"{source.name} lacks {len(lost)} of the encoder's weights, such as {lost[0]}.")
    if head != "none":
        _check_vocabulary(source, model, tokenizer, head)
        _check_family(source, model, tokenizer, head)
    return Loaded(model.eval(), tokenizer, fresh)


def _check_vocabulary(source: ModelSource, model: PreTrainedModel, tokenizer: Tokenizer, head: str) -> None:
    """Every token that a row can hold needs an embedding. Some published tokenizers have spare special tokens."""
    pair = tokenizer("a", "a")
    used = {*pair["input_ids"], tokenizer.pad_token_id, tokenizer.unk_token_id}
    spare = set(tokenizer.all_special_ids) - used - {tokenizer.mask_token_id if head == "mlm" else None}
    needed = max(set(tokenizer.get_vocab().values()) - spare) + 1
    if needed > (rows := getattr(model.config, "vocab_size", needed)):
        raise UserError(
            f"The tokenizer of {source.name} has {needed:,} tokens, but its model has only {rows:,} embeddings. Save "
            "the model's own tokenizer there, or call resize_token_embeddings(len(tokenizer)) and save the model again."
        )
    types, known = max(pair.get("token_type_ids", [0])) + 1, getattr(model.config, "type_vocab_size", 0)
    if head == "qa" and 0 < known < types and model.config.model_type in PACKABLE:  # a trial shows it for the others
        raise UserError(
            f"The tokenizer of {source.name} gives {types} token types, but its model knows only {known}. Save the "
            "model's own tokenizer there."
        )


def _check_family(source: ModelSource, model: PreTrainedModel, tokenizer: Tokenizer, head: str) -> None:
    if model.config.model_type in PACKABLE and not getattr(model.config, "is_decoder", False):
        return
    try:
        with torch.random.fork_rng(devices=[]):  # a decoder that the first release has trained still opens
            fault = try_family(model, tokenizer, head, may_be_decoder=bool(source.run))
    except Exception as error:  # each family fails in its own way, as when it needs an image or a fixed length
        fault = f"does not run on plain text ({first_line(error)})"
    if fault:
        raise UserError(f"{source.name} is a {model.config.model_type} model, which {fault}. {REMEDY}")


def _load_changed(source: ModelSource, head: str, seed: int, tokenizer: Tokenizer) -> Loaded:
    """The architecture was written for a QA model. So that is built first, and any other head gets its encoder."""
    if head == "ner":
        raise UserError(f"{source.name} has an architecture for answering questions. Tag with a plain model.")
    changes = saved_changes(source)
    plain = _from_pretrained(source, "qa", seed)[0]
    _check_family(source, plain, tokenizer, "qa")
    changed = restore(plain, changes, source)
    if head != "mlm":
        return Loaded(changed if head == "qa" else cast(PreTrainedModel, changed.base_model), tokenizer, frozenset())
    model, report = _from_pretrained(source, head, seed)
    setattr(model, model.base_model_prefix, changed.base_model)
    model.config = changed.config
    model.tie_weights()
    fresh = frozenset(name for name in report["missing_keys"] if not name.startswith(f"{model.base_model_prefix}."))
    return Loaded(model.eval(), tokenizer, fresh)


def _from_pretrained(source: ModelSource, head: str, seed: int, labels: Sequence[str] = ()) -> tuple[Any, Any]:
    options: dict[str, Any] = {"dtype": torch.float32, "output_loading_info": True, **NO_REMOTE_CODE}
    # These are left over from someone's analysis. They change no logit, but a model with them cannot be saved or run.
    options |= {"output_attentions": False, "output_hidden_states": False, "return_dict": True}
    options["ignore_mismatched_sizes"] = bool(source.architecture)  # its weights are loaded again after the change
    if source.config.get("attention_type") == "block_sparse":
        # BigBird leaves sparse attention for good at its first short row, so earlier questions would decide later ones.
        options["attention_type"] = "original_full"
    if labels:
        numbers = {label: number for number, label in enumerate(labels)}
        options |= {"id2label": dict(enumerate(labels)), "label2id": numbers, "ignore_mismatched_sizes": True}
    location, verbosity = source.location, transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # we check its report ourselves, and for an architecture it is wrong
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model, report = getattr(transformers, HEADS[head]).from_pretrained(location, **options)
            if labels:  # an old head may happen to have the new one's shape
                [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)][-1].reset_parameters()
    except Exception as error:  # each weight format has errors of its own
        raise UserError(f"The model {source.name} does not load: {first_line(error)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    return model, report


def _refuse_dropped(source: ModelSource, model: PreTrainedModel, head: str, unused: Iterable[str]) -> None:
    """Refuse a model that would work without a part of what was trained.

    A published model may carry old leftovers, and one that gets another head leaves its own behind. So for them only
    the weights inside a block count.
    """
    classes = source.config.get("architectures") or ()
    own_class = next((name for name in classes if not hasattr(transformers, name)), None)
    as_trained = own_class or (source.folder and type(model).__name__ in classes)
    in_a_block = re.compile(rf"{model.base_model_prefix}\..*\.\d+\.")
    dropped = sorted(
        name
        for name in unused
        if (in_a_block.match(name) and "pooler" not in name)
        or (as_trained and head != "none" and not _BESIDE_THE_HEAD.search(name))
    )
    if dropped:
        trained_as = f" is a {own_class}, and" if own_class else ""
        listed = ", ".join(dropped[:4]) + (f" and {len(dropped) - 4} more" if len(dropped) > 4 else "")
        raise UserError(
            f"{source.name}{trained_as} holds weights that a {type(model).__name__} has no place for, and would "
            f"answer without them: {listed}. Train it with --architecture, which keeps a layer's code with its "
            "weights. If only training used them, save the model without them."
        )


def load_trained(source: ModelSource) -> Loaded:
    """A model that can answer questions as it is."""
    loaded = load_model(source)
    if loaded.fresh:
        raise UserError(f"{source.name} has no trained QA head. Train it first: train.py --do-train --model ...")
    return loaded


def load_error(run: Path) -> str | None:
    """Why the checkpoint that we saved in this run does not load, if it does not."""
    if missing := missing_file(run / CHECKPOINT):
        return f"{missing} is missing."
    source = ModelSource(str(run), run / CHECKPOINT, run)
    try:
        load_model(source, head="qa" if source.has_qa_head else "none")
    except UserError as error:
        return str(error)
    return None


def check_length(loaded: Loaded, max_length: int) -> None:
    if (limit := within_positions(loaded.model, max_length)) < max_length:
        raise UserError(f"--max-length {max_length} is more than the model's {limit} positions. Lower it.")


def within_positions(model: PreTrainedModel, wanted: int) -> int:
    """How many of the `wanted` positions the model has. XLNet and Funnel have any number."""
    limit = (getattr(model.config, "max_position_embeddings", None) or 0) - first_position(model)
    return min(limit, wanted) if limit > 0 else wanted


def save_model(model: PreTrainedModel, tokenizer: Tokenizer, folder: Path) -> None:
    """Replace the model in `folder`, so that a reader finds the old one or the new one, whole."""
    scratch = folder.with_name(f".{folder.name}{SCRATCH_SUFFIX}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        try:
            if changes_of(model):
                save_changed(model, scratch)
            else:
                model.save_pretrained(scratch)
            tokenizer.save_pretrained(scratch)
        except Exception as error:  # the Rust writers do not raise OSError for a full disk
            raise UserError(f"{folder} could not be written: {first_line(error)}") from error
        folder.mkdir(exist_ok=True)
        # Only the weights differ between a run's checkpoints, and a folder without them is no model yet.
        for file in sorted(scratch.iterdir(), key=lambda file: file.name in WEIGHT_FILES):
            commit(file, folder / file.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def whole_words(tokenizer: Tokenizer) -> dict[str, int]:
    """The vocabulary's whole lower-case words, with their token ids."""
    vocabulary = tokenizer.get_vocab()
    marker = next((mark for mark in "Ġ▁" if sum(token.startswith(mark) for token in vocabulary) > 1), "")
    return {
        word: row
        for token, row in sorted(vocabulary.items(), key=lambda item: item[1])
        if token.startswith(marker) and (word := token[len(marker) :]).isascii() and word.isalpha() and word.islower()
    }


def input_embeddings(name: str) -> tuple[list[str], np.ndarray]:
    """A model's whole lower-case words, with their input embeddings."""
    loaded = load_model(find_model(name), head="none")
    rows = whole_words(loaded.tokenizer)
    weights = loaded.model.get_input_embeddings().get_parameter("weight").detach().numpy()
    return list(rows), weights[list(rows.values())]
