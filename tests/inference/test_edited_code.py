"""Runs, logits and scores belong to the code that made them."""

import json
import shutil

import numpy as np
import pytest
from checkouts import Checkout
from runs import differing, eval_f1, manifest, questions, training, weights

from robustqa.results.evaluation_files import parse_header
from robustqa.results.evaluations import read_evaluation, saved_evaluations

DECODER, FORWARD = "robustqa/results/decode.py", "robustqa/models/forward.py"
LOSSES, LEARNER = "robustqa/training/losses.py", "robustqa/training/learner.py"
# Each of these is added to the end of a file, where it replaces one of its functions.
ONE_TOKEN = "usual = decode\ndecode = lambda logits, n, how, *more: usual(logits, n, Decoding('exact', 1), *more)"
NEGATED = "usual = span_logits\nspan_logits = lambda model, batch: -usual(model, batch)"
DOUBLED = "usual = span_cross_entropy\nspan_cross_entropy = lambda *given: 2 * usual(*given)"
LOSS = """
import os
import robustqa as rq

calls = []

def loss(model, batch):
    import scale
    calls.append(1)
    if len(calls) == 3 and os.environ.get("STOP"):
        raise KeyboardInterrupt
    return scale.FACTOR * rq.span_cross_entropy(rq.span_logits(model, batch), batch)
"""
HEAD = """
from torch import nn
import scale

class Scaled(nn.Linear):
    def forward(self, states):
        return scale.FACTOR * super().forward(states)

def head(model):
    model.qa_outputs = Scaled(32, 2)
    return model
"""


@pytest.fixture(scope="module")
def checkout(script, tmp_path_factory):
    return Checkout(tmp_path_factory.mktemp("checkout"), script)


@pytest.fixture
def evaluate(checkout, data, tiny_qa, tmp_path):
    """Gives the evaluation's folder. With `reused`, the model must not have run."""

    def run(*more, reused):
        done = checkout.run(
            "train.py", "--do-eval", "--model", tiny_qa, "--save-dir", tmp_path, *questions(data), *more
        )
        folder = newest(tmp_path)
        assert ("Reusing" in done.stdout) == reused
        assert eval_f1(done.stdout) == pytest.approx(parse_header(folder).scores.overall.f1, abs=0.006)
        return folder

    return run


def newest(folder):
    return next(iter(saved_evaluations(folder)))


def logits(folder):
    return read_evaluation(folder).logits.scores


def test_logits_serve_only_the_code_that_predicts(checkout, evaluate):
    first = evaluate(reused=False)
    plain = logits(first)
    edited = checkout.edited
    with edited(LOSSES, "", DOUBLED), edited("train.py", "", "NEW = 1"), edited(FORWARD, "", "# a comment"):
        assert evaluate(reused=True) == first and not parse_header(first).edits
    with checkout.edited(FORWARD, "", NEGATED):
        changed = evaluate(reused=False)
        assert evaluate("--recompute-features", reused=False) == changed
    assert np.array_equal(logits(changed), -plain) and [*parse_header(changed).edits] == [FORWARD]
    assert evaluate(reused=True) == first and np.array_equal(logits(first), plain) and not (first / "code").exists()


def test_cached_tokens_serve_only_the_code_that_made_them(checkout, evaluate):
    plain = logits(evaluate(reused=False))
    blanked = "usual = PairTokenizer.tokenize\n"
    blanked += "PairTokenizer.tokenize = lambda self, texts: usual(self, [t.replace('e', ' ') for t in texts])"
    with checkout.edited("robustqa/data/tokens.py", "", blanked):
        changed = logits(evaluate(reused=False))
        assert np.array_equal(logits(evaluate("--recompute-features", reused=False)), changed)
    assert len(changed) != len(plain) == len(logits(evaluate("--max-question-length", 63, reused=False)))


