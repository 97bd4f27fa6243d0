"""After an edit, a step or a sweep runs its own jobs again, keeps the rest, and shows which code made each score."""

import logging
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import sweeping
from checkouts import ROOT, Checkout
from runs import differing, manifest, weights

from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.grouping import comparisons
from robustqa.edits import RECORD_VARIABLE, running
from robustqa.jobs.job import cached
from robustqa.results.evaluation_files import parse_header
from robustqa.results.job_records import read_job_file, read_pipeline, read_sweep_file, write_job_file
from robustqa.storage import digest, file_digest

LOSS = """
import robustqa as rq
{weight}
def loss(model, batch):
    return WEIGHT * rq.span_cross_entropy(rq.span_logits(model, batch), batch)
"""
PROFILE = """
model = "unused"
[baseline.baseline]
script = "train"
train-dir = "indomain_train"
val-dir = "indomain_val"
weight-decay = 0.0
[finetune.mine]
script = "train"
model = "@baseline"
loss = "idea.py:loss"
lr = 0.02
"""
NO_ANSWERS = """
usual_decode = decode
def decode(*given, **more):
    spans = usual_decode(*given, **more)
    return replace(spans, chars=0 * spans.chars)
"""
NO_SLOPE = """
usual_logits = span_logits
def span_logits(*given, **more):
    logits = usual_logits(*given, **more)
    logits.requires_grad and logits.register_hook(lambda slope: 0 * slope)
    return logits
"""


def write_idea(weight, comment=""):
    Path("idea.py").write_text(LOSS.format(weight=f"WEIGHT = {weight}") + comment)


def rows(name):
    """The recorded rows of a job, the current one last."""
    return [row for row in read_pipeline(Path("save")).table.cells if row.name == name]


def f1(row):
    return parse_header(row.evaluation).shown.overall.f1


def trained(launched):
    """The names of the runs that the commands since the last look have trained."""
    found = [words[words.index("--run-name") + 1].partition("-")[0] for words in launched if "--run-name" in words]
    launched.clear()
    return found


@pytest.fixture
def checkout(script, tmp_path, monkeypatch):
    """A copy of the checkout. The jobs that its steps launch run in this process too, and gather in `launched`."""
    copy, popen, log = Checkout(tmp_path / "checkout", script), subprocess.Popen, logging.getLogger("robustqa")
    copy.launched = []

    def in_process(words, **options):
        if not str(words[1:2]).startswith(f"['{copy.folder}"):
            return popen(words, **options)
        copy.launched.append(words[1:])
        handlers, log.handlers = log.handlers, []
        with mock.patch.dict(os.environ, {RECORD_VARIABLE: options["env"][RECORD_VARIABLE]}):
            copy.run(*words[1:])
        log.handlers, log.propagate = handlers, False
        return SimpleNamespace(wait=lambda: 0)

    monkeypatch.setattr(subprocess, "Popen", in_process)
    monkeypatch.chdir(copy.folder)
    return copy


