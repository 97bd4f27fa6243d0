"""The recipes that the numbered steps follow."""

from dataclasses import dataclass
from pathlib import Path

PUBLIC_MODEL = "distilbert/distilbert-base-uncased-distilled-squad"
SAMPLE = Path(__file__).parent.parent / "data" / "sample"


@dataclass(frozen=True)
class FineTune:
    name: str
    parent: str  # "baseline" or "tapt"
    method: str  # of augmentation


@dataclass(frozen=True)
class Profile:
    model: str
    fine_tunes: tuple[FineTune, ...]
    data_dir: Path = Path("datasets")
    trains_indomain: bool = False  # otherwise `model` is a QA model already
    tapt_steps: int | None = None  # within one epoch; without it, the report's three epochs
    fine_tune_flags: tuple[str, ...] = ()
    members: int = 3  # of the final ensemble: the best so many on dev
    adapts_test: bool = False


_TWO_FINE_TUNES = (FineTune("wordnet", "baseline", "wordnet"), FineTune("tapt-eda", "tapt", "eda"))
_ONE_EPOCH = ("--num-epochs", "1", "--one-variant")

PROFILES = {
    "demo": Profile(
        PUBLIC_MODEL,
        _TWO_FINE_TUNES,
        data_dir=SAMPLE,
        tapt_steps=20,
        fine_tune_flags=(*_ONE_EPOCH, "--batch-size", "8"),
        members=2,
        adapts_test=True,
    ),
    "cpu": Profile(
        PUBLIC_MODEL,
        _TWO_FINE_TUNES,
        tapt_steps=200,
        fine_tune_flags=_ONE_EPOCH,
        members=2,
    ),
    "full": Profile(
        "distilbert/distilbert-base-uncased",
        (FineTune("tapt-bt", "tapt", "backtranslation"), FineTune("tapt-eda", "tapt", "eda")),
        trains_indomain=True,
    ),
}
