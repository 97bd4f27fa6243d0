"""Step 8's folder is one system, and the systems of a table answer under one rule."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import sweeping
import tiny
from runs import training

import robustqa as rq
from robustqa.data.records import Answer
from robustqa.files.writer import write_squad
from robustqa.inference.members import load_members
from robustqa.results.evaluation_files import parse_header
from robustqa.results.evaluations import saved_evaluations

PROFILE = """
model = "unused"
[windows]
max-length = 96
overlap = 8
[baseline.baseline]
script = "evaluate"
[finetune.plain]
script = "train"
model = "@baseline"
lr = 0.02
[submit.final]
script = "ensemble"
members = 2
"""


@pytest.fixture
def project(pipeline, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text(PROFILE)
    return lambda only, *flags, **more: pipeline(
        "--profile", "mine.toml", "--model", tiny_qa, *flags, only=only, **more
    )


def members():
    header = next(iter(saved_evaluations(Path("save/final")).values()))
    return [Path(source["name"]).name for source in header["system"]["sources"]]


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def row(output, name):
    return [line for line in output.splitlines() if line.startswith(f"{name}  ")][-1].removeprefix(name).split()


def test_the_final_folder_changes_whole_or_not_at_all(project, script):
    def fail_on_the_test_set(command):
        if any("oodomain_test" in str(word) for word in command):
            raise SystemExit(1)
        return script(*command)

    project("35")
    project("8", "--members", "baseline")
    before = files_in("save/final")
    assert project("8", "--members", "plain", instead=fail_on_the_test_set, ok=False)[0] == ["ensemble.py"]
    assert files_in("save/final") == before

    project("8")
    assert members() == ["plain-01"] and not list(Path("save").glob(".next*"))
    assert not any(b".next" in content for content in files_in("save/final").values())
    assert project("8")[0] == []

    project("8", "--members", "baseline")
    csvs = [path for path in before if path.suffix == ".csv"]
    assert members() == ["baseline"] and [path.read_bytes() for path in csvs] == [before[path] for path in csvs]
    (recorded,) = json.loads(Path("save/pipeline.json").read_bytes())["steps"]["08_submit"]["rows"]
    assert Path(parse_header(Path("save", recorded["evaluation"])).system.sources[0]["name"]).name == "baseline"

    csvs[0].write_text("checked by hand")
    assert project("8", ok=False)[0] == [] and csvs[0].read_text() == "checked by hand"


@pytest.mark.parametrize("key", ["score", "sub-file"])
def test_a_final_system_without_its_files_is_refused(project, key):
    Path("mine.toml").write_text(f"{PROFILE}{key} = false")
    launched, output = project("8", ok=False)
    assert not launched and f"`{key}`" in output


def test_a_system_with_the_same_answers_is_not_left_as_the_final_one(project, tiny_qa):
    shutil.copytree(tiny_qa, "twin")
    config = json.loads(Path("twin/config.json").read_bytes())
    Path("twin/config.json").write_text(json.dumps(config | {"qa_dropout": 0.3}))
    project("3")
    for name in ("baseline", "twin", "baseline"):
        project("8", "--members", name)
        assert members() == [name]


def test_identical_weights_count_once_and_the_table_has_the_kept_epoch(project):
    Path("mine.toml").write_text(PROFILE.replace("lr = 0.02", "lr = 1e-9\nbatch-size = 48"))
    project("3")
    _, output = project("5", "--num-epochs", 2, 4, "--max-steps", 9)
    assert " ".join(row(output, "fine-tune plain-epochs4")).endswith("kept step 1 of 4")
    project("8", "--max-steps", 9)
    assert len(members()) == 2 and "baseline" in members()


def test_a_sweeps_cell_joins_by_its_name_as_one_system_with_its_own_windows(
    project, script, course, tiny_qa, tmp_path, monkeypatch
):
    grid = 'seeds = [1, 2]\n[cells."my idea"]\nscript = "train"\nlr = 0.02\nmax-length = 24\noverlap = 2\n'
    Path("grid.toml").write_text(f"{grid}max-question-length = 8\nanswer-test = true")
    with monkeypatch.context() as patch:
        sweeping.in_process(script, patch)
        flags = ["--data-dir", course, "--datasets", "towns,goods", "--model", tiny_qa, "--max-steps", 2]
        script("sweep.py", "grid.toml", *flags, "--save-dir", "experiments")
    seeds = [cell["folder"] for cell in sweeping.cells(tmp_path / "experiments", "grid").values()]
    project("3")

    _, output = project("8", "--members", "my idea")
    assert members() == [seed.name for seed in seeds] and len(list(Path("save").glob("added-*"))) == 1
    assert "`added-" not in output  # no seed is set against the vote of all
    project("8", "--members", *seeds)
    assert len(list(Path("save").glob("added-*"))) == 1

    project("8", "--members", seeds[0])
    assert Path("save/final/test_answers.csv").read_bytes() == (seeds[0] / "test_answers.csv").read_bytes()


def test_a_vote_that_an_earlier_release_read_in_the_profiles_windows_is_made_again(
    project, script, data, tiny_qa, monkeypatch
):
    script("train.py", *training(data, tiny_qa, Path("mine"), "--max-steps", 1, "--max-length", 24, "--overlap", 2))
    project("3")
    with monkeypatch.context() as released:
        released.setattr("robustqa.jobs.plan._own_windows", lambda flags: [])
        released.setattr(rq, "load_members", lambda *given, own_windows: load_members(*given))
        project("8", "--members", "mine/run-01")
    assert rq.Reader("save/final").system.models[0].windows.max_length == 96

    project("8")
    assert rq.Reader("save/final").system.models[0].windows.max_length == 24
    assert project("8")[0] == []


def test_a_table_with_its_own_windows_is_scored_and_adapted_with_them(project):
    own = PROFILE.replace("lr = 0.02", "max-length = 128")
    Path("mine.toml").write_text(f'{own}[adapt.pcl]\nscript = "adapt"\nmodel = "@plain"')
    commands = [line for line in project("57", "--dry-run")[1].splitlines() if line.startswith("$ ")]
    assert ["--max-length 128" in command for command in commands] == [True] * 3


def test_untrusted_code_and_impossible_blocks_are_refused_before_any_job(project, script, data, tiny_qa, monkeypatch):
    Path("mine.toml").write_text(PROFILE.replace("lr = 0.02", "freeze-layers = 2"))
    project("3")
    launched, output = project("5", "--reinit-layers", 0, 1, ok=False)
    assert not launched and "random and frozen" in output

    Path("idea.py").write_text("def unchanged(model):\n    return model\n")
    script(
        "train.py", *training(data, tiny_qa, Path("theirs"), "--max-steps", 1, "--architecture", "idea.py:unchanged")
    )
    monkeypatch.setenv("ROBUSTQA_CACHE", str(Path("another machine").resolve()))
    monkeypatch.delenv("ROBUSTQA_TRUST_CODE", raising=False)
    monkeypatch.setattr("robustqa.models.architecture._TRUSTED", set())
    launched, output = project("8", "--members", "theirs/run-01", ok=False)
    assert not launched and "--trust-code" in output


def with_blanks(count, skip):
    examples = tiny.examples(count, "towns", skip)
    examples[::4] = [replace(item, question="Who met Ellen?", answers=()) for item in examples[::4]]
    return examples


def with_long_answers(count, skip):
    longer = [replace(item, context=" ".join([item.context] * 4)) for item in tiny.examples(count, "towns", skip)]
    return [replace(item, answers=(Answer(item.context, 0),)) for item in longer]


def decodings():
    """Of every system's latest answers to each set of questions."""
    found = {}
    for folder in Path("save").glob("*/"):
        for evaluation in saved_evaluations(folder):
            found.setdefault((folder.name, parse_header(evaluation).split), parse_header(evaluation).decoding)
    return found


