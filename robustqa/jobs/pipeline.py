"""What a numbered step works with: the profile's tables, the jobs of the steps before it, and its own."""

import itertools
import logging
import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from robustqa.catalogue.scores import score_line, score_text
from robustqa.data.layout import DEV, INDOMAIN_TRAIN, SAMPLE, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.files.archives import is_archive
from robustqa.files.readers import dataset_name, inspect_file
from robustqa.jobs import choice, commands, upgrade
from robustqa.jobs.job import (
    AUGMENTING,
    SCORING,
    SCRIPTS,
    Job,
    Table,
    augmentation,
    data_files,
    flat,
    names_in,
    reading_of,
    with_parents,
    words,
)
from robustqa.jobs.memory import Memory
from robustqa.jobs.plan import Parse, Plan, has_labels
from robustqa.jobs.settings import Settings, flags_among, is_indomain, rule_for, without_translation
from robustqa.jobs.toml_tables import find_profile, script_of, section_of
from robustqa.results import course_rules
from robustqa.results.comparisons import best_first
from robustqa.results.evaluation_files import parse_header
from robustqa.results.evaluations import read_answers, read_header
from robustqa.results.job_records import RowRecord, TableRecord

log = logging.getLogger(__name__)

_TUNED = {"reinit-layers": "blocks", "num-epochs": "epochs", "lr": "lr"}  # each with its word in a job's name
_BACK_TRANSLATION = re.compile(r"\b(backtranslation|bt)\b")


