"""The numbered steps, with tiny models. The scripts that they launch run in this process."""

import csv
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import tiny
from fake_google import service  # noqa: F401  (a fixture: no test here can reach Google)
from runs import manifest, training
from tiny_translator import save_translator

import robustqa as rq
from robustqa.catalogue.folder import Catalogue
from robustqa.report.page import lineages
from robustqa.results.evaluations import saved_evaluations


def rows(path):
    return len(list(csv.reader(path.read_text().splitlines()))) - 1


def test_full_is_the_reports_recipe(pipeline, tiny_base, tmp_path):
    translator = save_translator(tmp_path / "translator")
    _, output = pipeline(
        "--profile", "full", "--model", tiny_base, "--translation-models", f"{translator},{translator}", draws_page=True
    )
    save = tmp_path / "save"
    parents = {run.name: Path(manifest(run)["parent"]["name"]).name for run in save.glob("*-01")}
    assert parents == {
        "baseline-01": tiny_base.name,
        "tapt-encoder-01": tiny_base.name,
        "tapt-01": "tapt-encoder-01",
        "tapt-bt-01": "tapt-01",
        "tapt-eda-01": "tapt-01",
    }
    (lineage,) = [found for found in lineages(Catalogue(save)) if found.place == "tapt-eda-01"]
    order = ["aug_context.py", "tapt.py", "train.py", "aug.py", "train.py", "train.py"]
    assert [command.split()[1] for command in lineage.commands[:6]] == order
    voters = [save / run / "checkpoint/model.safetensors" for run in ("baseline-01", "tapt-bt-01", "tapt-eda-01")]
    assert (save / "final" / "log_test.txt").read_text().count("Member") == len({file.read_bytes() for file in voters})
    assert (rows(save / "final" / "validation_answers.csv"), rows(save / "final" / "test_answers.csv")) == (20, 14)
    assert str(save / "final" / "test_answers.csv") in output and "tensorboard --logdir" in output
    assert "public" not in output and (save / "report" / "index.html").exists()


def test_best_goes_from_a_users_own_run_through_experts_to_a_checked_csv(
    script, pipeline, course, data, tiny_qa, tmp_path
):
    many = [replace(item, context=f"{item.context} {number}") for number, item in enumerate(tiny.examples(50))]
    tiny.write_dataset(course / "oodomain_train" / "towns", many)
    script("train.py", *training(data, tiny_qa, tmp_path / "own", "--max-steps", "1"))
    flags, save = ["--profile", "best", "--model", tmp_path / "own" / "run-01"], tmp_path / "save"
    launched, output = pipeline(*flags)
    assert not {"aug.py", "aug_context.py", "tapt.py", "adapt.py"} & set(launched)
    assert output.count("rows, one for each question") == 2
    parents = {run.name: manifest(run)["parent"]["run"] for run in save.glob("*-01")}
    assert parents == dict.fromkeys(["general-01", "expert-towns-01"], str(tmp_path / "own" / "run-01"))
    lengths = {
        header["system"]["settings"]["windows"]["max_length"]
        for member in ("baseline", *parents)
        for header in saved_evaluations(save / member).values()
    }
    assert lengths == {512}  # although the user's run has 384
    assert rows(save / "final" / "test_answers.csv") == 14 and "cross-validated" in output and "public" not in output
    assert pipeline(*flags)[0] == []


def test_open_lets_each_dataset_choose_its_model(pipeline, tiny_qa, tmp_path):
    _, output = pipeline("--profile", "open", "--model", tiny_qa)
    assert rows(tmp_path / "save" / "final" / "test_answers.csv") == 14
    assert "a choice for each dataset among baseline + general" in output


def test_compact_ends_in_one_model_that_follows_its_members(pipeline, tiny_qa, tmp_path):
    flags, final = ["--profile", "compact", "--model", tiny_qa], tmp_path / "save" / "final"
    pipeline(*flags)
    (soup,) = final.parent.glob("soup-*")
    assert rows(final / "test_answers.csv") == 14 and len(manifest(soup)["sources"]) == 2
    assert pipeline(*flags)[0] == []

    pipeline(*flags, "--lr", "1e-3")
    (model,) = rq.Reader(final.parent).system.models
    assert Path(model.source.manifest["sources"][0]["run"]).name == "general-02"


def test_finished_steps_are_skipped_until_their_inputs_change(pipeline, course, tiny_qa, tmp_path):
    flags, save = ["--profile", "demo", "--model", tiny_qa], tmp_path / "save"
    launched, output = pipeline(*flags)
    stages = {
        "aug",
        "aug_context",
        "train",
        "tapt",
        "ensemble",
        "ensemble_weighted",
        "adapt",
    }
    assert set(launched) == {f"{stage}.py" for stage in stages} and rows(save / "pcl" / "test_answers.csv") == 14
    assert all(
        title in output for title in ("TAPT", "fine-tune tapt-eda", "simple ensemble", "weighted ensemble", "PCL on")
    )
    assert pipeline(*flags)[0] == []

    (save / "final" / "test_answers.csv").unlink()
    assert pipeline(*flags)[0] == ["ensemble.py"] * 2  # the final system's two files are written together

    tiny.write_dataset(course / "oodomain_train" / "towns", tiny.examples(20, skip=50))
    assert {"aug.py", "tapt.py", "ensemble.py"} <= set(pipeline(*flags, only="23456")[0])
    assert manifest(save / "tapt-eda-02")["parent"]["run"] == str(save / "tapt-02") and (save / "tapt-eda-01").exists()


