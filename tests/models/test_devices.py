"""Every loss, adaptation method, save and resume on a device other than the CPU.

`pytest -m gpu` runs these on CUDA or MPS. Everywhere, the last test runs them on a stand-in, in a process of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from runs import manifest, questions, training, weights
from stops import after_calls, interrupt

from robustqa.data.batches import pad
from robustqa.models import hardware, packing
from robustqa.models.forward import span_logits
from robustqa.models.loading import load_model
from robustqa.models.sources import find_model
from robustqa.results.evaluations import read_evaluation, saved_evaluations
from robustqa.training import learner, state

ROOT = Path(__file__).parents[2]
FAKE = "ROBUSTQA_TEST_FAKE_DEVICE"
gpu = pytest.mark.gpu


@pytest.fixture(scope="module")
def device():
    """What `--device auto` takes, in this module."""
    if FAKE not in os.environ:
        if (found := hardware.choose_hardware().device).type == "cpu":
            pytest.skip("needs a CUDA or MPS device")
        yield found
        return
    import fake_device

    fake, choose = fake_device.install(), hardware.choose_hardware

    def choose_fake(device="auto", precision="auto", piece_tokens=None, compile=False):
        return choose(device, precision) if device == "cpu" else hardware.Hardware(fake, "fp32", piece_tokens or 8192)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("robustqa.choose_hardware", choose_fake)
        patch.setattr(hardware, "choose_hardware", choose_fake)
        yield fake


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """A model without dropout, whose masks differ between devices."""
    return tiny.save_model(tmp_path_factory.mktemp("steady"), dropout=0.0)


def losses_on_both(script, name, flags, save_dir):
    for place in ("cpu", "auto"):
        script(name, *flags, "--device", place, "--precision", "fp32", "--max-steps", "2", "--batch-size", "4")
    results = [manifest(save_dir / run)["results"] for run in ("run-01", "run-02")]
    assert results[0]["hardware"] != results[1]["hardware"]
    return [result["losses"] for result in results]


def logits_in(folder):
    return read_evaluation(next(iter(saved_evaluations(folder)))).logits.scores


@gpu
@pytest.mark.parametrize(
    "flags",
    [
        ["--max-grad-norm", "1", "--reinit-layers", "1", "--freeze-layers", "1"],
        ["--answers", "all", "--normalise", "question"],
        ["--answers", "best", "--normalise", "window"],
        ["--xtune", "noise", "--embedding-noise", "1e-9"],
        ["--xtune", "codeswitch", "--word-list", "WORDS", "--xtune-teacher", "MODEL"],
        ["--loss", f"{ROOT}/examples/adversarial.py:DomainAdversarial"],
    ],
    ids=lambda flags: flags[0] + " " + flags[1][-10:],
)
def test_every_loss_trains_as_on_the_cpu(device, script, data, steady, tmp_path, flags):
    (tmp_path / "words").write_text("lives wohnt\nwhere wo\n")
    flags = [{"WORDS": tmp_path / "words", "MODEL": steady}.get(word, word) for word in flags]
    on_cpu, there = losses_on_both(script, "train.py", training(data, steady, tmp_path, *flags), tmp_path)
    assert there == pytest.approx(on_cpu, abs=0.01)


@gpu
def test_tapt_trains_as_on_the_cpu(device, script, tmp_path):
    model = tiny.save_model(tmp_path / "model", head="mlm", dropout=0.0)
    (tmp_path / "corpus").write_text("\n".join(item.context for item in tiny.examples(30)))
    flags = ["--corpus", tmp_path / "corpus", "--model", model, "--save-dir", tmp_path, "--run-name", "run"]
    on_cpu, there = losses_on_both(script, "tapt.py", flags, tmp_path)
    assert there == pytest.approx(on_cpu, abs=0.01)


@gpu
def test_a_tagger_trains_as_on_the_cpu_and_adapts(device, script, steady, tmp_path):
    tiny.write_sentences(tmp_path / "tags", 12)
    flags = ["--do-train", "--task", "ner", "--model", steady, "--save-dir", tmp_path, "--run-name", "run"]
    flags += ["--train-dir", tmp_path, "--val-dir", tmp_path, "--train-datasets", "tags"]
    on_cpu, there = losses_on_both(script, "train.py", flags, tmp_path)
    assert there == pytest.approx(on_cpu, abs=0.01)
    flags = ["--task", "ner", "--model", tmp_path / "run-02", "--eval-dir", tmp_path, "--eval-datasets", "tags"]
    assert "After adaptation" in script("adapt.py", *flags, "--save-dir", tmp_path / "pcl").stdout


@gpu
def test_an_interrupted_training_resumes(device, script, data, tiny_qa, tmp_path, monkeypatch):
    flags = ["--max-steps", "4", "--batch-size", "4"]
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    with monkeypatch.context() as patch:
        patch.setattr(learner.Learner, "update", after_calls(learner.Learner.update, 2, interrupt))
        script("train.py", *training(data, tiny_qa, tmp_path, *flags), ok=False)
    assert "resuming after step 2" in script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stdout
    resumed, unbroken = weights(tmp_path / "run-01"), weights(tmp_path / "unbroken" / "run-01")
    assert np.mean([np.abs(resumed[name] - unbroken[name]).mean() for name in resumed]) < 3e-4  # a tenth of a step


@gpu
@pytest.mark.parametrize(
    "method",
    ["pcl", "tent --dropout 0.1 --predict-after", "eata --threshold 9", "oil --gamma 9 --memory 2"],
)
def test_every_method_adapts_and_resumes(device, script, data, steady, tmp_path, monkeypatch, method):
    flags = ["--model", steady, "--batch-size", "4", *questions(data, "test"), "--method", *method.split()]
    flags += ["--precision", "fp32"]
    script("adapt.py", *flags, "--save-dir", tmp_path / "cpu", "--device", "cpu")
    with monkeypatch.context() as patch:
        patch.setattr(state, "seed_step", after_calls(state.seed_step, 2, interrupt))
        script("adapt.py", *flags, "--save-dir", tmp_path / "there", ok=False)
    assert any(tmp_path.glob("there/**/state.safetensors"))
    script("adapt.py", *flags, "--save-dir", tmp_path / "there")
    is_random = "--dropout" in method
    assert logits_in(tmp_path / "there") == pytest.approx(logits_in(tmp_path / "cpu"), abs=0.5 if is_random else 0.02)


@gpu
def test_a_model_that_cannot_pack_takes_dropout_without_gradients(device, tmp_path):
    model = load_model(find_model(tiny.save_model(tmp_path, "albert"))).model
    model = hardware.choose_hardware().prepare(model).train()
    with torch.no_grad():
        first, second = (span_logits(model, pad([[2, 9, 3], [2, 3]], 0).to(device)).cpu() for _ in range(2))
    assert first.isfinite().all() and not torch.equal(first, second)


@gpu
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_encoder_sees_few_shapes_and_gives_the_cpus_logits(device, tmp_path, monkeypatch, family):
    tiny.save_model(tmp_path, family, dropout=0.0)
    plain, model = (load_model(find_model(tmp_path)).model for _ in range(2))
    hardware.choose_hardware(precision="fp32").prepare(model)
    shapes, attend, random = set(), packing.attend_at_once, np.random.default_rng(0)

    def noting(parts, layout, *others):
        shapes.add((len(parts[0]), *layout.mask.shape))
        return attend(parts, layout, *others)

    monkeypatch.setattr(packing, "attend_at_once", noting)
    for _ in range(30):
        batch = pad([random.integers(5, 50, size) for size in random.integers(40, 200, random.integers(5, 9))], 1)
        with torch.no_grad():
            found = span_logits(model, batch.to(device)).cpu()
            torch.testing.assert_close(found, span_logits(plain, batch), atol=2e-3, rtol=1e-3)
    assert 0 < len(shapes) <= 4


@pytest.mark.skipif(FAKE in os.environ, reason="it is this test's own process")
def test_all_of_that_holds_on_a_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", __file__]
    result = subprocess.run(command, env=os.environ | {FAKE: "1"}, capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout
