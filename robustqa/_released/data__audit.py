from collections.abc import Sequence
from pathlib import Path

from robustqa.data.audit import _log, audit_data, audit_file

report = audit_data


def report_files(paths: Sequence[Path], root: Path) -> None:
    """Log the audit of those of `paths` that exist."""
    _log([audit_file(path) for path in paths if path.exists()], root)