def test_an_edited_decoder_never_overwrites_a_score(checkout, evaluate):
    first = evaluate(reused=False)
    stored = {file: file.read_bytes() for file in first.iterdir()}
    with checkout.edited(DECODER, "", ONE_TOKEN):
        changed = evaluate(reused=True)
        assert (changed / "code" / DECODER).read_bytes() == (checkout.folder / DECODER).read_bytes()
    assert all(file.read_bytes() == content for file, content in stored.items())
    answers = [[found.text for found in read_evaluation(folder).predictions] for folder in (first, changed)]
    assert any(" " in text for text in answers[0]) and not any(" " in text for text in answers[1])
    assert [*parse_header(changed).edits] == [DECODER] and evaluate(reused=True) == first


def test_a_repeated_training_with_the_same_weights_does_not_read_the_test_set_again(script, data, tiny_qa, tmp_path):
    first, second = tmp_path / "run-01", tmp_path / "run-02"
    for run in (first, second):
        script("train.py", *training(data, tiny_qa, tmp_path, "--max-steps", 1))
        done = script("train.py", "--do-eval", "--save-dir", run, *questions(data, "test"))
        assert ("Reusing" in done.stdout) == (run == second)
    assert parse_header(newest(second)).is_of(second) and np.array_equal(logits(newest(first)), logits(newest(second)))


def test_ensembles_follow_the_edits(checkout, evaluate, data, tmp_path):
    """The member is named by its folder of answers, which was written before the edits."""
    plain = logits(evaluate(reused=False))

    def ensemble(script, *more):
        checkout.run(script, "--runs", tmp_path, "--save-dir", tmp_path / "both", *questions(data), *more)
        return newest(tmp_path / "both")

    first = ensemble("ensemble.py")
    with checkout.edited(DECODER, "", ONE_TOKEN):
        changed = ensemble("ensemble.py")
    assert not any(" " in found.text for found in read_evaluation(changed).predictions)
    assert parse_header(changed).system.digest != parse_header(first).system.digest
    with checkout.edited(FORWARD, "", NEGATED):
        assert np.array_equal(logits(ensemble("ensemble_weighted.py", "--weights", 1)), -plain)
    assert np.array_equal(logits(ensemble("ensemble_weighted.py", "--weights", 1)), plain)


def test_an_adaptation_follows_its_methods_helper(script, data, tiny_qa, tmp_path):
    method = "import scale\ndef method(model):\n    return lambda batch: scale.FACTOR * model.logits(batch).detach()\n"
    folders = []
    for factor, comment in ((1, ""), (2, ""), (1, "# a comment")):
        (tmp_path / "method.py").write_text(method + comment)
        (tmp_path / "scale.py").write_text(f"FACTOR = {factor}")
        flags = ["--method", f"{tmp_path / 'method.py'}:method", "--model", tiny_qa, "--no-guard"]
        script("adapt.py", *flags, "--save-dir", tmp_path / "save", *questions(data, "test"))
        folders.append(newest(tmp_path / "save"))
    assert folders[0] == folders[2] and np.array_equal(logits(folders[1]), 2 * logits(folders[0]))
    assert (folders[1] / "code" / "scale.py").read_text() == "FACTOR = 2"


def test_an_adaptation_is_repeated_only_for_code_that_adapts(checkout, data, tiny_qa, tmp_path):
    def is_reused(*more):
        flags = ["--model", tiny_qa, "--save-dir", tmp_path, *questions(data, "test"), "--batch-size", 64]
        return "Reusing" in checkout.run("adapt.py", *flags, *more).stdout

    code = "import robustqa as rq\nLOSS = rq.span_cross_entropy\nmethod = lambda model: model.logits\n"
    (tmp_path / "own.py").write_text(code)
    own, edited = ["--method", f"{tmp_path / 'own.py'}:method"], checkout.edited
    assert not is_reused()
    first = newest(tmp_path)
    assert not is_reused(*own)
    with edited(LOSSES, "", DOUBLED), edited("args.py", "", "NEW = 1"), edited(LEARNER, "", "NEW = 1"):
        assert not is_reused(*own) and is_reused() and newest(tmp_path) == first
    with edited("adapt.py", "", "NEW = 1"):
        assert not is_reused()