class Pipeline(Plan):
    """A step's `jobs(pipeline)` reads the profile with `tables`, and asks for work with `add`."""

    def __init__(self, flags: Namespace, parse: Parse, step: str = "") -> None:
        self.memory = Memory(flags, flags.save_dir or Path("save", find_profile(flags.profile).stem), step)
        self.flags = flags = self.memory.flags_of(step)
        self.profile = self.memory.profile(flags.profile)
        self.model: str = flags.model or self.profile.model
        data_dir = flags.data_dir or self.profile.data_dir
        if not flags.data_dir and data_dir.exists():
            self.memory.note_place(str(data_dir))
        elif not flags.data_dir:
            data_dir = Path(self.memory.find(str(data_dir)))
        super().__init__(data_dir, self.memory.save_dir, parse, flags.rerun)
        self.needs_data = not flags.dry_run
        self.reading = flags_among(flags, "empty-is-unanswerable")  # for the target domains' files
        self.reading |= {"fields": dict(sorted(flags.fields.items()))} if flags.fields else {}
        self.reading |= {"documents": flags.documents.resolve()} if flags.documents else {}

        self.steps: dict[Job, str] = {}  # every job, parents first, with the step that added it
        self.candidates: list[str] = []  # the models that may join the ensembles
        self.scored: dict[str, Job] = {}  # for each row of the table of scores, the job that answers dev
        self.tested: dict[str, Job] = {}  # and any that answers the test set
        self.titles: dict[str, str] = {}
        self.rows: dict[str, list[str]] = {}  # the names of the rows that each step has added
        self.reasons: dict[str, str] = {}  # why a row's system is what it is
        self.brought_in: dict[str, list[Path]] = {}  # the user's own runs: for each row, the folders of its seeds
        self.unsettled: list[int] = []  # the jobs from each of these on rest on a choice that still lacks a score
        self._step = step  # the one that is adding its jobs
        self._variants: dict[str, list[str]] = {}  # the jobs that one table has become
        self._scored_on_test: list[str] = []

        self._written = [table for section in self.profile.sections.values() for table in section.values()]
        self.replaces_translation = flags.no_backtranslation and "backtranslation" in map(augmentation, self._written)
        if "indomain_questions" in flags.typed and not any(map(is_indomain, self._written)):
            raise UserError(f"--indomain-questions does nothing: {flags.profile} has no in-domain training.")

    def keeps(self, job: Job) -> bool:
        """A step keeps what earlier ones have made. `run` also keeps the in-domain trainings and their parents."""
        flags = self.flags
        if flags.keep or (self._step < self.memory.step and not (flags.all_steps and flags.dry_run)):
            return True
        table = next((name for name, variants in self._variants.items() if job.name in variants), job.name)
        if job.home:  # the scores of several combinations choose the parent, so new ones could repeat its child
            return flags.all_steps and table != job.name and table in self._before_indomain
        return flags.all_steps and (is_indomain(job.table) or table in self._before_indomain)

    def member(self, job: Job, ensemble: Table) -> Job:
        """An ensemble has its members' scores on dev. It runs a model on the test set itself, but no other system."""
        is_row = job.name in self.scored and job is self.named[job.name, None]
        job = self.scored[job.name] if is_row else self.scoring(job)
        if job.script != "evaluate" and ensemble.get("eval-dir") == self.data_dir / TEST:
            return self.answering(job, ensemble["eval-dir"], ensemble["eval-datasets"])
        return job

    def plan_step(self, step: str, jobs: Callable[["Pipeline"], None]) -> None:
        """Let a step add its jobs, with the flags that it has."""
        rows, flags = len(self.scored), self.flags
        self._step, self.flags = step, self.memory.flags_of(step)
        try:
            jobs(self)
        finally:
            self.flags = flags
        self.rows[step] = [*self.scored][rows:]

    @property
    def jobs(self) -> list[Job]:
        return [*self.steps]

    def jobs_of(self, step: str) -> list[Job]:
        return [job for job in self.steps if self.steps[job] == step]

    def rows_of(self, section: str) -> list[str]:
        """The names of the rows that the step of this section has added."""
        return [name for step, names in self.rows.items() if section_of(step) == section for name in names]

    def tables(self, section: str) -> dict[str, Table]:
        """The profile's [SECTION.NAME] tables by name. Each is a copy, which a step may change before it adds it."""
        tables = {name: dict(table) for name, table in self.profile.sections.get(section, {}).items()}
        if tables.get("corpus", {}).get("engine") == "textaugment" and upgrade.has_short_corpus(self.save_dir):
            tables["corpus"]["engine"] = "default"  # as it was made then, or all that follows would be trained again
        return _with_wordnet(tables) if self.replaces_translation else tables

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
                title = {"title": f"{table['title']}{ending}"} if "title" in table else {}
                found[name + ending] = table | point | title
                if ending:
                    if scripts[name] == "train":
                        found[name + ending]["score"] = True  # the best of them is chosen by it
                    self._variants.setdefault(name, []).append(name + ending)
                    self.rerun |= {name + ending} if name in self.rerun else set()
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
        place, table = f"{self.profile.path}, `{name}`", {key: self.meant(value) for key, value in table.items()}
        if name in self.names or not re.fullmatch(r"\w[\w .,=+-]*", name):
            raise UserError(f"{place}: a job needs a name of its own, in letters, digits and dashes. Rename it.")
        script = script_of(table, SCRIPTS, place, self.profile.path.parent)
        del table["script"]
        twin = self.named.get((name.removesuffix("-data") if name.endswith("-data") else f"{name}-data", None))
        if script == "aug" and twin and twin.script == "aug":
            raise UserError(f"{place} and `{twin.name}` would write to the same folder. Rename one.")
        title, answers_test = table.pop("title", title or name), table.pop("answer-test", False)
        is_scored = table.pop("score", script not in AUGMENTING)
        if section_of(self._step) == "submit" and (not is_scored or table.get("sub-file") is False):
            raise UserError(f"{place}: the final system needs its `score` and its `sub-file`. Set neither to false.")
        if script in ("evaluate", "adapt") and (parent := self.named.get((str(table.get("model"))[1:], None))):
            # A run keeps the windows that its own table gave it.
            table = {flag: parent.table[flag] for flag in self.profile.windows if flag in parent.table} | table

        folder = "" if table.get("soup") else name  # a mean of weights is never overwritten, so its key names it
        is_final = bool(folder and answers_test) and script in SCORING and section_of(self._step) == "submit"
        settings = self.settings() if script in AUGMENTING else replace(self.settings(), rule=self.rule)
        job = Job(name, script, table, settings, place, self.profile.path.parent, folder=folder, is_final=is_final)
        self._need(job := self.add_job(job))
        if is_scored:
            self.scored[name], self.titles[name] = self._need(self.scoring(job)), str(title)
            self.candidates += [name] if candidate else []
            if answers_test:
                self.tested[name] = self._need(self.on_test(self.scored[name]))

    @property
    def names(self) -> list[str]:
        return [*self._variants, *super().names]

    def bring_in(self, runs: Sequence[str] | None) -> list[str]:
        """The rows that these jobs, sweep's cells or folders stand for. What no step has made gets a new row."""
        return choice.bring_in(self, runs or ())

    def score_test_set(self, names: Sequence[str]) -> None:
        """Let these rows answer the test set too, if it has labels to score them by."""
        if has_labels({"eval-dir": self.data_dir / TEST, "eval-datasets": self.flags.datasets} | self.reading):
            self._scored_on_test = list(dict.fromkeys(names))
            self.tested |= {name: self._need(self.on_test(self.scored[name])) for name in names}

    def evaluation(self, name: str) -> Path | None:
        """The folder of a row's answers to dev, once they are there."""
        return self.ledger.evaluation(self.scored[name])

    def best(self, count: int, among: Sequence[str] | None = None) -> list[str]:
        """The candidates with the highest dev F1, best first. One that has yet to be trained could be the best."""
        among = self.candidates if among is None else among
        if not among or type(count) is not int or count < 1:
            raise UserError(f"{self.profile.path}: the best {count!r} of {len(among)} models cannot be chosen.")
        folders = {name: self.evaluation(name) for name in self.distinct(among)}
        pending = [name for name, folder in folders.items() if not folder]
        names = {folder: name for name, folder in folders.items() if folder}
        self.unsettled += [len(self.steps)] if pending else []
        return [*pending, *(names[folder] for folder in best_first([*names]))][:count]

    def distinct(self, names: Sequence[str]) -> list[str]:
        """These rows without any that repeats an earlier one, as two trainings do that have kept the same epoch."""
        firsts: dict[object, str] = {}
        for name in names:
            header = (folder := self.evaluation(name)) and parse_header(folder)
            firsts.setdefault((header.system.digest, header.decoding) if header else name, name)
        return list(firsts.values())

    def meant(self, value: Any) -> Any:
        """A table's value, in which "@NAME" may stand for the best of several jobs, or for a user's own runs."""
        if isinstance(value, list):
            return list(flat(map(self.meant, value)))
        name = value[1:] if isinstance(value, str) and value.startswith("@") else ""
        if name in self._variants:
            if not all(variant in self.scored for variant in self._variants[name]):
                raise UserError(f"`{name}` has no score on dev to choose by. Give each of its step's flags one value.")
            return f"@{self.best(1, self._variants[name])[0]}"
        if folders := [*map(str, self.brought_in.get(name, ()))]:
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
        for job in filter(None, (self.scored[name], self.tested.get(name))):
            folder, file = job.flags["eval-dir"], job.flags["sub-file"]
            expected = f"{'test' if (folder.name, file) == (TEST, 'answers.csv') else 'validation'}_{file}"
            csv = self.ledger.path(job) / expected if self.ledger.is_due(job) else self.ledger.outputs(job)[-1]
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
            raise UserError(f"The profile {self.flags.profile} reads the built-in sample. Take another, such as small.")
        if not (archive.is_file() and is_archive(archive)):
            raise UserError(f"{archive} is not an archive. If your data is in a folder, name that with --data-dir.")
        self.run(["prepare.py", archive, "--data-dir", self.data_dir, *words(self.reading)])

    def check_up_to_date(self, jobs: Sequence[Job]) -> None:
        """Name the steps that have to run first, if any of these jobs is unfinished or older than its inputs."""
        if due := self.ledger.due(jobs):
            steps = ", ".join(dict.fromkeys(self.steps[job] for job in due))
            raise UserError(
                f"Out of date or not finished in {self.save_dir}: {steps} (first `{due[0].label}`). "
                "Run the earlier steps, or robustqa run for all of them."
            )

    def records(self, names: Iterable[str]) -> list[RowRecord]:
        """These rows on dev, each after any that other code has made of it."""
        rows = (row for name in names for row in self.ledger.rows(self.scored[name], self.titles[name]))
        return [replace(row, seed=None, reason=self.reasons.get(row.name, "")) for row in rows]

    def table(self, rows: Sequence[RowRecord] | None = None) -> TableRecord:
        """Those of the rows that are up to date, and by default of all. The first is the baseline."""
        rows = [row for row in (self.records(self.scored) if rows is None else rows) if row.evaluation]
        return TableRecord(self.save_dir, "", rows[0].label if rows else None, rows)

    def score_table(self) -> str:
        return score_text(self.save_dir, self.table())

    def log_scores(self, names: Sequence[str]) -> None:
        """These rows' dev scores: one in a line, and several in a table with the baseline."""
        titles = [self.titles[name] for name in names]
        if len(titles) > 1:
            log.info(f"\n{score_text(self.save_dir, self.table(), titles)}")
        elif titles:
            log.info(score_line(self.save_dir, self.table(), titles[0]))
        if varied := [name for variants in self._variants.values() for name in variants if name in names]:
            log.info(f"The best combination on dev is {self.best(1, varied)[0]}.")

    def log_test_scores(self) -> None:
        """The table of those that `score_test_set` has named, if any."""
        if rows := [self.ledger.rows(self.tested[name], self.titles[name])[-1] for name in self._scored_on_test]:
            _, *lines = score_text(self.save_dir, self.table(rows)).splitlines()
            log.info("\n".join(["", "Scores on the test set, before and after the fine-tune", *lines]))

    def log_choice(self, name: str) -> None:
        """Say what a job's system is and why, and whether another one has scored clearly higher."""
        choice.log_choice(self, name)

    def log_rules(self, name: str) -> None:
        """Say which of the course's rules a job's answers to the test set touch, if any."""
        if name in self.tested and (folder := self.ledger.evaluation(self.tested[name])):
            header = read_header(folder)
            course_rules.log_notice(header["system"], header["split"], (item.key for item in read_answers(folder)[0]))

    def settings(self) -> Settings:
        """What the flags of the step that is adding its jobs come to."""
        answering = self.profile.windows | {"sub-file": "answers.csv"}
        answering |= flags_among(self.flags, "max-answer-length", "abstain", "no-abstain")
        answering |= {"decoder": self.flags.decoder} if self.flags.decoder != "exact" else {}
        ours = Settings(self.model, shows_predictions=True, answering=answering, reading=self.reading)
        return ours.with_flags(self.flags)

    @cached_property
    def rule(self) -> Table:
        """Step 3 answers before step 5 has been planned, so this goes by the profile's tables."""
        trained_on = {str(table.get("train-dir", TRAIN)) for table in self._written} | {TRAIN}
        places = [*(("train", name) for name in sorted(trained_on)), ("eval", DEV), ("eval", TEST)]
        data = [
            {f"{role}-dir": folder, f"{role}-datasets": self.settings().datasets_in(folder)}
            | ({} if name == INDOMAIN_TRAIN else self.reading)
            for role, name in places
            if (folder := self.data_dir / name).is_dir()
        ]
        models = [str(table["model"]) for table in self._written if "model" in table]
        return rule_for(data, [self.model, *(model for model in models if not model.startswith("@"))])

    @cached_property
    def _before_indomain(self) -> list[str]:
        """The names of the jobs that an in-domain training builds on. To repeat one of them would repeat it too."""
        tables = {name: table for section in self.profile.sections for name, table in self.tables(section).items()}
        found = [name for table in tables.values() if is_indomain(table) for name in names_in(table)]
        for name in found:  # the list grows on the way
            found += [parent for parent in names_in(tables.get(name, {})) if parent not in found]
        return found

    def _need(self, job: Job) -> Job:
        for needed in with_parents([job]):
            self.steps.setdefault(needed, self._step)
            self.ledger.look_up([needed])
        return job


def _with_wordnet(tables: dict[str, Table]) -> dict[str, Table]:
    """With WordNet in the place of back translation, in the names too. A table that is then there twice is one."""

    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return _BACK_TRANSLATION.sub("wordnet", value) if isinstance(value, str) and value.startswith("@") else value

    found: dict[str, Table] = {}
    for name, table in tables.items():
        kept = {key: renamed(value) for key, value in without_translation(table).items()}
        if found.setdefault(_BACK_TRANSLATION.sub("wordnet", name), kept) != kept:
            raise UserError(f"With --no-backtranslation, `{name}` would share its name with another table. Rename it.")
    return found