@pytest.mark.parametrize(
    ("train", "dev", "abstains", "is_long"),
    [(with_blanks, with_blanks, True, False), (with_long_answers, with_blanks, False, True)],
)
def test_the_training_files_decide_one_rule_for_a_pipeline(project, course, train, dev, abstains, is_long):
    write_squad(course / "oodomain_train" / "towns", train(12, 0))
    write_squad(course / "oodomain_val" / "towns", dev(36, 24))
    Path("mine.toml").write_text(PROFILE.replace("lr = 0.02", "lr = 0"))
    _, output = project("3589", "--datasets", "towns")
    assert {("baseline", "validation"), ("plain-01", "validation"), ("final", "test")} <= decodings().keys()
    (rule,) = set(decodings().values())
    assert (rule.abstains, rule.max_answer_length > 30) == (abstains, is_long)
    assert rule.null_threshold != 0  # the untuned model gets the fit that its fine-tune has
    assert row(output, "fine-tune plain")[2] == "+0.00" and row(output, "never answering") == ["25.00", "25.00"]


def test_the_training_files_decide_one_rule_for_a_sweep(script, course, tiny_qa, tmp_path):
    def commands(grid):
        (tmp_path / "grid.toml").write_text(grid)
        flags = ["--data-dir", course, "--datasets", "towns", "--model", tiny_qa, "--save-dir", tmp_path, "--dry-run"]
        lines = script("sweep.py", tmp_path / "grid.toml", *flags).stdout.splitlines()
        return [{"--abstain", "--no-abstain"} & set(line.split()) for line in lines if "--save-dir" in line]

    given = '[cells.given]\nscript = "evaluate"\nanswer-test = true\n'
    tuned = f'{given}[cells.tuned]\nscript = "train"'
    write_squad(course / "oodomain_val" / "towns", with_blanks(8, 24))
    assert commands(given) == [{"--abstain"}] * 2  # with nothing to train on, dev's labels decide
    assert commands(tuned) == [{"--no-abstain"}, {"--no-abstain"}, set(), {"--no-abstain"}]
    write_squad(course / "oodomain_train" / "towns", with_blanks(8, 0))
    assert commands(tuned) == [{"--abstain"}, {"--abstain"}, set(), {"--abstain"}]


