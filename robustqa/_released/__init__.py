"""Keep the names of earlier releases working, after the code behind them has moved, merged or gone.

A file here is named after a released module: `data__tokens.py` stands for `robustqa.data.tokens`. If that module is
gone, the file takes its place. If it is still there, the file supplies the names that it has lost.

Nothing else in the package may import from this folder.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_FILES = {
    f"robustqa.{file.stem.replace('__', '.')}": f"{__name__}.{file.stem}"
    for file in Path(__file__).parent.glob("[!_]*.py")
}
_FOLDERS_THAT_ARE_GONE = ("robustqa.pipeline", "robustqa.sweep")


class _InItsPlace(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_FILES[module.__name__])


class _WithLostNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def lost(name: str) -> Any:
            if not name.startswith("_") and hasattr(file := import_module(_FILES[module.__name__]), name):
                return getattr(file, name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        super().exec_module(module)
        vars(module)["__getattr__"] = lost


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _FOLDERS_THAT_ARE_GONE:
            return ModuleSpec(name, None, is_package=True)
        if name not in _FILES:
            return None
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin):
            return ModuleSpec(name, _InItsPlace())
        spec.loader = _WithLostNames(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder())
