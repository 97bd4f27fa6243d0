import pytest
import torch
from runs import manifest, questions, training

from robustqa.errors import UserError
from robustqa.models.hardware import choose_hardware


@pytest.mark.parametrize(
    ("capability", "mps", "expected"),
    [
        ((8, 0), False, "cuda in bf16"),
        ((7, 5), False, "cuda in fp16"),
        (None, True, "mps in fp32"),
        (None, False, "cpu in fp32"),
    ],
)
def test_the_best_device_and_precision_are_chosen(monkeypatch, capability, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capability))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert str(choose_hardware()) == expected
    if not capability:
        with pytest.raises(UserError, match="no cuda device"):
            choose_hardware("cuda")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_full_precision(script, data, tiny_qa, tmp_path, precision):
    for flags in (["--precision", "fp32"], ["--precision", precision]):
        script("train.py", *training(data, tiny_qa, tmp_path, "--batch-size", "8", "--max-grad-norm", "1", *flags))
    full, half = (manifest(tmp_path / name)["results"]["losses"] for name in ("run-01", "run-02"))
    assert half == pytest.approx(full, abs=0.05) and half != full and half[-1] < half[0] - 0.2
    result = script("adapt.py", "--model", tmp_path / "run-02", "--save-dir", tmp_path, *questions(data), *flags)
    assert "collapsed" not in result.stderr
