import json

import numpy as np
import pytest
import tiny
from runs import eval_f1, questions, training

from robustqa.inference.combine import rank_weights
from robustqa.models import loading
from robustqa.results.evaluations import read_evaluation, saved_evaluations


@pytest.fixture(scope="module")
def runs(script, data, tiny_qa, tmp_path_factory):
    """Two runs, the second trained for longer."""
    folder = tmp_path_factory.mktemp("runs")
    script("train.py", *training(data, tiny_qa, folder, "--max-steps", "1", "--lr", "1e-5"))
    script("train.py", *training(data, tiny_qa, folder, "--num-epochs", "8", "--batch-size", "8"))
    return [folder / "run-01", folder / "run-02"]


def newest(folder, split="validation"):
    return read_evaluation(next(path for path in saved_evaluations(folder) if path.name.startswith(split)))


def forbid_models(monkeypatch):
    monkeypatch.setattr(loading, "load_model", lambda source: pytest.fail("a model was loaded"))


def test_the_vote_takes_the_surer_member_and_runs_no_model(script, data, runs, tmp_path, monkeypatch):
    forbid_models(monkeypatch)
    eval_f1(script("ensemble.py", "--runs", *runs, "--save-dir", tmp_path, *questions(data)).stdout)
    pairs = list(zip(*(newest(run).predictions for run in runs), strict=True))
    assert any(first.text != second.text for first, second in pairs)
    assert newest(tmp_path).predictions == [max(pair, key=lambda found: found.probability) for pair in pairs]


def test_given_weights_average_the_logits(script, data, runs, tmp_path):
    script("ensemble_weighted.py", "--runs", *runs, "--weights", "1", "3", "--save-dir", tmp_path, *questions(data))
    first, second = (newest(run).logits.scores for run in runs)
    assert newest(tmp_path).logits.scores == pytest.approx(0.25 * first + 0.75 * second, abs=1e-5)


def test_a_model_averaged_with_itself_gives_its_own_answers_in_any_order(script, data, runs, tmp_path):
    flags = ["--save-dir", tmp_path, *questions(data), "--eval-datasets", "goods,towns"]
    assert "Reusing" in script("ensemble_weighted.py", "--runs", runs[1], runs[1], *flags).stdout
    ours, its = (
        {item.key: answer.text for item, answer in zip(found.examples, found.predictions, strict=True)}
        for found in map(newest, (tmp_path, runs[1]))
    )
    assert ours == its and list(ours) != list(its)


def test_weights_for_the_test_set_come_from_dev_and_logits_are_reused(script, data, runs, tmp_path, monkeypatch):
    flags = ["--runs", *runs, "--save-dir", tmp_path, *questions(data, "test", "--sub-file", "a.csv")]
    script("ensemble_weighted.py", *flags)
    assert newest(tmp_path, "test").system.settings["weights"] == pytest.approx([1 / 3, 2 / 3])
    forbid_models(monkeypatch)
    script("ensemble.py", *flags)
    script("submit.py", tmp_path / "test_a.csv", *questions(data, "test"))


def test_ranks_are_shared_by_equal_scores():
    assert rank_weights([50.0, 40.0, 60.0]) == [2, 1, 3]
    assert rank_weights([50.0, 50.0, 40.0]) == [2.5, 2.5, 1]


def test_members_with_other_tokens_or_windows_vote_but_do_not_average(script, refusal, data, runs, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path, "--max-length", "20", "--overlap", "4"))
    for other in (tiny.save_model(tmp_path / "roberta", "roberta"), tmp_path / "run-01"):
        flags = ["--runs", runs[1], other, "--save-dir", tmp_path / "out", *questions(data)]
        assert eval_f1(script("ensemble.py", *flags).stdout) > 0
        assert "cannot be averaged" in refusal("ensemble_weighted.py", *flags)


def test_adapted_and_ensembled_outputs_can_be_members(script, refusal, data, runs, tmp_path):
    script("adapt.py", "--model", runs[1], "--save-dir", tmp_path / "pcl", *questions(data))
    script(
        "ensemble_weighted.py", "--runs", tmp_path / "pcl", runs[0], "--save-dir", tmp_path / "mean", *questions(data)
    )
    script("ensemble.py", "--runs", tmp_path / "mean", runs[1], "--save-dir", tmp_path / "vote", *questions(data))
    assert newest(tmp_path / "vote").system.transductive
    out = ["--save-dir", tmp_path / "out"]
    assert "Run adapt.py" in refusal("ensemble.py", "--runs", tmp_path / "pcl", *out, *questions(data, "test"))
    assert "is a vote" in refusal("ensemble_weighted.py", "--runs", tmp_path / "vote", *out, *questions(data))


def test_a_folder_never_mixes_two_systems(script, refusal, data, runs, tmp_path):
    for run, split in ((runs[0], "test"), (runs[1], "val")):
        script("adapt.py", "--model", run, "--save-dir", tmp_path / "pcl", *questions(data, split))
    flags = ["--runs", tmp_path / "pcl", "--save-dir", tmp_path / "out", *questions(data, "test")]
    assert "has not answered" in refusal("ensemble.py", *flags)


def test_a_run_stands_for_its_own_model_whatever_else_was_saved_in_it(script, data, runs, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path))
    own = newest(tmp_path / "run-01").logits.scores
    script("train.py", "--do-eval", "--model", runs[1], "--save-dir", tmp_path / "run-01", *questions(data))
    script("ensemble_weighted.py", "--runs", tmp_path / "run-01", "--save-dir", tmp_path / "out", *questions(data))
    assert np.array_equal(newest(tmp_path / "out").logits.scores, own)


def test_a_damaged_evaluation_is_made_again_and_a_newer_format_is_named(script, data, tiny_qa, tmp_path):
    flags = ["--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, *questions(data)]
    score = eval_f1(script("train.py", *flags).stdout)
    (folder,) = saved_evaluations(tmp_path)
    (folder / "arrays.safetensors").write_bytes(b"cut")
    again = script("train.py", *flags)
    assert "damaged" in again.stderr and eval_f1(again.stdout) == score
    (folder / "evaluation.json").write_text(json.dumps({"format_version": 99}))
    assert "Upgrade robustqa" in script("train.py", *flags).stderr


@pytest.mark.parametrize(
    ("weights", "cause"), [(["1"], "one for each"), (["0", "0"], "above 0"), (["1", "x"], "number")]
)
def test_bad_weights_are_refused(refusal, data, runs, tmp_path, weights, cause):
    flags = ["--runs", *runs, "--save-dir", tmp_path, *questions(data), "--weights", *weights]
    assert cause in refusal("ensemble_weighted.py", *flags)
