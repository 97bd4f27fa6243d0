"""`sweep.py quick`: an ordinary sweep of short in-domain trainings, with and without each idea, and their verdicts.

It runs any grid that has a [recipe] table. For `plain` and for each idea, it adds these tables to the grid:

    [parents."NAME run"]                   the profile's in-domain training, with the recipe's and the idea's changes
    [cells.NAME]                           that run on dev, in the profile's windows
    [cells."NAME, on oodomain_train"]      the same on the target domains' training questions, unless it may know them
"""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from statistics import fmean

from robustqa.catalogue.rows import grouped
from robustqa.data.layout import TRAIN
from robustqa.errors import UserError
from robustqa.files.text import read_text
from robustqa.jobs.commands import Worker, cpu_workers, visible_gpus
from robustqa.jobs.job import Job, Table, flat, is_code, readable, with_parents
from robustqa.jobs.plan import Parse
from robustqa.jobs.settings import Settings
from robustqa.jobs.sweep import Sweep
from robustqa.jobs.toml_tables import find_grid, load_toml, read_grid, read_profile
from robustqa.results import course_rules
from robustqa.results.evaluation_files import read_header
from robustqa.results.evaluations import saved_evaluations
from robustqa.results.runs import MANIFEST, manifest_if_readable
from robustqa.results.verdicts import F1s, compare, unseen_f1s, verdict
from robustqa.storage import digest
from robustqa.terminal import aligned

log = logging.getLogger(__name__)

PLAIN, ON_TRAIN = "plain", f", on {TRAIN}"
# An idea's flags of these names also hold when its runs answer the target questions.
_ANSWERING = ("max-length", "overlap", "max-question-length", "decoder", "max-answer-length", "abstain", "no-abstain")
_SCORING = ("val-dir", "val-datasets", "val-questions", "eval-dir", "eval-datasets", "sub-file", "threshold-dir")
NAME = ""  # the heading of the first column
_COLUMNS = (NAME, "Questions", "Target F1", "Gain", "In-domain F1", "In-domain gain", "Training", "Cost")


