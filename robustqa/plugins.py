"""Load a user's own function or class, named as FILE.py:NAME or, with options, as FILE.py:NAME(weight=0.3)."""

import ast
import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

from robustqa import edits
from robustqa.errors import UserError
from robustqa.storage import atomic_path, cache_dir, digest, read_versioned, write_text, write_versioned

_REFERENCE = re.compile(r"(.+?\.py):(\w+)\s*(\(.*)?", re.DOTALL)
_MODULE_PREFIX = "robustqa_plugin_"
# The examples that an upgrade has changed without changing what they did: today's code, and the bytes of the release.
RELEASED_BYTES = {"89a516aef3842edc": "497fc9e118a451f8"}  # examples/reptile.py


@dataclass(frozen=True)
class Reference:
    file: Path
    name: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def call(self) -> str:
        """The name with its options."""
        options = ", ".join(f"{option}={value!r}" for option, value in sorted(self.options.items()))
        return f"{self.name}({options})" if options else self.name

    def __str__(self) -> str:
        return f"{self.file}:{self.call}"


def is_plugin(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def parse_reference(reference: str) -> Reference:
    if not (parts := _REFERENCE.fullmatch(reference)):
        raise UserError(f"{reference!r} is not a known name, nor your own code written as FILE.py:NAME.")
    file, name, options = parts.groups()
    return Reference(Path(file), name, _read_options(name, options or "()"))


def _read_options(name: str, text: str) -> dict[str, Any]:
    """They are read as literals, and never evaluated."""
    try:
        call = ast.parse(f"f{text}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            options = {option.arg: ast.literal_eval(option.value) for option in call.keywords if option.arg}
            # A set has no order and 1e999 no spelling, so neither could be put on record.
            is_plain = not any(isinstance(node, ast.Set) for node in ast.walk(call))
            if is_plain and len(options) == len(call.keywords) and ast.literal_eval(repr(options)) == options:
                return options
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise UserError(
        f"The options of {name} are not understood: {text}. Give each a name and a plain value, as in "
        f"{name}(weight=0.3, mode='soft', layers=[4, 5])."
    )


def existing_file(reference: str) -> Reference:
    found = parse_reference(reference)
    if not found.file.is_file():
        raise UserError(f"{found.file} does not exist, so {found.name} cannot be loaded from it.")
    return found


def load_plugin(reference: str) -> Any:
    """The function or class, with its options filled in."""
    found = existing_file(reference)
    code, folder = edits.read_plugin(found.file), str(found.file.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # it comes last, so that none of the files there hides a library
    with suppress(OSError):
        if not (note := _home_note(code)).exists() or note.read_text("utf-8") != folder:
            write_text(note, folder)
    return plugin_from_code(code, found)


def _home_note(code: bytes) -> Path:
    return cache_dir("plugins") / edits.code_digest(code)


def _find_helpers(code: bytes) -> None:
    """Let a checkpoint's copy of a plug-in import the files beside the original, if that was loaded on this machine."""
    with suppress(OSError):
        if (folder := _home_note(code).read_text("utf-8")) not in sys.path:
            sys.path.append(folder)


def helper_files(files: Iterable[Path]) -> dict[str, Path]:
    """The user's files that these plug-ins import, even where a plug-in is a checkpoint's copy."""
    code, files = edits.running(), [file.resolve() for file in files]
    for file in files:
        _find_helpers(code.read(file))
    return {name: file for name, file in code.files((), files).items() if file not in files}


def helper_edits(files: Iterable[Path]) -> edits.Edits:
    return edits.running().edits(helper_files(files))


def helper_modules(plugin: Path) -> dict[str, bytes]:
    """The code of a plug-in's helpers, by the names that they are imported under, such as `ideas.layers`."""
    code, files = edits.running(), helper_files([plugin]).values()
    named = {module for file in (plugin, *files) for level, module in edits.imports_in(code.read(file)) if not level}
    found = {}
    for file, folder in product(files, (Path(place).resolve() for place in sys.path)):
        parts = file.with_suffix("").relative_to(folder).parts if file.is_relative_to(folder) else ()
        if parts and parts[0] in named - {"robustqa"}:
            found[".".join(parts)] = code.read(file)
    return dict(sorted(found.items()))


def provide_modules(modules: Mapping[str, bytes]) -> None:
    """Let Python import what `helper_modules` gave, before any other files of those names."""
    folder = cache_dir("helpers") / digest({module: code.hex() for module, code in modules.items()})
    for module, code in modules.items():
        other = getattr(sys.modules.get(module.removesuffix(".__init__")), "__file__", None)
        if other and edits.code_digest(edits.running().read(Path(other))) != edits.code_digest(code):
            raise UserError(
                f"This model brings its own module {module}, but {other} is already imported under that name. "
                "Load the model in a Python of its own."
            )
        with atomic_path(folder / f"{module.replace('.', '/')}.py") as draft:
            draft.write_bytes(code)
    if modules and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def plugin_from_code(code: bytes, reference: Reference) -> Any:
    # The same code runs once, so that a loss and an architecture from one file know the same classes.
    name = f"{_MODULE_PREFIX}{digest(code.hex())}"
    _find_helpers(code)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(reference.file)
        try:
            exec(compile(code, module.__file__, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    if not callable(found := getattr(sys.modules[name], reference.name, None)):
        raise UserError(f"{reference.file} defines no function or class named {reference.name}.")
    if not reference.options:
        return found
    signature = inspect.signature(found)
    try:
        signature.bind_partial(**reference.options)
    except TypeError as error:
        known = [name for name, parameter in signature.parameters.items() if parameter.default is not parameter.empty]
        is_field = isinstance(found, type) and any(hasattr(found, option) for option in reference.options)
        remedy = (
            "A class's fields are options only under @dataclass" if is_field else f"It has {', '.join(known) or 'none'}"
        )
        raise UserError(
            f"{reference.name} in {reference.file} does not take these options: it {error}. {remedy}."
        ) from None
    return partial(found, **reference.options)


def class_of(plugin: Any) -> type | None:
    """The class behind what `load_plugin` gave, unless that is a function."""
    found = plugin.func if isinstance(plugin, partial) else plugin
    return found if isinstance(found, type) else None


def digest_in(save_dir: Path, reference: str, remember: bool = True) -> str:
    """What a run or a job knows a plug-in by. It changes with the code and the options, and not with a comment.

    Stored ones know it by the file's bytes. So the first bytes that a save folder has seen stand for that code there.
    """
    found = existing_file(reference)
    code = edits.read_plugin(found.file)
    note = save_dir / ".plugins" / f"{edits.code_digest(code)}.json"
    content = RELEASED_BYTES.get(note.stem) or hashlib.sha256(code).hexdigest()[:16]
    content = read_versioned(note, 1)["bytes"] if note.exists() else content
    if remember and not note.exists():
        with suppress(OSError):  # a folder that cannot be written can still be looked at
            write_versioned(note, 1, {"bytes": content})
    return digest(content, found.call)


def own_traceback(error: BaseException) -> str | None:
    """If the error arose in a user's file, its traceback from there on."""
    step = error.__traceback__
    while step:
        if step.tb_frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX):
            return "".join(traceback.format_exception(type(error), error, step))
        if not step.tb_next and isinstance(error, SyntaxError) and step.tb_frame.f_code is plugin_from_code.__code__:
            return "".join(traceback.format_exception_only(error))
        step = step.tb_next
    return None