def test_a_new_rule_never_repeats_a_training_that_an_ensemble_taught(script, course, tiny_qa, tmp_path, monkeypatch):
    write_squad(course / "oodomain_train" / "towns", with_blanks(8, 0))
    (tmp_path / "grid.toml").write_text("""
        cells.given = {script = "evaluate"}
        cells.vote = {script = "ensemble", runs = ["@given"]}
        cells.student = {script = "train", teacher = "@vote", max-steps = 1}
    """)
    flags = ["--data-dir", course, "--datasets", "towns", "--model", tiny_qa, "--save-dir", tmp_path / "save"]
    launched = sweeping.in_process(script, monkeypatch)
    with monkeypatch.context() as released:
        released.setattr("robustqa.jobs.sweep.rule_for", lambda jobs, models: {})
        script("sweep.py", tmp_path / "grid.toml", *flags)
    for evaluations in (3, 0):
        launched.clear()
        script("sweep.py", tmp_path / "grid.toml", *flags)
        assert ["--abstain" in command for command in launched] == [True] * evaluations


def test_a_new_rule_repeats_no_such_training_in_a_pipeline_either(project, course, monkeypatch):
    write_squad(course / "oodomain_train" / "towns", with_blanks(8, 0))
    vote = '[finetune.vote]\nscript = "ensemble"\nruns = ["@plain"]\n'
    Path("mine.toml").write_text(f'{PROFILE}{vote}[finetune.student]\nscript = "train"\nteacher = "@vote"')
    with monkeypatch.context() as released:
        released.setattr("robustqa.jobs.pipeline.rule_for", lambda jobs, models: {})
        project("35", "--datasets", "towns")
    output = project("5", "--datasets", "towns", "--dry-run")[1]
    assert "--abstain" in output and "--do-train" not in output


def test_a_pipeline_remembers_its_language_for_every_score(project):
    project("3", "--language", "de")
    commands = [line for line in project("58", "--dry-run")[1].splitlines() if line.startswith("$ ")]
    assert len(commands) == 6 and all("--language de" in command for command in commands)
    assert "--language" not in project("5", "--squad-rules", "--dry-run")[1].split("$ ")[1]


def test_a_training_that_another_table_scores_is_still_tuned_and_named(pipeline, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text("""
        model = "unused"
        baseline.start = {script = "train", score = false}
        baseline.scored = {script = "evaluate", model = "@start"}
        submit.final = {script = "ensemble"}
    """)
    flags = ("--profile", "mine.toml", "--model", tiny_qa)
    pipeline(*flags, only="3")
    pipeline(*flags, "--members", "start", only="8")
    answers = [Path("save", folder, "validation_answers.csv").read_text() for folder in ("final", "scored")]
    assert answers[0] == answers[1]
    pipeline(*flags, "--lr", 0.1, 0.2, only="3")
    assert len(list(Path("save").glob("start-lr*/validation_answers.csv"))) == 2
