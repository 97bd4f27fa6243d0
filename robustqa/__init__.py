"""Make a small question-answering model work on domains it has barely seen."""

__version__ = "0.1.0"
