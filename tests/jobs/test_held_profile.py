"""A save folder holds its profile: an upgrade or a move never replaces it, and a user's edit does."""

import shutil
import tomllib
from pathlib import Path

import pytest
from frozen import released_2  # noqa: F401  (a fixture)

from robustqa.jobs import memory
from robustqa.storage import digest

PROFILES = Path(__file__).parents[2] / "profiles"
RECIPE = 'revision = {revision}\nmodel = "unused"\n[finetune.tuned]\nscript = "train"\nlr = {lr}\n'
# Save folders that began with these hold no copy of them.
FIRST_REVISIONS = {
    "best": "4798ce64b9331fab",
    "compact": "de7e5de3ff31142c",
    "cpu": "6b7704e59c9d399c",
    "demo": "1abd008db953d922",
    "full": "fc63a05e79822d5e",
    "open": "79f44edd1ba74748",
    "small": "e99447de023b8346",
}


def trainings(output):
    return [line for line in output.splitlines() if "--do-train" in line]


@pytest.mark.parametrize("name", FIRST_REVISIONS)
def test_a_released_recipe_changes_only_with_its_revision(name):
    recipe = tomllib.loads((PROFILES / f"{name}.toml").read_text())
    if recipe.get("revision", 1) > 1:
        recipe = tomllib.loads((PROFILES / "earlier" / f"{name}.toml").read_text())
    assert digest(recipe) == FIRST_REVISIONS[name], "Raise its `revision`, and keep the first in profiles/earlier."


@pytest.fixture
def included(tmp_path, monkeypatch):
    """A copy of the folder of the profiles that come with robustqa."""
    folder = shutil.copytree(PROFILES, tmp_path / "installed" / "profiles")
    for module in ("memory", "toml_tables"):
        monkeypatch.setattr(f"robustqa.jobs.{module}.scripts_folder", lambda: folder.parent)
    return folder


def test_an_edit_of_an_included_profile_counts_and_an_upgrade_does_not(pipeline, included, tiny_qa, tmp_path):
    def step(*flags):
        return pipeline("--profile", "quick", "--model", tiny_qa, *flags, only="5")[1]

    (included / "quick.toml").write_text(RECIPE.format(revision=1, lr=0.01))
    step()
    (included / "quick.toml").write_text(RECIPE.format(revision=1, lr=0.02))
    assert "--lr 0.02" in trainings(step("--dry-run"))[0]

    (included / "quick.toml").write_text(RECIPE.format(revision=2, lr=0.03))
    assert not trainings(output := step()) and output.count("--forget recipe") == 1
    (tmp_path / "copy.toml").write_text(memory.profile_text("demo", tmp_path / "save"))
    assert not trainings(step("--profile", tmp_path / "copy.toml") + step())  # not after another profile either
    assert "--lr 0.03" in trainings(step("--save-dir", tmp_path / "new", "--dry-run"))[0]
    assert "--lr 0.03" in trainings(step("--forget", "recipe"))[0]
    assert not trainings(output := step()) and "--forget" not in output


@pytest.mark.usefixtures("released_2")
def test_a_half_done_small_of_the_release_goes_on_with_its_own_recipe(steps, included):
    (included / "small.toml").write_text(RECIPE.format(revision=99, lr=0.03))
    shutil.rmtree("save/small/tapt-eda-01")
    (command,) = trainings(steps("", "--profile", "small", "--dry-run")[1])
    assert "--run-name tapt-eda" in command and "--model save/small/tapt-01" in command


@pytest.mark.parametrize("name", ["mine.toml", "small.toml"])
def test_a_moved_folder_needs_no_file_of_its_profile(pipeline, steps, tiny_qa, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text('model = "unused"\n[baseline.given]\nscript = "evaluate"')
    pipeline("--profile", name, "--model", tiny_qa, only="3")
    monkeypatch.chdir(shutil.move("save", tmp_path.with_name(f"{tmp_path.name}-moved")))
    launched, output = steps("3", "--save-dir", ".")
    assert not launched and "given: F1" in output
    assert "not a file" in steps("3", "--save-dir", ".", "--profile", "other.toml", ok=False)[1]


@pytest.mark.parametrize("count", [4, 10**7])
def test_the_number_of_indomain_questions_reaches_steps_3_and_4(pipeline, tiny_base, count):
    flags = ["--profile", "full", "--model", tiny_base, "--indomain-questions", count, "--dry-run"]
    commands = trainings(pipeline(*flags)[1])
    assert [f"--train-questions {count}" in command for command in commands] == [True, True, False, False]


def test_a_second_pipeline_is_refused_between_the_steps_of_a_first(script, refusal, course, tmp_path, monkeypatch):
    flags, refusals = ["--data-dir", course, "--datasets", "towns,goods", "--save-dir", tmp_path / "save"], []

    def between_steps(command):
        if not refusals:
            refusals.append(refusal("steps/02_augment.py", *flags, "--max-steps", 9))

    monkeypatch.syspath_prepend(PROFILES.parent / "steps")
    monkeypatch.setattr("robustqa.launch", between_steps)
    script("run.py", *flags)
    assert "Another pipeline" in refusals[0] and not (tmp_path / "save" / "pipeline.json").exists()
