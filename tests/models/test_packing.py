"""The fast paths give the results of the plain ones."""

import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModelForMaskedLM, AutoModelForQuestionAnswering

from robustqa.data.batches import cut_into_pieces
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.errors import UserError
from robustqa.models import packing
from robustqa.models.forward import MASKED, span_logits
from robustqa.models.hardware import choose_hardware
from robustqa.models.kernels import dropout
from robustqa.settings import TrainSettings
from robustqa.training import losses, mlm, qa, sampling
from robustqa.training.learner import Learner
from train import loss as span_loss

ROWS = np.arange(8)


def learner_for(folder, family, piece_tokens, loss=span_loss):
    hardware, examples = choose_hardware("cpu", "fp32", piece_tokens), tiny.examples(8)
    model = hardware.prepare(AutoModelForQuestionAnswering.from_pretrained(folder))
    sampler = sampling.every_example(examples)
    windows = make_windows(examples, PairTokenizer(tiny.tokenizer(family)), WindowSettings())
    task = qa.qa_task(examples, windows, sampler, None, loss)
    return Learner(model, task, TrainSettings(), hardware)


def assert_same_gradients(ours, theirs):
    for (name, mine), plain in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, plain.grad, atol=1e-5, rtol=1e-3, msg=name)


@pytest.mark.parametrize("attention", ["attend_row_by_row", "attend_at_once"])
@pytest.mark.parametrize("family", ["distilbert", "bert", "roberta", "xlm-roberta", "electra"])
def test_packed_pieces_give_the_padded_batchs_logits_and_gradients(tmp_path, monkeypatch, family, attention):
    monkeypatch.setattr(packing, "attend_row_by_row", getattr(packing, attention))  # the second is the GPU's
    learner = learner_for(tiny.save_model(tmp_path, family, dropout=0.0), family, piece_tokens=90)
    assert len(cut_into_pieces(ROWS, learner.task.lengths, 90, True)) > 2
    loss = learner.compute_gradients(ROWS, 0)

    plain, batch = AutoModelForQuestionAnswering.from_pretrained(tmp_path), learner.task.collate(ROWS, 0)
    output = plain(**batch.inputs)
    expected = torch.stack([output.start_logits, output.end_logits], 1).masked_fill(~batch.mask[:, None], MASKED)
    losses.span_cross_entropy(expected, batch).backward()
    torch.testing.assert_close(span_logits(learner.model, batch), expected, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(loss, losses.span_cross_entropy(expected, batch).detach())
    assert_same_gradients(learner.model, plain)


def test_a_model_type_that_cannot_pack_runs_padded(tmp_path):
    learner = learner_for(tiny.save_model(tmp_path, "albert", dropout=0.0), "albert", piece_tokens=90)
    assert not packing.packs(learner.model)
    whole = span_loss(learner.model, learner.task.collate(ROWS, 0))
    assert learner.compute_gradients(ROWS, 0).item() == pytest.approx(whole.item(), abs=0.05)  # its head has dropout


@pytest.mark.parametrize("family", ["distilbert", "bert", "roberta"])
def test_the_mlm_head_on_masked_positions_gives_the_full_heads_gradients(tmp_path, family):
    tiny.save_model(tmp_path, family, head="mlm", dropout=0.0)
    hardware = choose_hardware("cpu", piece_tokens=60)
    ours, plain = (AutoModelForMaskedLM.from_pretrained(tmp_path) for _ in range(2))
    corpus = mlm.make_corpus([item.context for item in tiny.examples(8)], tiny.tokenizer(family), 384, 0.15, 0)
    task = mlm.mlm_task(corpus, hardware, 0, print)
    Learner(hardware.prepare(ours), task, TrainSettings(), hardware).compute_gradients(ROWS, 0)

    batch = task.collate(ROWS, 0)
    labels = torch.full_like(batch.inputs["input_ids"], -100)
    labels[tuple(batch.targets["places"].T)] = batch.targets["labels"]
    plain(**batch.inputs, labels=labels).loss.backward()
    assert_same_gradients(ours, plain)


def test_the_mlm_loss_and_its_gradient_in_bf16_are_near_the_plain_ones(tmp_path):
    tiny.save_model(tmp_path, head="mlm", dropout=0.0)
    hardware = choose_hardware("cpu", "bf16")
    ours, plain = (AutoModelForMaskedLM.from_pretrained(tmp_path) for _ in range(2))
    corpus = mlm.make_corpus([item.context for item in tiny.examples(8)], tiny.tokenizer("distilbert"), 384, 0.15, 0)
    hardware.prepare(ours)
    with hardware.autocast():
        found = losses.mlm_loss(ours, corpus.batch(ROWS, 0))
    expected = losses.mlm_loss(plain, corpus.batch(ROWS, 0))
    assert found.item() == pytest.approx(expected.item(), rel=1e-3)
    (found + expected).backward()
    half, exact = (torch.cat([part.grad.flatten() for part in model.parameters()]) for model in (ours, plain))
    assert (half - exact).norm() < 0.02 * exact.norm()


def test_cheap_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(400, 501), 0.1) for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(dropout(torch.ones(400, 501), 0.1), first) and not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert first.mean().item() == pytest.approx(1.0, abs=0.003)


def test_running_out_of_memory_shrinks_the_pieces_and_keeps_the_gradient(tmp_path, caplog):
    def with_room_for(tokens):
        def loss(model, batch):
            if batch.lengths.sum() > tokens:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return span_loss(model, batch)

        return learner_for(tmp_path, "distilbert", 4096, loss)

    tiny.save_model(tmp_path, dropout=0.0)
    roomy, tight = with_room_for(4096), with_room_for(50)
    torch.testing.assert_close(tight.compute_gradients(ROWS, 0), roomy.compute_gradients(ROWS, 0))
    assert_same_gradients(tight.model, roomy.model)
    assert "effective batch is kept" in caplog.text
    with pytest.raises(UserError, match="keeps the effective batch"):
        with_room_for(1).compute_gradients(ROWS, 0)
