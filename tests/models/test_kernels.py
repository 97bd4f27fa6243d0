"""The CPU's own forward pass and its kernels, on any processor: oneDNN is forced on where it would not be chosen."""

import logging
import os
import subprocess
import sys

import pytest
import tiny
import torch
from test_packing import ROWS, assert_same_gradients, learner_for
from transformers import AutoModelForQuestionAnswering

from robustqa.models import hardware, kernels, packing
from robustqa.models.forward import MASKED, span_logits
from robustqa.models.packing import stock_blocks
from robustqa.training.losses import span_cross_entropy


@pytest.fixture
def onednn(monkeypatch):
    if not kernels.onednn_works(torch.float32):
        pytest.skip("this torch has no oneDNN")
    for name in ("predicts_with_onednn", "trains_with_onednn"):
        monkeypatch.setattr(kernels, name, lambda kind: kind == torch.float32)


def plain_logits(model, batch):
    output = model(**batch.inputs)
    return torch.stack([output.start_logits, output.end_logits], 1).masked_fill(~batch.mask[:, None], MASKED)


def assert_predicts_as_its_own_code(model, batch):
    with torch.no_grad():
        torch.testing.assert_close(span_logits(model.eval(), batch), plain_logits(model, batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", sorted(packing.PACKABLE))
def test_onednn_gives_the_plain_logits_and_gradients(onednn, tmp_path, family):
    learner = learner_for(tiny.save_model(tmp_path, family, dropout=0.0), family, piece_tokens=90)
    plain, batch = AutoModelForQuestionAnswering.from_pretrained(tmp_path), learner.task.collate(ROWS, 0)
    learner.compute_gradients(ROWS, 0)
    span_cross_entropy(plain_logits(plain, batch), batch).backward()
    assert_same_gradients(learner.model, plain)
    assert_predicts_as_its_own_code(learner.model, batch)
    assert stock_blocks(learner.model)[0].up in kernels._PACKED


@pytest.mark.parametrize("change", ["step", "in place", "through data", "bias", "new parameter", "load"])
def test_packed_weights_follow_every_change(onednn, tmp_path, change):
    learner = learner_for(tiny.save_model(tmp_path, dropout=0.0), "distilbert", piece_tokens=400)
    model, batch = learner.model, learner.task.collate(ROWS, 0)
    layer = stock_blocks(model)[0].value
    with torch.no_grad():
        before = span_logits(model, batch)
    if change == "step":
        learner.compute_gradients(ROWS, 0)
        learner.update(0.05)
    elif change == "in place":
        torch.nn.init.normal_(layer.weight[0, 1:], std=20)
    elif change == "through data":
        layer.weight.data.mul_(-20)
    elif change == "bias":
        layer.bias.data.normal_(std=20)
    elif change == "new parameter":
        layer.weight = torch.nn.Parameter(torch.randn_like(layer.weight))
    else:
        layer.load_state_dict({"weight": torch.randn_like(layer.weight), "bias": layer.bias})
    assert not torch.allclose(before, plain_logits(model, batch), atol=1e-3)
    assert_predicts_as_its_own_code(model, batch)


class Doubled(torch.nn.Linear):
    def forward(self, states):
        return 2 * super().forward(states)


@pytest.mark.parametrize(
    "change", ["hook", "subclass", "wrapper", "activation", "forward", "checkpoints", "fewer blocks"]
)
def test_a_changed_model_runs_its_own_code(tmp_path, change):
    learner = learner_for(tiny.save_model(tmp_path, dropout=0.0), "distilbert", piece_tokens=400)
    model, blocks = learner.model, learner.model.distilbert.transformer.layer
    assert stock_blocks(model)
    if change == "hook":
        blocks[0].ffn.register_forward_hook(lambda module, inputs, output: 2 * output)
    elif change == "subclass":
        blocks[0].ffn.lin2.__class__ = Doubled
    elif change == "wrapper":
        blocks[0].ffn.lin2 = torch.nn.Sequential(blocks[0].ffn.lin2, torch.nn.Tanh())
    elif change == "activation":
        blocks[0].ffn.activation = torch.nn.ReLU()
    elif change == "forward":
        blocks[0].ffn.forward = lambda states: states
    elif change == "checkpoints":
        getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
    else:
        del blocks[0]
    assert not stock_blocks(model)
    assert_predicts_as_its_own_code(model, learner.task.collate(ROWS, 0))


@pytest.mark.parametrize("fused", [True, False])
def test_bf16_keeps_the_residual_stream_the_head_and_the_loss_in_fp32(tmp_path, monkeypatch, fused):
    monkeypatch.setattr(packing, "_SHORT_ROW", 0)
    monkeypatch.setattr(packing, "fuses_attention", lambda kind: fused)
    full, half = (learner_for(tiny.save_model(tmp_path, dropout=0.0), "distilbert", 400) for _ in range(2))
    half.hardware.precision = "bf16"
    half.hardware.prepare(half.model)
    batch = full.task.collate(ROWS, 0)
    with half.hardware.autocast():
        states, logits = packing.encode_packed(half.model, batch), span_logits(half.model, batch)
    for values in (states[batch.mask], logits[:, 0][batch.mask]):
        assert values.dtype == torch.float32 and (values != values.bfloat16()).float().mean() > 0.9
    assert 0 < (logits - span_logits(full.model, batch)).abs().max() < 0.02
    loss = half.compute_gradients(ROWS, 0)
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(full.compute_gradients(ROWS, 0).item(), 1e-3)
    ours, exact = (torch.cat([part.grad.flatten() for part in one.parameters]) for one in (half, full))
    assert (ours - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("sizes", [[48], [32, 32, 32]])
def test_frozen_layers_pass_on_the_plain_gradient_in_bf16(sizes):
    layers = [torch.nn.Linear(32, size).requires_grad_(False) for size in sizes]
    states = torch.randn(21, 32, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        both = kernels.project(states, layers, gelu=True), [torch.nn.GELU()(layer(states)) for layer in layers]
    ours, plain = (torch.autograd.grad(torch.cat(list(outputs), 1).sum(), states)[0] for outputs in both)
    assert (ours - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_takes_bf16_where_the_cpu_has_it_and_says_so(monkeypatch, caplog, has_bf16, expected):
    monkeypatch.setattr(hardware, "has_bf16", lambda: has_bf16)
    with caplog.at_level(logging.INFO, "robustqa"):
        assert hardware.choose_hardware("cpu", "fp32").precision == "fp32" and not caplog.text
        assert hardware.choose_hardware("cpu").precision == expected
    assert ("--precision fp32" in caplog.text) == has_bf16


def test_a_torch_whose_private_operators_differ_keeps_the_plain_path(monkeypatch):
    monkeypatch.setattr(kernels, "onednn_linear", lambda states, *others, **options: states)
    assert not kernels.onednn_works.__wrapped__(torch.float32)
    monkeypatch.setattr(kernels, "pack", None)
    assert not kernels.onednn_works.__wrapped__(torch.float32)


def test_this_processors_own_kernels_pass_too():
    """The other tests hold oneDNN to AVX2. Here it may use all that the processor has, bf16 included."""
    if not kernels.PROCESSOR.get("avx512_f"):
        pytest.skip("this processor has no AVX-512")
    chosen = "keeps_the_residual_stream or onednn_gives or frozen_layers"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    result = subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "ALL"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
