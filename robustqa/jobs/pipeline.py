"""What a numbered step works with: the profile's tables, the jobs of the steps before it, and its own."""

import itertools
import logging
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from robustqa.data.layout import DEV, INDOMAIN_TRAIN, SAMPLE, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.files.archives import is_archive
from robustqa.files.readers import dataset_name, inspect_file
from robustqa.jobs import added_runs, choice, commands, ledger, summary, upgrade
from robustqa.jobs.flags import Parse
from robustqa.jobs.grid import Entry, script_of
from robustqa.jobs.job import AUGMENTING, SCRIPTS, Cell, Job, augmentation, data_files, flat, jobs_of, reading_of, words
from robustqa.jobs.memory import Memory, section_of
from robustqa.jobs.plan import Plan, datasets_in, has_labels
from robustqa.jobs.profile import find_profile, profile_of, with_wordnet
from robustqa.jobs.rule import rule_for
from robustqa.jobs.runner import Progress
from robustqa.jobs.settings import Settings, Table, flags_among
from robustqa.models.sources import find_model
from robustqa.results import course_rules
from robustqa.results.comparisons import best_first
from robustqa.results.evaluation_files import parse_header
from robustqa.results.evaluations import read_answers, read_header, saved_evaluations

log = logging.getLogger(__name__)

_TUNED = {"reinit-layers": "blocks", "num-epochs": "epochs", "lr": "lr"}  # each with its word in a job's name


