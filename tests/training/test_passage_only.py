"""--passage-only takes the question out of every softmax, and xTune's noise works on crops."""

import numpy as np
import pytest
import tiny
import torch
from runs import differing, manifest, questions, training, weights

import robustqa as rq
from robustqa.data.batches import Batch, pad
from robustqa.tta import tent


def recipe_of(folder, **options):
    source, evaluator = rq.find_model(folder), rq.Evaluator(rq.choose_hardware("cpu", "fp32"))
    return rq.qa_recipe(
        source, rq.load_model(source), evaluator, tiny.examples(6), tiny.examples(2, skip=50), **options
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"crops": rq.CropSettings([6])}, {"normalise": "question"}, {"xtune": rq.XTuneSettings("noise")}],
)
def test_only_cls_and_the_passage_get_a_gradient(tiny_qa, options):
    recipe = recipe_of(tiny_qa, passage_only=True, **options)
    batch = recipe.task.collate(np.arange(4), 0)
    logits = torch.randn(4, 2, batch.mask.shape[1], requires_grad=True)
    rq.span_cross_entropy(logits, batch).backward()
    for ids, gradient in zip(batch.inputs["input_ids"].tolist(), logits.grad, strict=False):
        separator = ids.index(recipe.loaded.tokenizer.sep_token_id)
        assert (gradient == 0).all(dim=0).nonzero().flatten().tolist() == list(range(1, separator + 1))


def test_where_cls_comes_last_the_first_token_is_the_questions():
    rows = pad([[5] * 6], 0, span=np.array([[3, 4]]), passage_start=np.array([2]))
    batch = Batch(rows.inputs, rows.lengths, rows.targets, null_is_last=True)
    assert rq.span_cross_entropy(torch.zeros(1, 2, 6), batch).item() == pytest.approx(np.log(4))


def test_it_changes_the_weights_and_the_identity_also_with_a_teacher(script, data, tiny_qa, tmp_path):
    for more in ([], ["--passage-only"]):
        script("train.py", *training(data, tiny_qa, tmp_path, "--teacher", tiny_qa, *more))
    plain, masked = sorted(tmp_path.glob("run-0?"))
    assert differing(weights(plain), weights(masked)) and "passage_only" not in manifest(plain)
    assert (
        manifest(masked)["passage_only"]
        and manifest(masked)["results"]["losses"] < manifest(plain)["results"]["losses"]
    )


def test_untrained_logits_are_never_taught(script, data, tiny_qa, tmp_path):
    script("train.py", *training(data, tiny_qa, tmp_path, "--passage-only", "--max-steps", 1))
    xtune = rq.XTuneSettings("noise", str(tmp_path / "run-01"))
    assert recipe_of(tiny_qa, xtune=xtune, passage_only=True).task.loss.teacher
    with pytest.raises(rq.UserError, match="--passage-only"):
        recipe_of(tiny_qa, xtune=xtune)


def test_adaptation_leaves_out_what_the_training_did(script, data, tiny_qa, tmp_path, monkeypatch):
    script("train.py", *training(data, tiny_qa, tmp_path, "--passage-only", "--max-steps", 1))
    chances = []
    monkeypatch.setattr(tent, "entropy", lambda logits: chances.append(logits.softmax(-1)[:, 1].max()) or logits)
    for model, sees_question in ((tmp_path / "run-01", False), (tiny_qa, True)):
        flags = ["--method", "tent", "--model", model, "--save-dir", tmp_path / str(sees_question)]
        script("adapt.py", *flags, *questions(data))
        assert bool(max(chances) > 0) == sees_question


def test_a_crop_and_its_noisy_view_share_their_tokens_and_gaps(tiny_qa):
    crops, xtune = rq.CropSettings([4, 6], 0.9, num_epochs=1), rq.XTuneSettings("noise", str(tiny_qa))
    plain, paired = recipe_of(tiny_qa, crops=crops), recipe_of(tiny_qa, crops=crops, xtune=xtune, passage_only=True)
    rows = paired.task.shuffled_rows(0, seed=0)
    assert rows.tolist() == [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11]
    usual, batch = plain.task.collate(rows % 6, 0), paired.task.collate(rows, 0)
    for name in ("input_ids", "position_ids"):
        assert torch.equal(batch.inputs[name], usual.inputs[name].repeat(2, 1))
    assert torch.equal(batch.targets["span"], usual.targets["span"])
    assert 0 < paired.task.loss(paired.model, batch) < 10