def test_each_edit_reaches_the_score_and_undoing_it_costs_nothing(checkout, course, tiny_qa):
    def step_5():
        """The jobs that ran. Each of the fine-tune's rows prints the score of the code that it names."""
        checkout.launched.clear()
        printed = checkout.run("steps/05_finetune.py", "--save-dir", "save").stdout
        shown = re.findall(r"^fine-tune mine.*?\s(\d+\.\d\d)\b", printed, re.MULTILINE)
        assert shown == [f"{f1(row):.2f}" for row in rows("mine")]
        assert all(row.edits == manifest(row.folder)["edits"] for row in rows("mine"))
        return [next(word for word in words if word.startswith("--do-")) for words in checkout.launched]

    def came_from_the_new_decoder(run):
        """To score the old run by hand under it must not change that run's row either."""
        checkout.run("train.py", "--do-eval", "--save-dir", first.folder, "--eval-dir", course / "oodomain_val", *names)
        return step_5() == [] and f1(rows("mine")[-1]) == 0 < f1(rows("mine")[0])

    Path("mine.toml").write_text(PROFILE)
    Path("idea.py").write_text(LOSS.format(weight="from helper import WEIGHT"))
    Path("helper.py").write_text("WEIGHT = 1\n")
    names = ["--eval-datasets", "towns,goods"]
    flags = ["--profile", "mine.toml", "--model", tiny_qa, "--data-dir", course, "--datasets", "towns,goods"]
    checkout.run("steps/03_baseline.py", "--save-dir", "save", *flags, "--max-steps", 2)
    assert step_5() == ["--do-train", "--do-eval"]
    (first,), start = rows("mine"), weights(Path("save/baseline-01"))

    edits = [
        ("train.py", "learner.update(lr)", "learner.update(0.0)", lambda run: not differing(weights(run), start)),
        ("robustqa/results/decode.py", "", NO_ANSWERS, came_from_the_new_decoder),
        ("args.py", "rq.TrainSettings.weight_decay", "0.5", lambda run: manifest(run)["settings"]["weight_decay"]),
        ("robustqa/models/forward.py", "", NO_SLOPE, lambda run: not differing(weights(run), start)),
        ("helper.py", "1", "0", lambda run: manifest(run)["results"]["losses"] == [0, 0]),
    ]
    for number, (file, old, new, has_reached) in enumerate(edits, 2):
        with checkout.edited(file, old, new):
            assert step_5() == ["--do-train", "--do-eval"]
            before, *_, after = rows("mine")
            assert (before.folder, before.earlier, before.predates) == (first.folder, True, [file])
            assert after.folder.name == f"mine-0{number}" and has_reached(after.folder) and not after.predates
            (baseline,) = rows("baseline")
            assert baseline.folder.name == "baseline-01" and baseline.predates == [file] * (file != "helper.py")
        assert step_5() == [] and rows("mine")[-1] == first and not rows("baseline")[0].predates

    with checkout.edited("train.py", "", "# A comment."), checkout.edited("idea.py", "", '"""Words."""'):
        assert step_5() == [] and rows("mine")[-1] == first
    with checkout.edited("helper.py", "1", "0"):
        assert step_5() == [] and rows("mine")[-1].folder.name == "mine-06"


def test_a_value_that_an_edit_makes_the_default_keeps_its_own_run(checkout, course, tiny_qa):
    tables = '[finetune]\nscript = "train"\n[finetune.usual]\n[finetune.more]\nweight-decay = 0.5\n'
    Path("mine.toml").write_text(f'model = "unused"\n{tables}')
    flags = ["--profile", "mine.toml", "--model", tiny_qa, "--data-dir", course, "--datasets", "towns,goods"]
    checkout.run("steps/05_finetune.py", "--save-dir", "save", *flags, "--max-steps", 1)
    checkout.launched.clear()
    with checkout.edited("args.py", "rq.TrainSettings.weight_decay", "0.5"):
        checkout.run("steps/05_finetune.py", "--save-dir", "save", "--keep")
    assert not checkout.launched
    assert [rows(name)[-1].folder.name for name in ("usual", "more")] == ["usual-01", "more-01"]


def test_what_the_planner_has_cached_follows_an_edit(monkeypatch):
    assert cached("rules", "a key", lambda: {"limit": 30}) == cached("rules", "a key", dict) == {"limit": 30}
    monkeypatch.setattr(running(), "edited", {"robustqa/results/comparisons.py": "edited"})
    assert cached("rules", "a key", lambda: {"limit": 50}) == {"limit": 50}


@pytest.fixture
def project(pipeline, tiny_qa, tmp_path, monkeypatch):
    """A pipeline whose every training has the loss of idea.py. The in-domain one builds on another."""
    monkeypatch.chdir(tmp_path)
    start = '[baseline]\nloss = "idea.py:loss"\n[baseline.start]\nscript = "train"\nscore = false\n'
    text = PROFILE.replace("[baseline.baseline]\n", f'{start}[baseline.baseline]\nmodel = "@start"\n')
    Path("mine.toml").write_text(f'{text}[submit.final]\nscript = "ensemble"')
    write_idea(1)

    def run(only, *flags, **options):
        """The names of the runs that were trained."""
        before = set(Path("save").glob("*-0?"))
        run.output = pipeline("--profile", "mine.toml", "--model", tiny_qa, *flags, only=only, **options)[1]
        return sorted(path.name for path in set(Path("save").glob("*-0?")) - before)

    assert run("35") == ["baseline-01", "mine-01", "start-01"]
    return run


