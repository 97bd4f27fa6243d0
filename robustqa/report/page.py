"""The results page, which needs no other file, and beside it every table and figure on its own."""

import base64
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

import robustqa
from robustqa import outputs
from robustqa.catalogue import scores
from robustqa.catalogue.entries import Entry, source_name
from robustqa.catalogue.folder import JOB_KEY, Catalogue
from robustqa.catalogue.formats import Number, Table, latex, markdown, spreadsheet
from robustqa.catalogue.grouping import best_of, check_name, comparisons, rows_named, slug
from robustqa.catalogue.lineage import Lineage
from robustqa.catalogue.paths import Paths, is_on_hub, unique, without_folders
from robustqa.catalogue.rows import Comparison, grouped, ranked
from robustqa.errors import UserError
from robustqa.jobs.commands import quoted
from robustqa.report import diagnoses, figures, mistakes, summary
from robustqa.report.figures import Picture
from robustqa.results.old_commands import last_part, value_of
from robustqa.results.runs import Training
from robustqa.storage import digest

log = logging.getLogger(__name__)

PAGE, WRITER = "index.html", "report.py"


@dataclass(frozen=True)
class Origin:
    """What a run or another system descends from, and the commands that make it again."""

    place: str
    kind: str
    origin: str  # its ancestors, oldest first, or its members
    commands: list[str]
    remarks: list[str]


Block = Table | Picture | mistakes.Study | Origin | str  # a study stands for the table of every answer


