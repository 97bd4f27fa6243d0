"""The functions of train.py are what runs, and a learner of one's own goes through the same code."""

from pathlib import Path

import numpy as np
import pytest
import tiny
from runs import differing, manifest, training, weights
from safetensors.numpy import load_file

import robustqa as rq
from robustqa.training import learner

ROOT = Path(__file__).parents[2]
RATES = """
import robustqa as rq
class Usual(rq.Learner):
    def rates(self):
        return {}
    def step(self, rows, number, lr):
        return super().step(rows, number, lr)
"""


@pytest.fixture
def edited(script, data, tiny_qa, tmp_path):
    """Runs a copy of train.py with one change, and gives the run."""

    def run(old, new, *flags):
        text = (ROOT / "train.py").read_text(encoding="utf-8")
        assert text.count(old) == 1
        (tmp_path / "train.py").write_text(text.replace(old, new), encoding="utf-8")
        script(tmp_path / "train.py", *training(data, tiny_qa, tmp_path, *flags))
        return tmp_path / "run-01"

    return run


def test_an_edit_to_the_loss_runs(edited):
    run = edited("return rq.span_cross_entropy(logits, batch)", "return 7 + 0 * logits.mean()")
    assert manifest(run)["results"]["losses"] == [7, 7, 7]


def test_an_edit_to_the_examples_runs(edited):
    run = edited('"""\n    return examples\n', '"""\n    return rng.sample(examples, 20)\n')
    assert manifest(run)["results"]["step"] == 2


def test_an_edit_to_the_rows_runs(edited):
    assert manifest(edited("rq.in_batches(rows, ", "rq.in_batches(rows[:16], "))["results"]["step"] == 1


@pytest.mark.parametrize("has_learner", [False, True])
def test_an_edit_to_the_step_runs(edited, tiny_qa, tmp_path, has_learner):
    (tmp_path / "rates.py").write_text(RATES)
    flags = ["--learner", f"{tmp_path / 'rates.py'}:Usual"] if has_learner else []
    run = edited("learner.update(lr)", "learner.update(0.0)", *flags)
    assert not differing(weights(run), load_file(tiny_qa / "model.safetensors"))


def test_an_edit_to_the_learners_step_runs_too(script, data, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.setattr(rq.Learner, "step", lambda self, rows, number, lr: self.compute_gradients(rows, number))
    script("train.py", *training(data, tiny_qa, tmp_path))
    assert not differing(weights(tmp_path / "run-01"), load_file(tiny_qa / "model.safetensors"))


def test_a_script_of_ones_own_runs_the_edited_train_py(tiny_qa, tmp_path, monkeypatch):
    text = (ROOT / "train.py").read_text(encoding="utf-8").replace("learner.update(lr)", "learner.update(0.0)")
    text = text.replace("return rq.span_cross_entropy(logits, batch)", "return 7 + (logits - logits.detach()).sum()")
    (tmp_path / "train.py").write_text(text, encoding="utf-8")
    monkeypatch.setattr(learner, "scripts_folder", lambda: tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    source, evaluator = rq.find_model(tiny_qa), rq.Evaluator(rq.choose_hardware("cpu", "fp32"))
    recipe = rq.qa_recipe(source, rq.load_model(source), evaluator, tiny.examples(4), tiny.examples(2, skip=9))
    with recipe.open_run(tmp_path, "run", rq.TrainSettings(), {}, []) as run:
        assert recipe.train(run, rq.TrainSettings()).losses == [7, 7, 7]
    assert not differing(weights(run.folder), load_file(tiny_qa / "model.safetensors"))


def test_an_edit_to_the_scored_weights_runs(edited):
    run = edited("return learner.parameters", "return [weight * 0 + 0.5 for weight in learner.parameters]")
    assert all((values == 0.5).all() for values in weights(run).values())


def test_the_moving_mean_is_saved_and_leaves_the_training_as_it_is(script, data, tiny_qa, tmp_path):
    mean = ["--learner", f"{ROOT / 'examples' / 'moving_mean.py'}:MovingMean(decay=0.75)"]
    for flags in (["--max-steps", 1], ["--max-steps", 1, *mean], ["--eval-every", 1], ["--eval-every", 1, *mean]):
        script("train.py", *training(data, tiny_qa, tmp_path, *flags))
    plain, averaged, *longer = sorted(tmp_path.glob("run-0?"))
    for name, start in load_file(tiny_qa / "model.safetensors").items():
        np.testing.assert_allclose(weights(averaged)[name], 0.75 * start + 0.25 * weights(plain)[name], atol=1e-6)
    assert manifest(longer[0])["results"]["losses"] == manifest(longer[1])["results"]["losses"]
