"""Find the model behind a hub name, a model folder or a run folder, without loading it."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from robustqa.errors import UserError, first_line
from robustqa.results import _rules
from robustqa.results.runs import CHECKPOINT, MANIFEST, numbered_runs, read_manifest
from robustqa.storage import digest, file_digest

log = logging.getLogger(__name__)

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spiece.model", "spm.model")
_ARCHITECTURE = "robustqa_architecture"  # a key of config.json


@dataclass(frozen=True)
class ModelSource:
    name: str  # as the user gave it
    folder: Path | None = None  # None for a model on the hub
    run: Path | None = None  # the run folder around it, ours or the course's

    @property
    def location(self) -> str:
        """What `from_pretrained` takes."""
        if self.folder is None:
            _notice_no_network()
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
        path = self._file("config.json")
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise UserError(f"{path} is damaged: it is not a model's settings in JSON. Copy it again.") from None

    @cached_property
    def digest(self) -> str:
        """Changes with the weights, the settings or the tokenizer, and not with the folder's place."""
        if self.folder is None:
            return digest(self.config, file_digest(_download(self.name, WEIGHT_FILES)))
        patterns = ("*.safetensors", "pytorch_model*.bin", "tokenizer_config.json", "architecture_*.py")
        files = sorted(path for pattern in (*patterns, *TOKENIZER_FILES) for path in self.folder.glob(pattern))
        return digest(self.config, [file_digest(path) for path in files])

    @property
    def has_qa_head(self) -> bool:
        return any("ForQuestionAnswering" in name for name in self.config.get("architectures") or ())

    @property
    def architecture(self) -> dict[str, Any] | None:
        """What --architecture has changed, if this is no plain Hugging Face model."""
        return self.config.get(_ARCHITECTURE)

    def _file(self, name: str) -> Path:
        return self.folder / name if self.folder else _download(self.name, (name,))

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
        rules = (_rules.of_run(self.run) if self.run else {}) | _rules.of_config(self.config)
        return {"name": name, "run": self.run and str(self.run.resolve()), "digest": self.digest, "rules": rules}


def find_model(name: str | Path) -> ModelSource:
    source = _locate(name)
    if source.manifest.get("status") == "unfinished":
        log.warning(
            f"{source.run} is unfinished, so this is its best checkpoint so far. Its training command resumes it."
        )
    return source


def _find_again(described: Mapping[str, Any], holder: Path, remedy: str) -> ModelSource:
    """The model that `describe` once put on record in the folder `holder`, even if the project has moved since."""
    name = described["run"] or described["name"]
    if _is_absolute(name):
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


def _is_absolute(name: str) -> bool:
    """On whichever system the name was stored: Windows's rules know both kinds of slash."""
    return bool(PureWindowsPath(name).anchor)


def _locate(name: str | Path) -> ModelSource:
    path = Path(name).expanduser()
    if (path / CHECKPOINT / "config.json").is_file() and _has_weights(path / CHECKPOINT):
        return ModelSource(str(name), path / CHECKPOINT, run=path)
    if (path / "config.json").is_file():
        if not _has_weights(path):
            raise UserError(f"{path} holds a config.json but no weights ({WEIGHT_FILES[0]}). Copy the whole model.")
        resolved = path.resolve()
        return ModelSource(str(name), path, run=resolved.parent if resolved.name == CHECKPOINT else None)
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


def _has_weights(folder: Path) -> bool:
    return any((folder / name).is_file() for name in WEIGHT_FILES)


@cache
def _notice_no_network() -> None:
    """Without a network the hub's client tries each file for 20 seconds before it takes the cached one. So ask once."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=10, follow_redirects=False)
    except Exception:  # as below; any answer at all, even a refusal, raises nothing
        constants.HF_HUB_OFFLINE = True


def _download(name: str, candidates: tuple[str, ...]) -> Path:
    """The first of these files that the hub model has."""
    from huggingface_hub import hf_hub_download

    _notice_no_network()
    cause = ""
    for filename in candidates:
        try:
            return Path(hf_hub_download(name, filename))
        except Exception as error:  # the hub client passes on its HTTP library's errors, which change between releases
            cause = cause or first_line(error)
    raise UserError(f"{name} is not a folder, and the hub did not give it ({cause}). Check the name and the network.")
