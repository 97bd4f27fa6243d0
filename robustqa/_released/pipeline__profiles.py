"""The recipes that the numbered steps follow."""

from dataclasses import dataclass
from pathlib import Path

PUBLIC_MODEL = "distilbert/distilbert-base-uncased-distilled-squad"
SAMPLE = Path(__file__).parent.parent / "data" / "sample"
EXPERT_PASSAGES = 50  # a dataset with fewer gets no expert, which would learn them by heart


@dataclass(frozen=True)
class FineTune:
    name: str
    parent: str  # "baseline" or "tapt"
    method: str | None  # of augmentation
    flags: tuple[str, ...] = ()  # after the profile's
    dataset: str | None = None  # the only one to train on


@dataclass(frozen=True)
class Profile:
    model: str
    fine_tunes: tuple[FineTune, ...]
    data_dir: Path = Path("datasets")
    trains_indomain: bool = False  # otherwise `model` is a QA model already
    tapt_steps: int | None = None  # within one epoch; without it, the report's three epochs
    fine_tune_flags: tuple[str, ...] = ()
    window_flags: tuple[str, ...] = ()  # for the baseline and the fine-tunes alike, so that their logits line up
    members: int = 3  # of the final ensemble: the best so many on dev
    adapts_test: bool = False
    adapts_dev: bool = True
    expert_flags: tuple[str, ...] = ()  # with any, datasets get fine-tunes of their own and choose their own members

    @property
    def tapt(self) -> bool:
        return any(fine_tune.parent == "tapt" for fine_tune in self.fine_tunes)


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
    "best": Profile(
        PUBLIC_MODEL,
        (FineTune("general", "baseline", None, ("--num-epochs", "1")),),
        fine_tune_flags=("--answers", "all", "--normalise", "question", "--batch-size", "8", "--no-epoch-eval"),
        window_flags=("--max-length", "512"),
        adapts_dev=False,
        expert_flags=("--num-epochs", "3", "--warmup", "0.1", "--decay", "linear"),
    ),
    "full": Profile(
        "distilbert/distilbert-base-uncased",
        (FineTune("tapt-bt", "tapt", "backtranslation"), FineTune("tapt-eda", "tapt", "eda")),
        trains_indomain=True,
    ),
}
