"""Each lineage, run in an empty folder, gives the same answers."""

import shlex
import shutil

from synthetic import answers, edit, evaluate, member, model, questions, train

from robustqa.catalogue.folder import Catalogue
from robustqa.report.page import lineages
from robustqa.results.evaluations import System

DEV = questions(3)
RIGHT = answers(DEV, lambda at: True)


def by_place(folder):
    return {lineage.place: lineage for lineage in lineages(Catalogue(folder))}


def trained(lineage):
    return [command.split()[4] for command in lineage.commands if "--do-train" in command]


def test_real_lineages_run_in_an_empty_folder_and_name_nothing_outside(script, data, tiny_qa, tmp_path, monkeypatch):
    def said(save, place):
        found = (result for result in Catalogue(save).results if result.holder.name == place)
        return [result.predictions for result in found if not result.borrowed]

    save = tmp_path / "my save"
    dev, test = (["--eval-dir", data / split, "--eval-datasets", "towns"] for split in ("val", "test"))
    script("train.py", "--do-eval", "--model", tiny_qa, *dev, "--save-dir", save / "baseline")
    training = ["--train-dir", data / "train", "--train-datasets", "towns", "--val-dir", data / "val", "--max-steps", 1]
    script("train.py", "--do-train", *training, "--model", tiny_qa, "--lr", 0.1, "--run-name=eda", "--save-dir", save)
    members = ["--runs", save / "baseline", save / "eda-01"]
    script("ensemble.py", *members, *test, "--save-dir", save / "final")
    script("ensemble_weighted.py", *members, *test, "--val-dir", data / "val", "--save-dir", save / "mean")

    found = by_place(save)
    scripts = {place: [command.split()[1] for command in lineage.commands] for place, lineage in found.items()}
    assert scripts == {
        "baseline": ["train.py"],
        "eda-01": ["train.py"],
        "final": ["train.py", "train.py", "ensemble.py"],
        "mean": ["train.py", "train.py", "ensemble_weighted.py"],
    }
    for place, lineage in found.items():
        (empty := tmp_path / f"for {place}").mkdir()
        monkeypatch.chdir(empty)
        for outside in (tiny_qa, *data.iterdir()):
            (empty / outside.name).symlink_to(outside)
        for command in lineage.commands:
            assert tmp_path.parent.name not in command
            script(*shlex.split(command)[1:])
        assert said(empty / save.name, place) == said(save, place) != []


def test_of_two_runs_with_the_same_weights_the_named_one_is_made(tmp_path):
    train(tmp_path, "short", DEV, RIGHT, weights="w")
    long = train(tmp_path, "long", DEV, RIGHT, weights="w", num_epochs=6)
    evaluate(tmp_path / "pcl", model(long, "w", long, kind="adapted"), DEV, RIGHT)
    evaluate(tmp_path / "vote", System("vote", {}, [member(long)]), DEV, RIGHT)
    found = by_place(tmp_path)
    assert trained(found["pcl"]) == trained(found["vote"]) == ["long"]


def test_one_command_that_made_two_members_is_run_twice_and_a_remark_gives_the_new_numbers(tmp_path):
    _, second, third = (train(tmp_path / "save", "eda", DEV, RIGHT) for _ in range(3))
    command = ["ensemble.py", "--runs", "save/eda-03", "save/eda-02/"]
    evaluate(tmp_path / "vote", System("vote", {}, [member(third), member(second)]), DEV, RIGHT, command=command)
    vote = by_place(tmp_path)["vote"]
    assert trained(vote) == ["eda", "eda"]
    assert len(vote.remarks) == 1 and "eda-03 is called eda-01" in vote.remarks[0]


def test_a_teacher_is_made_first_and_a_deleted_parent_is_named(tmp_path):
    parent, teacher = train(tmp_path, "parent", DEV, RIGHT), train(tmp_path, "teacher", DEV, RIGHT)
    child = train(tmp_path, "child", DEV, RIGHT, parent=parent)
    edit(child / "manifest.json", teachers=model(teacher, run=teacher).sources)
    shutil.rmtree(parent)
    found = by_place(tmp_path)["child-01"]
    assert trained(found) == ["teacher", "child"] and found.remarks[0].startswith("parent-01 is needed too")


def test_a_run_that_was_resumed_with_an_evaluation_is_trained_once(tmp_path):
    run = train(tmp_path, "a", DEV, RIGHT)
    edit(next(run.glob("evaluations/*/evaluation.json")), command=["train.py", "--do-train", "--do-eval"])
    assert by_place(tmp_path)["a-01"].commands == ["python train.py --do-train --do-eval"]


def test_data_that_was_written_over_is_made_again(tmp_path):
    runs = [train(tmp_path, name, DEV, RIGHT) for name in "abcd"]
    for run, seed in zip(runs, "1121", strict=True):
        edit(run / "manifest.json", data_commands=[["aug.py", "--out-dir", "more", "--seed", seed]])
    evaluate(tmp_path / "vote", System("vote", {}, list(map(member, runs))), DEV, RIGHT)
    commands = by_place(tmp_path)["vote"].commands
    assert "".join(command[-1] for command in commands if "--do-eval" not in command) == "1ab2c1d"
