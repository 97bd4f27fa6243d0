"""A student's way through the numbered steps: tuning, the choice of a submission, and the flags that a folder keeps."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import sweeping
import tiny
from runs import manifest

from robustqa.results.evaluations import saved_evaluations

ROOT = Path(__file__).parents[2]
PROFILE = """
model = "unused"
[baseline.baseline]
script = "evaluate"
[finetune.plain]
script = "train"
model = "@baseline"
no-epoch-eval = true
[ensemble.weighted]
script = "ensemble_weighted"
[adapt.pcl]
script = "adapt"
[submit.final]
script = "ensemble"
members = 2
"""


@pytest.fixture
def project(steps, course, tiny_qa, tmp_path, monkeypatch):
    """Runs steps in the folder S, which has been given its profile, model and data by relative paths."""
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text(PROFILE)
    shutil.copytree(tiny_qa, "model")

    def run(numbers, flags="", **options):
        return steps(numbers, "--save-dir", tmp_path / "S", *shlex.split(flags), **options)

    run("3", "--profile mine.toml --model model --data-dir 'my data' --datasets towns,goods")
    return run


def final_members(save):
    header = next(iter(saved_evaluations(Path(save, "final")).values()))
    return [Path(source["name"]).name for source in header["system"]["sources"]]


def test_the_page_takes_a_student_from_the_archive_to_an_upload(steps, deep_base, tmp_path, monkeypatch):
    shutil.copytree(deep_base, tmp_path / "model")
    data = sweeping.course_data(tmp_path / "course")
    for path in data.glob("*/towns"):
        path.rename(path.with_name("race"))
    shutil.make_archive(str(tmp_path / "datasets_50k"), "gztar", data)
    monkeypatch.chdir(tmp_path)

    page = (ROOT / "docs" / "project.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    lines[0] += " --model model --datasets race,goods --max-steps 1"  # the folder has to remember these
    save, outputs = Path("save/small"), []
    for line in lines:
        _, step, *flags = shlex.split(line)
        outputs.append(steps([ROOT / step], *flags)[1])
        if "--dry-run" in flags:
            assert not list(save.glob("*blocks*")) and re.search(r"Estimate: .* GB of disk", outputs[-1])
        if "pcl" in flags:
            assert (save / "final/test_answers.csv").read_bytes() == (save / "pcl/test_answers.csv").read_bytes()
            assert final_members(save) == ["pcl"] and "test set's inputs" in outputs[-1]

    tuned = {run.name: manifest(run) for run in save.glob("*blocks*")}
    tables = tomllib.loads((ROOT / "profiles" / "small.toml").read_text())["finetune"].values()
    assert len(tuned) == 4 * sum(isinstance(table, dict) for table in tables)
    for name, run in tuned.items():
        assert f"-blocks{run['settings']['reinit_layers']}-epochs{run['settings']['num_epochs']}-" in name
        assert f"fine-tune {name.removesuffix('-01')} " in outputs[5]
    assert {header["split"] for header in saved_evaluations(save / "pcl").values()} == {"validation", "test"}
    weights = {name: (save / name / "checkpoint/model.safetensors").read_bytes() for name in ["baseline-01", *tuned]}
    weights["short-windows"] = weights["baseline-01"]  # the baseline's row
    assert sorted(weights[name] for name in final_members(save)) == sorted(set(weights.values()))  # each once
    assert (save / "final/validation_answers.csv").read_bytes() == (
        save / "weighted/validation_answers.csv"
    ).read_bytes()
    upload = re.search(r"Upload `(.*?)`", page)[1]
    assert f"Leaderboard file:  {Path(upload)}" in outputs[-1] and len(Path(upload).read_text().splitlines()) == 1 + 6
    assert "This is a trial" in outputs[-2]
    assert "Eval F1" not in "".join(outputs) and "Eval F1" in next(save.glob("logs/vote-*")).read_text()


def test_step_8_submits_what_it_is_told_and_points_out_a_better_system(project, tmp_path):
    def answers(folder):
        return Path("S", folder, "validation_answers.csv").read_bytes()

    _, output = project("5", "--lr 0 0.01 --num-epochs 4")
    assert "The best combination on dev is plain-lr0.01." in output
    _, output = project("8", "--members baseline")
    assert "`plain-lr0.01` scored clearly higher" in output and "have not run: weighted, pcl" in output
    _, _, *flags = shlex.split(re.search("To take it instead: (.*)", output)[1])
    assert "No other system has a higher" in project("8", shlex.join(flags))[1]
    assert answers("final") == answers("plain-lr0.01-01") != answers("baseline")

    # The added run is scored before the choice, and loses it.
    tiny.save_model(tmp_path / "own", seed=1)
    _, output = project("8", "--ensemble single --add-runs own")
    assert "Chosen: plain-lr0.01 alone. That is the best of 4 by dev F1" in output
    assert answers("final") == answers("plain-lr0.01-01") != answers("added-own")

    assert "07_adapt" in project("8", "--add-runs pcl", ok=False)[1]
    project("7")
    launched, _ = project("8", "--ensemble vote --add-runs own S/pcl")
    assert "adapt.py" in launched and final_members("S") == ["plain-lr0.01-01", "baseline", "own", "pcl"]
    _, output = project("8", "--ensemble per-dataset")
    assert len(final_members("S")) == 5 and re.search(r"\n  towns: [\d.]+ ", output)
    assert "onw is neither a folder nor one of" in project("8", "--add-runs onw", ok=False)[1]


def test_a_later_step_builds_on_the_best_combination(project):
    Path("mine.toml").write_text(PROFILE.replace("@baseline", "@tapt") + '[tapt.tapt]\nscript = "train"')
    _, output = project("4", "--lr 0 0.01")
    assert "The best combination on dev is tapt-lr0.01." in output
    (command,) = [line for line in project("5", "--dry-run")[1].splitlines() if "--do-train" in line]
    assert "tapt-lr0.01-01" in command and "--lr" not in command
    assert project("4", "--lr 0.01")[0] == []  # under another name


def test_a_folder_remembers_its_flags_and_says_what_a_new_one_repeats(project, steps, tmp_path, monkeypatch):
    project("56", "--max-steps 1")
    monkeypatch.chdir(tmp_path / "S" / "baseline")
    launched, output = project("356")
    assert not launched and "--data-dir '../../my data' --datasets towns,goods --max-steps 1" in output

    _, output = project("5", "--max-answer-length 50 --abstain --dry-run")
    assert "will run again, and the earlier runs stay: 05_finetune (plain); 06_ensemble (weighted)." in output
    assert all("--abstain" in line and "length 50" in line for line in output.splitlines() if line.startswith("$ "))
    assert "Changed" not in project("5", "--max-steps 1")[1]  # and the dry run has left no trace
    assert (
        "Nothing that has finished will run again" in project("5", "--device cpu")[1] + project("5", "--device auto")[1]
    )

    assert "--max-steps" not in project("5", "--forget max-steps --dry-run")[1].split("$ ")[1]
    assert "--do-train" not in project("", "--dry-run")[1]
    assert "--do-train" in project("", "--profile ../../mine.toml --dry-run")[1]  # a trial is not the real run

    monkeypatch.chdir(tmp_path.parent)
    moved = shutil.move(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert steps("5", "--save-dir", Path(moved, "S"))[0] == []


def test_a_flag_that_would_do_nothing_is_refused_and_not_remembered(project):
    before = Path("S/pipeline.json").read_bytes()
    for step, flags, message in [
        ("3", "--reinit-layers 1", "trains no model on questions"),
        ("6", "--num-epochs 2", "It is for 03_baseline, 04_tapt, 05_finetune"),
        ("5", "--forget epochs", "Did you mean `num-epochs`"),
        ("5", "--datasets nowhere", "nowhere"),
        ("1", "--archive mine.toml", "not an archive"),
    ]:
        assert message in project(step, flags, ok=False)[1].splitlines()[-1]
    assert Path("S/pipeline.json").read_bytes() == before


def test_a_step_knows_its_time_once_jobs_like_its_own_have_run(project, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    assert " left" not in project("5", "--max-steps 1")[1]
    assert project("5", "--lr 0.01")[1].count(" left in this step") == 2


def test_every_step_reads_a_users_own_columns_and_documents(project):
    for split, skip in (("train", 0), ("val", 10), ("test", 20)):
        items, folder = tiny.examples(4, skip=skip), Path("own", f"oodomain_{split}")
        folder.mkdir(parents=True)
        rows = [f"{item.question},{item.id}.txt,{item.answers[0].text}" for item in items]
        (folder / "notes.csv").write_text("\n".join(["asked,document,said", *rows]))
        Path("texts").mkdir(exist_ok=True)
        for item in items:
            Path("texts", f"{item.id}.txt").write_text(item.context)
    Path("mine.toml").write_text(PROFILE + '[augment.corpus]\nscript = "aug_context"\nnum-aug = 0')
    project("1", "--data-dir own --datasets notes --fields question=asked,answer=said --documents texts --max-steps 1")
    _, output = project("2358")
    assert "Scores on the test set" in output and "lives in" in Path("S/data/corpus.txt").read_text()
    assert project("5")[0] == []
    Path("texts/towns10.txt").write_text(f"The gate is red. {tiny.examples(1, skip=10)[0].context}")
    assert project("3")[0] == ["train.py"]
