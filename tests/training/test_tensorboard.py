"""All systems can be compared under the same tags, and in one table."""

import shutil

import pytest
import tiny
from runs import board, differing, eval_f1, manifest, training, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from robustqa.inference import evaluate
from robustqa.results.evaluations import read_evaluation, saved_evaluations
from robustqa.training import sampling


def table_row(folder):
    content = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")
    row = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG]).hparams
    return {name: getattr(value, value.WhichOneof("kind")) for name, value in row.items()}


def declared_scores(folder):
    content = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")[metadata.EXPERIMENT_TAG]
    return [metric.name.tag for metric in metadata.parse_experiment_plugin_data(content).metric_infos]


def test_every_system_is_on_one_screen(script, data, tiny_qa, tiny_base, tmp_path, monkeypatch):
    save, dev = tmp_path / "save", shutil.copytree(data / "val", tmp_path / "oodomain_val")
    indomain = shutil.copytree(data / "train", tmp_path / "indomain_val")
    asked = ["--eval-dir", dev, "--eval-datasets", "towns,goods"]
    base, tuned = save / "base-01", save / "run-01"

    script("train.py", *training(data, tiny_base, save, "--run-name", "base", "--val-dir", indomain))
    start = eval_f1(script("train.py", "--do-eval", "--model", base, "--save-dir", save / "base", *asked).stdout)
    with monkeypatch.context() as patch:
        patch.setattr(evaluate, "fill_outputs", None)  # the parent's saved logits must serve
        flags = ["--val-dir", dev, "--num-epochs", 2, "--reinit-layers", 1, "--answers", "all", "--seed", 7]
        script("train.py", *training(data, base, save, *flags))
    kept = eval_f1(script("train.py", "--do-eval", "--save-dir", tuned, *asked).stdout)
    other = eval_f1(script("train.py", "--do-eval", "--model", tiny_qa, "--save-dir", tuned, *asked).stdout)
    vote = eval_f1(script("ensemble.py", "--runs", base, tuned, "--save-dir", save / "vote", *asked).stdout)
    pcl = eval_f1(script("adapt.py", "--model", base, "--lr", 0.1, "--save-dir", save / "pcl", *asked).stdout)
    assert kept != other

    def curve(name, tag):
        return [(step, round(value, 2)) for step, value in board(save / name)[tag]]

    assert curve("base", "dev/F1") == [(0, start)] and "dev/F1" not in board(base)
    script("train.py", "--do-eval", "--save-dir", base, *asked)
    assert curve("base-01", "dev/F1") == [(3, start)]
    assert curve("base-01", "indomain/F1") == curve("base-01", "val/F1")
    own = [(row["step"], round(row["val/F1"], 2)) for row in manifest(tuned)["results"]["validations"]]
    assert curve("run-01", "dev/F1") == curve("run-01", "val/F1") == [(0, start), *own]
    assert curve("vote", "dev/F1") == [(0, vote)]
    assert curve("pcl", "dev/F1") == [(0, start), (1, pcl)]
    finals = [curve(name, "final/dev_F1")[-1][1] for name in ("base-01", "run-01", "vote", "pcl")]
    assert finals == [start, kept, vote, pcl]

    assert table_row(tuned) == {"reinit_blocks": 1, "epochs": 2, "seed": 7, "lr": pytest.approx(3e-3)}
    for name in ("base-01", "run-01", "vote", "pcl"):  # parallel coordinates need every column and score of every run
        assert table_row(save / name).keys() == table_row(tuned).keys()
        assert declared_scores(save / name) == ["final/dev_F1"]
    abouts = [board(save / name)["about/text_summary"][0][1] for name in ("run-01", "vote")]
    assert "base-01" in abouts[0] and "answers all" in abouts[0] and "base-01 + run-01" in abouts[1]
    ((_, samples),) = board(save / "vote")["dev/samples/text_summary"]
    assert [samples.count(f"    {label}: ") for label in ("Question", "Answer", "Prediction")] == [10, 10, 10]


def test_an_indomain_training_draws_target_dev_which_picks_nothing(script, data, tiny_base, tmp_path, monkeypatch):
    indomain, dev = shutil.copytree(data / "val", tmp_path / "indomain_val"), tmp_path / "oodomain_val"
    tiny.write_dataset(dev / "far", [*tiny.examples(4), *tiny.examples(12, "goods", 60)])  # four are trained on
    flags = training(data, tiny_base, tmp_path, "--val-dir", indomain, "--num-epochs", 3, "--eval-datasets", "far")
    script("train.py", *flags)
    script("train.py", *flags, "--eval-datasets", "missing")
    run, unwatched = tmp_path / "run-01", tmp_path / "run-02"
    assert not differing(weights(run), weights(unwatched)) and "dev/F1" not in board(unwatched)

    script("train.py", "--do-eval", "--save-dir", run, "--eval-dir", dev, "--eval-datasets", "far")
    results, drawn = manifest(run)["results"], board(run)
    for tag in ("dev/F1", "indomain/F1"):
        assert drawn[tag] == [(point["step"], pytest.approx(point[tag])) for point in results["validations"]]
    assert [step for step, _ in drawn["dev/F1"]] == [3, 6, 9] and declared_scores(run) == ["final/dev_F1"]
    (later,) = [found for found in map(read_evaluation, saved_evaluations(run)) if "far" in found.scores.datasets]
    assert dict(drawn["dev/F1"])[results["best_step"]] == pytest.approx(later.shown.overall.f1)
    assert later.shown.overall.f1 != later.scores.overall.f1

    monkeypatch.setattr(sampling, "read_datasets", None)
    script("train.py", *flags, "--no-epoch-eval")
    assert "dev/F1" not in board(tmp_path / "run-03")


def test_the_mlm_loss_stands_apart(script, tiny_base, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(item.context for item in tiny.examples(20)))
    script("tapt.py", "--corpus", tmp_path / "corpus.txt", "--model", tiny_base, "--save-dir", tmp_path)
    assert {tag for tag in board(tmp_path / "tapt-01") if "MLM" in tag or "NLL" in tag} == {
        "train/MLM_loss",
        "val/MLM_loss",
    }
