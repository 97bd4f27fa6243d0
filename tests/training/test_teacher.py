"""A student learns a teacher's answers, whatever the two tokenizers."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from runs import manifest, questions, training

import robustqa as rq
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.inference.systems import Model
from robustqa.results.decode import Prediction
from robustqa.training.losses import any_span_loss, teacher_loss
from robustqa.training.teacher import soft_targets


@pytest.fixture(scope="module")
def teacher(script, data, tmp_path_factory):
    """A RoBERTa that has learnt the tiny questions."""
    folder = tmp_path_factory.mktemp("teacher")
    model = tiny.save_model(folder / "model", "roberta", dropout=0.0)
    script("train.py", *training(data, model, folder, "--num-epochs", 20, "--no-epoch-eval"))
    return folder / "run-01"


def windows_of(examples, family="distilbert", length=24):
    return make_windows(examples, PairTokenizer(tiny.tokenizer(family)), WindowSettings(length, 6), cache=False)


@pytest.mark.parametrize("family", ["distilbert", "roberta", "xlm-roberta"])
def test_each_spans_probability_lands_on_the_tokens_at_its_ends(family):
    rng, examples = random.Random(0), tiny.examples(12)
    answers = []
    for example in examples:
        gold, chance = example.answers[0], rng.uniform(0.1, 0.6)
        lives = example.context.index("lives in")
        spans = [Prediction(gold.text, gold.start, gold.end, chance), Prediction("lives in", lives, lives + 8, 0.3)]
        answers.append([*spans, Prediction("", 0, 0, 0.7 - chance)])
    windows = windows_of(examples, family)
    targets = soft_targets(windows, answers)
    assert len(windows) > len(examples)
    for number, (gold, lives, null) in enumerate(answers):
        for side, edge in enumerate(("start", "end")):
            found = {}
            for window in windows.of(np.array([number])):
                for at in np.flatnonzero(targets[window][side]):
                    token = windows.first[window] + at - windows.lead[window]
                    char = None if at == windows.null[window] else int(windows.passages.chars[token, side])
                    found[char] = found.get(char, 0) + targets[window][side, at]
            wanted = {getattr(gold, edge): gold.probability, getattr(lives, edge): 0.3, None: null.probability}
            assert found == pytest.approx(wanted)


def test_a_span_that_fits_no_window_gives_way_to_the_others():
    example = tiny.examples(4)[3]
    whole, first = Prediction(example.context, 0, len(example.context), 0.9), Prediction("The", 0, 3, 0.1)
    windows = windows_of([example])
    assert soft_targets(windows, [[whole, first]])[0][:, windows.lead[0]].tolist() == [1, 1]
    assert not any(target.any() for target in soft_targets(windows, [[whole]]))
    logits = torch.randn(2, 2, 5)
    assert teacher_loss(logits, torch.zeros_like(logits), torch.ones(1, 2)) == 0


def test_a_certain_teacher_is_worth_a_label():
    logits, member = torch.randn(3, 2, 6), torch.tensor([[1, 1, 0], [0, 0, 1]])
    taught = torch.zeros_like(logits)
    taught[1, 0, 2] = taught[1, 1, 4] = taught[2, 0, 1] = taught[2, 1, 1] = 1
    spans = torch.tensor([[[-1, -1]], [[2, 4]], [[1, 1]]])
    assert teacher_loss(logits, taught, member) == pytest.approx(any_span_loss(logits, spans, member).item())


def test_a_student_learns_without_labels_and_joins_its_teachers_lineage(
    script, data, tiny_qa, teacher, tmp_path, monkeypatch
):
    tiny.write_dataset(tmp_path / "bare" / "towns", tiny.examples(24), labelled=False)
    flags = training(data, tiny_qa, tmp_path, "--teacher", teacher)
    flags += ["--train-dir", tmp_path / "bare", "--train-datasets", "towns"]
    shown = script("train.py", *flags, "--num-epochs", 20, "--no-epoch-eval").stdout
    assert "24 questions, of which 24 have no label" in shown
    student, asked = rq.Reader(tmp_path / "run-01"), tiny.examples(24)
    assert sum(student.answer(item.question, item.context).text == item.answers[0].text for item in asked) > 21
    assert manifest(tmp_path / "run-01")["teachers"][0]["run"] == str(teacher)
    assert rq.find_model(tmp_path / "run-01").describe()["rules"] == {"model": "roberta"}

    monkeypatch.delattr(Model, "spans")  # its answers were kept
    script("train.py", *flags, "--max-steps", 1, "--precision", "fp32")


def test_an_ensemble_teaches_in_a_grid(script, data, tiny_qa, teacher, tmp_path):
    script("ensemble.py", "--runs", teacher, tiny_qa, *questions(data), "--save-dir", tmp_path / "vote")
    (tmp_path / "grid.toml").write_text(f"""
model = {json.dumps(str(tiny_qa))}
datasets = ["towns", "goods"]
[defaults.train]
train-dir = "train"
val-dir = "val"
eval-dir = "val"
max-steps = 1
[cells.first]
script = "train"
teacher = {json.dumps(str(tmp_path / "vote"))}
[cells.second]
script = "train"
teacher = "@first"
""")
    shown = script("sweep.py", tmp_path / "grid.toml", "--data-dir", data, "--save-dir", tmp_path, "--dry-run").stdout
    assert f"--teacher {tmp_path / 'vote'}" in shown and f"--teacher {tmp_path / 'first'}" in shown
    script("train.py", *training(data, tiny_qa, tmp_path, "--teacher", tmp_path / "vote", "--max-steps", 1))
    assert len(manifest(tmp_path / "run-01")["teachers"]) == 2


def test_a_teacher_that_always_answers_does_not_talk_a_student_out_of_abstaining(teacher, tmp_path):
    none = replace(tiny.examples(1)[0], answers=())
    evaluator = rq.Evaluator(rq.choose_hardware("cpu"), rq.Decoding())
    lessons = rq.ask_teacher(str(teacher), [none], evaluator, tmp_path)
    assert (lessons.examples, lessons.answers) == ([none], [[Prediction("", 0, 0, 1.0)]])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--teacher", "MODEL", "--folds", 2], "--folds"),
        (["--teacher", "MODEL", "--normalise", "window"], "--normalise"),
    ],
)
def test_what_cannot_be_taught_is_refused(refusal, data, tiny_qa, tmp_path, flags, cause):
    flags = [tiny_qa if word == "MODEL" else word for word in flags]
    assert cause in refusal("train.py", *training(data, tiny_qa, tmp_path, *flags))