def test_a_users_own_file_goes_through_the_pipeline(script, pipeline, tiny_qa, tmp_path):
    tiny.write_dataset(tmp_path / "mine.json", tiny.examples(40))
    script("prepare.py", tmp_path / "mine.json", "--split", "--data-dir", tmp_path / "split")
    _, output = pipeline("--profile", "cpu", "--model", tiny_qa, "--data-dir", tmp_path / "split", "--datasets", "mine")
    (line,) = [line for line in output.splitlines() if line.startswith("Test answers:")]
    assert rows(Path(line.split(":", 1)[1].strip())) == 8
    assert not re.search("course|leaderboard", output.replace(str(tmp_path), ""), re.IGNORECASE)

    # Its test set has labels, so the baseline, the best fine-tune and the final system are scored on it.
    _, _, before, after, final, *_ = output.split("Scores on the test set")[1].split("\n\n")[0].splitlines()
    assert before.startswith("baseline") and after.startswith("fine-tune") and final.startswith("final")
    questions = ["--eval-dir", tmp_path / "split" / "oodomain_test", "--eval-datasets", "mine"]
    alone = script("train.py", "--do-eval", "--model", tiny_qa, "--save-dir", tmp_path / "alone", *questions)
    assert f"Eval F1: {float(before.split()[1]):05.2f}" in alone.stdout


def test_a_step_names_what_is_missing_and_a_dry_run_writes_nothing(script, refusal, pipeline, course, tmp_path):
    flags = ["--data-dir", course, "--datasets", "towns,goods", "--save-dir", tmp_path / "save"]
    assert "train.py --do-train" in script("steps/05_finetune.py", *flags, "--dry-run").stdout.replace(
        "robustqa train", "train.py"
    )
    assert not (tmp_path / "save").exists()
    assert "Run the earlier steps" in refusal("steps/05_finetune.py", *flags)
    assert "race" in refusal("steps/01_prepare.py", *flags, "--datasets", "race")


def dev_f1(folder):
    (header,) = (header for header in saved_evaluations(folder).values() if header["scores"])
    return header["scores"]["overall"]["f1"]


def test_small_goes_from_a_plain_encoder_to_checked_csvs_and_passes_its_flags_on(pipeline, deep_base, tmp_path):
    flags, save = ["--profile", "small", "--model", deep_base, "--indomain-questions", "6"], tmp_path / "save"
    flags += ["--decoder", "starter", "--engine", "textaugment"]
    _, output = pipeline(*flags, "--precision", "bf16")
    parents = {run.name: Path(manifest(run)["parent"]["name"]).name for run in save.glob("*-01")}
    profile = tomllib.loads(rq.profile_text("small"))
    tables = [pair for step in ("tapt", "finetune") for pair in profile[step].items() if isinstance(pair[1], dict)]
    assert parents == {"baseline-01": deep_base.name} | {f"{name}-01": f"{own['model'][1:]}-01" for name, own in tables}
    assert {manifest(save / run)["results"]["hardware"] for run in parents} == {"cpu in bf16"}
    assert manifest(save / "baseline-01")["data_sizes"]["train"] == 6
    commands = [line for line in output.splitlines() if line.startswith("$ ")]
    assert {"--engine textaugment" in command for command in commands if " --out-" in command} == {True}
    assert all("--decoder starter" in line for line in commands if "--do-train" in line or "--sub-file" in line)
    assert (rows(save / "final" / "validation_answers.csv"), rows(save / "final" / "test_answers.csv")) == (20, 14)
    assert "starter decoder" in output and "public" not in output
    (soup,) = save.glob("soup-*")
    rivals = [soup, *(save / f"{name}-01" for name in profile["submit"]["final"]["best-of"][1:])]
    assert dev_f1(save / "final") == max(map(dev_f1, rivals))

    assert "--precision fp32" in pipeline(*flags, "--precision", "fp32", only="345")[1]
    assert not list(save.glob("*-02"))


def test_full_goes_without_back_translation_and_says_so(pipeline, tiny_base, tmp_path, service):  # noqa: F811
    _, output = pipeline("--profile", "full", "--model", tiny_base, "--no-backtranslation", "--device", "cpu")
    assert "fine-tune tapt-wordnet" in output and "WordNet stands in" in output and not service.requests
    assert "--device" in manifest(tmp_path / "save" / "tapt-wordnet-01")["command"]
