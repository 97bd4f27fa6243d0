import pytest
import torch
from runs import questions, training

from robustqa import hardware
from robustqa.models.quantize import Int8Linear, int8_works
from robustqa.results.evaluations import read_evaluation, saved_evaluations

pytestmark = pytest.mark.skipif(not int8_works(), reason="this processor has no exact 8-bit products")


def test_an_int8_layer_is_within_two_percent_and_each_row_stands_alone():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(64, 48), torch.randn(1, 20, 64) * torch.logspace(-2, 2, 20)[:, None]
    ours, exact = Int8Linear(linear, torch.linspace(1, 2, 64))(inputs), linear(inputs)
    assert ((ours - exact).norm(dim=-1) < 0.02 * exact.norm(dim=-1)).all()
    torch.testing.assert_close(Int8Linear(linear, torch.linspace(1, 2, 64))(inputs[:, :3]), ours[:, :3])


def test_int8_is_recorded_and_never_stands_in_for_exact_logits(script, refusal, data, tiny_qa, tmp_path, monkeypatch):
    flags = ["--runs", tiny_qa, "--save-dir", tmp_path, "--device", "cpu", *questions(data)]
    script("ensemble.py", *flags, "--precision", "int8")
    assert "Reusing" not in script("ensemble.py", *flags).stdout
    exact, rough = map(read_evaluation, saved_evaluations(next(tmp_path.glob("members/*"))))
    assert (exact.system.settings["precision"], rough.system.settings["precision"]) == ("fp32", "int8")
    assert rough.logits.scores == pytest.approx(exact.logits.scores, abs=0.01)
    assert (rough.logits.scores != exact.logits.scores).any()

    assert "no gradients" in refusal(
        "train.py", *training(data, tiny_qa, tmp_path, "--precision", "int8", "--device", "cpu")
    )
    monkeypatch.setattr(hardware, "int8_works", lambda: False)
    assert "VNNI" in refusal("ensemble.py", *flags, "--precision", "int8")
