import subprocess
import sys

import pytest
import tiny
import torch
from runs import manifest, questions, training

import robustqa as rq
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


def test_compiling_without_a_compiler_is_refused_before_any_work(refusal, data, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "no-compiler"),))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    assert "--compile" in refusal("train.py", *training(data, tiny_qa, tmp_path / "save", "--compile"))
    assert not (tmp_path / "save").exists()


def test_the_copy_that_adapts_is_compiled(script, data, tiny_qa, tmp_path, monkeypatch):
    learning = []

    def compile(function, **options):
        def compiled(*given, **named):
            learning.append(torch.is_grad_enabled() and "input_ids" in named)
            return function(*given, **named)

        return compiled

    monkeypatch.setattr(torch, "compile", compile)
    script("adapt.py", "--model", tiny_qa, "--save-dir", tmp_path, *questions(data, "test"), "--compile")
    assert any(learning)


def test_a_long_passage_goes_through_the_model_a_piece_at_a_time(tiny_qa):
    reader, sizes = rq.Reader(tiny_qa, device="cpu"), []
    reader.model.base_model.embeddings.register_forward_hook(
        lambda _, given, states: sizes.append(states[..., 0].numel())
    )
    passage = " ".join(example.context for example in tiny.examples(144)) * 28
    assert len(passage) > 250_000 and reader.answer("Who sells tea?", passage).text
    assert sum(sizes) > 60_000 and max(sizes) <= choose_hardware("cpu").piece_tokens


def test_tensorflow_is_not_imported_where_it_is_installed(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    code = "import pathlib, robustqa.training.board as b; b.Board(pathlib.Path('.')).describe({'lr': 1}, ['dev_F1'])"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert list(tmp_path.glob("events.*"))
