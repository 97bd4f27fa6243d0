"""Profiles as files, one kind of job for steps and sweeps, and results that are never stale or another command's."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from runs import manifest

from robustqa import cli
from robustqa.jobs import steps
from robustqa.results.evaluations import saved_evaluations

ROOT = Path(__file__).parents[2]
SHORT = """
model = "unused"
[augment.eda-data]
script = "aug"
method = "eda"
num-aug = 1
[baseline.baseline]
script = "evaluate"
[finetune]
script = "train"
model = "@baseline"
lr = 0.01
[finetune.eda]
train-dir = "@eda-data"
[ensemble.vote]
script = "ensemble"
[adapt.pcl]
script = "adapt"
[submit.final]
script = "ensemble"
"""
OWN_SCRIPT = """
import argparse, shutil
parser = argparse.ArgumentParser()
for flag in ("--model", "--save-dir", "--colour"):
    parser.add_argument(flag, required=True)
flags = parser.parse_args()
shutil.copytree(flags.model, flags.save_dir)
"""


@pytest.fixture
def short(pipeline, tiny_qa, tmp_path):
    def run(*flags, text=SHORT, **options):
        (tmp_path / "mine.toml").write_text(text)
        return pipeline("--profile", tmp_path / "mine.toml", "--model", tiny_qa, *flags, **options)

    return run


def members(folder):
    header = next(iter(saved_evaluations(folder).values()))
    return [Path(source["name"]).name for source in header["system"]["sources"]], header


def test_an_edited_copy_of_a_profile_runs_as_it_reads(script, pipeline, tiny_base, tmp_path):
    text = script("run.py", "--profile", "full", "--print-profile").stdout
    text = text.replace("reinit-layers = 0", "reinit-layers = 1").replace(
        "[finetune.tapt-eda]", '[finetune."eda-{lr}"]'
    )
    (tmp_path / "copy.toml").write_text(text.replace('"@eda-data"', '"@eda-data"\naxes.lr = [0.1, 0.2]'), "utf-16")
    _, output = pipeline("--profile", tmp_path / "copy.toml", "--model", tiny_base, "--dry-run")
    tuned = [line for line in output.splitlines() if "--reinit-layers 1" in line]
    assert [line.split("--run-name ")[1].split()[0] for line in tuned] == ["tapt-bt", "eda-0.1", "eda-0.2"]
    assert "--lr 0.2" in tuned[2] and "eda-0.2-01" in output.split("== 06")[1] and not (tmp_path / "save").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[finetune]", "[finetunes]", "unknown key `finetunes`. Did you mean `finetune`"),
        ("lr = 0.01", "rate = 0.01", "train.py has no flag `rate`"),
        ("lr = 0.01", 'loss = "examples/adversarial.py:Nothing"', "defines no function or class named Nothing"),
        ("@eda-data", "@eda-date", "Did you mean `eda-data`"),
        ("[finetune.eda]", "[finetune.baseline]", "needs a name of its own"),
        ("[finetune.eda]", '[finetune."../eda"]', "needs a name of its own"),
        ("[baseline.baseline]", '[augment.eda]\nscript = "aug"\nmethod = "eda"\n[baseline.baseline]', "same folder"),
        ("[finetune.eda]", "", "no table that uses them"),
        ('model = "unused"', "", "names no model"),
        ('model = "unused"', "format-version = 2", "format version 2"),
        ('script = "adapt"', 'script = "gone.py"', "gone.py does not exist"),
        ("[submit.final]", '[submit.final]\nmembers = "two"', "the best 'two' of 2 models"),
    ],
)
def test_a_mistake_in_a_profile_stops_step_1_with_one_line(short, monkeypatch, old, new, message):
    monkeypatch.chdir(ROOT)
    launched, output = short(text=SHORT.replace(old, new), only="1", ok=False)
    assert not launched and message in output.splitlines()[-1] and output.count("error: ") == 1


def test_a_sweep_reuses_a_pipelines_runs_and_the_other_way_round(script, pipeline, course, tiny_base, tmp_path):
    save = tmp_path / "save"
    flags = ["--data-dir", course, "--datasets", "towns,goods", "--save-dir", save, "--max-steps", 2]
    flags += ["--model", tiny_base]
    pipeline("--profile", "full", "--model", tiny_base, "--no-backtranslation", only="23")
    planned = script("sweep.py", "table1", *flags, "--dry-run").stdout
    assert f"# in-domain run: done, {save / 'baseline-01'}" in planned and "# eda data: done" in planned

    (tmp_path / "grid.toml").write_text('[cells.plain]\nscript = "train"\nlr = 0.01')
    script("sweep.py", tmp_path / "grid.toml", *flags)
    (tmp_path / "p.toml").write_text('model = "unused"\n[finetune.tuned]\nscript = "train"\nlr = 1e-2')
    launched, output = pipeline("--profile", tmp_path / "p.toml", "--model", tiny_base, only="5")
    assert launched == ["train.py"] and "$ python train.py --do-eval" in output.replace(
        "robustqa train", "python train.py"
    )
    assert not list(save.glob("tuned*"))


def test_a_students_own_script_and_step_join_the_ensembles_and_the_table(short, tmp_path, monkeypatch):
    (tmp_path / "copier.py").write_text(OWN_SCRIPT)
    text = SHORT + f"[finetune.copied]\nscript = '{tmp_path / 'copier.py'}'\nlr = false\ncolour = 'red'"
    text += f"\nmodel = '{tiny.save_model(tmp_path / 'other', seed=1)}'"
    own_step = tmp_path / "05_mine.py"
    own_step.write_text(
        '"""Mine."""\nimport launcher\n'
        'def jobs(pipeline):\n    pipeline.add("mine", {"script": "train", "lr": 0.02}, "my idea", candidate=True)\n'
        'if __name__ == "__main__":\n    launcher.main(__doc__, jobs)\n'
    )
    every = sorted([*cli.steps(), own_step], key=lambda step: step.name)
    monkeypatch.setattr(steps, "steps", lambda: every)
    launched, _ = short(text=text, only=[2, 3, 5, own_step, 6])
    names, _ = members(tmp_path / "save" / "vote")
    assert "copier.py" in launched and names[2].startswith("copied-") and names[3] == "mine-01"
    _, output = short(text=text, only="9", ok=False)
    assert "fine-tune copied" in output and "my idea" in output

    (tmp_path / "copier.py").write_text(OWN_SCRIPT + "# a comment")
    assert short(text=text, only="5")[0] == []
    (tmp_path / "copier.py").write_text(OWN_SCRIPT + "print('done')")
    assert short(text=text, only="5")[0] == ["copier.py", "train.py"]
    assert len(list((tmp_path / "save").glob("copied-*"))) == 2
    (tmp_path / "copier.py").write_text(OWN_SCRIPT)
    assert short(text=text, only="5")[0] == []


def test_an_interrupted_step_resumes_its_own_run_and_no_other(short, script, tmp_path, monkeypatch):
    from robustqa.results.runs import Run

    def interrupt(*given):
        raise KeyboardInterrupt

    def interrupted(command):
        with monkeypatch.context() as patch:
            patch.setattr(Run, "record_training", interrupt)
            printed.extend(command)
            script(*command, ok=False)
        raise SystemExit(130)

    printed, save = [], tmp_path / "save"
    short(only="23")
    short(only="5", instead=interrupted, ok=False)
    script(*printed, "--lr", "0.05")
    assert (manifest(save / "eda-01")["status"], manifest(save / "eda-02")["status"]) == ("unfinished", "finished")
    assert "eda-01" in short("--dry-run", only="5")[1]
    assert short(only="56")[0] == ["train.py", "train.py", "ensemble.py"]
    assert members(save / "vote")[0][1] == "eda-01" and not (save / "eda-03").exists()


def test_a_run_that_ended_just_before_an_interruption_is_not_trained_again(short, script, tmp_path):
    def launch_then_die(command):
        script(*command)
        raise KeyboardInterrupt

    short(only="23")
    short(only="5", instead=launch_then_die, ok=False)
    assert short(only="5")[0] == ["train.py"] and not (tmp_path / "save" / "eda-02").exists()


def test_members_are_the_evaluations_that_the_pipeline_made(short, script, course, tiny_qa, tmp_path):
    save, other = tmp_path / "save", tiny.save_model(tmp_path / "other", "bert")
    short(only="235")
    questions = ["--eval-dir", course / "oodomain_val", "--eval-datasets", "towns,goods"]
    script("train.py", "--do-eval", "--model", other, "--save-dir", save / "baseline", *questions)
    short(only="68")
    own = next(header for header in saved_evaluations(save / "baseline").values() if header["split"] == "test")
    assert own["system"]["sources"][0]["name"] == str(tiny_qa)
    assert "other" not in json.dumps([*saved_evaluations(save / "final").values()]).replace(str(tmp_path), "")


def test_what_is_out_of_date_runs_again_or_is_named(short, course, tiny_qa, tmp_path, monkeypatch):
    save = tmp_path / "save"
    short(only="235678")

    other = tiny.save_model(tmp_path / "other", "bert")
    assert "Done already" not in short("--model", other, "--dry-run")[1].split("== 03")[1]

    assert short("--max-steps", 1, only="5")[0] == ["train.py", "train.py"]
    _, output = short(only="9", ok=False)
    assert "06_ensemble, 07_adapt, 08_submit" in output or "06_ensemble, 08_submit" in output
    assert "fine-tune eda" in output and "\nvote" not in output and "Test answers" not in output
    assert short(only="5")[0] == [] and "Test answers" in short(only="9")[1]  # the first run is still there

    shutil.rmtree(save / "baseline" / "evaluations")
    assert "03_baseline" in short(only="6", ok=False)[1] and short(only="3")[0] == ["train.py"]

    tiny.write_dataset(course / "oodomain_train" / "towns", tiny.examples(20, skip=50))
    launched, output = short(only="5", ok=False)
    assert not launched and "Out of date" in output and "02_augment" in output