def test_logits_follow_the_helper_of_an_architecture(script, data, tiny_qa, tmp_path):
    (tmp_path / "head.py").write_text(HEAD)
    (tmp_path / "scale.py").write_text("FACTOR = 1")
    script("train.py", *training(data, tiny_qa, tmp_path, "--architecture", f"{tmp_path / 'head.py'}:head"))
    run = tmp_path / "run-01"
    plain = logits(newest(run))
    assert "Reusing" in script("train.py", "--do-eval", "--save-dir", run, *questions(data)).stdout
    (tmp_path / "scale.py").write_text("FACTOR = 2")
    script("train.py", "--do-eval", "--save-dir", run, *questions(data))
    assert np.array_equal(logits(newest(run)), 2 * plain)


@pytest.fixture
def train(checkout, data, tiny_qa, tmp_path, monkeypatch):
    """Trains with a loss of the user's, which may stop in the third step. Gives the runs' states."""
    (tmp_path / "idea.py").write_text(LOSS)
    (tmp_path / "scale.py").write_text("FACTOR = 1")

    def run(stop=False, save="save"):
        monkeypatch.setenv("STOP", "1" * stop)
        flags = ["--loss", f"{tmp_path / 'idea.py'}:loss", "--batch-size", 8, "--max-steps", 4, "--no-epoch-eval"]
        checkout.run("train.py", *training(data, tiny_qa, tmp_path / save, *flags), ok=not stop)
        return [manifest(folder)["status"] for folder in sorted((tmp_path / save).glob("run-*"))]

    return run


def test_a_run_keeps_its_code_and_resumes_only_under_it(checkout, train, tmp_path):
    first, second, third = (tmp_path / "save" / f"run-0{number}" for number in (1, 2, 3))
    assert train(stop=True) == ["unfinished"]
    with checkout.edited(LOSSES, "", DOUBLED):
        assert train() == ["unfinished", "finished"]
        assert (second / "code" / LOSSES).read_bytes() == (checkout.folder / LOSSES).read_bytes()
    (tmp_path / "scale.py").write_text("FACTOR = 3")
    assert train() == ["unfinished", "finished", "finished"]

    (tmp_path / "scale.py").write_text("FACTOR = 1  # as it was")
    (tmp_path / "idea.py").write_text(f'"""My idea."""\n{LOSS}')
    with checkout.edited("status.py", "", "NEW = 1"):
        assert train() == ["finished"] * 3
    losses = [manifest(run)["results"]["losses"][0] for run in (first, second, third)]
    assert losses == pytest.approx([losses[0], 2 * losses[0], 3 * losses[0]], rel=1e-3)
    assert [*manifest(second)["edits"]] == ["idea.py", LOSSES, "scale.py"]
    assert {file.name: file.read_text() for file in (first / "code").iterdir()} == {
        "idea.py": LOSS,
        "scale.py": "FACTOR = 1",
    }


def test_a_run_that_recorded_no_code_resumes_unless_shipped_code_is_edited(checkout, train, tmp_path):
    train(stop=True)
    run = tmp_path / "save" / "run-01"
    (run / "manifest.json").write_text(json.dumps({key: got for key, got in manifest(run).items() if key != "edits"}))
    for folder in (run / "code", tmp_path / "save" / ".plugins"):
        shutil.rmtree(folder)
    with checkout.edited("train.py", "", "NEW = 1"):
        assert train() == ["unfinished", "finished"]
    assert train() == ["finished", "finished"] and not differing(weights(run), weights(run.with_name("run-02")))


def test_a_run_keeps_the_code_that_made_its_data(script, data, tiny_qa, tmp_path):
    (tmp_path / "shout.py").write_text(code := "def shout(text, rng):\n    return text.replace('?', ' today?')\n")
    flags = ["--train-dir", data / "train", "--train-datasets", "towns,goods", "--out-dir", tmp_path / "more"]
    script("aug.py", "--method", f"{tmp_path / 'shout.py'}:shout", *flags)
    (tmp_path / "shout.py").unlink()
    script("train.py", *training(data, tiny_qa, tmp_path, "--train-dir", tmp_path / "more", "--max-steps", 1))
    assert (tmp_path / "run-01" / "data_code" / "0" / "shout.py").read_text() == code