class ResultsPage:
    """The page about a save folder. `baseline` and `system` name the row to measure from and the row to study.

    Each `add_` method adds sections, unless it has nothing to show. What a pipeline or a sweep has `replaced` is left
    out, unless that is true.
    """

    def __init__(
        self,
        save_dir: str | Path,
        out_dir: str | Path,
        baseline: str | None = None,
        system: str | None = None,
        replaced: bool = False,
    ) -> None:
        self.out_dir, self.system, self.replaced = Path(out_dir), system, replaced
        self.catalogue = catalogue = Catalogue(save_dir)
        if not (catalogue.entries or catalogue.results or catalogue.problems or catalogue.sweeps):
            raise UserError(f"{save_dir} holds no run and no evaluation. Train or evaluate first, or check --save-dir.")
        outputs.check([self.out_dir / PAGE], WRITER)
        self.found = comparisons(catalogue, baseline, replaced)
        self.scored = [comparison for comparison in self.found if comparison.questions.labelled]
        self.first_lines: list[tuple[str, str]] = []
        self.sections: list[tuple[str, list[Block]]] = []
        if system is not None:
            check_name(self.scored, system, "--system")

    def add(self, title: str, blocks: Iterable[Block | None]) -> None:
        if shown := [block for block in blocks if block and not (isinstance(block, Table) and not block.rows)]:
            self.sections.append((title, shown))

    def add_summary(self) -> None:
        self.first_lines = list(summary.first_lines(self.catalogue, self.found))
        if (count := sum(entry.replaced for entry in self.catalogue.entries)) and not self.replaced:
            self.first_lines.append(("", f"{count} replaced run(s) or system(s) are left out. --replaced shows them."))

    def add_problems(self, title: str) -> None:
        problems = summary.problem_table(self.catalogue)
        for row in problems.rows:
            log.warning("{Folder}: {State}. {Why}".format_map(row))
        self.add(title, [problems])

    def add_scores(self) -> None:
        if not self.scored:
            log.warning("Nothing has been evaluated on labelled questions, so the results page has no scores.")
        for each in self.scored:
            log.info(f"{each.title}: {len(each.rows)} system(s), against {each.baseline.label}")
            overall, by_dataset = self._tagged(scores.score_table(each), each), scores.dataset_table(each)
            pictures = [figures.gains(each), *figures.against_settings(each)]
            self.add(each.title, [overall, *pictures, scores.abstention_table(each), by_dataset])

    def add_analysis(self, num_errors: int = 10, seed: int = 42) -> None:
        """A closer look at one system: the one that was asked for, or else the first table's best but the baseline."""
        named = [(each, rows) for each in self.scored if self.system and (rows := rows_named(each.rows, self.system))]
        others = [
            (each, ranked([row for row in each.rows if row is not each.baseline] or each.rows))
            for each in self.scored[:1]
        ]
        for comparison, (subject, *_) in (named or others)[:1]:
            name = f"{subject.label}, on {subject.first.split}"
            if comparison.questions.tagged:
                return self.add(f"Entities: {name}", [mistakes.entity_table(comparison)])
            study = mistakes.Study(comparison, subject)
            drawn = study.sample(num_errors, seed)
            written, unread = diagnoses.update_diagnoses(self.out_dir / diagnoses.FILE, drawn)
            how = f"To fill in the last column, write in {diagnoses.FILE} beside this page and run report.py again."
            sample: list[Block] = [study.sample_table(drawn, written), *unread, how] if drawn else []
            pictures = [figures.by_dataset(comparison), figures.lengths(study), figures.confidence(study)]
            self.add(f"A closer look: {name}", pictures)
            self.add(f"Errors: {name}", [figures.kinds(study), study.kinds_table(), *sample, study.change_table()])
            self.add("Every answer", [study])

    def add_rules(self, title: str) -> None:
        self.add(title, [summary.rules_table(self.found)])

    def add_submissions(self, title: str) -> None:
        unscored = (each for each in self.found if each not in self.scored)
        tables = [self._tagged(replace(summary.unscored_table(each, self.found), tags={}), each) for each in unscored]
        self.add(title, [*tables, summary.upload_table(self.catalogue, self.found)])

    def add_curves(self, title: str) -> None:
        """Runs share a figure if they are of one sweep or of none, learn one task, and were validated in one way."""
        rows: dict[Training | None, tuple[str, str]] = {}
        for each in self.found:
            sweep = each.slug if each.is_sweep else ""
            parents = [r.run for row in each.rows if row.in_domain for r in row.in_domain.results if r.run]
            own = {result.run: (sweep, row.label) for row in reversed(each.rows) for result in row.results}
            rows = {run: (sweep, JOB_KEY.sub("", run.name)) for run in parents} | own | rows
        shown = (entry.run for entry in self.catalogue.entries if self.replaced or not entry.replaced)
        places = {run: rows.get(run, ("", self.catalogue.place(run.folder))) for run in shown if run and run.losses}
        pictures: dict[str, Picture] = {}
        for (sweep, *_), runs in grouped(places, lambda run: (places[run][0], _validation(run))).items():
            stage, folder = runs[0].stage, last_part(value_of(runs[0].commands[-1], "--val-dir"))
            name = unique(f"{sweep or slug(stage)}-curves", pictures)
            heading = (
                f"{stage.upper()} training" + f" in {sweep}" * bool(sweep) + f", validated on {folder}" * bool(folder)
            )
            pictures[name] = figures.learning_curves(name, heading, grouped(runs, lambda run: places[run][1]))
        self.add(title, pictures.values())

    def add_lineage(self, title: str) -> None:
        how = (
            "Open a run for the commands that made it. A path outside the save folder is cut to its last name, so to "
            "run them in an empty folder, put those files there. A run's manifest.json has the whole paths."
        )
        self.add(title, [how, *lineages(self.catalogue, self.replaced)])

    def write(self) -> None:
        """Write every file, and delete those of the last page that this one lacks."""
        environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
        environment.trim_blocks = environment.lstrip_blocks = True
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        for kind in (Table, Picture, mistakes.Study, Origin, Number):
            environment.tests[kind.__name__] = lambda value, kind=kind: isinstance(value, kind)
        page = environment.get_template("page.html").render(page=self, version=robustqa.__version__)
        files = {self.out_dir / name: content for name, content in self._exports()}
        outputs.write(files | {self.out_dir / PAGE: page.encode("utf-8", "replace")}, WRITER)
        for path in [*self.out_dir.glob("tables/*"), *self.out_dir.glob("figures/*")]:
            if path not in files and outputs.is_ours(path, WRITER):
                path.unlink()
        # Earlier releases listed their files here. From now on the hashes tell which are ours and unchanged.
        (self.out_dir / ".files.json").unlink(missing_ok=True)
        count = Counter(path.suffix for path in files)
        log.info(f"Wrote {self.out_dir / PAGE}, with {count['.tex']} table(s) and {count['.png']} figure(s) beside it.")

    def _exports(self) -> Iterator[tuple[str, bytes]]:
        for block in (block for _, blocks in self.sections for block in blocks):
            if isinstance(block, Table):
                for suffix, write in (("md", markdown), ("tex", latex), ("csv", spreadsheet)):
                    yield f"tables/{block.name}.{suffix}", write(block).encode()
            elif isinstance(block, Picture):
                yield f"figures/{block.name}.png", block.png
                yield f"figures/{block.name}.pdf", block.pdf

    def _tagged(self, table: Table, comparison: Comparison) -> Table:
        """With a word on the best row, and on the one that made the file to hand in, and with each row's folders."""
        file, rows, tags = self.catalogue.handed_in, comparison.rows, dict(table.tags)
        if comparison in self.scored and (best := best_of(self.catalogue, [comparison], comparison.first.setting)):
            tags |= {"best": rows.index(best[1])} if len(rows) > 1 else {}
        for at, row in enumerate(rows):
            if file and file.maker and any(map(file.maker.same_system, row.results)):
                tags["upload" if self.catalogue.for_course else "checked"] = at
        folders = [", ".join(dict.fromkeys(self.catalogue.place(r.holder) for r in row.results)) for row in rows]
        shown = ["" if names == row.label else names for names, row in zip(folders, rows, strict=True)]
        return replace(table, tags=tags, folders=shown)


