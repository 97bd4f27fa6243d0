"""Load a user's own function, named as FILE.py:NAME."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from robustqa.errors import UserError
from robustqa.storage import digest, file_digest


def _split(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py"):
        raise UserError(f"{reference!r} is not a known name, nor your own code written as FILE.py:NAME.")
    if not Path(file).is_file():
        raise UserError(f"{file} does not exist, so {name} cannot be loaded from it.")
    return Path(file), name


def load_plugin(reference: str) -> Any:
    file, name = _split(reference)
    spec = importlib.util.spec_from_file_location(f"robustqa_plugin_{file.stem}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        raise UserError(f"{file} defines no function or class named {name}.")
    return getattr(module, name)


def plugin_digest(reference: str) -> str:
    """Changes when the file does, so that an edited idea is not mistaken for the earlier one."""
    file, name = _split(reference)
    return digest(file_digest(file), name)