def test_a_long_training_is_repeated_only_when_asked(project):
    write_idea(2)
    assert project("5", "--keep") == [] and rows("mine")[-1].predates == ["idea.py"]
    assert project("") == ["mine-02"]
    assert rows("baseline")[-1].predates == ["idea.py"] and "--rerun" in project.output
    assert project("5", "--rerun", "bsaeline", ok=False) == []
    assert project("5", "--rerun", "baseline") == ["baseline-02", "mine-03"]
    assert [(row.folder.name, row.predates) for row in rows("baseline")][-1] == ("baseline-02", [])
    assert project("5", "--rerun", "baseline") == []

    # After the next edit, what is kept is what was last used, and not what an abandoned edit has made.
    write_idea(1)
    assert project("5") == []
    write_idea(3)
    assert project("5") == ["mine-04"] and Path(manifest(Path("save/mine-04"))["parent"]["run"]).name == "baseline-01"
    assert "start-02" in project("3")

    for run in Path("save").glob("start-0?"):
        shutil.rmtree(run)
    assert project("3", "--all-steps", ok=False) == [] and "--rerun baseline" in project.output


def test_a_long_training_stays_whatever_happens_to_the_combinations_before_it(
    pipeline, script, tiny_qa, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def edit_meanwhile(command):
        result = script(*command)
        write_idea(2)
        return result

    def run(only, *flags, **options):
        before = set(Path("save").glob("*-0?"))
        pipeline("--profile", "mine.toml", "--model", tiny_qa, *flags, only=only, **options)
        return sorted(path.name for path in set(Path("save").glob("*-0?")) - before)

    Path("mine.toml").write_text("""
        model = "unused"
        baseline.start = {script = "train", loss = "idea.py:loss"}
        baseline.next = {script = "train", model = "@start", score = false}
        tapt.long = {script = "train", model = "@start", train-dir = "indomain_train", val-dir = "indomain_val"}
        submit.final = {script = "evaluate", model = "@long"}
    """)
    write_idea(1)
    first = run("3", "--lr", 0.1, 0.2, instead=edit_meanwhile)  # it plans again once `start` has its scores
    assert [name for name in first if "start" in name] == ["start-lr0.1-01", "start-lr0.2-01"]
    assert run("4") == ["long-01"]
    write_idea(-1)
    assert all(name.startswith("next") for name in run("34", "--all-steps"))  # as under robustqa run


def test_every_edits_run_keeps_its_row_and_its_name(pipeline, tiny_qa, tmp_path, monkeypatch):
    def step_5(weight, **options):
        """The labels of the table's rows, and of its baseline."""
        write_idea(weight)
        pipeline("--profile", "mine.toml", "--model", tiny_qa, only="5", **options)
        catalogue = Catalogue("save")
        assert not any(entry.replaced for entry in catalogue.entries)
        (table,) = comparisons(catalogue)
        return [row.label.removeprefix("fine-tune ") for row in table.rows], table.baseline.first.holder.name

    def fail(command):
        raise SystemExit(1)

    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text('model = "unused"\n[finetune.ft]\nscript = "train"\nloss = "idea.py:loss"')
    step_5(1), step_5(-1), step_5(0)
    assert step_5(2) == (["ft (ft-01)", "ft (ft-02)", "ft (ft-03)", "ft"], "ft-01")
    assert step_5(1) == (["ft (ft-02)", "ft (ft-03)", "ft (ft-04)", "ft"], "ft-01")
    assert step_5(3, instead=fail, ok=False) == ([f"ft (ft-0{number})" for number in (1, 2, 3, 4)], "ft-01")


def test_an_edit_during_a_job_is_not_credited_to_it(project, script):
    def edit_meanwhile(command):
        result = script(*command)
        write_idea(3)
        return result

    write_idea(2)
    assert project("5", instead=edit_meanwhile) == ["mine-02"]
    assert project("5") == ["mine-03"]
    write_idea(2)
    assert project("5") == [] and rows("mine")[-1].folder.name == "mine-02"


def test_a_sweep_repeats_its_cells_and_keeps_its_parents(script, course, tiny_qa, tmp_path, monkeypatch):
    def sweep(*flags):
        given = ["--data-dir", course, "--datasets", "towns,goods", "--model", tiny_qa, "--max-steps", 1]
        script("sweep.py", "grid.toml", *given, "--save-dir", "save", *flags)
        cells = read_sweep_file(Path("save/sweeps/grid")).cells
        return trained(launched), [(row.label, row.earlier, row.predates) for row in cells]

    monkeypatch.chdir(tmp_path)
    Path("grid.toml").write_text("""
        parents.base = {script = "train", loss = "idea.py:loss"}
        cells.given = {script = "evaluate", model = "@base"}
        cells.mine = {script = "train", model = "@base", loss = "idea.py:loss", lr = 0.01}
        cells.soup = {script = "ensemble_weighted", runs = ["@mine"], soup = true, with-parent = true}
    """)
    launched, edited = sweeping.in_process(script, monkeypatch), ["idea.py"]
    write_idea(1)
    assert sweep()[0] == ["base", "mine"]
    write_idea(1, "# a comment")
    assert sweep()[0] == []
    write_idea(-1)
    assert sweep("--keep") == ([], [(label, False, edited) for label in ("given", "mine", "soup")])
    both = [(label, earlier, edited * earlier) for label in ("mine", "soup") for earlier in (True, False)]
    assert sweep() == (["mine"], [("given", False, edited), *both]) and len(list(Path("save").glob("soup-*"))) == 2
    assert sweep("--rerun", "base")[0] == ["base", "mine"]
    write_idea(1)
    assert sweep()[0] == [] and len(list(Path("save").glob("soup-*"))) == 3


def test_an_own_scripts_result_is_the_run_that_it_has_just_finished(script, course, tiny_qa, tmp_path, monkeypatch):
    def sweep(text, **options):
        Path("mine.py").write_text(text)
        given = ["--data-dir", course, "--datasets", "towns,goods", "--model", tiny_qa, "--save-dir", "save"]
        script("sweep.py", "grid.toml", *given, **options)

    monkeypatch.chdir(tmp_path)
    Path("grid.toml").write_text(f"""
        [cells.mine]
        script = "mine.py"
        do-train = true
        model = '{tiny_qa}'
        max-steps = 1
        train-dir = "oodomain_train"
        val-dir = "oodomain_val"
        train-datasets = "towns"
    """)
    sweeping.in_process(lambda *command: script(*command, ok=False) and sys.exit(1), monkeypatch)
    source = (ROOT / "train.py").read_text("utf-8")
    with mock.patch("robustqa.results.runs.Run.finish", side_effect=SystemExit(1)):  # both stop with a checkpoint
        sweep(source, ok=False)
        sweep(source.replace("learner.update(lr)", "learner.update(0.0)"), ok=False)
    sweeping.in_process(script, monkeypatch)
    sweep(source)
    (cell,) = read_sweep_file(Path("save/sweeps/grid")).cells
    assert cell.folder.name.endswith("-01") and len(list(cell.folder.parent.glob("*-0?"))) == 2


def test_a_plug_ins_run_of_the_release_follows_its_code_like_any_other(script, course, tiny_qa, tmp_path, monkeypatch):
    def sweep(*flags):
        given = ["--data-dir", course, "--datasets", "towns,goods", "--model", tiny_qa, "--max-steps", 1]
        script("sweep.py", "grid.toml", *given, "--save-dir", "save", *flags)
        return trained(launched)

    def write_idea(weight, comment=""):
        Path("idea.py").write_text(LOSS.format(weight=f"import helper\nWEIGHT = {weight} * helper.FACTOR") + comment)

    def as_released(forms, begun, save_dir):
        """The release knew a job by its plug-in's bytes."""
        known = {"idea.py:loss": digest(file_digest(Path("idea.py")), "loss")}
        return replace(forms[0], inputs=[known.get(item, item) for item in forms[0].inputs])

    monkeypatch.chdir(tmp_path)
    Path("grid.toml").write_text('cells.mine = {script = "train", loss = "idea.py:loss"}')
    Path("helper.py").write_text("FACTOR = 1")
    launched = sweeping.in_process(script, monkeypatch)
    write_idea(1)
    with mock.patch("robustqa.jobs.upgrade.as_stored", as_released):
        assert sweep() == ["mine"]
    for file in Path("save/.ledger").glob("*.json"):  # the release recorded no code
        stored = read_job_file(file)
        bare = {number: replace(one, code={}, edits={}) for number, one in stored.commands.items()}
        write_job_file(file, replace(stored, commands=bare))
    assert sweep() == []
    write_idea(1, "# a comment")
    assert sweep() == []
    write_idea(2)
    assert sweep("--keep") == [] and sweep() == ["mine"]
    write_idea(1)
    assert sweep() == []
    Path("helper.py").write_text("FACTOR = 2")
    assert sweep() == ["mine"]