def _validation(run: Training) -> str:
    """A hash of what a run was validated on, and how."""
    data: Any = run.recipe.get("data")
    return digest(data.get("val", data) if isinstance(data, dict) else data, run.recipe.get("decoding"), run.stage)


def lineages(catalogue: Catalogue, replaced: bool = False) -> list[Origin]:
    """Oldest first."""
    paths = Paths(catalogue)
    entries = [e for e in catalogue.entries if (e.run or e.results) and (replaced or not e.replaced)]
    return [_origin(catalogue, entry, paths) for entry in sorted(entries, key=lambda entry: entry.created)]


def _origin(catalogue: Catalogue, entry: Entry, paths: Paths) -> Origin:
    lineage = Lineage(catalogue)
    lineage.add_run(entry)
    for result in entry.results:
        lineage.add_result(result)
    remarks = [f"{name} is needed too. This save folder has no record of how it was made." for name in lineage.lost]
    trained: Counter[object] = Counter()
    for run in (each.run for each in lineage.runs if each.run and each.kind != "soup"):
        trained[run.folder.parent, run.name] += 1
        if (name := f"{run.name}-{trained[run.folder.parent, run.name]:02d}") != run.folder.name:
            remarks.append(f"In an empty folder, {run.folder.name} is called {name}. Rename it, or edit what follows.")
    for step in lineage.steps:
        if step.code and step.code.is_dir():
            script = without_folders(step.command[0])
            remarks.append(f"{script} ran your own code, which is kept in {catalogue.place(step.code)}.")
    if entry.run:
        remarks.append(", ".join(f"{name} {version}" for name, version in entry.run.versions.items()))
    if entry.kind in summary.KINDS or not entry.sources:
        origin = " + ".join(map(source_name, entry.sources))
    else:
        first, runs = catalogue.ancestors(entry.sources[0], entry)
        start = first["name"] if is_on_hub(first) else source_name(first)
        origin = " → ".join([start, *(catalogue.place(run.folder) for run in runs)])
    kind = summary.KINDS.get(entry.kind, entry.kind) + ("" if entry.has_final_scores else ", unfinished")
    commands = [quoted(["python", *paths.command(step.command)]) for step in lineage.steps]
    return Origin(catalogue.name(entry), kind, origin, commands, remarks)
