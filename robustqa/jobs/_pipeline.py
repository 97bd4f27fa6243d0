"""What a numbered step works with: the profile's tables, the jobs of the steps before it, and its own."""

import logging
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robustqa.data._layout import INDOMAIN_TRAIN, TEST, TRAIN
from robustqa.data.readers import dataset_name, inspect_file
from robustqa.errors import UserError
from robustqa.jobs import _commands, _upgrade, ledger, summary
from robustqa.jobs._plan import Plan
from robustqa.jobs._profile import Table, read_profile, with_wordnet
from robustqa.jobs.flags import Parse
from robustqa.jobs.grid import ANSWERING, SCRIPTS, Entry, Grid, Settings, _script_of
from robustqa.jobs.job import AUGMENTING, Cell, Job, _augmentation, data_files, in_order
from robustqa.jobs.runner import Progress
from robustqa.results import _rules
from robustqa.results.evaluations import read_answers, read_header

log = logging.getLogger(__name__)


class Pipeline:
    """A step's `jobs(pipeline)` reads the profile with `tables`, and asks for work with `add`."""

    def __init__(self, flags: Namespace, parse: Parse) -> None:
        self.flags, self.profile = flags, read_profile(flags.profile)
        self.save_dir: Path = flags.save_dir or Path("save", self.profile.path.stem)
        self.data_dir: Path = flags.data_dir or self.profile.data_dir
        self.candidates: list[str] = []  # the models that may join the ensembles
        self.cells: dict[str, Cell] = {}  # the rows of the score table
        self.jobs: list[Job] = []  # parents first
        self.steps: dict[Job, str] = {}  # the step that added each
        self.progress = Progress({})
        self.plan = Plan(Settings(), self.data_dir, parse, in_pipeline=True, needs_data=not flags.dry_run)

        tables = [table for section in self.profile.sections.values() for table in section.values()]
        self.replaces_translation = flags.no_backtranslation and "backtranslation" in map(_augmentation, tables)
        if flags.indomain_questions and INDOMAIN_TRAIN not in (table.get("train-dir") for table in tables):
            raise UserError(f"--indomain-questions does nothing: {flags.profile} has no in-domain training.")

    def tables(self, section: str) -> dict[str, Table]:
        """The profile's [SECTION.NAME] tables by name. Each is a copy, which a step may change before it adds it."""
        tables = {name: dict(table) for name, table in self.profile.sections.get(section, {}).items()}
        if tables.get("corpus", {}).get("engine") == "textaugment" and _upgrade.has_short_corpus(self.save_dir):
            tables["corpus"]["engine"] = "default"  # as it was made then, or all that follows would be trained again
        return with_wordnet(tables) if self.replaces_translation else tables

    def add(self, name: str, table: Table, title: str | None = None, candidate: bool = False) -> None:
        """Ask for a job. The table has its `script` and that script's flags, in which "@NAME" is an earlier job.

        Its dev score becomes a row with this `title`. A `candidate` is a model that may join the ensembles.
        """
        place, flags = f"{self.profile.path}, `{name}`", dict(table)
        if name in self.plan.entries or not re.fullmatch(r"\w[\w .,=+-]*", name):
            raise UserError(f"{place}: a job needs a name of its own, in letters, digits and dashes. Rename it.")
        script = _script_of(flags, SCRIPTS, place, self.profile.path.parent)
        del flags["script"]
        twin = self.plan.entries.get(name.removesuffix("-data") if name.endswith("-data") else f"{name}-data")
        if script == "aug" and twin and twin.script == "aug":
            raise UserError(f"{place} and `{twin.label}` would write to the same folder. Rename one.")
        title, answer_test = flags.pop("title", title or name), flags.pop("answer-test", False)
        scored = flags.pop("score", script not in AUGMENTING)

        given = self.flags
        evaluation = self.profile.windows | {"sub-file": "answers.csv"}
        evaluation |= {"decoder": given.decoder} if given.decoder != "exact" else {}
        if script in ANSWERING:
            flags = evaluation | flags
        if script in AUGMENTING and given.engine:
            is_local = given.translation_models and _augmentation(flags) == "backtranslation"
            flags["engine"] = "default" if is_local else given.engine
        if script == "train" and given.indomain_questions and flags.get("train-dir") == INDOMAIN_TRAIN:
            flags["train-questions"] = given.indomain_questions
        self.plan.device = given.device
        self.plan.settings = Settings(
            given.model or self.profile.model,
            given.datasets,
            given.indomain_datasets or (),
            given.translation_models or (),
            max_steps=given.max_steps,
            precision=given.precision,
        )
        folder = self.profile.path.parent
        self.plan.entries[name] = Entry(name, script, flags, {}, (), answer_test, scored, place, evaluation, folder)
        self.plan.check(name)

        if scored:
            self.cells[name] = replace(self.plan.cell(name, None), label=str(title))
            self.candidates += [name] if candidate else []
        needed = in_order([self.cells[name]]) if scored else [self.plan.job(name, None)]
        self.jobs += [job for job in needed if job not in self.jobs]
        self.progress.products = ledger.survey(needed, self.save_dir, self.progress.products)

    def best(self, count: int) -> list[str]:
        """The candidates with the highest dev F1, best first. One that has yet to be trained could be the best."""

        def f1(name: str) -> float:
            if summary.status_of(self.cells[name], self.progress) != "finished":
                return float("inf")
            scores = read_header(summary.evaluation_of(self.cells[name], self.progress))["scores"]
            return scores["overall"]["f1"] if scores else 0.0

        if not self.candidates or type(count) is not int or count < 1:
            raise UserError(
                f"{self.profile.path}: the best {count!r} of {len(self.candidates)} models cannot be chosen."
            )
        return sorted(self.candidates, key=f1, reverse=True)[:count]

    def datasets_with(self, passages: int) -> dict[str, str]:
        """The target datasets that have so many training passages: each one's bare name, and its name in a flag."""
        if type(passages) is not int:
            raise UserError(f"{self.profile.path}: a number of passages must be a whole number, not {passages!r}.")
        files = data_files({"train-dir": self.data_dir / TRAIN, "train-datasets": self.flags.datasets}, "train")
        return {
            dataset_name(path): name
            for name, path in zip(self.flags.datasets, files, strict=True)
            if not path.exists() or len({example.context for example in inspect_file(path).examples}) >= passages
        }

    def leaderboard_files(self, name: str) -> dict[Path, list[object]]:
        """A job's CSV for dev and any for the test set, each with the flags that name its questions."""
        found = {}
        for job in filter(None, (self.cells[name].job, self.cells[name].test)):
            product, folder, file = self.progress.products[job], job.flags["eval-dir"], job.flags["sub-file"]
            expected = f"{'test' if (folder.name, file) == (TEST, 'answers.csv') else 'validation'}_{file}"
            csv = product.path / expected if product.due else product.outputs[-1]
            found[csv] = ["--eval-dir", folder, "--eval-datasets", ",".join(job.flags["eval-datasets"])]
        return found

    def run(self, command: Sequence[object]) -> None:
        """Run a script that is no job, such as a check. It runs every time, but for a dry run."""
        log.info(f"$ {_commands.spell(command)}")
        if not self.flags.dry_run:
            _commands.launch(command)

    def check_up_to_date(self, jobs: Sequence[Job]) -> None:
        """Name the steps that have to run first, if any of these jobs is unfinished or older than its inputs."""
        if due := [job for job in jobs if self.progress.products[job].due]:
            steps = ", ".join(dict.fromkeys(self.steps[job] for job in due))
            raise UserError(
                f"Out of date or not finished in {self.save_dir}: {steps} (first `{due[0].label}`). "
                "Run the earlier steps, with the same profile, model and data."
            )

    def score_table(self) -> str:
        """A row for each job that is up to date, with its gain over the first."""
        cells = [cell for cell in self.cells.values() if summary.status_of(cell, self.progress) == "finished"]
        grid = Grid("", "Scores on dev", next((cell.label for cell in cells), None), self.plan.settings, {})
        return summary.score_table(grid, cells, self.progress, marks_public=False)

    def log_rules(self, name: str) -> None:
        """Say which of the course's rules a job's answers to the test set touch, if any."""
        if test := self.cells[name].test:
            folder = self.progress.products[test].outputs[0].parent
            header = read_header(folder)
            _rules.log_notice(header["system"], header["split"], (item.key for item in read_answers(folder)[0]))