class Pipeline:
    """A step's `jobs(pipeline)` reads the profile with `tables`, and asks for work with `add`."""

    def __init__(self, flags: Namespace, parse: Parse, step: str = "") -> None:
        self.save_dir: Path = flags.save_dir or Path("save", find_profile(flags.profile).stem)
        self.memory = Memory(flags, self.save_dir, step)
        self.flags = flags = self.memory.flags_of(step)
        self.profile = profile_of(flags.profile, self.memory, takes_upgrade="recipe" in flags.forget)
        self.model: str = flags.model or self.profile.model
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
        self.rows: dict[str, list[str]] = {}  # the names of the rows that each step has added
        self.reasons: dict[str, str] = {}  # why a job's system is what it is
        self.settled: int | None = None  # the jobs from this one on rest on a choice that still lacks a score
        self.progress = Progress({})
        self.plan = Plan(self.data_dir, self.save_dir, parse, in_pipeline=True, needs_data=not flags.dry_run)
        self._step = step  # the one that is adding its jobs
        self._variants: dict[str, list[str]] = {}  # the jobs that one table has become
        self._brought_in: dict[str, list[Path]] = {}  # the user's own runs: for each row, the folders of its seeds
        self._on_test: dict[str, Job] = {}

        tables = [table for section in self.profile.sections.values() for table in section.values()]
        self.replaces_translation = flags.no_backtranslation and "backtranslation" in map(augmentation, tables)
        trains_indomain = INDOMAIN_TRAIN in (table.get("train-dir") for table in tables)
        if flags.indomain_questions and "indomain_questions" in flags.typed and not trains_indomain:
            raise UserError(f"--indomain-questions does nothing: {flags.profile} has no in-domain training.")

    def plan_step(self, step: str, jobs: Callable[["Pipeline"], None]) -> None:
        """Let a step add its jobs, with the flags that it has."""
        known, rows, flags = len(self.jobs), len(self.cells), self.flags
        self._step, self.flags, self.settled = step, self.memory.flags_of(step), None
        try:
            jobs(self)
        finally:
            self.flags = flags
            self.steps |= dict.fromkeys(self.jobs[known:], step)
        self.rows[step] = [*self.cells][rows:]

    def jobs_of(self, step: str) -> list[Job]:
        return [job for job in self.jobs if self.steps[job] == step]

    def rows_of(self, section: str) -> list[str]:
        """The names of the rows that the step of this section has added."""
        return [name for step, names in self.rows.items() if section_of(step) == section for name in names]

    def tables(self, section: str) -> dict[str, Table]:
        """The profile's [SECTION.NAME] tables by name. Each is a copy, which a step may change before it adds it."""
        tables = {name: dict(table) for name, table in self.profile.sections.get(section, {}).items()}
        if tables.get("corpus", {}).get("engine") == "textaugment" and upgrade.has_short_corpus(self.save_dir):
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
        place, flags = f"{self.profile.path}, `{name}`", {key: self.meant(value) for key, value in table.items()}
        if name in self.plan.entries or name in self._variants or not re.fullmatch(r"\w[\w .,=+-]*", name):
            raise UserError(f"{place}: a job needs a name of its own, in letters, digits and dashes. Rename it.")
        script = script_of(flags, SCRIPTS, place, self.profile.path.parent)
        del flags["script"]
        twin = self.plan.entries.get(name.removesuffix("-data") if name.endswith("-data") else f"{name}-data")
        if script == "aug" and twin and twin.script == "aug":
            raise UserError(f"{place} and `{twin.label}` would write to the same folder. Rename one.")
        title, answer_test = flags.pop("title", title or name), flags.pop("answer-test", False)
        scored = flags.pop("score", script not in AUGMENTING)
        if script in ("evaluate", "adapt") and (parent := self.plan.entries.get(str(flags.get("model"))[1:])):
            # A run keeps the windows that its own table gave it.
            flags = {flag: parent.flags[flag] for flag in self.profile.windows if flag in parent.flags} | flags

        folder, is_final = self.profile.path.parent, answer_test and section_of(self._step) == "submit"
        settings = self._settings(rule={} if script in AUGMENTING else self._rule)
        entry = Entry(name, script, flags, {}, (), answer_test, scored, place, folder, settings, is_final)
        self.plan.entries[name] = entry
        self.plan.check(name)

        if scored:
            self.cells[name] = replace(self.plan.cell(name, None), label=str(title))
            self.candidates += [name] if candidate else []
        self._need(jobs_of([self.cells[name]]) if scored else [self.plan.job(name, None)])

    def bring_in(self, runs: Sequence[str] | None) -> list[str]:
        """The rows that these jobs, sweep's cells or folders stand for. What no step has made gets a new row."""
        named = [item for run in runs or () for item in self._find_run(run)]
        rows: dict[Path, str] = {}
        folders = {item.resolve(): item for item in named if isinstance(item, Path)}
        for label, seeds in added_runs.by_system(folders.values()):
            row = self._row_of(seeds) or self._score_own_runs(label, seeds)
            rows |= {seed.resolve(): row for seed in seeds}
        return list(dict.fromkeys(rows[item.resolve()] if isinstance(item, Path) else item for item in named))

    def score_test_set(self, names: Sequence[str]) -> None:
        """Let these rows answer the test set too, if it has labels to score them by."""
        if has_labels({"eval-dir": self.data_dir / TEST, "eval-datasets": self.flags.datasets} | self.reading):
            for name in names:
                self._on_test[name] = job = self.cells[name].test or self.plan.on_test(name)
                self._need(jobs_of([replace(self.cells[name], test=job)]))

    def best(self, count: int, among: Sequence[str] | None = None) -> list[str]:
        """The candidates with the highest dev F1, best first. One that has yet to be trained could be the best."""
        among = self.candidates if among is None else among
        if not among or type(count) is not int or count < 1:
            raise UserError(f"{self.profile.path}: the best {count!r} of {len(among)} models cannot be chosen.")
        folders = {name: self.progress.evaluation_of(self.cells[name]) for name in self.distinct(among)}
        pending = [name for name, folder in folders.items() if not folder]
        names = {folder: name for name, folder in folders.items() if folder}
        if pending and self.settled is None:
            self.settled = len(self.jobs)
        return [*pending, *(names[folder] for folder in best_first([*names]))][:count]

    def distinct(self, names: Sequence[str]) -> list[str]:
        """These rows without any that repeats an earlier one, as two trainings do that have kept the same epoch."""
        firsts: dict[object, str] = {}
        for name in names:
            header = (folder := self.progress.evaluation_of(self.cells[name])) and parse_header(folder)
            firsts.setdefault((header.system.digest, header.decoding) if header else name, name)
        return list(firsts.values())

    def meant(self, value: Any) -> Any:
        """A table's value, in which "@NAME" may stand for the best of several jobs, or for a user's own runs."""
        if isinstance(value, list):
            return list(flat(map(self.meant, value)))
        name = value[1:] if isinstance(value, str) and value.startswith("@") else ""
        if name in self._variants:
            if not all(variant in self.cells for variant in self._variants[name]):
                raise UserError(f"`{name}` has no score on dev to choose by. Give each of its step's flags one value.")
            return f"@{self.best(1, self._variants[name])[0]}"
        if folders := [*map(str, self._brought_in.get(name, ()))]:
            return folders if len(folders) > 1 else folders[0]
        return value

    def datasets_with(self, passages: int) -> dict[str, str]:
        """The target datasets that have so many training passages: each one's bare name, and its name in a flag."""
        if type(passages) is not int:
            raise UserError(f"{self.profile.path}: a number of passages must be a whole number, not {passages!r}.")
        files = data_files({"train-dir": self.data_dir / TRAIN, "train-datasets": self.flags.datasets}, "train")
        reading = reading_of(self.reading)
        return {
            dataset_name(path): name
            for name, path in zip(self.flags.datasets, files, strict=True)
            if not path.exists() or len({item.context for item in inspect_file(path, reading).examples}) >= passages
        }

    @property
    def is_for_course(self) -> bool:
        """Whether the datasets have the course's names. Otherwise there is no leaderboard to speak of."""
        return any(dataset_name(Path(name)) in course_rules.COURSE_DATASETS for name in self.flags.datasets)

    def leaderboard_files(self, name: str) -> dict[Path, list[object]]:
        """A job's CSV for dev and any for the test set, each with the flags that name its questions."""
        found = {}
        for job in filter(None, (self.cells[name].job, self.cells[name].test)):
            product, folder, file = self.progress.products[job], job.flags["eval-dir"], job.flags["sub-file"]
            expected = f"{'test' if (folder.name, file) == (TEST, 'answers.csv') else 'validation'}_{file}"
            csv = product.path / expected if product.due else product.outputs[-1]
            asked = ("eval-dir", "eval-datasets", "language", "squad-rules")
            found[csv] = words({flag: job.flags[flag] for flag in asked if flag in job.flags} | self.reading)
        return found

    def run(self, command: Sequence[object], lines: int | None = None) -> None:
        """Run a script that is no job, such as a check. It runs every time, but for a dry run.

        With `lines`, only so many of the first that it prints are shown, and all of its warnings.
        """
        log.info(f"$ {commands.spell(command)}")
        if self.flags.dry_run:
            return
        if lines is None or self.flags.verbose:
            return commands.launch(command)
        printed = self.save_dir / "logs" / f"{Path(str(command[0])).stem}.txt"
        printed.parent.mkdir(exist_ok=True)
        with printed.open("wb") as file:
            commands.launch(command, stdout=file)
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
        elif cells and (folder := self.progress.evaluation_of(cells[0])) and (scores := parse_header(folder).shown):
            remarks = summary.remarks_on(cells, self.progress)
            if scores.never_answering:
                remarks.append(f"never answering has F1 {scores.never_answering.f1:.2f}")
            line = f"{cells[0].label.removesuffix(' *')}: F1 {scores.overall.f1:.2f}, EM {scores.overall.em:.2f} on dev"
            log.info("; ".join([line, *remarks]))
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
                f"For whole trainings: {commands.quoted(['robustqa', 'run', '--save-dir', self.save_dir])} "
                "--forget max-steps"
            )
        if name in self.reasons:
            log.info(self.reasons[name])
        choice.log_weights(self.progress.products[self.cells[name].job].outputs[0].parent)
        if rival := choice.log_rival(name, self.cells, self.progress):
            job, everyone = self.cells[rival[0]].job, [self.cells[candidate].job for candidate in self.candidates]
            is_plain = not {"weights", "per-dataset", "soup"} & {*job.flags} and not self.flags.add_runs
            is_weighted = job.script == "ensemble_weighted" and job.flags["runs"] == everyone and is_plain
            remedy = ["--ensemble", "weighted"] if is_weighted else ["--members", *self._as_typed(rival)]
            command = ["robustqa", "08_submit", "--save-dir", self.save_dir, *remedy]
            log.info(f"To take it instead: {commands.quoted(command)}")

    def log_rules(self, name: str) -> None:
        """Say which of the course's rules a job's answers to the test set touch, if any."""
        if test := self.cells[name].test:
            folder = self.progress.products[test].outputs[0].parent
            header = read_header(folder)
            course_rules.log_notice(header["system"], header["split"], (item.key for item in read_answers(folder)[0]))

    def _need(self, jobs: list[Job]) -> None:
        self.jobs += [job for job in jobs if job not in self.jobs]
        self.progress.products = ledger.survey(jobs, self.save_dir, self.progress.products)

    def _settings(self, rule: Table) -> Settings:
        """What the flags of the step that is adding its jobs come to."""
        flags = self.flags
        answering = self.profile.windows | {"sub-file": "answers.csv"}
        answering |= flags_among(flags, "max-answer-length", "abstain", "no-abstain")
        answering |= {"decoder": flags.decoder} if flags.decoder != "exact" else {}
        return Settings(
            model=self.model,
            datasets=flags.datasets,
            indomain_datasets=flags.indomain_datasets or (),
            translation_models=flags.translation_models or (),
            max_steps=flags.max_steps,
            precision=flags.precision,
            device=flags.device,
            engine=flags.engine,
            indomain_questions=flags.indomain_questions,
            answering=answering,
            language=flags_among(flags, "language", "squad-rules"),
            reading=self.reading,
            rule=rule,
        )

    @cached_property
    def _rule(self) -> Table:
        """Step 3 answers before step 5 has been planned, so this goes by the profile's tables."""
        tables = [table for section in self.profile.sections.values() for table in section.values()]
        trained_on = {str(table.get("train-dir", TRAIN)) for table in tables} | {TRAIN}
        places = [*(("train", name) for name in sorted(trained_on)), ("eval", DEV), ("eval", TEST)]
        data = [
            {f"{role}-dir": folder, f"{role}-datasets": datasets_in(folder, self._settings({}))}
            | ({} if name == INDOMAIN_TRAIN else self.reading)
            for role, name in places
            if (folder := self.data_dir / name).is_dir()
        ]
        models = [str(table["model"]) for table in tables if "model" in table]
        return rule_for(data, [self.model, *(model for model in models if not model.startswith("@"))])

    def _find_run(self, run: str) -> Sequence[str | Path]:
        """The row of this name, or else the folders that it stands for."""
        folder = Path(run).expanduser()
        if run in self.cells or run in self._variants:
            return [self.meant(f"@{run}")[1:] if run in self._variants else run]
        if row := self._row_of([folder]) or self._row_of([self.save_dir / run]):
            return [row]
        if folders := [folder] if folder.is_dir() else added_runs.folders_of_cell(run, self.save_dir):
            return folders
        raise UserError(
            f"{run} is neither a folder nor one of this pipeline's {', '.join(self.cells)}, nor a sweep's cell."
        )

    def _row_of(self, folders: Sequence[Path]) -> str | None:
        rows = {name: [self.progress.products[cell.job].path] for name, cell in self.cells.items()} | self._brought_in
        wanted = {folder.resolve() for folder in folders}
        return next((name for name, theirs in rows.items() if {path.resolve() for path in theirs} == wanted), None)

    def _as_typed(self, rows: Sequence[str]) -> list[object]:
        """For --members. A row that was brought in is there only for as long as its folders are named."""
        return list(flat(self._brought_in.get(name, name) for name in rows))

    def _score_own_runs(self, label: str, seeds: list[Path]) -> str:
        for folder in seeds:
            if not saved_evaluations(folder):
                find_model(folder)
        name = "added-" + re.sub(r"[^\w.-]+", "-", label)
        name += f"-{len(self._brought_in) + 1}" if name in self.cells else ""
        title = name if len(seeds) == 1 else f"{name}, a vote of {len(seeds)} seeds"
        # An ensemble of one gives its member's answers, be that a model or an adaptation.
        self.add(name, {"script": "ensemble", "runs": [*map(str, seeds)]}, title)
        self._brought_in[name] = seeds
        return name

    def _table(self, title: str, cells: Sequence[Cell]) -> str:
        cells = [cell for cell in cells if self.progress.evaluation_of(cell)]
        baseline = next((cell.label for cell in cells), None)
        return summary.score_table(title, baseline, cells, self.progress, marks_public=False)
