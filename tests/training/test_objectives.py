import math

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import differing, manifest, training, weights

from robustqa.data.records import Answer, Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows, window_targets
from robustqa.training.losses import any_span_loss
from robustqa.training.qa import padded_targets

# Two windows of three positions: the weights of the starts, and of the ends.
LOGITS = torch.tensor([[[1.0, 2, 5], [2, 3, 5]], [[1, 1, 2], [1, 4, 5]]]).log()
SPANS = torch.tensor([[[1, 1], [2, 2]], [[1, 2], [-1, -1]]])
APART, TOGETHER = torch.eye(2), torch.ones(1, 2)


@pytest.mark.parametrize(
    ("member", "best", "probabilities"),
    [
        (APART, False, [(2 * 3 + 5 * 5) / (8 * 10), 1 * 5 / (4 * 10)]),
        (APART, True, [5 * 5 / (8 * 10), 1 * 5 / (4 * 10)]),
        (TOGETHER, False, [(2 * 3 + 5 * 5 + 1 * 5) / (12 * 20)]),
        (TOGETHER, True, [5 * 5 / (12 * 20)]),
    ],
)
def test_the_loss_has_the_value_worked_out_by_hand(member, best, probabilities):
    expected = np.mean([-math.log(probability) / 2 for probability in probabilities])
    assert any_span_loss(LOGITS, SPANS, member, best).item() == pytest.approx(expected, abs=1e-6)


def test_occurrences_are_whole_words_in_any_case_and_always_hold_the_labelled_place():
    context = "Annabel met Ann. ANN (a+b) saw Joanne's a+b."
    example = Example("1", "Who?", context, (Answer("Ann", 0), Answer("a+b", None), Answer(" ", None)))
    assert example.occurrences == [(0, 3), (12, 15), (17, 20), (22, 25), (40, 43)]


@pytest.mark.parametrize(("answer", "places"), [("2", [0, 29]), ("US", [16]), ("5", [])])
def test_part_of_a_number_and_a_word_like_an_abbreviation_are_no_occurrences(answer, places):
    example = Example("1", "?", "2, 2.5 or 2,000 US told us a 2.", (Answer(answer, None),))
    assert [start for start, _ in example.occurrences] == places


def test_cls_is_the_target_only_where_the_whole_group_has_none():
    some, none = np.array([[4, 5]]), np.zeros((0, 2), int)
    assert padded_targets([some, none, none, none], np.array([0, 0, 1, 1]))[:, 0].tolist() == [
        [4, 5],
        [-1, -1],
        [0, 0],
        [0, 0],
    ]


@given(st.lists(st.sampled_from(["red", "blue", "red blue", "."]), max_size=40), st.integers(1, 6))
def test_every_target_spells_the_answer_and_every_occurrence_is_a_target(words, overlap):
    context = " ".join(["red blue", *words])
    example = Example("1", "what", context, (Answer("red blue", 0),))
    encoder = PairTokenizer(tiny.tokenizer("distilbert"))
    size = len(encoder.tokenize(["red blue"]).ids)
    windows = make_windows([example], encoder, WindowSettings(28, size + overlap, 4), cache=False)
    found = set()
    for window, targets in enumerate(window_targets(windows, [example.occurrences])):
        for first, last in targets - windows.lead[window] + windows.first[window]:
            start, end = windows.passages.chars[first, 0], windows.passages.chars[last, 1]
            assert context[start:end] == "red blue"
            found.add(start)
    assert len(found) == context.count("red blue")


def test_the_labelled_place_in_each_window_is_the_usual_loss(script, data, tmp_path):
    model = tiny.save_model(tmp_path / "model", dropout=0.0)
    for flags in ([], ["--answers", "labelled"]):
        script("train.py", *training(data, model, tmp_path, "--max-steps", "3", *flags))
    usual, ours = (manifest(run)["results"]["losses"] for run in sorted(tmp_path.glob("*-0?")))
    assert ours == pytest.approx(usual, abs=1e-4)


def test_a_question_is_one_row_however_the_batch_is_cut(script, data, tmp_path):
    model = tiny.save_model(tmp_path / "model", dropout=0.0)
    flags = ["--answers", "all", "--normalise", "question", "--max-length", "28", "--overlap", "6", "--num-epochs", "1"]
    for pieces in ("30", "4000"):
        out = script(
            "train.py", *training(data, model, tmp_path, *flags, "--batch-size", "8", "--piece-tokens", pieces)
        )
    assert "48 questions give 48 windows" not in out.stdout
    small, large = (manifest(run)["results"]["losses"] for run in sorted(tmp_path.glob("*-0?")))
    assert len(small) == 48 / 8 and small == pytest.approx(large, abs=1e-3)


def test_the_objective_changes_the_weights(script, data, tiny_qa, tmp_path):
    for normalise in ("window", "question"):
        flags = ["--normalise", normalise, "--max-length", "28", "--overlap", "6", "--max-steps", "1"]
        script("train.py", *training(data, tiny_qa, tmp_path, *flags))
    assert differing(*map(weights, sorted(tmp_path.glob("*-0?"))))


def test_two_losses_at_once_are_refused(refusal):
    assert "--answers" in refusal("train.py", "--do-train", "--answers", "all", "--xtune", "noise")
    assert "--answers is for questions" in refusal("train.py", "--do-train", "--answers", "all", "--task", "ner")
