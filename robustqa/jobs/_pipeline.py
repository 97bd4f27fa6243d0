"""What a numbered step works with: the profile's tables, the jobs of the steps before it, and its own."""

import itertools
import logging
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa.data._layout import INDOMAIN_TRAIN, SAMPLE, TEST, TRAIN
from robustqa.data.archives import is_archive
from robustqa.data.readers import dataset_name, inspect_file
from robustqa.errors import UserError
from robustqa.jobs import _choice, _commands, _upgrade, ledger, summary
from robustqa.jobs._memory import Memory
from robustqa.jobs._plan import Plan, _has_labels
from robustqa.jobs._profile import Table, find_profile, read_profile, with_wordnet
from robustqa.jobs.flags import Parse, words
from robustqa.jobs.grid import ANSWERING, SCRIPTS, Entry, Grid, Settings, _script_of
from robustqa.jobs.job import AUGMENTING, Cell, Job, _augmentation, _reading_of, data_files, in_order
from robustqa.jobs.runner import Progress
from robustqa.models.sources import find_model
from robustqa.results import _rules
from robustqa.results.evaluations import read_answers, read_header, saved_evaluations

log = logging.getLogger(__name__)

_TUNED = {"reinit-layers": "blocks", "num-epochs": "epochs", "lr": "lr"}  # each with its word in a job's name


