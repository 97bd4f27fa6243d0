import os
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import differing, manifest, training, weights
from stops import kill_at
from transformers import AutoModelForQuestionAnswering

import robustqa as rq
from robustqa.data.crops import crop_sizes, crop_windows
from robustqa.data.records import Answer, Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, answer_tokens, label_windows, make_windows, with_whole_answers
from robustqa.models import packing
from robustqa.models.forward import MASKED
from robustqa.training.qa import MOST_TOKENS

WORDS = st.lists(st.sampled_from(["red", "blue", "the", ".", "Oslo"]), max_size=60)
FAST = ["--crop", "4,9", "--dropout", "0", "--head-lr", "1e-2", "--beta2", "0.98", "--hold", "0.3", "--decay", "linear"]


def example_of(before, answer, after, dataset="mine"):
    lead = "".join(f"{word} " for word in before)
    text = " ".join(answer)
    return Example("1", "what", " ".join([lead + text, *after]), (Answer(text, len(lead)),), dataset)


def windows_of(examples, max_length=32, overlap=2):
    settings = WindowSettings(max_length, overlap, 4)
    return make_windows(examples, PairTokenizer(tiny.tokenizer("distilbert")), settings, cache=False)


def taught(windows, examples):
    """The span of characters that each window is taught, or None for "not here"."""
    labels = label_windows(windows, examples)
    tokens, chars = labels + (windows.first - windows.lead)[:, None], windows.passages.chars
    return [(chars[a, 0], chars[b, 1]) if label[0] else None for label, (a, b) in zip(labels, tokens, strict=True)]


def recipe_of(folder, examples, **options):
    source, evaluator = rq.find_model(folder), rq.Evaluator(rq.choose_hardware("cpu", "fp32"))
    return rq.qa_recipe(source, rq.load_model(source), evaluator, examples, tiny.examples(2, skip=50), **options)


@given(WORDS, st.lists(st.just("red"), min_size=1, max_size=6), WORDS, st.integers(1, 50), st.integers(0, 99))
def test_every_crop_is_labelled_with_its_answer_and_stays_in_its_passage(before, answer, after, size, seed):
    examples = [example_of(after, ["blue"], before), example_of(before, answer, after)]
    windows, order = windows_of(examples), np.array([1, 0, 1, 1])
    crops = crop_windows(windows, answer_tokens(windows, examples), order, size, np.random.default_rng(seed))
    assert taught(crops, examples) == [examples[index].training_place[0] for index in order]
    bounds, passage = windows.passages.bounds, windows.passage[order]
    assert (crops.first >= bounds[passage]).all() and (crops.first + crops.size <= bounds[passage + 1]).all()
    assert crops.lengths.max() <= 32


def test_crops_move_about_and_an_unanswerable_question_is_taught_no_answer():
    answerable = example_of(["the"] * 60, ["red"], ["the"] * 60)
    examples = [answerable, replace(answerable, answers=())]
    windows, order = windows_of(examples, 384), np.repeat([0, 1], 500)
    crops = crop_windows(windows, answer_tokens(windows, examples), order, 40, np.random.default_rng(0))
    assert set(crops.size) == {40} and taught(crops, examples)[500:] == [None] * 500
    assert set(label_windows(crops, examples)[:500, 0] - crops.lead[:500]) == set(range(4, 36))


def test_sizes_follow_each_other_over_the_epochs_and_each_epoch_has_every_question(tiny_qa):
    assert crop_sizes([5, 5, 9], 7).tolist() == [5, 5, 5, 5, 5, 9, 9]
    examples = [replace(example_of(["the"] * (20 + n), ["red"], []), id=str(n), dataset=f"d{n}") for n in range(6)]
    task = recipe_of(tiny_qa, examples, crops=rq.CropSettings([4, 9], num_epochs=2)).task
    first, second = (task.shuffled_rows(epoch, seed=0) for epoch in (0, 1))
    assert sorted(task.dataset[first]) == sorted(task.dataset[second]) == list(range(6))
    assert task.dataset[first].tolist() != task.dataset[second].tolist()
    assert (task.lengths[second] - task.lengths[first]).tolist() == [5] * 6


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_packed_crops_with_gaps_give_the_logits_of_padded_ones(tmp_path, monkeypatch, family, as_on_a_gpu):
    recipe = recipe_of(tiny.save_model(tmp_path, family), tiny.examples(8), crops=rq.CropSettings([6], 0.9))
    batch, plain = recipe.task.collate(np.arange(8), 0), AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    if as_on_a_gpu:
        monkeypatch.setattr(packing, "stock_blocks", lambda model: [])
        monkeypatch.setattr(packing, "attend_row_by_row", packing.attend_at_once)

    def padded_logits(inputs):
        output = plain(**inputs)
        return torch.stack([output.start_logits, output.end_logits], 1).masked_fill(~batch.mask[:, None], MASKED)

    packed = rq.span_logits(recipe.model.eval(), batch)
    torch.testing.assert_close(packed, padded_logits(batch.inputs), atol=1e-5, rtol=1e-4)
    without_gaps = {name: values for name, values in batch.inputs.items() if name != "position_ids"}
    assert not torch.allclose(packed, padded_logits(without_gaps), atol=1e-3)
    assert batch.inputs["position_ids"].max() < 384 + packing.first_position(plain)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_training_on_crops_ends_with_the_same_weights(script, data, tiny_qa, tmp_path):
    flags = [*FAST, "--num-epochs", "2", "--batch-size", "8", "--save-seconds", "0", "--freeze-layers", "1"]
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    argv = [*map(str, training(data, tiny_qa, tmp_path, *flags))]
    for _ in range(2):
        kill_at("step", 5, argv)
    assert "resuming after step 8" in script("train.py", *argv).stdout
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "unbroken" / "run-01"))
    assert AutoModelForQuestionAnswering.from_pretrained(tmp_path / "run-01" / "checkpoint").config.dropout > 0


