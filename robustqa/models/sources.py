"""Find the model behind a hub name, a model folder or a run folder, and read what it records, without loading it."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from robustqa.errors import UserError, first_line
from robustqa.results import course_rules
from robustqa.results.calibration import ANSWERING, Answering, read_answering
from robustqa.results.decode import Decoding
from robustqa.results.runs import CHECKPOINT, MANIFEST, numbered_runs, read_manifest
from robustqa.storage import digest, file_digest

log = logging.getLogger(__name__)

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spiece.model", "spm.model")
TOKENIZER_SETTINGS = "tokenizer_config.json"
ARCHITECTURE_KEY = "robustqa_architecture"  # a key of config.json
HAS_ANSWERING = "robustqa_answering"  # a key of an export's config.json, which says that it needs its answering.json
# The course's code saves no tokenizer. These are the vocabularies that such a checkpoint can have.
BASE_TOKENIZERS = {
    ("distilbert", 30522): "distilbert/distilbert-base-uncased",
    ("distilbert", 28996): "distilbert/distilbert-base-cased",
    ("bert", 30522): "google-bert/bert-base-uncased",
    ("bert", 28996): "google-bert/bert-base-cased",
    ("roberta", 50265): "FacebookAI/roberta-base",
}


@dataclass(frozen=True)
class ModelSource:
    name: str  # as the user gave it
    folder: Path | None = None  # None for a model on the hub
    run: Path | None = None  # the run folder around it, ours or the course's
    _fetched: dict[str, Path | None] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def location(self) -> str:
        """What `from_pretrained` takes. It would pass over a file that it cannot fetch, so they are fetched here."""
        if self.folder is None:
            self._weights_on_hub()
        return str(self.folder or self.name)

    @property
    def absolute_name(self) -> str:
        """A name that finds this model from any working directory."""
        return str(self.folder.resolve()) if self.folder else self.name

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.run) if self.run and (self.run / MANIFEST).exists() else {}

    @cached_property
    def config(self) -> dict[str, Any]:
        path = self.file("config.json")
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{path} is damaged: it is not a model's settings in JSON. Copy it again.") from None

    @cached_property
    def digest(self) -> str:
        """Changes with the weights, the settings or a folder's tokenizer, and not with the folder's place.

        Stored runs know a hub model by this digest, so its tokenizer has one of its own: see `describe`.
        """
        if self.folder is None:
            return digest(self.config, file_digest(self._weights_on_hub()))
        patterns = ("*.safetensors", "pytorch_model*.bin", TOKENIZER_SETTINGS, "architecture_*.py")
        files = sorted(path for pattern in (*patterns, *TOKENIZER_FILES) for path in self.folder.glob(pattern))
        # An export keeps the hashes of its training questions in trained.safetensors, which holds no weights.
        return digest(self.config, [file_digest(path) for path in files if path.name != "trained.safetensors"])

    @cached_property
    def tokenizer_files(self) -> dict[str, Path]:
        """Those that the model has. tokenizer.json holds all that the older files do."""
        older = (*TOKENIZER_FILES[1:], "merges.txt", "added_tokens.json", "special_tokens_map.json")
        names = (TOKENIZER_SETTINGS, *(TOKENIZER_FILES[:1] if self.find(TOKENIZER_FILES[0]) else older))
        return {name: path for name in names if (path := self.find(name))}

    def find(self, name: str) -> Path | None:
        """The model's file of this name, or None if it has none."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        if name not in self._fetched:
            self._fetched[name] = _fetch(self.name, name)
        return self._fetched[name]

    def file(self, name: str) -> Path:
        """A file that the model cannot do without."""
        if path := self.find(name):
            return path
        raise self.lacks(name)

    def lacks(self, name: str) -> UserError:
        if self.folder:
            return UserError(f"{self.folder / name} is missing. Copy the whole model.")
        from huggingface_hub import constants

        if constants.HF_HUB_OFFLINE:
            return UserError(
                f"{self.name} is not a folder, its {name} has not been downloaded, and the hub is offline. "
                "Check the name, and run the same command once with a network."
            )
        return UserError(f"{self.name} is not a folder, and the hub has no {name} for it. Check the name.")

    def _weights_on_hub(self) -> Path:
        """They come last, so that a download which is interrupted never leaves a model that only looks whole."""
        _ = self.config, self.tokenizer_files, self.find(ANSWERING)
        return next(filter(None, map(self.find, WEIGHT_FILES)), None) or self.file(WEIGHT_FILES[0])

    @property
    def base_vocabulary(self) -> str | None:
        return BASE_TOKENIZERS.get((self.config.get("model_type", ""), self.config.get("vocab_size", 0)))

    @property
    def has_qa_head(self) -> bool:
        return any("ForQuestionAnswering" in name for name in self.config.get("architectures") or ())

    @property
    def architecture(self) -> dict[str, Any] | None:
        """What --architecture has changed, if this is no plain Hugging Face model."""
        return self.config.get(ARCHITECTURE_KEY)

    @property
    def has_tag_head(self) -> bool:
        return any("ForTokenClassification" in name for name in self.config.get("architectures") or ())

    @property
    def public_checkpoint(self) -> str | None:
        """The published QA model that this one is, or descends from. A course may forbid those."""
        if self.folder is None:
            return self.name if self.has_qa_head else None
        return self.manifest.get("public_checkpoint")

    def describe(self) -> dict[str, Any]:
        name = self.name if self.run else self.absolute_name
        rules = (course_rules.of_run(self.run) if self.run else {}) | course_rules.of_config(self.config)
        described = {"name": name, "run": self.run and str(self.run.resolve()), "digest": self.digest, "rules": rules}
        if self.folder is None:
            described["tokenizer"] = digest([file_digest(path) for path in self.tokenizer_files.values()])
        return described


