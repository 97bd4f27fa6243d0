"""Write a system's files, and move them into the folder without harming anything that is there."""

import logging
import re
import shutil
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

from robustqa import edits, outputs
from robustqa.catalogue.entries import source_name
from robustqa.catalogue.paths import unique
from robustqa.errors import UserError
from robustqa.export import card, onnx_model
from robustqa.export.reproduce import SCRIPT
from robustqa.inference.evaluate import EDITED_FILES, EDITS, ENSEMBLE, EXPORT_VERSION, MEMBERS
from robustqa.inference.systems import Saved, open_system
from robustqa.models.architecture import take_helpers_along, without_helpers
from robustqa.models.loading import load_trained, save_model
from robustqa.models.sources import HAS_ANSWERING, TOKENIZER_FILES, WEIGHT_FILES, answering_of
from robustqa.plugins import helper_edits
from robustqa.results.calibration import ANSWERING, Answering
from robustqa.results.comparisons import TRAINED, write_trained
from robustqa.results.evaluation_files import System
from robustqa.storage import SCRATCH_SUFFIX, atomic_path, commit, digest, write_versioned

log = logging.getLogger(__name__)

WRITER = "export.py"
# Whichever of these an earlier export has must go, or the folder would hold parts of two systems. A folder opens only
# if it has one of the first kind.
_OPENERS = (*WEIGHT_FILES, ENSEMBLE)
_SETTINGS = ("config.json", "tokenizer_config.json", ANSWERING, TRAINED, EDITS)
_FILES = (*_OPENERS, *TOKENIZER_FILES, *_SETTINGS, card.CARD, SCRIPT, onnx_model.MODEL, f"{onnx_model.MODEL}.data")
_PATTERNS = ("architecture_*.py", "validation_*.csv", "test_*.csv", f"{MEMBERS}/**/[!.]*", "code/**/*.py")
_HOW_IT_COMBINES = ("weights", "weights_by_dataset", "decodings")
_SEAL = re.compile(r"<!-- robustqa export (\w+) -->\n\Z")


def export_model(model: str | Path, out_dir: str | Path, onnx: bool = False) -> None:
    """Write a model or an ensemble with its card, its CSVs, the user's code and reproduce.sh, as far as it has them."""
    out_dir = Path(out_dir)
    if onnx and (missing := [name for name in onnx_model.PACKAGES if not find_spec(name)]):
        raise UserError(f"{missing[0]} is not installed. For --onnx, run: pip install {' '.join(onnx_model.PACKAGES)}")
    named, answering = open_system(model)
    system = named.simplified()
    if system.is_model and system.source.has_tag_head:
        raise UserError(f"{model} tags entities. Its checkpoint is an ordinary Hugging Face folder already.")
    _check_destination(out_dir, system)
    records = card.read_records(named, system)

    scratch = out_dir / f".export{SCRATCH_SUFFIX}"  # nothing reaches the folder until all is written and checked
    is_new = not out_dir.exists()
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        answering = _write_system(system, answering, scratch, onnx)
        files = records.replay.files([*records.csvs]) if records.replay else {}
        files |= {csv.name: content for csv, content in records.csvs.items()}
        files |= {f"{EDITED_FILES}/{name}": code for name, code in records.code.items()}
        files[card.CARD] = card.model_card(system, answering, records, onnx).encode("utf-8", "replace")
        for name, content in files.items():
            with atomic_path(scratch / name) as draft:
                draft.write_bytes(content)
        if ours := {
            name: edits.code_digest(code) for name, code in records.code.items() if name.startswith("robustqa/")
        }:
            write_versioned(scratch / EDITS, EXPORT_VERSION, ours)
        _move_in(scratch, out_dir)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(out_dir.glob("*")):
            shutil.rmtree(out_dir, ignore_errors=True)
    if records.replay:
        (out_dir / SCRIPT).chmod((out_dir / SCRIPT).stat().st_mode | 0o111)
        log.info(f"{SCRIPT} needs a data folder that holds {', '.join(records.replay.needs) or 'the data'}.")
    if records.csvs:
        log.info(f"The export has {' and '.join(csv.name for csv in records.csvs)}, whose answers quote the passages.")


