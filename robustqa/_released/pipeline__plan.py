"""What the numbered steps share: where things are, and the commands that several of them need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robustqa._released.pipeline__ledger import Command, Ledger
from robustqa._released.pipeline__profiles import EXPERT_PASSAGES, FineTune, Profile
from robustqa.data._layout import COURSE_INDOMAIN, DEV, TEST, TRAIN
from robustqa.data.readers import dataset_name, find_dataset, inspect_file, read_datasets, visible_files
from robustqa.data.records import Example
from robustqa.results.leaderboard import check_submission
from robustqa.results.metrics import score


@dataclass
class Plan:
    profile: Profile
    ledger: Ledger
    data_dir: Path
    datasets: Sequence[str]
    model: Path | str
    indomain_datasets: Sequence[str] | None = None
    max_steps: int | None = None
    translation_models: Sequence[str] | None = None

    @property
    def save_dir(self) -> Path:
        return self.ledger.save_dir

    @property
    def names(self) -> str:
        return ",".join(self.datasets)

    def cap(self, own: int | None = None) -> list[str]:
        """The lower of the user's --max-steps and a stage's own."""
        limits = [limit for limit in (self.max_steps, own) if limit]
        return ["--max-steps", str(min(limits))] if limits else []

    def files(self, split: str) -> list[Path]:
        names = self.indomain if split.startswith("indomain") else self.datasets
        if self.ledger.dry_run and not (self.data_dir / split).is_dir():
            return [self.data_dir / split / name for name in names]
        return [find_dataset(self.data_dir / split, name) for name in names]

    @cached_property
    def indomain(self) -> Sequence[str]:
        folder = self.data_dir / "indomain_train"
        present = {dataset_name(path) for path in visible_files(folder)} if folder.is_dir() else set()
        return self.indomain_datasets or [name for name in COURSE_INDOMAIN if name in present] or COURSE_INDOMAIN

    def augmented(self, method: str) -> list[Path]:
        return [self.save_dir / "data" / method / path.name for path in self.files(TRAIN)]

    @property
    def corpus(self) -> Path:
        return self.save_dir / "data" / "corpus.txt"

    def csv(self, stage: str, split: str) -> Path:
        labelled = split == DEV or self.test_is_labelled
        return self.folder_of(stage) / f"{'validation' if labelled else 'test'}_{self._sub_file(split)}"

    def _sub_file(self, split: str) -> str:
        """A test set with labels counts as a validation split, so its CSV needs a name apart from dev's."""
        return "held_out.csv" if split == TEST and self.test_is_labelled else "answers.csv"

    @cached_property
    def test_is_labelled(self) -> bool:
        files = [path for path in self.files(TEST) if path.exists()]
        return any(example.answers is not None for path in files for example in inspect_file(path).examples)

    def answer(self, stage: str, command: Command, inputs: Sequence[Path | str], split: str = DEV) -> None:
        """Run a script that answers a split's questions into the stage's folder."""
        command = [*command, "--save-dir", self.folder_of(stage), "--eval-dir", self.data_dir / split]
        command += ["--eval-datasets", self.names, "--sub-file", self._sub_file(split)]
        self.ledger.run(f"{stage} on {split}", command, [*inputs, *self.files(split)], [self.csv(stage, split)])

    def combine(self, stage: str, script: str, members: Sequence[str], split: str = DEV, *flags: object) -> None:
        for member in members:
            self.ledger.finished(f"{member} on {DEV}")
        command = [script, "--runs", *map(self.folder_of, members), *flags]
        self.answer(stage, command, [*map(self.model_of, members), *(self.files(DEV) if flags else ())], split)

    def train_indomain(self, name: str, parent: Path | str) -> Path:
        data: Command = ["--train-dir", self.data_dir / "indomain_train", "--val-dir", self.data_dir / "indomain_val"]
        command: Command = [
            "train.py",
            "--do-train",
            "--model",
            parent,
            *data,
            "--train-datasets",
            ",".join(self.indomain),
        ]
        inputs = [parent, *self.files("indomain_train"), *self.files("indomain_val")]
        return self.ledger.train(name, [*command, "--visualize-predictions", *self.cap()], inputs)

    def evaluate(self, stage: str) -> None:
        """Evaluate a stage's model on dev."""
        model, folder = self.model_of(stage), self.folder_of(stage)
        given = [model] if model != folder else []
        places = [str(path.resolve()) for path in given if isinstance(path, Path)]  # an ensemble looks for it there
        command: Command = ["train.py", "--do-eval", *["--model"] * len(given), *given, *self.profile.window_flags]
        self.answer(stage, command, [model, *places])

    def model_of(self, stage: str) -> Path | str:
        given = stage == "baseline" and not self.profile.trains_indomain
        return self.model if given else self.ledger.run_folder(stage)

    def folder_of(self, stage: str) -> Path:
        """Where a stage's evaluations are: in its run, if it has one."""
        is_run = stage in self.candidates or stage == "tapt"
        model = self.model_of(stage) if is_run else None
        return model if isinstance(model, Path) and model != self.model else self.save_dir / stage

    @cached_property
    def fine_tunes(self) -> list[FineTune]:
        """The profile's, and if it has experts, one for each dataset that has enough passages."""
        flags, experts = self.profile.expert_flags, []
        for name, path in zip(self.datasets, self.files(TRAIN), strict=True) if flags else ():
            if not path.exists() or len({item.context for item in inspect_file(path).examples}) >= EXPERT_PASSAGES:
                experts.append(FineTune(f"expert-{dataset_name(path)}", "baseline", None, flags, name))
        return [*self.profile.fine_tunes, *experts]

    @property
    def candidates(self) -> list[str]:
        """The stages that can join an ensemble."""
        return ["baseline", *(fine_tune.name for fine_tune in self.fine_tunes)]

    @cached_property
    def dev(self) -> list[Example]:
        return read_datasets(self.data_dir / DEV, self.datasets, unique_ids=True)

    def dev_answers(self, stage: str) -> dict[tuple[str, str], str]:
        self.ledger.finished(f"{stage} on {DEV}")
        return check_submission(self.csv(stage, DEV), self.dev).answers

    def best(self, count: int) -> list[str]:
        """The candidates with the highest dev F1, best first."""
        if self.ledger.dry_run:
            return self.candidates[::-1][:count]
        scores = {stage: score(self.dev, self.dev_answers(stage)) for stage in self.candidates}
        f1 = {stage: found.overall.f1 if found else 0.0 for stage, found in scores.items()}
        return sorted(f1, key=lambda stage: -f1[stage])[:count]
