import shutil

import pytest
import tiny
from runs import eval_f1, manifest, questions, training, weights
from safetensors.numpy import load_file
from transformers import AutoModelForQuestionAnswering

from robustqa.catalogue.folder import Catalogue
from robustqa.models import soup
from robustqa.report.page import lineages


@pytest.fixture(scope="module")
def runs(script, data, tiny_qa, tmp_path_factory):
    """A run from the tiny model, and one from that run."""
    folder = tmp_path_factory.mktemp("runs")
    script("train.py", *training(data, tiny_qa, folder, "--max-length", "40", "--overlap", "8"))
    script("train.py", *training(data, folder / "run-01", folder))
    return [folder / "run-01", folder / "run-02"]


def averaging(data, save_dir, *runs):
    return ["ensemble_weighted.py", "--soup", "--save-dir", save_dir, *questions(data), "--runs", *runs]


def test_the_soup_is_the_weighted_mean_and_an_ordinary_run(script, data, runs, tiny_qa, tmp_path):
    f1 = eval_f1(script(*averaging(data, tmp_path / "soup", *runs, tiny_qa), "--weights", "1", "2", "5").stdout)
    first, second, third = *map(weights, runs), load_file(tiny_qa / "model.safetensors")
    for name, values in weights(tmp_path / "soup").items():
        assert values == pytest.approx((first[name] + 2 * second[name] + 5 * third[name]) / 8, abs=1e-6)
    AutoModelForQuestionAnswering.from_pretrained(tmp_path / "soup" / "checkpoint")
    again = script("train.py", "--do-eval", "--save-dir", tmp_path / "soup", *questions(data), "--recompute-features")
    assert eval_f1(again.stdout) == f1
    script("train.py", *training(data, tmp_path / "soup", tmp_path, "--max-steps", "1"))
    assert manifest(tmp_path / "run-01")["windows"]["max_length"] == 40
    assert "warning" not in script("report.py", "--save-dir", tmp_path).stderr


def test_the_report_gives_the_commands_of_every_member(script, data, tiny_qa, tmp_path):
    for seed in "12":
        script("train.py", *training(data, tiny_qa, tmp_path, "--max-steps", "1", "--seed", seed))
    script(*averaging(data, tmp_path / "soup", tmp_path / "run-01", tmp_path / "run-02"))
    (soup_lineage,) = [found for found in lineages(Catalogue(tmp_path)) if found.place == "soup"]
    assert [command.split()[1] for command in soup_lineage.commands] == ["train.py", "train.py", "ensemble_weighted.py"]


def test_the_parent_is_found_after_the_save_folder_has_moved(script, refusal, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path / "old", "--max-steps", "1"))
    script("train.py", *training(data, tmp_path / "old" / "run-01", tmp_path / "old", "--max-steps", "1"))
    folder = (tmp_path / "old").rename(tmp_path / "new")
    command = [*averaging(data, tmp_path / "soup", folder / "run-02"), "--with-parent"]
    script(*command)
    parent, child = weights(folder / "run-01"), weights(folder / "run-02")
    for name, values in weights(tmp_path / "soup").items():
        assert values == pytest.approx((parent[name] + child[name]) / 2, abs=1e-6)
    shutil.rmtree(folder / "run-01")
    assert "has moved or changed" in refusal(*command)


def test_the_same_soup_is_made_once_and_another_never_replaces_it(script, refusal, data, runs, tmp_path, monkeypatch):
    script(*averaging(data, tmp_path, *runs), "--weights", "0", "1")
    assert "would overwrite" in refusal(*averaging(data, tmp_path, *runs))
    assert all(values == pytest.approx(weights(runs[1])[name], abs=1e-6) for name, values in weights(tmp_path).items())
    monkeypatch.setattr(soup, "average_weights", lambda *_: pytest.fail("it was made again"))
    script(*averaging(data, tmp_path, *runs), "--weights", "0", "1", *questions(data, "test"))


def test_what_cannot_be_averaged_gets_one_line_and_overwrites_nothing(refusal, data, runs, tiny_qa, tmp_path):
    other = tiny.save_model(tmp_path / "roberta", "roberta")
    assert "layers or vocabulary" in refusal(*averaging(data, tmp_path / "soup", runs[0], other))
    assert "would overwrite" in refusal(*averaging(data, runs[1], runs[0], tiny_qa))
    assert "no parent on record" in refusal(*averaging(data, tmp_path / "soup", tiny_qa), "--with-parent")
    assert "1 numbers for 2" in refusal(*averaging(data, tmp_path / "soup", *runs), "--weights", "1")
    assert not (tmp_path / "soup" / "checkpoint").exists()
