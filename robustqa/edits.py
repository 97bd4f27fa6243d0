"""Which code a result came from: the shipped files that the user has edited, and the user's own files.

Such *edits* are a mapping from a file's name to the digest of its code. shipped.json has the digests of the files as
they were shipped, so unedited code has no edits in any release, and an upgrade repeats no work.

A file in the checkout is named by its path there, such as `train.py` or `ideas/mine.py`. Any other is named by its path
from the folder that it is imported from, such as `mine.py`. So a name stays the same when a project moves.
"""

import ast
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from robustqa.cli import scripts_folder
from robustqa.storage import atomic_path, digest, read_versioned, write_versioned
from robustqa.terminal import is_first_process

PACKAGE, SCRIPTS = Path(__file__).resolve().parent, scripts_folder()
SHIPPED, VERSION = PACKAGE / "shipped.json", 1
RECORD_VARIABLE = "ROBUSTQA_CODE_RECORD"  # names the file in which a job leaves its record for whoever launched it
CODE = "code"  # the folder in a run or an evaluation that has a copy of each file among its edits
Edits = dict[str, str]
# This is in the path of any file of an installed library, or of Python itself.
_LIBRARY = re.compile(f"(site|dist)-packages|{re.escape(str(Path(os.__file__).resolve().parent))}")

# The shipped files that decide each kind of result, by how their names start. No loss is among them.
LOGITS = (
    *("robustqa/data/records", "robustqa/data/tokens", "robustqa/data/windows", "robustqa/data/batches"),
    *("robustqa/models/", "robustqa/inference/predict", "robustqa/inference/evaluate", "robustqa/results/logits"),
)
ANSWERS = (*LOGITS, "robustqa/files/", "robustqa/results/", "robustqa/ner/")
MAKE_WEIGHTS = ("robustqa/models/surgery.py", "robustqa/models/soup.py")  # these decide no more than a model's weights


@lru_cache(maxsize=64)
def code_digest(source: bytes) -> str:
    """The same on every Python, whatever the comments, the docstrings, the layout and the line ends."""
    with suppress(RecursionError):  # as from a sum of hundreds of terms
        if tree := _parse(source):
            return digest(_outline(tree))
    return bytes_digest(source)


def bytes_digest(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]


