"""Which model is meant, and how its files get into the folder without harming anything that is there."""

import logging
import re
import shutil
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

from robustqa import outputs
from robustqa.errors import UserError
from robustqa.export import card, onnx_model
from robustqa.inference.members import evaluations_of_system, holds_answers_only
from robustqa.inference.reader import Reader
from robustqa.inference.systems import Model, named_system
from robustqa.models.loading import load_trained, save_model
from robustqa.models.sources import HAS_ANSWERING, TOKENIZER_FILES, WEIGHT_FILES, ModelSource, find_again, find_model
from robustqa.results.answering_file import ANSWERING, Answering
from robustqa.results.trained_on import TRAINED, read_trained, write_trained
from robustqa.storage import SCRATCH_SUFFIX, commit, digest, write_text

log = logging.getLogger(__name__)

WRITER = "export.py"
# Whichever of these an earlier export has must go, or the folder would hold parts of two models.
_FILES = (
    *WEIGHT_FILES,
    *TOKENIZER_FILES,
    "config.json",
    "tokenizer_config.json",
    ANSWERING,
    TRAINED,
    card.CARD,
    onnx_model.MODEL,
    f"{onnx_model.MODEL}.data",
)
_SEAL = re.compile(r"<!-- robustqa export (\w+) -->\n\Z")


def export_model(model: str | Path, out_dir: str | Path, onnx: bool = False) -> None:
    """Write the weights, the tokenizer, the settings for answering and a model card. With `onnx`, model.onnx too."""
    out_dir = Path(out_dir)
    if onnx and (missing := [name for name in onnx_model.PACKAGES if not find_spec(name)]):
        raise UserError(
            f"--onnx needs the optional extra `onnx`, and {missing[0]} is not installed. "
            f"Run: pip install {' '.join(onnx_model.PACKAGES)}"
        )
    model = named_system(model)
    source = _find(model)
    _check_ordinary(source)
    _check_destination(out_dir, source)
    answering, loaded, records = _how_it_answers(model), load_trained(source), card.read_records(source, Path(model))

    scratch = out_dir / f".export{SCRATCH_SUFFIX}"  # nothing reaches the folder until all is written and checked
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        # Offline, nothing else would tell that a copy from the hub has lost its answering.json.
        setattr(loaded.model.config, HAS_ANSWERING, True)
        save_model(loaded.model, loaded.tokenizer, scratch)
        answering.save(scratch)
        write_trained(scratch, read_trained([source.run or source.folder]))
        check = onnx_model.write_checked(loaded, answering, records.questions, scratch) if onnx else None
        if check:
            log.info(check)
        write_text(scratch / card.CARD, card.model_card(source, loaded.model, answering, records, check))
        _move_in(scratch, out_dir)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _find(model: str | Path) -> ModelSource:
    """A folder of answers stands for its latest system, as it does for a Reader."""
    path = Path(model).expanduser()
    if not holds_answers_only(path):
        return find_model(model)
    system = next(iter(evaluations_of_system(path).values()))["system"]
    names = ", ".join(member["name"] for member in system["sources"])
    if system["kind"] == "adapted":
        raise UserError(f"{path} is an adaptation, which keeps no weights. Export the model it adapted: {names}.")
    if system["kind"] != "model":
        raise UserError(f"{path} is an ensemble, and not one model. Export one of its members: {names}.")
    return find_again(system["sources"][0], path, "Name the model itself in --model.")


def _how_it_answers(model: str | Path) -> Answering:
    """What a Reader of this model applies. A fit holds only for the decoding that it was made with."""
    reader = Reader(model, device="cpu", precision="fp32")
    assert isinstance(reader._system, Model)
    decoding, windows = replace(reader._system.decoding, decoder="exact"), asdict(reader._system.windows)
    kept = reader._answering if reader._answering.decoding == decoding else Answering(decoding)
    return replace(kept, windows=windows, system=None)


def _check_ordinary(source: ModelSource) -> None:
    if source.architecture is not None:
        raise UserError(
            f"{source.name} has a changed architecture, so it is no ordinary Hugging Face model and cannot be "
            "exported. Copy the run's folder instead, which Reader and ask.py load."
        )
    if source.has_tag_head:
        raise UserError(
            f"{source.name} tags entities, and export.py is for models that answer questions. "
            f"{source.folder or 'It'} is an ordinary Hugging Face model already."
        )


def _check_destination(out_dir: Path, source: ModelSource) -> None:
    if out_dir.exists() and not out_dir.is_dir():
        raise UserError(f"{out_dir} is a file. Set --out-dir to a new folder.")
    if source.folder and out_dir.resolve() == source.folder.resolve():
        raise UserError(f"{out_dir} is the model's own folder. Set --out-dir to a new one.")
    if source.folder:
        _adopt_export_without_records(out_dir, source.folder)
    outputs.check([out_dir / name for name in _FILES], WRITER)
    is_export = any(outputs.is_ours(out_dir / name, WRITER) for name in _FILES)
    if any(out_dir.glob("[!.]*")) and not is_export and not outputs.may_overwrite():
        raise UserError(f"{out_dir} holds other files, and no earlier export. Set --out-dir to a new folder.")


def _adopt_export_without_records(out_dir: Path, model_folder: Path) -> None:
    """An earlier release ended the card with its hash. Of the other files, copies of the model's are safe to lose."""
    file = out_dir / card.CARD
    text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    seal = _SEAL.search(text)
    if seal and seal[1] == digest(text[: seal.start()]):
        for path in [
            file,
            *(out_dir / name for name in _FILES if outputs.is_copy(out_dir / name, model_folder / name)),
        ]:
            outputs.adopt(path, WRITER)


def _move_in(scratch: Path, out_dir: Path) -> None:
    """The old weights go first and the new ones come last, so that the folder never loads as a mix of two models."""
    drafts = {
        out_dir / file.name: file for file in sorted(scratch.iterdir(), key=lambda file: file.name in WEIGHT_FILES)
    }
    earlier = [out_dir / name for name in _FILES]
    outputs.check(earlier, WRITER)  # once more, since the export took time
    outputs.claim(drafts, WRITER)
    for path in earlier:
        path.unlink(missing_ok=True)
    for path, draft in drafts.items():
        commit(draft, path)
