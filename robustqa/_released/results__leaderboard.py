from pathlib import Path

from robustqa.errors import UserError
from robustqa.results.leaderboard import _read_table, _repeated, _some


def read_submission(path: Path) -> dict[str, str]:
    """The answers in a leaderboard file, by id."""
    rows, _ = _read_table(path)
    if repeated := _repeated([id_ for id_, _ in rows]):
        raise UserError(f"{path} has {_some(repeated, 'repeated id')}. Keep one row for each question.")
    return dict(rows)