class Quick(Sweep):
    """`flags.idea` holds a table of flags for each idea that was typed."""

    keeps_parents = False  # the trainings are parents, and both sides of a comparison must run the same code

    @staticmethod
    def runs(grid: str | Path) -> bool:
        return "recipe" in _content_of(grid)

    def __init__(self, flags: Namespace, parse: Parse) -> None:
        content, profile = _content_of(path := find_grid(flags.grid)), read_profile(flags.profile or "small")
        tables = profile.sections.get("baseline", {})
        if not (name := next((name for name in tables if "train-dir" in tables[name]), None)):
            raise UserError(f"{profile.path} has no in-domain training under [baseline], so `quick` has no recipe.")
        recipe = {flag: value for flag, value in tables[name].items() if flag not in ("seed", "title", "score")}
        recipe |= _content_of("quick")["recipe"] | _table(content.pop("recipe"), "[recipe]")
        recipe |= {"train-questions": flags.indomain_questions} if flags.indomain_questions else {}
        self.flags, self.recipe, self.windows, self.table_name = flags, recipe, profile.windows, f"baseline.{name}"
        self.own_script_keys: dict[str, Table] = {}  # what the table of an idea that is a script needs besides
        self.typed = _named(flags.idea)
        self.ideas = _table(content.pop("ideas", {}), "[ideas]") | self.typed
        own_cells = _table(content.pop("cells", {}), "[cells]")
        if not self.ideas and not own_cells:
            raise UserError("Name an idea: a flag, as in --idea lr=1e-4, or a copy of train.py, as --idea script=FILE.")

        # The rest of the file is an ordinary grid, whose mistakes must show before anything is added to it.
        content = {"model": profile.model, "seeds": [1, 2, 3], "parents": {}, "cells": {}} | content
        read_grid(path, content=content | {"baseline": PLAIN, "defaults": {}, "cells": {PLAIN: {"script": "train"}}})
        self.seeds = list(dict.fromkeys(flags.seeds or content["seeds"]))
        for name, idea in [(PLAIN, Table()), *self.ideas.items()]:
            self._add_side(content, name, _table(idea, f"The idea `{name}`"))
        if self.ideas or PLAIN in [_table(cell, f"`{name}`").get("against") for name, cell in own_cells.items()]:
            content = {"baseline": PLAIN} | content | {"cells": content["cells"] | own_cells}
        else:  # nothing is compared with the plain runs' own answers
            content["cells"] = own_cells

        grid = read_grid(path, content=content)
        self.against = {name: at for name, job in grid.tables.items() if (at := job.table.pop("against", None))}
        for name, other in self.against.items():
            if other not in grid.cells:
                raise UserError(f"`{name}` is to be compared with `{other}`, which is neither an idea nor a cell.")
        for name in self.ideas:
            grid.tables[f"{name} run"] = replace(grid.tables[f"{name} run"], place=f"The idea `{name}`")
        # Each set of ideas gets a name of its own, so that the results page keeps the earlier ones' tables.
        flags = Namespace(**vars(flags) | {"indomain_questions": None})  # the recipe has it, and an idea may change it
        super().__init__(flags, parse, replace(grid, name=f"{grid.name}-{digest(self.typed, recipe, self.seeds)[:6]}"))
        plain = f"`{PLAIN}` is a short [{self.table_name}] of {profile.path.name}"
        if same := [name for name in self.ideas if self._jobs(name) == self._jobs(PLAIN)]:
            raise UserError(f"The idea `{same[0]}` changes nothing: {plain}, which does that already.")
        if run := self.named.get((f"{PLAIN} run", self.seeds[0])):
            code = "".join(f", with {flag}={value}" for flag, value in recipe.items() if is_code(value))
            datasets = ", ".join(flat([run.flags["train-datasets"]]))
            log.info(f"{plain}{code}. It trains on {recipe['train-questions']:,} questions of {datasets}.")
        # The ideas train first, so that a mistake in one shows at once. The short jobs come last, and fill idle cores.
        self.jobs = with_parents(sorted(self.jobs, key=lambda job: (not job.makes_model, job.name == f"{PLAIN} run")))

    def _add_side(self, content: Table, name: str, idea: Table) -> None:
        if fixed := [flag for flag in _SCORING if flag in idea]:
            raise UserError(f"The idea `{name}` sets `{fixed[0]}`, but both sides must be scored alike. Leave it out.")
        flags, table = self.flags, {flag: value for flag, value in (self.recipe | idea).items() if value is not False}
        table.setdefault("model", flags.model or content["model"])
        against, seeds = table.pop("against", PLAIN), self.seeds
        if "seed" in table:  # this idea only draws other random numbers, so none of its seeds may be a plain run's
            if not str(first := table.pop("seed")).isdecimal():
                raise UserError(f"The idea `{name}` needs a whole number for its seed.")
            seeds = list(islice((seed for seed in count(int(first)) if seed not in self.seeds), len(seeds)))
        if str(table.get("script")).endswith(".py"):  # a grid tells a user's script only what its table says
            settings = Settings(indomain_datasets=flags.indomain_datasets or content.get("indomain-datasets", ()))
            keys = self.own_script_keys[name] = {"do-train": True, "model": table["model"]}
            for role in ("train", "val"):
                keys[f"{role}-datasets"] = settings.datasets_in(flags.data_dir / str(table.get(f"{role}-dir")))
            table = keys | {"precision": flags.precision, "max-steps": flags.max_steps or False} | table
        content["parents"][f"{name} run"] = table | {"seeds": seeds}

        cell = {"script": "evaluate", "model": f"@{name} run", **self.windows}
        cell |= {flag: value for flag, value in idea.items() if flag in _ANSWERING and value is not False}
        content["cells"][name] = cell | {"against": against}
        if not _may_know(flags.datasets or content.get("datasets", Settings.datasets), table, idea):
            content["cells"][name + ON_TRAIN] = cell | {"eval-dir": TRAIN}

    def workers(self) -> list[Worker]:
        """Short trainings side by side use a CPU's cores better than one training can."""
        has_gpu = self.flags.cluster or self.flags.gpus or visible_gpus()
        return super().workers() if has_gpu else cpu_workers(min(len(self.seeds), 3))

    def log_results(self) -> None:
        rows = [self._row(name) for name in self.grid.cells if not name.endswith(ON_TRAIN)]
        used = [column for column in _COLUMNS if any(column in row for row in rows)]
        head, *lines = aligned([used, *([row.get(column, "") for column in used] for row in rows)])
        lines = [f"{line}  {row['Verdict']}".rstrip() for line, row in zip(lines, rows, strict=True)]
        ruled = grouped([row for row in rows if row.get("Rules")], lambda row: row["Rules"])
        notes = [
            f"A course may not allow {rules}, as in {', '.join(f'`{row[NAME]}`' for row in theirs)}.\n"
            for rules, theirs in ruled.items()
        ]
        luck = f"{len(self.seeds)} seeds and the passages" if len(self.seeds) > 1 else "the passages, but not the seed"
        heading = f"{self.grid.title}\nEach gain's 95% interval covers {luck}. The verdict is on the target domains."
        log.info("\n".join(["", heading, f"{head}  Verdict", *lines, "", *notes]))

    def _row(self, name: str) -> dict[str, str]:
        other = self.against.get(name, name)
        if not (self._evaluations(name) and self._evaluations(other)):
            return {NAME: name, "Verdict": "not finished"}
        targets, in_domain = self._target_f1s(name), compare(self._in_domain_f1s(name), self._in_domain_f1s(other))
        if not (found := compare(targets, self._target_f1s(other))):
            return {NAME: name, "Verdict": "no labelled question is left that both sides have not seen"}
        row, words = {NAME: name, "Questions": f"{found.questions:,}", "Target F1": f"{found.f1:.1f}"}, []
        row |= {"In-domain F1": f"{in_domain.f1:.1f}"} if in_domain else {}
        minutes, base_minutes = self._minutes(name), self._minutes(other)
        row |= {"Training": f"{minutes:.1f} min"} if minutes else {}
        if other != name:
            row |= {"Gain": str(found)} | ({"In-domain gain": str(in_domain)} if in_domain else {})
            row |= {"Cost": f"x{minutes / base_minutes:.1f}"} if minutes and base_minutes else {}
            words.append(verdict(found.gain) + ("" if other == PLAIN else f", against {other}"))
        header = read_header(self._evaluations(name)[0])
        if course_rules.is_course_data(item.key for item in targets[0]):
            touched = course_rules.of_system(header["system"], header["split"])
            row["Rules"] = " or ".join(course_rules.RULES[rule] for rule in touched)
        if changed := {file for job in self._jobs(name) for file in self.ledger.predates(job)}:
            words.append(f"made before the edit of {', '.join(sorted(changed))}")
        return row | {"Verdict": "; ".join(words)}

    def _target_f1s(self, name: str) -> list[F1s]:
        parts = filter(None, [self._evaluations(name), self._evaluations(name + ON_TRAIN)])
        return [unseen_f1s(folders) for folders in zip(*parts, strict=True)]

    def _in_domain_f1s(self, name: str) -> list[F1s]:
        """They cost nothing more, since each training has scored its kept weights on the in-domain sample."""
        saved = map(saved_evaluations, self._runs(name) if name in (PLAIN, *self.ideas) else [])
        return [unseen_f1s([at for at in found if found[at]["notes"].get("in_training")][:1]) for found in saved]

    def _minutes(self, name: str) -> float:
        results = [manifest_if_readable(run).get("results") or {} for run in self._runs(name)]
        return fmean([found.get("seconds", 0) for found in results] or [0]) / 60

    def _evaluations(self, name: str) -> list[Path]:
        """One for each seed, or none unless all are finished."""
        folders = [self.ledger.evaluation(cell) for cell in self.cells if cell.name == name]
        return [folder for folder in folders if folder] if all(folders) else []

    def _runs(self, name: str) -> list[Path]:
        jobs = [job.flags["model"] if name in (PLAIN, *self.ideas) else job.home for job in self._jobs(name)]
        return [self.ledger.path(job) for job in jobs if job]

    def _jobs(self, name: str) -> list[Job]:
        return [cell for cell in self.cells if cell.name == name]


