"""--transform changes each epoch's examples, and nothing else."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
from runs import differing, manifest, training, weights
from stops import after_calls, interrupt

import robustqa as rq
from robustqa.data.tokens import PairTokenizer
from robustqa.results.comparisons import are_trained_on, read_trained
from robustqa.results.runs import read_training

IDEAS = """
import os
from dataclasses import replace
import robustqa as rq

def nothing(examples, rng, epoch):
    return (replace(item) for item in examples if rng.random() < 2)

def varied(examples, rng, epoch, lead="Old port. "):
    def moved(item):
        answers = [rq.Answer(answer.text, answer.start + len(lead)) for answer in item.answers]
        return replace(item, context=lead + item.context, answers=answers)
    return rng.sample(examples, 8 + 8 * epoch) + [moved(item) for item in rng.sample(examples, 8)]

def unsteady(examples, rng, epoch):
    return examples[int(os.environ["SKIP"]) :]

def more(examples, rng, epoch, folder=""):
    return examples + rq.read_datasets(folder, ["towns"])

def stale(examples, rng, epoch):
    return [replace(item, context="Old " * epoch + item.context) for item in examples]

def failing(examples, rng, epoch):
    return examples[1000]

def forgetful(examples, rng, epoch):
    examples.reverse()

def texts(examples, rng, epoch):
    return [item.question for item in examples]

def unlabelled(examples, rng, epoch):
    return [replace(item, answers=None) for item in examples]

def empty(examples, rng, epoch):
    return []
"""
WAYS = [
    ["--domain-rates", "towns=1.5"],
    ["--crop", "4,9"],
    ["--answers", "all", "--normalise", "question"],
    ["--xtune", "noise"],
]


@pytest.fixture
def using(data, tiny_qa, tmp_path):
    """The flags of two epochs with one of those transforms."""
    (tmp_path / "ideas.py").write_text(IDEAS)

    def flags(name, *more):
        idea = ["--transform", f"{tmp_path / 'ideas.py'}:{name}"] if name else []
        return training(data, tiny_qa, tmp_path, "--num-epochs", 2, "--no-epoch-eval", *idea, *more)

    return flags


@pytest.mark.parametrize("way", WAYS)
def test_a_transform_that_changes_nothing_gives_the_same_weights(script, using, tmp_path, way):
    for name in (None, "nothing"):
        script("train.py", *using(name, *way))
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))


@pytest.mark.parametrize("way", [["--answers", "all"], *WAYS[1:]])
def test_epochs_of_other_examples_resume_exactly(script, using, tmp_path, monkeypatch, way):
    flags = using("varied", "--batch-size", 8, *way)
    script("train.py", *flags)
    monkeypatch.setattr(rq.Learner, "update", after_calls(rq.Learner.update, 3, interrupt))
    script("train.py", *flags, ok=False)
    assert "resuming after step 3" in script("train.py", *flags).stdout
    assert manifest(tmp_path / "run-02")["results"]["step"] == (16 + 24) / 8
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))


def test_a_rewritten_example_is_shown_and_counts_as_the_same_question(script, using):
    printed = script("train.py", *using("varied", "--max-steps", 1)).stdout
    assert "stands in 'Old port. " in printed and "\n48 questions give" in printed


def test_a_run_does_not_resume_on_other_examples(script, using, tmp_path, monkeypatch):
    monkeypatch.setattr(rq.Learner, "update", after_calls(rq.Learner.update, 2, interrupt))
    for skip in "12":
        monkeypatch.setenv("SKIP", skip)
        script("train.py", *using("unsteady"), ok=skip == "2")
    assert [manifest(run)["status"] for run in sorted(tmp_path.glob("run-0?"))] == ["unfinished", "finished"]


def test_seeds_draw_other_examples_and_are_one_recipe(script, using, tmp_path):
    for seed in (1, 2):
        script("train.py", *using("varied", "--seed", seed, "--max-steps", 1))
    first, second = map(read_training, sorted(tmp_path.glob("run-0?")))
    assert first.manifest["transformed"] != second.manifest["transformed"] and first.recipe == second.recipe


@pytest.mark.parametrize("name", ["stale", "failing", "forgetful", "texts", "unlabelled", "empty"])
def test_a_faulty_transform_is_named_before_any_training(refusal, using, tmp_path, name):
    line = refusal("train.py", *using(name))
    assert f"ideas.py:{name}" in line and not list(tmp_path.glob("run-*"))
    if name == "failing":
        assert f"line {IDEAS.splitlines().index('    return examples[1000]') + 1}" in line and "IndexError" in line


def test_validation_questions_are_left_out_and_other_held_out_ones_count_as_seen(script, using, data, tmp_path):
    script("train.py", *using(None))
    warnings = script("train.py", *using(f"more(folder={str(data / 'val')!r})", "--val-questions", 2)).stderr
    assert "10 training question(s)" in warnings
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))

    asked = tiny.examples(5, skip=70)
    tiny.write_dataset(tmp_path / "oodomain_val" / "towns", asked)
    val = shutil.copytree(data / "val", tmp_path / "val")
    flags = using(f"more(folder={str(tmp_path / 'oodomain_val')!r})", "--val-dir", val)
    assert "5 of the 5 questions in oodomain_val" in script("train.py", *flags).stderr
    assert are_trained_on(asked, read_trained([tmp_path / "run-03"])).all()


def test_a_fold_does_not_train_on_its_own_questions(script, using, data, tmp_path):
    script(
        "train.py", *using(f"more(folder={str(data / 'train')!r})", "--folds", 2, "--batch-size", 1, "--num-epochs", 1)
    )
    assert manifest(tmp_path / "run-01")["results"]["step"] == 48 + 24  # each is added in one fold, and not in both


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_a_written_mask_is_one_token_and_passages_are_tokenised_once(tmp_path, monkeypatch, family):
    source, examples, texts = rq.find_model(tiny.save_model(tmp_path, family)), tiny.examples(4), []
    loaded, tokenize = rq.load_model(source), PairTokenizer.tokenize
    monkeypatch.setattr(PairTokenizer, "tokenize", lambda self, some: texts.extend(some) or tokenize(self, some))

    def masked(examples, rng, epoch):
        return [replace(item, question="Who " + f"{loaded.tokenizer.mask_token} " * epoch) for item in examples]

    evaluator = rq.Evaluator(rq.choose_hardware("cpu", "fp32"), recompute=True)
    transform = rq.Transform(masked, 3, lambda examples: (examples, []))
    task = rq.qa_recipe(source, loaded, evaluator, examples, tiny.examples(2, skip=50), transform=transform).task
    for epoch in range(3):
        ids = task.collate(task.rows(epoch), 0).inputs["input_ids"].numpy()
        assert np.sum(ids == loaded.tokenizer.mask_token_id, axis=1).tolist() == [epoch] * 4
    assert texts.count(examples[0].context) == 1