def _write_system(saved: Saved, answering: Answering, folder: Path, onnx: bool) -> Answering:
    """A model is an ordinary Hugging Face folder. Any other system has a folder for each of its members."""
    folder.mkdir(parents=True)
    decoding = replace(saved.decoding, decoder="exact") if saved.is_model else saved.decoding
    answering = replace(answering if answering.decoding == decoding else Answering(decoding), system=None)
    if saved.is_model:
        _check_helpers(saved)
        loaded, windows, own = load_trained(saved.source), saved.windows({}, decoding), answering_of(saved.source)
        # Offline, nothing else would tell that a copy from the hub has lost its answering.json.
        setattr(loaded.model.config, HAS_ANSWERING, True)
        take_helpers_along(loaded.model)
        save_model(loaded.model, loaded.tokenizer, folder)
        write_trained(folder, saved.trained())
        if onnx:
            onnx_model.write_checked(loaded, windows, folder / onnx_model.MODEL)
        fit = answering.threshold_fit or (own.threshold_fit if own.decoding == decoding else None)
        answering = replace(answering, windows=asdict(windows), threshold_fit=fit)
    else:
        names: list[str] = []
        for number, source in enumerate(saved.system.sources):
            names.append(unique(source_name(source), names))
            if member := saved.members.get(number):
                own = answering_of(member.source) if member.is_model else Answering()
                _write_system(member, own, folder / MEMBERS / names[-1], onnx)
        settings = {key: value for key, value in saved.system.settings.items() if key in _HOW_IT_COMBINES}
        system = System(saved.system.kind, settings, [{"name": name} for name in names])
        write_versioned(folder / ENSEMBLE, EXPORT_VERSION, {"system": asdict(system), "decoding": decoding.record()})
    answering.save(folder)
    return answering


def _check_helpers(saved: Saved) -> None:
    """The export gets an architecture's helpers as they are now, so they must be those that gave its answers."""
    then = saved.system.settings.get("edits", {})
    for name, now in helper_edits(without_helpers(saved.source)).items():
        if then.get(name, now) != now:
            raise UserError(f"{name} has changed since {saved.folder} answered. Undo that, or let it answer again.")


def _check_destination(out_dir: Path, saved: Saved) -> None:
    if out_dir.exists() and not out_dir.is_dir():
        raise UserError(f"{out_dir} is a file. Set --out-dir to a new folder.")
    folders = [source.folder.resolve() for source in saved.sources if source.folder]
    if out_dir.resolve() in (saved.folder.resolve(), *folders):
        raise UserError(f"{out_dir} is the model's own folder. Set --out-dir to a new one.")
    # An earlier release kept no record, but ended the card with its hash. Copies of the model's files are safe to lose.
    text = (out_dir / card.CARD).read_text("utf-8", "replace") if (out_dir / card.CARD).is_file() else ""
    if (seal := _SEAL.search(text)) and seal[1] == digest(text[: seal.start()]):
        for name in _FILES:
            if name == card.CARD or any(outputs.is_copy(out_dir / name, folder / name) for folder in folders):
                outputs.adopt(out_dir / name, WRITER)
    if not (_earlier_files(out_dir) or outputs.may_overwrite()) and any(out_dir.glob("[!.]*")):
        raise UserError(f"{out_dir} holds other files, and no earlier export. Set --out-dir to a new folder.")


def _earlier_files(out_dir: Path) -> list[Path]:
    """What a new export replaces. If the user has changed any of that, it is refused."""
    known = [out_dir / name for name in _FILES if (out_dir / name).exists()]
    others = [path for pattern in _PATTERNS for path in out_dir.glob(pattern) if path.is_file()]
    outputs.check(known + others, WRITER)
    return known + [path for path in others if outputs.is_ours(path, WRITER)]


def _move_in(scratch: Path, out_dir: Path) -> None:
    """The old weights go first and the new ones come last, so that the folder never opens as a mix of two systems."""
    files = sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda file: (file.name in _OPENERS, -len(file.parts)))
    drafts, earlier = {out_dir / file.relative_to(scratch): file for file in files}, _earlier_files(out_dir)
    outputs.claim(drafts, WRITER)
    for path in earlier:
        path.unlink()
    for path, draft in drafts.items():
        commit(draft, path)
    for folder in sorted({out_dir / part for path in earlier for part in path.relative_to(out_dir).parents})[:0:-1]:
        if {path.name for path in folder.iterdir()} <= {outputs.RECORD}:  # an earlier member's, which is empty now
            shutil.rmtree(folder)
