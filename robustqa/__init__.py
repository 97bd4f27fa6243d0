"""Make a small question-answering model work on domains it has barely seen."""

from typing import TYPE_CHECKING, Any

from robustqa import _released  # noqa: F401  (it keeps the names of earlier releases working)

if TYPE_CHECKING:
    from robustqa.inference.reader import Reader

__all__ = ["Reader"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name == "Reader":  # on demand, because it brings torch
        from robustqa.inference.reader import Reader

        return Reader
    raise AttributeError(f"module 'robustqa' has no attribute {name!r}")
