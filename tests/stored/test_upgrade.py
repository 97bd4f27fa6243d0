"""Pipelines and sweeps that the first release stored go on, and none of their finished work is repeated."""

import frozen
import pytest
import sweeping
from frozen import released  # noqa: F401
from runs import manifest

pytestmark = pytest.mark.usefixtures("released")


def runs_in(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("*/manifest.json")}


@pytest.mark.parametrize("profile", ["demo", "full", "best"])
def test_a_finished_pipeline_trains_and_adapts_nothing_again(steps, released, profile):  # noqa: F811
    save, flags = released / "save" / profile, frozen.command(profile)[1:]
    runs, upload = runs_in(save), (save / "final" / "test_answers.csv").read_bytes()
    launched, _ = steps("2345678", *flags)
    # The project has moved, so a baseline that is given by its path is scored again, from its saved logits.
    assert launched == ([] if profile == "full" else ["train.py"])
    assert runs_in(save) == runs and (save / "final" / "test_answers.csv").read_bytes() == upload
    assert steps("2345678", *flags)[0] == []


def test_other_flags_or_data_are_not_mistaken_for_the_releases(steps, released):  # noqa: F811
    flags = [*frozen.command("full")[1:], "--dry-run"]
    assert "Done already" not in steps("3", *flags, "--max-steps", 3)[1]
    with (released / "datasets" / "indomain_train" / "squad").open("a") as file:
        file.write("\n")
    assert "Done already" not in steps("3", *flags)[1]


def test_an_unchanged_copy_of_full_repeats_nothing(script, steps, released):  # noqa: F811
    (released / "copy.toml").write_text(script("run.py", "--profile", "full", "--print-profile").stdout)
    flags = [*frozen.command("full")[1:], "--profile", "copy.toml", "--save-dir", "save/full", "--dry-run"]
    output = steps("245", *flags)[1]
    assert output.count("Done already") == 3 and "\n$ " not in output


def test_an_interrupted_pipeline_resumes_its_training(steps, released):  # noqa: F811
    save = released / "save" / "interrupted-pipeline"
    before = runs_in(save)
    steps("23456", *frozen.command("interrupted pipeline")[1:])
    assert [name for name, content in runs_in(save).items() if content != before.get(name)] == ["tapt-eda-01"]
    assert manifest(save / "tapt-eda-01")["status"] == "finished"
    assert "resuming after step 2" in (save / "tapt-eda-01" / "log_train.txt").read_text()


def test_a_finished_sweep_runs_nothing_and_a_new_one_reuses_a_pipelines_runs(script, monkeypatch):
    launched = sweeping.in_process(script, monkeypatch)
    assert "F1 gain" in script(*frozen.command("sweep")).stdout and not launched
    flags = ["--data-dir", "datasets", "--datasets", "towns,goods", "--max-steps", 4, "--model", "models/base"]
    planned = script("sweep.py", "table2", *flags, "--save-dir", "save/full", "--dry-run").stdout
    assert all(f"# {job}: done" in planned for job in ("corpus", "TAPT in-domain run", "TAPT + eda"))


def test_the_answer_limit_that_was_the_default_repeats_no_released_job(script, released):  # noqa: F811
    grid = released / "grid.toml"
    grid.write_text(grid.read_text().replace('script = "train"', 'script = "train"\nmax-answer-length = 30'))
    command = [*frozen.command("sweep"), "--dry-run"]
    assert "in 12 job(s), of which 12 are done" in script(*command).stdout
    assert "--max-answer-length 30" in script(*command, "--save-dir", "new").stdout  # there it differs from no flag