def _content_of(grid: str | Path) -> Table:
    return load_toml(path := find_grid(Path(grid)), read_text(path))


def _table(value: object, name: str) -> Table:
    if not isinstance(value, dict):
        raise UserError(f"{name} must be a table of its own, with a line for each key.")
    return value


def _named(ideas: Sequence[Table]) -> dict[str, Table]:
    """Each idea under the words that were typed. Its files are left out, unless only they tell two ideas apart."""
    typed = {" ".join(f"{flag}={value}".removesuffix("=True") for flag, value in idea.items()): idea for idea in ideas}
    short = {readable(words, idea): idea for words, idea in typed.items()}
    return short if len(short) == len(typed) else typed


def _may_know(targets: Sequence[str], table: Table, idea: Table) -> bool:
    """Whether this training may see the target domains' training questions, if only as text or in other words."""
    for flag in ("model", "teacher", "xtune-teacher"):
        source = Path(str(table.get(flag, ""))).expanduser()
        if str(source).startswith("@") or (source / MANIFEST).exists() or (idea.get(flag) and source.exists()):
            return True  # a model does not record the text that TAPT has read
    if names := table.get("train-datasets"):
        return any(target in str(names) for target in targets)
    return not Path(str(table.get("train-dir"))).name.startswith("indomain")