def answering_of(source: ModelSource) -> Answering:
    """A model without the file, such as a public one or a run of the first release, has the defaults."""
    is_needed = source.folder is None and source.config.get(HAS_ANSWERING)
    path = source.file(ANSWERING) if is_needed else source.find(ANSWERING)
    found = read_answering(path) if path else Answering()
    return replace(found, windows=found.windows | source.manifest.get("windows", {}))


def unusual_limit(max_answer_length: int) -> dict[str, int]:
    """For the description of a source, where `System.max_answer_length` finds it."""
    return {} if max_answer_length == Decoding().max_answer_length else {"max_answer_length": max_answer_length}


def pretrained_ancestor(source: ModelSource) -> str | None:
    """The pretrained model that `source` was fine-tuned from: on record, or else known by its vocabulary and size."""
    recorded = source.manifest.get("base_model")
    if recorded and is_absolute_anywhere(recorded) and not Path(recorded, "config.json").exists():
        # It has moved. Only the first run of the line knows its digest, so go up from parent to parent.
        while source.run and source.manifest.get("base_model"):
            source = find_again(source.manifest["parent"], source.run, "Put it back, or set tapt.py's --mlm-head-from.")
        return source.absolute_name
    is_base_size = source.config.get("dim", source.config.get("hidden_size")) == 768
    return recorded or (source.base_vocabulary if is_base_size else None)


def find_model(name: str | Path) -> ModelSource:
    source = _locate(name)
    if source.manifest.get("status") == "unfinished":
        log.warning(
            f"{source.run} is unfinished, so this is its best checkpoint so far. Its training command resumes it."
        )
    return source


def find_again(described: Mapping[str, Any], holder: Path, remedy: str) -> ModelSource:
    """The model that `describe` once put on record in the folder `holder`, even if the project has moved since."""
    name = described["run"] or described["name"]
    if is_absolute_anywhere(name):
        # A move changes the start of a path. So each of its endings is tried in each folder above this one.
        parts, here = PureWindowsPath(name).parts, (holder.resolve(), Path.cwd())
        starts = [start for folder in here for start in (folder, *folder.parents)]
        places = [start.joinpath(*parts[cut:]) for cut in range(1, len(parts) + 1) for start in starts]
        for place in dict.fromkeys([Path(name), *places]):
            with suppress(UserError, OSError):
                if _locate(place).digest == described["digest"]:
                    return find_model(place)
    elif (on_hub := find_model(name)).digest == described["digest"]:
        return on_hub
    raise UserError(f"The model {name}, which {holder} was made with, has moved or changed. {remedy}")