class Pipeline:
    """A step's `jobs(pipeline)` reads the profile with `tables`, and asks for work with `add`."""

    def __init__(self, flags: Namespace, parse: Parse, step: str = "") -> None:
        self.save_dir: Path = flags.save_dir or Path("save", find_profile(flags.profile).stem)
        self.memory = Memory(flags, self.save_dir, step)
        self.flags = flags = self.memory.flags_of(step)
        self.profile = read_profile(flags.profile)
        self.data_dir: Path = flags.data_dir or self.profile.data_dir
        if not flags.data_dir and self.data_dir.exists():
            self.memory.note_place(str(self.data_dir))
        elif not flags.data_dir:
            self.data_dir = Path(self.memory.find(str(self.data_dir)))
        reading = {
            "fields": flags.fields and dict(sorted(flags.fields.items())),
            "documents": flags.documents and flags.documents.resolve(),
            "empty-is-unanswerable": flags.empty_is_unanswerable,
        }
        self.reading = {flag: value for flag, value in reading.items() if value}  # for the target domains' files
        self.candidates: list[str] = []  # the models that may join the ensembles
        self.cells: dict[str, Cell] = {}  # the rows of the score table
        self.jobs: list[Job] = []  # parents first
        self.steps: dict[Job, str] = {}  # the step that added each
        self.rows: dict[str, list[str]] = {}  # the names of the rows that each section's step has added
        self.reasons: dict[str, str] = {}  # why a job's system is what it is
        self.settled: int | None = None  # the jobs from this one on rest on a choice that still lacks a score
        self.progress = Progress({})
        self.plan = Plan(
            Settings(), self.data_dir, parse, in_pipeline=True, needs_data=not flags.dry_run, save_dir=self.save_dir
        )
        self._variants: dict[str, list[str]] = {}  # the jobs that one table has become
        self._brought_in: dict[str, Path] = {}  # the user's own runs, by the names of their rows
        self._on_test: dict[str, Job] = {}

        tables = [table for section in self.profile.sections.values() for table in section.values()]
        self.replaces_translation = flags.no_backtranslation and "backtranslation" in map(_augmentation, tables)
        trains_indomain = INDOMAIN_TRAIN in (table.get("train-dir") for table in tables)
        if flags.indomain_questions and "indomain_questions" in flags.typed and not trains_indomain:
            raise UserError(f"--indomain-questions does nothing: {flags.profile} has no in-domain training.")

    def tables(self, section: str) -> dict[str, Table]:
        """The profile's [SECTION.NAME] tables by name. Each is a copy, which a step may change before it adds it."""
        tables = {name: dict(table) for name, table in self.profile.sections.get(section, {}).items()}
        if tables.get("corpus", {}).get("engine") == "textaugment" and _upgrade.has_short_corpus(self.save_dir):
            tables["corpus"]["engine"] = "default"  # as it was made then, or all that follows would be trained again
        return with_wordnet(tables) if self.replaces_translation else tables

    def combinations(self, tables: dict[str, Table]) -> dict[str, Table]:
        """With each training once for every combination of the step's --reinit-layers, --num-epochs and --lr.

        The "@NAME" of a table that has become several then stands for the best of them on dev.
        """
        given = {flag: values for flag in _TUNED if (values := getattr(self.flags, flag.replace("-", "_")))}
        scripts = {name: str(table.get("script")).removesuffix(".py") for name, table in tables.items()}
        # Masked language modelling takes them only in a step that has no training on questions.
        main, takes = ("train", {*_TUNED}) if "train" in scripts.values() else ("tapt", {"num-epochs", "lr"})
        found, used = {}, set[str]()
        for name, table in tables.items():
            own = takes if scripts[name] == main else () if scripts[name] in SCRIPTS else table
            axes = {flag: list(dict.fromkeys(values)) for flag, values in given.items() if flag in own}
            if both := [flag for flag in axes if flag in self.profile.axes.get(name, ())]:
                raise UserError(f"`{name}` has {both[0]} as an axis already. Edit that, and use --forget {both[0]}.")
            used |= {*axes}
            for values in itertools.product(*axes.values()):
                point = dict(zip(axes, values, strict=True))
                ending = "".join(f"-{_TUNED[flag]}{value}" for flag, value in point.items() if len(axes[flag]) > 1)
                found[name + ending] = (
                    table | point | ({"title": f"{table['title']}{ending}"} if "title" in table else {})
                )
                if ending:
                    self._variants.setdefault(name, []).append(name + ending)
        if idle := [flag for flag in given if flag not in used and flag.replace("-", "_") in self.flags.typed]:
            raise UserError(
                f"--{idle[0]} does nothing: in this step, the profile {self.flags.profile} trains no model "
                "on questions. The profiles small and full do."
            )
        return found

    def add(self, name: str, table: Table, title: str | None = None, candidate: bool = False) -> None:
        """Ask for a job. The table has its `script` and that script's flags, in which "@NAME" is an earlier job.

        Its dev score becomes a row with this `title`. A `candidate` is a model that may join the ensembles.
        """
        place, flags = f"{self.profile.path}, `{name}`", {key: self._meant(value) for key, value in table.items()}
        if name in self.plan.entries or name in self._variants or not re.fullmatch(r"\w[\w .,=+-]*", name):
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
        evaluation |= {"max-answer-length": given.max_answer_length} if given.max_answer_length else {}
        evaluation |= {"abstain": True} if given.abstain else {}
        if script in ANSWERING:
            flags = evaluation | flags
        evaluation |= self.reading
        if script in (*ANSWERING, *AUGMENTING) and flags.get("train-dir") != INDOMAIN_TRAIN:
            flags = {
                flag: value is True or str(words({flag: value})[1]) for flag, value in self.reading.items()
            } | flags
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
        self._need(in_order([self.cells[name]]) if scored else [self.plan.job(name, None)])

    def bring_in(self, runs: Sequence[str] | None) -> list[str]:
        """The rows that these names or folders stand for. A folder that no step has made is scored as a new row."""
        names = []
        for run in runs or ():
            folder = Path(run).expanduser()
            rows = {self.progress.products[cell.job].path.resolve(): name for name, cell in self.cells.items()}
            rows |= {path.resolve(): name for name, path in self._brought_in.items()}
            if run in self.cells or run in self._variants:
                names.append(self._meant(f"@{run}")[1:] if run in self._variants else run)
            elif known := rows.get(folder.resolve()) or rows.get((self.save_dir / run).resolve()):
                names.append(known)
            elif folder.is_dir():
                names.append(self._score_own_run(folder))
            else:
                raise UserError(f"{run} is neither a folder nor one of this pipeline's {', '.join(self.cells)}.")
        return list(dict.fromkeys(names))

    def score_test_set(self, names: Sequence[str]) -> None:
        """Let these rows answer the test set too, if it has labels to score them by."""
        if _has_labels({"eval-dir": self.data_dir / TEST, "eval-datasets": self.flags.datasets} | self.reading):
            for name in names:
                self._on_test[name] = job = self.cells[name].test or self.plan.on_test(name)
                self._need(in_order([replace(self.cells[name], test=job)]))

    def best(self, count: int, among: Sequence[str] | None = None) -> list[str]:
        """The candidates with the highest dev F1, best first. One that has yet to be trained could be the best."""
        among = self.candidates if among is None else among

        def f1(name: str) -> float:
            if summary.status_of(self.cells[name], self.progress) != "finished":
                self.settled = len(self.jobs) if self.settled is None else self.settled
                return float("inf")
            folder = summary.evaluation_of(self.cells[name], self.progress)
            scores = read_header(folder)["scores"]
            return scores["overall"]["f1"] if scores else 0.0

        if not among or type(count) is not int or count < 1:
            raise UserError(f"{self.profile.path}: the best {count!r} of {len(among)} models cannot be chosen.")
        return sorted(among, key=f1, reverse=True)[:count]

    def datasets_with(self, passages: int) -> dict[str, str]:
        """The target datasets that have so many training passages: each one's bare name, and its name in a flag."""
        if type(passages) is not int:
            raise UserError(f"{self.profile.path}: a number of passages must be a whole number, not {passages!r}.")
        files = data_files({"train-dir": self.data_dir / TRAIN, "train-datasets": self.flags.datasets}, "train")
        reading = _reading_of(self.reading)
        return {
            dataset_name(path): name
            for name, path in zip(self.flags.datasets, files, strict=True)
            if not path.exists() or len({item.context for item in inspect_file(path, reading).examples}) >= passages
        }

    @property
    def is_for_course(self) -> bool:
        """Whether the datasets have the course's names. Otherwise there is no leaderboard to speak of."""
        return any(dataset_name(Path(name)) in _rules.COURSE_DATASETS for name in self.flags.datasets)

    def leaderboard_files(self, name: str) -> dict[Path, list[object]]:
        """A job's CSV for dev and any for the test set, each with the flags that name its questions."""
        found = {}
        for job in filter(None, (self.cells[name].job, self.cells[name].test)):
            product, folder, file = self.progress.products[job], job.flags["eval-dir"], job.flags["sub-file"]
            expected = f"{'test' if (folder.name, file) == (TEST, 'answers.csv') else 'validation'}_{file}"
            csv = product.path / expected if product.due else product.outputs[-1]
            found[csv] = words({"eval-dir": folder, "eval-datasets": job.flags["eval-datasets"]} | self.reading)
        return found

    def run(self, command: Sequence[object], lines: int | None = None) -> None:
        """Run a script that is no job, such as a check. It runs every time, but for a dry run.

        With `lines`, only so many of the first that it prints are shown, and all of its warnings.
        """
        log.info(f"$ {_commands.spell(command)}")
        if self.flags.dry_run:
            return
        if lines is None or self.flags.verbose:
            return _commands.launch(command)
        printed = self.save_dir / "logs" / f"{Path(str(command[0])).stem}.txt"
        printed.parent.mkdir(exist_ok=True)
        with printed.open("wb") as file:
            _commands.launch(command, stdout=file)
        for line in printed.read_text(errors="replace").splitlines()[:lines]:
            log.info(line)

    def prepare_data(self) -> None:
        """Unpack any --archive into the data folder, and audit that."""
        if not (archive := self.flags.archive):
            return self.run(["prepare.py", self.data_dir, *words(self.reading)])
        if self.data_dir == SAMPLE:
            raise UserError(
                f"The profile {self.flags.profile} reads the built-in sample. Choose another, such as small."
            )
        if not (archive.is_file() and is_archive(archive)):
            raise UserError(f"{archive} is not an archive. If your data is in a folder, name that with --data-dir.")
        self.run(["prepare.py", archive, "--data-dir", self.data_dir, *words(self.reading)])

    def check_up_to_date(self, jobs: Sequence[Job]) -> None:
        """Name the steps that have to run first, if any of these jobs is unfinished or older than its inputs."""
        if due := [job for job in jobs if self.progress.products[job].due]:
            steps = ", ".join(dict.fromkeys(self.steps[job] for job in due))
            raise UserError(
                f"Out of date or not finished in {self.save_dir}: {steps} (first `{due[0].label}`). "
                "Run the earlier steps, or robustqa run for all of them."
            )

    def score_table(self) -> str:
        """A row for each job that is up to date, with its gain over the first."""
        return self._table("Scores on dev", [*self.cells.values()])

    def log_scores(self, names: Sequence[str]) -> None:
        """These rows' dev scores: one in a line, and several in a table with the baseline."""
        cells = [self.cells[name] for name in names]
        if len(cells) > 1:
            first = next(iter(self.cells.values()))
            table = self._table("Scores on dev", cells if first in cells else [first, *cells])
            log.info(f"\n{table}" + ("\n* The weights or the models were chosen on dev." if "*" in table else ""))
        elif cells and (scores := read_header(summary.evaluation_of(cells[0], self.progress))["scores"]):
            f1, em = scores["overall"]["f1"], scores["overall"]["em"]
            log.info(f"{cells[0].label.removesuffix(' *')}: F1 {f1:.2f}, EM {em:.2f} on dev")
        varied = [name for variants in self._variants.values() for name in variants if name in names]
        if varied:
            log.info(f"The best combination on dev is {self.best(1, varied)[0]}.")

    def log_test_scores(self) -> None:
        """The table of those that `score_test_set` has named, if any."""
        if cells := [replace(self.cells[name], job=job) for name, job in self._on_test.items()]:
            log.info(f"\n{self._table('Scores on the test set, before and after the fine-tune', cells)}")

    def log_choice(self, name: str) -> None:
        """Say what a job's system is and why, and whether another one has scored clearly higher."""
        if self.flags.max_steps and "max_steps" not in self.flags.typed:
            log.warning(
                f"This is a trial, as {self.save_dir} remembers --max-steps {self.flags.max_steps}. "
                f"For whole trainings: {_commands.quoted(['robustqa', 'run', '--save-dir', self.save_dir])} "
                "--forget max-steps"
            )
        if name in self.reasons:
            log.info(self.reasons[name])
        _choice.log_weights(summary.evaluation_of(self.cells[name], self.progress))
        if rival := _choice.log_rival(name, self.cells, self.progress):
            job, everyone = self.cells[rival].job, [self.cells[candidate].job for candidate in self.candidates]
            is_plain = not {"weights", "per-dataset", "soup"} & {*job.flags} and not self.flags.add_runs
            is_weighted = job.script == "ensemble_weighted" and job.flags["runs"] == everyone and is_plain
            choice = ["--ensemble", "weighted"] if is_weighted else ["--members", rival]
            command = ["robustqa", "08_submit", "--save-dir", self.save_dir, *choice]
            log.info(f"To take it instead: {_commands.quoted(command)}")

    def log_rules(self, name: str) -> None:
        """Say which of the course's rules a job's answers to the test set touch, if any."""
        if test := self.cells[name].test:
            folder = self.progress.products[test].outputs[0].parent
            header = read_header(folder)
            _rules.log_notice(header["system"], header["split"], (item.key for item in read_answers(folder)[0]))

    def _need(self, jobs: list[Job]) -> None:
        self.jobs += [job for job in jobs if job not in self.jobs]
        self.progress.products = ledger.survey(jobs, self.save_dir, self.progress.products)

    def _meant(self, value: Any) -> Any:
        """A table's value, in which "@NAME" may stand for the best of several jobs, or for a user's own run."""
        if isinstance(value, list):
            return [*map(self._meant, value)]
        name = value[1:] if isinstance(value, str) and value.startswith("@") else ""
        if name in self._variants:
            if not all(variant in self.cells for variant in self._variants[name]):
                raise UserError(f"`{name}` has no score on dev to choose by. Give each of its step's flags one value.")
            return f"@{self.best(1, self._variants[name])[0]}"
        return str(self._brought_in[name]) if name in self._brought_in else value

    def _score_own_run(self, folder: Path) -> str:
        if not saved_evaluations(folder):
            find_model(folder)
        name = "added-" + re.sub(r"[^\w.-]+", "-", folder.resolve().name)
        name += f"-{len(self._brought_in) + 1}" if name in self.cells else ""
        # An ensemble of one gives its member's answers, be that a model or an adaptation.
        self.add(name, {"script": "ensemble", "runs": [str(folder)]})
        self._brought_in[name] = folder
        return name

    def _table(self, title: str, cells: Sequence[Cell]) -> str:
        cells = [cell for cell in cells if summary.status_of(cell, self.progress) == "finished"]
        grid = Grid("", title, next((cell.label for cell in cells), None), self.plan.settings, {})
        return summary.score_table(grid, cells, self.progress, marks_public=False)