@pytest.mark.parametrize("flag", [["--crop", "5"], ["--position-gap", "0"], ["--dropout", "0.3"], ["--beta2", "0.5"]])
def test_each_choice_changes_the_weights_and_the_runs_identity(script, data, tiny_qa, tmp_path, flag):
    for more in ([], flag):
        script("train.py", *training(data, tiny_qa, tmp_path, *FAST, *more))
    runs = sorted(tmp_path.glob("run-0?"))
    assert differing(*map(weights, runs)) and len({manifest(run)["fingerprint"] for run in runs}) == 2


def test_the_head_learns_at_its_own_rate(script, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path, "--lr", "1e-4", "--head-lr", "1e-2", "--max-steps", "1"))
    before = AutoModelForQuestionAnswering.from_pretrained(tiny_qa).state_dict()
    moved = {name: np.abs(value - before[name].numpy()).max() for name, value in weights(tmp_path / "run-01").items()}
    assert moved.pop("qa_outputs.weight") == pytest.approx(1e-2, rel=0.01)  # Adam's first step is as long as its rate
    assert max(size for name, size in moved.items() if "qa_outputs" not in name) == pytest.approx(1e-4, rel=0.01)


def test_the_rate_rises_holds_and_falls():
    settings = rq.TrainSettings(lr=1.0, warmup=0.2, hold=0.4, decay="linear")
    assert [settings.rate(step, 10) for step in range(10)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_a_mix_gives_each_dataset_its_shares_until_one_runs_out():
    examples = [*tiny.examples(20, "towns"), *tiny.examples(20, "goods")]
    for size, towns in ((10, 8), (30, 20)):
        sample = rq.sample_questions(examples, size, 0, {"towns": 4, "squad": 2})
        assert [item.dataset for item in sample] == ["towns"] * towns + ["goods"] * (size - towns)
    with pytest.raises(rq.UserError, match="twons"):
        rq.sample_questions(examples, 10, 0, {"twons": 4})


@given(WORDS, st.integers(1, 34), WORDS)
def test_an_answer_is_whole_in_some_window_or_its_question_is_left_out(before, length, after):
    examples = [example_of(before, ["red"] * length, after), example_of([], ["blue"], after)]
    windows = with_whole_answers(windows_of(examples), answer_tokens(windows_of(examples), examples))
    spans = [span for span, example in zip(taught(windows, examples), windows.example, strict=True) if example == 0]
    room = 32 - windows.template.size - windows.question_size[0]
    assert examples[0].training_place[0] in spans if length <= room else not spans
    assert 1 in windows.example and (np.diff(windows.example) >= 0).all()


@given(st.integers(0, 400), st.integers(31, 307))
def test_windows_for_long_answers_hold_each_whole(start, length):
    example = example_of(["the"] * start, ["red"] * length, ["the"] * 100)
    assert any(taught(windows_of([example], 384, WindowSettings(384, 32).holding(length).overlap), [example]))


@pytest.mark.parametrize(("dataset", "ranks"), [("mine", [0, 1]), ("duorc", [0])])
def test_each_window_with_a_gold_answer_is_taught_it_but_the_course_keeps_to_the_first(dataset, ranks):
    context = " ".join(["red", *["the"] * 90, "blue"])
    example = Example("1", "what", context, (Answer("red", 0), Answer("blue", len(context) - 4)), dataset)
    places = [(0, 3), (len(context) - 4, len(context))]
    assert [span for span in taught(windows_of([example]), [example]) if span] == [places[rank] for rank in ranks]


def test_one_softmax_takes_only_a_few_windows_of_a_long_passage_with_the_answer_among_them(tiny_qa):
    task = recipe_of(tiny_qa, [example_of(["the"] * 9000, ["red"], ["the"] * 900)], normalise="question").task
    batches = [task.collate(task.rows(0), step) for step in range(3)]
    for batch in batches:
        assert len(batch.lengths) == 5 and batch.lengths.sum() <= task.lengths[0] <= MOST_TOKENS
        assert (batch.targets["spans"] > 0).any()