@lru_cache(maxsize=64)
def _parse(source: bytes) -> ast.Module | None:
    """A mistake in the file is left for Python to report when it runs."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return None


def _outline(node: Any) -> Any:
    """A syntax tree as plain lists. Empty fields are left out, because each Python adds some."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not (isinstance(item, ast.Expr) and _is_text(item.value))]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Pythons differ in where they cut an f-string's plain text
        parts = (part.value if isinstance(part, ast.Constant) else digest(_outline(part)) for part in node.values)
        return ascii("".join(map(str, parts)))
    if isinstance(node, ast.AST):
        fields = {name: _outline(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    return node


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


@cache
def shipped() -> dict[str, list[str]]:
    """Each shipped file's `code_digest`, and its `bytes_digest`, which spares parsing a file that nobody touched."""
    return read_versioned(SHIPPED, VERSION)["files"]


def path_of(name: str) -> Path:
    """Where a file of the checkout is. In an installed wheel, the scripts stand inside the package."""
    return (PACKAGE.parent if name.startswith("robustqa/") else SCRIPTS) / name


def name_of(file: Path, folder: Path | None = None) -> str:
    """The name of a script or a plug-in, or of a module that is imported from `folder`."""
    file = file.resolve()
    if file.is_relative_to(SCRIPTS):
        return file.relative_to(SCRIPTS).as_posix()
    if file.is_relative_to(PACKAGE):
        return file.relative_to(PACKAGE.parent).as_posix()
    name = file.relative_to(folder).as_posix() if folder and file.is_relative_to(folder) else file.name
    return f"own/{name}" if name in shipped() else name


class Code:
    """The code as it is at one moment. Each file is read once, so a later edit changes nothing here."""

    def __init__(self, script: Path | None = None) -> None:
        self.sources: dict[Path, bytes] = {}
        self.modules: set[str] = set()  # the last part of the name under which each of those is imported
        self.edited: Edits = {}  # the shipped files that differ
        self.entries: list[Path] = []  # the script and the plug-ins
        self.earlier_modules = set(sys.modules)
        for name, (code, content) in shipped().items():
            with suppress(FileNotFoundError):
                source = self.read(path_of(name))
                if bytes_digest(source) != content and (found := code_digest(source)) != code:
                    self.edited[name] = found
        if script and script.suffix == ".py" and script.is_file():
            self.add(script.resolve())
        self.files(self.edited)

    def read(self, file: Path) -> bytes:
        if file not in self.sources:
            self.sources[file] = file.read_bytes()
            self.modules.add(file.parent.name if file.stem == "__init__" else file.stem)
        return self.sources[file]

    def add(self, file: Path) -> None:
        """Count a script or a plug-in, and read it now with all that it may import."""
        if file not in self.entries and (file.is_relative_to(PACKAGE) or not _is_installed(file)):
            self.entries.append(file)
            self.files(())

    def files(self, used: Iterable[str], entries: Iterable[Path] | None = None) -> dict[str, Path]:
        """The edited files among the `used` ones, the script and plug-ins, and the user's files that they import."""
        waiting = [(name, path_of(name)) for name in used if name in self.edited]
        waiting += [(name_of(file), file.resolve()) for file in (self.entries if entries is None else entries)]
        waiting += self._imported_late() if entries is None and self in _watched else []
        found: dict[str, Path] = {}
        for name, file in waiting:  # the list grows on the way
            if file not in found.values() and (name in self.edited or name not in shipped()):
                found[f"{file.parent.name}/{name}" if name in found else name] = file
                waiting += [item for item in self._imported_by(file) if item[0] not in shipped()]
        return dict(sorted(found.items()))

    def under(self, starts: tuple[str, ...], entries: Iterable[Path] | None = ()) -> dict[str, Path]:
        """The `files` for the shipped ones whose names start in one of these ways."""
        return self.files(
            [name for name in self.edited if name.startswith(starts) and name not in MAKE_WEIGHTS], entries
        )

    def in_use(self) -> dict[str, Path]:
        """The `files` that this process has loaded so far."""
        return self.files(self.loaded(), None)

    def edits(self, files: Mapping[str, Path]) -> Edits:
        return {name: self.edited.get(name) or code_digest(self.read(file)) for name, file in files.items()}

    def loaded(self) -> list[str]:
        """The shipped files that this process has loaded so far."""
        names = {f"{module.replace('.', '/')}{end}" for module in [*sys.modules] for end in (".py", "/__init__.py")}
        names.update(map(name_of, self.entries))
        return [name for name in shipped() if name in names]

    def record(self, used: Sequence[str]) -> dict[str, Any]:
        """The code of a job that has `used` these shipped files, for `changed`."""
        files = self.files(used)
        # The unused files are listed, and not the used ones, so that a file which a later release adds counts.
        unused = sorted(shipped().keys() - used)
        places = {name: str(file) for name, file in files.items() if file != path_of(name)}
        return {"edits": self.edits(files), "unused": unused, "places": places}

    def changed(self, record: Mapping[str, Any], script: str | Path, folders: Iterable[Path] = ()) -> list[str]:
        """The files that a stored result has used, and that differ now. The result serves if there are none.

        What a release stored has an empty record. The `folders` are those of its plug-ins, in case they have moved.
        """
        then, places = record.get("edits", {}), record.get("places", {})
        used = shipped().keys() - record["unused"] if "unused" in record else {*_likely_used(script), *then}
        now = {name: found for name, found in self.edited.items() if name in used}
        folders = [(SCRIPTS / script).parent, *folders]
        for name in then.keys() - shipped().keys():
            files = [path_of(name)]
            if name in places or not files[0].is_file():
                files = [folder.resolve() / name.removeprefix("own/") for folder in folders]
                place = Path(places.get(name, name))
                files = [place] if place in files else [*files, place]
            if file := next(filter(Path.is_file, files), None):
                now[name] = code_digest(self.read(file))
        return differences(then, now)

    def copy(self, files: Mapping[str, Path], folder: Path) -> None:
        """Keep these files as they were read, in the `code` folder of a run or an evaluation."""
        for name, file in files.items():
            with atomic_path(folder / CODE / name) as scratch:
                scratch.write_bytes(self.read(file))

    def _imported_by(self, file: Path) -> Iterator[tuple[str, Path]]:
        """The user's files that any import statement in this one names, even inside a function that has yet to run."""
        folders = [Path(place).resolve() for place in sys.path] + [entry.parent for entry in self.entries]
        folders = [folder for folder in dict.fromkeys(folders) if folder == SCRIPTS or not _is_installed(folder)]
        for level, module in imports_in(self.read(file)):
            inside = [PACKAGE.parent] if module.partition(".")[0] == "robustqa" else folders
            for folder in file.parents[level - 1 : level] if level else inside:
                if found := _module_in(folder, module):
                    home = next((place for place in folders if found.is_relative_to(place)), None) if level else folder
                    yield name_of(found, home), found.resolve()
                    break

    def new_modules(self) -> dict[str, Path]:
        """The files of the modules that have been imported since this moment, apart from installed ones."""
        new = sorted(sys.modules.keys() - self.earlier_modules)
        files = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in new}
        found = {name: Path(file).resolve() for name, file in files.items() if file and not _LIBRARY.search(file)}
        return {name: file for name, file in found.items() if file.suffix == ".py" and file.is_file()}

    def _imported_late(self) -> Iterator[tuple[str, Path]]:
        """The user's modules that have been imported in any other way, such as by `importlib` or by a checkpoint."""
        homes = {SCRIPTS, *(entry.parent for entry in self.entries)}
        for module, file in self.new_modules().items():
            home = file.parents[min(module.count(".") + (file.stem == "__init__"), len(file.parents) - 1)]
            if (home in homes or file in self.sources) and (name := name_of(file, home)) not in shipped():
                yield name, file

    def find_spec(self, module: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        """Python asks this at each import. A module that is imported late still runs as it was read."""
        if module.rpartition(".")[2] not in self.modules:
            return None
        spec = PathFinder.find_spec(module, path)
        if not (spec and spec.origin and (source := self.sources.get(file := Path(spec.origin).resolve()))):
            return None
        # Python's own cache of compiled files is used for untouched ones only, since it can miss a quick edit.
        if bytes_digest(source) not in shipped().get(name_of(file), ()) or file.read_bytes() != source:
            spec.loader = _AsRead(module, spec.origin, source)
        return spec


class _AsRead(SourceFileLoader):
    def __init__(self, module: str, path: str, source: bytes) -> None:
        super().__init__(module, path)
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.source, self.path)


def on_record(edits: Edits) -> dict[str, Edits]:
    """As a field of what a result is known by. It is left out when empty, so that stored results are still found."""
    return {"edits": edits} if edits else {}


def differences(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The names of the files in which two sets of edits differ."""
    return sorted(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))


def imports_in(source: bytes) -> Iterator[tuple[int, str]]:
    """Each module that this code may import, after the number of dots that stand before its name."""
    for node in ast.walk(_parse(source) or ast.Pass()):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
                yield from ((getattr(node, "level", 0), ".".join(parts[: end + 1])) for end in range(len(parts)))


def _module_in(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next(filter(Path.is_file, [stem / "__init__.py", Path(f"{stem}.py")]), None)


def _is_installed(path: Path) -> bool:
    return bool(_LIBRARY.search(str(path))) or path in _editable_libraries()


@cache
def _editable_libraries() -> set[Path]:
    """The folders that `pip install -e` has put on Python's path."""
    lists = [file for place in sys.path if place.endswith("-packages") for file in Path(place).glob("*.pth")]
    return {Path(line) for file in lists for line in file.read_text("utf-8", "replace").splitlines()}


def _likely_used(script: str | Path) -> list[str]:
    """The shipped files that this script is taken to load, where nothing has recorded them."""
    others = ["jobs", "catalogue", "report", "status", "export"]
    if script in shipped():
        others += ["inference", "training", "tta", "ner"] if str(script).startswith("aug") else ["augment"]
        others += [] if script == "adapt.py" else ["tta"]
    in_package = [name for name in shipped() if name.startswith("robustqa/") and name.split("/")[1] not in others]
    # A script of the user's may run train.py's functions.
    return [*in_package, "args.py", "util.py", str(script) if script in shipped() else "train.py"]


def likely_record(script: str | Path, plugins: Iterable[Path]) -> dict[str, Any]:
    """What a job is taken to run if it leaves no record, as a script does that does not use util.run."""
    code = Code(SCRIPTS / script)
    for file in plugins:
        code.add(file.resolve())
    return code.record(_likely_used(script))


_watched: list[Code] = []


def running() -> Code:
    """The code of this script as it was when the script began. In a notebook, as it was when this was first asked."""
    return _watched[-1] if _watched else _unwatched()


@cache
def _unwatched() -> Code:
    return Code(Path(sys.argv[0]))


def read_plugin(file: Path) -> bytes:
    """A script keeps to the version that it read first, and a notebook gets the latest."""
    if _watched:
        running().add(file.resolve())
    else:
        running().sources.pop(file.resolve(), None)
    return running().read(file.resolve())


@contextmanager
def watching() -> Iterator[None]:
    """Run a script on the code as it is now. If it succeeds, leave its record for the pipeline or sweep that asked."""
    record, path = os.environ.pop(RECORD_VARIABLE, None), [*sys.path]
    code = Code(Path(sys.argv[0]))
    _watched.append(code)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), code)
    try:
        yield
        if record and is_first_process():
            write_versioned(Path(record), VERSION, code.record(code.loaded()))
    finally:
        # Another script may follow in this process, as in a notebook, and must import the user's files afresh.
        own = [file for name, file in code.files(()).items() if name not in shipped()]
        for module, file in code.new_modules().items():
            if file in own:
                del sys.modules[module]
        sys.meta_path.remove(_watched.pop())
        sys.path[:] = path


def read_record(file: Path) -> dict[str, Any] | None:
    """What a job has left in the file that RECORD_VARIABLE named."""
    return read_versioned(file, VERSION) if file.exists() else None