def is_absolute_anywhere(name: str) -> bool:
    """On whichever system the name was stored: Windows's rules know both kinds of slash."""
    return bool(PureWindowsPath(name).anchor)


def _locate(name: str | Path) -> ModelSource:
    path = Path(name).expanduser()
    is_run = (path / CHECKPOINT).is_dir() and any((path / CHECKPOINT).iterdir())
    if is_run and not missing_file(path / CHECKPOINT):
        return ModelSource(str(name), path / CHECKPOINT, run=path)
    if not missing_file(path):
        resolved = path.resolve()
        return ModelSource(str(name), path, run=resolved.parent if resolved.name == CHECKPOINT else None)
    if is_run or any((path / file).is_file() for file in ("config.json", *WEIGHT_FILES)):
        remedy = "Copy the whole model, or repeat its training command."
        raise UserError(f"{missing_file(path / CHECKPOINT if is_run else path)} is missing. {remedy}")
    if (path / MANIFEST).is_file():
        raise UserError(f"The run {path} has no checkpoint yet. Repeat its training command to finish it.")
    if path.exists():
        runs = sorted(str(found.parent) for found in path.glob(f"*/{CHECKPOINT}"))
        hint = f"Name one run, such as {runs[-1]}." if runs else "Name a run folder, a model folder or a hub model."
        raise UserError(f"{path} holds no model. {hint}")
    has_local_parent = len(path.parts) == 2 and path.parent.is_dir()
    if isinstance(name, Path) or len(path.parts) > 2 or name.startswith(".") or has_local_parent:
        runs = [*map(str, numbered_runs(path.parent, path.name).values())]
        hint = f" A run's folder ends with its number, such as {runs[-1]}." if runs else ""
        raise UserError(f"The model folder {path} does not exist.{hint}")
    return ModelSource(name)


def missing_file(folder: Path) -> Path | None:
    """The first file that a model's folder needs and lacks. It loads nothing, so any listing can ask."""
    needed = [("config.json",), WEIGHT_FILES]  # one name of each will do
    resolved = folder.resolve()
    if resolved.name == CHECKPOINT and (resolved.parent / MANIFEST).is_file():
        needed += [TOKENIZER_FILES, (TOKENIZER_SETTINGS,)]  # the course's code saves no tokenizer, but ours does
    return next((folder / names[0] for names in needed if not any((folder / name).is_file() for name in names)), None)


@cache
def set_up_client() -> None:
    """Call it before a library talks to the hub."""
    from huggingface_hub import constants, get_session

    # For a model with only .bin weights, transformers would start a thread that asks a service to convert them.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    # Without a network the client tries each file for 20 seconds before it takes the cached one. So ask once.
    try:
        get_session().head(constants.ENDPOINT, timeout=10, follow_redirects=False)
    except Exception:  # any answer at all, even a refusal, raises nothing
        constants.HF_HUB_OFFLINE = True


def _fetch(model: str, filename: str) -> Path | None:
    """The file, or None if the hub says that there is none. Offline, the cache stands for the hub."""
    from huggingface_hub import _CACHED_NO_EXIST, constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError

    set_up_client()
    try:
        return Path(hf_hub_download(model, filename))
    except Exception as error:  # the client passes on its HTTP library's errors, which change between releases
        cause: BaseException = error
        if isinstance(error, LocalEntryNotFoundError):  # this only says that the cache could not make up for a failure
            if constants.HF_HUB_OFFLINE or try_to_load_from_cache(model, filename) is _CACHED_NO_EXIST:
                return None
            cause = error.__cause__ or error
        if getattr(getattr(cause, "response", None), "status_code", None) == 404:
            return None
        raise UserError(
            f"{model} is not a folder, and the hub did not give its {filename} ({first_line(cause)}). "
            "Check the name and the network, and run the same command again."
        ) from error
