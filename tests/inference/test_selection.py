from dataclasses import replace

import numpy as np
import pytest
import tiny
from runs import eval_f1, questions, training

from robustqa.data.records import Answer, Example
from robustqa.inference.combine import choose_per_dataset, folds
from robustqa.inference.members import Member
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import System, from_logits, saved_evaluations
from robustqa.results.logits import Logits


def asked(dataset, passages, each=1):
    return [
        Example(f"{passage}-{number}", "?", f"yes no {passage}", (Answer("yes", 0),), dataset)
        for passage in range(passages)
        for number in range(each)
    ]


def member(name, examples, right):
    """It is sure of "yes" where `right` holds, and three times as sure of "no" elsewhere."""
    scores = np.array([[[1, 1], [0, 0]] if right(item) else [[0, 0], [3, 3]] for item in examples], np.float32)
    chars = np.tile(np.array([[0, 3], [4, 6]], np.int32), (len(examples), 1))
    logits = Logits(scores.reshape(-1, 2), chars, 2 * np.arange(len(examples) + 1), np.arange(len(examples)))
    return Member(name, from_logits(System("model", {"name": name}, []), examples, Decoding(), logits))


def test_each_dataset_gets_its_own_expert_in_any_order_of_questions():
    dev, test = asked("a", 12) + asked("b", 12), [*asked("b", 2), *asked("a", 3)][::-1]
    test.insert(1, test.pop())
    selection = choose_per_dataset([member(name, dev, lambda item, name=name: item.dataset == name) for name in "ab"])
    assert selection.weights == {"a": [1, 0], "b": [0, 1]} and selection.held_out.scores.overall.f1 == 100
    experts = {at: member(name, [item for item in test if item.dataset == name], bool) for at, name in enumerate("ab")}
    answered = selection.answer(test, experts)
    assert answered.examples == test and answered.scores.overall.f1 == 100


@pytest.mark.parametrize(("passages", "weights"), [(49, [1, 0]), (50, [0, 1])])
def test_with_few_passages_a_narrow_lead_does_not_displace_the_best_member_overall(passages, weights):
    dev = asked("a", passages) + asked("b", 12)
    sound = member("sound", dev, lambda item: item.key not in {("a", "0-0"), ("a", "1-0")})
    lucky = member("lucky", dev, lambda item: item.dataset == "a" and item.id != "2-0")
    assert choose_per_dataset([sound, lucky]).weights == {"a": weights, "b": [1, 0]}


def test_what_was_learnt_from_a_passage_never_answers_it():
    dev = asked("a", 2, each=3)
    selection = choose_per_dataset([member(name, dev, lambda item, name=name: item.id[0] == name) for name in "01"])
    assert selection.tuned_f1 == 50 and selection.held_out.scores.overall.f1 == 0


def test_folds_keep_passages_whole_whatever_the_order():
    dev = asked("a", 25, each=2)
    found = folds(dev)
    assert (found[::2] == found[1::2]).all() and set(np.bincount(found)) == {4, 6}
    assert folds(dev[::-1]).tolist() == found[::-1].tolist()


def test_one_passage_and_unlabelled_questions_are_still_answered():
    dev = [*asked("a", 1), replace(asked("b", 1)[0], answers=None)]
    selection = choose_per_dataset([member("good", dev, bool), member("bad", dev, lambda item: False)])
    assert selection.weights == {"a": [1, 0]} and [found.text for found in selection.held_out.predictions] == ["no"] * 2


@pytest.fixture(scope="module")
def experts(script, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    model = tiny.save_model(folder / "model", dropout=0.0)
    for name in ("towns", "goods"):
        flags = ["--train-datasets", name, "--num-epochs", "15", "--batch-size", "8", "--no-epoch-eval"]
        script("train.py", *training(data, model, folder, *flags))
    return [folder / "run-01", folder / "run-02"]


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_member_reads_only_the_test_sets_that_chose_it(script, data, experts, tmp_path, by_folder):
    first = tmp_path / "answers" if by_folder else experts[0]
    if by_folder:
        script("train.py", "--do-eval", "--model", experts[0], "--save-dir", first, *questions(data))
    flags = ["--runs", first, experts[1], "--per-dataset", "--save-dir", tmp_path, "--sub-file", "a.csv"]
    shown = script("ensemble_weighted.py", *flags, *questions(data)).stdout
    assert f"towns: 1.00 {first}" in shown and "without its passage" in shown and eval_f1(shown) > 80
    script("ensemble_weighted.py", *flags, *questions(data, "test"), "--val-dir", data / "val")
    script("submit.py", tmp_path / "test_a.csv", *questions(data, "test"))
    headers = [found for folder in (tmp_path / "members").iterdir() for found in saved_evaluations(folder).values()]
    read = sorted((found["system"]["sources"][0]["name"], found["datasets"]) for found in headers)
    assert read == [(str(experts[0]), ["towns"]), (str(experts[1]), ["goods"])]
    script("report.py", "--save-dir", tmp_path)


def test_devs_questions_on_other_passages_are_read_afresh(script, data, experts, tmp_path):
    moved = [replace(item, context="The market is busy. " + item.context) for item in tiny.examples(10, "towns", 24)]
    tiny.write_dataset(tmp_path / "moved" / "towns", moved)
    flags = ["--eval-dir", tmp_path / "moved", "--eval-datasets", "towns", "--save-dir", tmp_path]
    alone = script("train.py", "--do-eval", "--model", experts[0], *flags).stdout
    chosen = script(
        "ensemble_weighted.py", "--runs", *experts, "--per-dataset", *flags, "--val-dir", data / "val"
    ).stdout
    assert eval_f1(chosen) == eval_f1(alone) > 50 and "without its passage" not in chosen


def test_a_dataset_that_dev_lacks_gets_one_line(refusal, data, experts, tmp_path):
    flags = ["--runs", *experts, "--per-dataset", "--save-dir", tmp_path, *questions(data, "test")]
    assert "of goods" in refusal("ensemble_weighted.py", *flags, "--val-dir", data / "val", "--val-datasets", "towns")
    assert "leave out --weights" in refusal("ensemble_weighted.py", *flags, "--weights", "1", "2")
