"""Find the work that earlier releases have stored under other keys, so that none of it is repeated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa import edits
from robustqa.errors import UserError
from robustqa.files.readers import find_dataset
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, Table, content_of, is_code
from robustqa.plugins import digest_in
from robustqa.results.evaluations import QUESTIONS, saved_evaluations
from robustqa.results.job_records import LEDGER, VERSION, Attempt, read_first_ledger, read_job_file
from robustqa.results.old_commands import flags_of
from robustqa.results.runs import manifest_if_readable, numbered_runs
from robustqa.storage import digest, read_versioned, write_versioned

RETIRED = "choose-on"  # no script of ours takes this flag any more, but stored jobs have it in their keys
_PATHS = ("--train-dir", "--val-dir", "--eval-dir", "--save-dir", "--out-dir", "--out-file", "--corpus", "--runs")
_NO_RECIPE = ("--model", "--run-name", "--visualize-predictions", "--device", "--val-dir")  # the inputs hold these
Locate = Callable[[str, Job], Path]


def as_stored(forms: list[Job], begun: Mapping[str, Path], save_dir: Path) -> Job:
    """The first of a job's forms that has `begun`, also as a release would have known it. Else today's."""
    job = forms[0]
    if job.script in ("train", "ensemble_weighted"):
        values = [job.table.get(RETIRED, "new-wordings"), "new-wordings"]
        forms = forms + [replace(form, known_by=form.known_by | {RETIRED: value}) for value in values for form in forms]
    if job.flags.get("max-answer-length") == 30:
        # This was the first release's default, and so no part of a key. Its files have no date.
        for form in list(forms):
            first = replace(
                form, known_by={flag: v for flag, v in form.known_by.items() if flag != "max-answer-length"}
            )
            forms += [first] if first.key in begun and not read_job_file(begun[first.key]).created else []
    if job.is_own or job.plugin_files:
        forms = _with_code_in_key(forms, begun, save_dir)
    if stored := next((form for form in forms if form.key in begun), None):
        return stored
    if RETIRED in job.table and not job.home:
        raise UserError(f"`{RETIRED}` is gone. Remove it: no finished job then runs again.")
    return job


def _with_code_in_key(forms: list[Job], begun: Mapping[str, Path], save_dir: Path) -> list[Job]:
    """Add the forms in which a release knew a job by the bytes of the user's files.

    It recorded no code. So when such a job is first found, a note keeps those digests and the user's code as it is
    then. From there on the job keeps its key through any edit, and that code counts as what it ran.
    """
    job = forms[0]
    plugins = {job.known_by[flag]: value for flag, value in job.flags.items() if is_code(value)}
    digests = {written: digest_in(save_dir, found, remember=False) for written, found in plugins.items()}
    digests |= {job.script: content_of(job.program)} if job.is_own else {}

    def known_by(digests: Table, code: Table) -> list[Job]:
        inputs = [digests.get(str(item), item) for item in job.inputs]
        return [replace(form, inputs=inputs, released_code=code) for form in forms]

    folder, name = save_dir / LEDGER / "released", digest(sorted(digests))
    notes = {file: read_versioned(file, VERSION) for file in sorted(folder.glob(f"{name}-*.json"))}
    if (file := folder / f"{name}-{digest(digests)}.json") not in notes:
        notes[file] = {"digests": digests, "code": {}}
        if any(form.key in begun for form in known_by(**notes[file])):
            record = edits.likely_record(job.program, job.plugin_files)
            own = {name: found for name, found in record["edits"].items() if name not in edits.shipped()}
            notes[file]["code"] = {"edits": own, "places": record["places"]}
            with suppress(OSError):  # a folder that cannot be written can still be looked at
                write_versioned(file, VERSION, notes[file])
            for found in plugins.values():
                digest_in(save_dir, found)  # so that a half-done run resumes after a comment too
    return [*known_by(**notes.pop(file)), *forms, *(form for note in notes.values() for form in known_by(**note))]


def despite_a_new_rule(job: Job, make_whole: Callable[[Job], Job], has_finished: Callable[[Job], bool]) -> Job:
    """A training whose teacher is an ensemble, which must answer again now that a table has one rule."""

    def without_rule(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(without_rule, value)]
        if not isinstance(value, Job):
            return value
        table = {flag: without_rule(item) for flag, item in value.table.items()}
        return make_whole(replace(value, table=table, settings=replace(value.settings, rule=None)))

    stored = without_rule(job)
    if stored != job and has_finished(stored):
        return replace(job, known_by=stored.known_by, inputs=stored.inputs, outlasts_parents=True)
    return job


def has_short_corpus(save_dir: Path) -> bool:
    """Whether the profile `full` made its corpus here when it still used the default engine."""
    return {"backtranslation variants", "corpus"} <= read_first_ledger(save_dir).keys()


def outputs_of(job: Job, command: Sequence[object], locate: Locate, save_dir: Path) -> list[Path]:
    """What the job has made in a pipeline of the first release.

    There, an attempt's key is a hash of a command's words and of its inputs. The job is done if that command was its
    own, however it was spelt, and if its inputs of today give the same key.
    """
    words = [str(word) for word in command]
    for label, attempt in read_first_ledger(save_dir).items() if not job.is_own else ():
        for old, outputs in _commands_behind(label, attempt, job, words, save_dir):
            is_same = _recipe(job, old) == _recipe(job, words) and attempt.key == _key(old, job, locate)
            if is_same and all(content_of(save_dir / name) == content for name, content in attempt.outputs.items()):
                return outputs
    return []


def _commands_behind(
    label: str, attempt: Attempt, job: Job, words: list[str], save_dir: Path
) -> Iterator[tuple[list[str], list[Path]]]:
    """The commands that the attempt may stand for, each with its outputs. Runs and evaluations record theirs."""
    outputs = [save_dir / name for name in attempt.outputs]
    if job.script in TRAINING:
        for run in numbered_runs(save_dir, label).values() if attempt.started else outputs:
            if (manifest := manifest_if_readable(run)).get("finished", "") > attempt.started:
                yield manifest["command"], [run]
    elif job.script in AUGMENTING:
        flags = flags_of(words)
        order = ["--method", "--train-dir", "--train-datasets", "--out-dir", "--out-file", "--translation-models"]
        yield [words[0], *(word for flag in order if flag in flags for word in (flag, *flags[flag]))], outputs
    elif outputs and outputs[0].parent == Path(words[words.index("--save-dir") + 1]):
        for folder, header in saved_evaluations(outputs[0].parent).items():
            if outputs[0].name == f"{header['split']}_{job.flags.get('sub-file')}":
                yield header["command"], [folder / QUESTIONS, *outputs]


def _recipe(job: Job, words: Sequence[str]) -> tuple[str, dict[str, list[str]]]:
    """A command's settings, with the defaults that those pipelines left out or wrote out."""
    flags = flags_of(words)
    flags.setdefault("--num-epochs", ["3"])
    flags.setdefault("--method", ["pcl"])
    flags.setdefault("--val-datasets", flags.get("--train-datasets") or flags.get("--eval-datasets", []))
    ignored = [*_NO_RECIPE, *_PATHS, *(["--precision", "--eval-datasets"] if job.script in TRAINING else [])]
    if "runs" in job.flags or (job.script == "evaluate" and job.home):  # the runs decide the windows
        ignored.append("--max-length")
    return words[0], {flag: values for flag, values in flags.items() if flag not in ignored}


def _key(old: Sequence[str], job: Job, locate: Locate) -> str:
    def located(value: Any) -> Any:
        return locate("model", value) if isinstance(value, Job) else value

    flags = {flag: located(value) for flag, value in job.known_by.items()}
    paths = [*_PATHS, "--model"] if isinstance(flags.get("model"), Path) else _PATHS
    without_paths, flag = [], ""
    for word in old:
        flag = word if word.startswith("--") else flag
        if word == flag or flag not in paths:
            without_paths.append(word)

    inputs = [flags[name] for name in ("model", "corpus") if name in flags]
    if job.script == "evaluate" and "--model" in old and isinstance(flags["model"], Path):
        inputs.append(str(flags["model"].resolve()))
    members = [member.flags.get("model") for member in job.flags.get("runs", ()) if isinstance(member, Job)]
    inputs += [located(model) for model in members if model]
    names = flags.get("eval-datasets") or flags.get("val-datasets") or flags.get("train-datasets")  # an expert's too
    for role in ("train", "val", "eval"):
        if f"--{role}-dir" in old and f"{role}-dir" in flags:
            inputs += [find_dataset(flags[f"{role}-dir"], name) for name in names or ()]
    return digest(without_paths, [*map(content_of, inputs)])
