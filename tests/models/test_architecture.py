"""A changed model is the same wherever it is loaded, and its code never runs unasked."""

import json
import shutil
import sys

import numpy as np
import pytest
import tiny
import torch
from runs import differing, questions, training, weights

import robustqa as rq
from robustqa.data.batches import pad
from robustqa.models import architecture
from robustqa.models.architecture import change_model
from robustqa.models.forward import span_logits
from robustqa.models.loading import save_model
from robustqa.models.packing import packs
from robustqa.results.evaluations import read_evaluation

IDEAS = """
import os
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

if "MARK" in os.environ:
    Path(os.environ["MARK"]).touch()

class Smooth(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = nn.Conv1d(32, 32, 3, padding=1)

    def forward(self, states, mask):
        return states + self.filter((states * mask[..., None]).mT).mT

class Careless(Smooth):
    def forward(self, states):
        return states + self.filter(states.mT).mT

class Recurrent(nn.Module):
    def __init__(self, skips):
        super().__init__()
        self.lstm, self.skips = nn.LSTM(32, 1, batch_first=True, bidirectional=True), skips

    def forward(self, states, mask):
        if not self.skips:
            return self.lstm(states * mask[..., None])[0]
        packed = pack_padded_sequence(states, mask.sum(dim=1).cpu(), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=mask.shape[1])[0].contiguous()

def recurrent(model, skips):
    model.qa_outputs = Recurrent(skips)
    return model

def hooked(model, careless=False):
    block = model.distilbert.transformer.layer[0]
    block.smooth = Careless() if careless else Smooth()
    block.register_forward_hook(lambda block, inputs, output: block.smooth(output))
    return model

def head(model):
    model.qa_outputs = nn.Sequential(Smooth(), nn.Linear(32, 2))
    return model

def shorter(model):
    del model.distilbert.transformer.layer[-1]
    model.config.n_layers -= 1
    return model

def subclassed(model):
    class Mine(type(model)):
        def forward(self, input_ids, attention_mask, **more):
            output = super().forward(input_ids, attention_mask)
            output.start_logits = output.start_logits + (input_ids % 2) * self.odd
            return output

    model.__class__, model.odd = Mine, nn.Parameter(torch.ones(()))
    return model

def unregistered(model):
    noise = torch.randn(32)
    model.qa_outputs.register_forward_pre_hook(lambda layer, inputs: inputs[0] * noise)
    return model

def wrapped(model):
    return nn.Sequential(model)
"""


@pytest.fixture(scope="module")
def ideas(tmp_path_factory):
    (path := tmp_path_factory.mktemp("ideas") / "ideas.py").write_text(IDEAS)
    return path


@pytest.fixture(scope="module")
def run(script, data, tiny_qa, ideas, tmp_path_factory):
    save = tmp_path_factory.mktemp("changed")
    done = script("train.py", *training(data, tiny_qa, save, "--architecture", f"{ideas}:hooked"))
    assert "padding" not in done.stderr
    return save / "run-01"


def logits_in(folder):
    (found,) = folder.glob("evaluations/validation-*")
    return read_evaluation(found).logits.scores


@pytest.mark.parametrize("name", ["hooked", "head", "shorter", "subclassed"])
@torch.no_grad()
def test_a_saved_change_gives_each_row_its_own_logits(name, ideas, tiny_qa, tmp_path):
    plain = rq.load_model(rq.find_model(tiny_qa))
    rows = [np.arange(5, 5 + length) for length in (9, 4, 7)]
    before = plain.model(**pad(rows[:1], 0).inputs).start_logits
    model = change_model(plain.model, f"{ideas}:{name}", seed=5)
    alone = [model(**pad([row], 0).inputs).start_logits[0] for row in rows]
    assert not torch.allclose(alone[0], before[0], atol=1e-5)

    save_model(model, plain.tokenizer, tmp_path / "saved")
    loaded = rq.choose_hardware("cpu", "fp32").prepare(rq.load_model(rq.find_model(tmp_path / "saved")).model)
    assert packs(loaded) == (name == "head")  # a new head alone keeps the fast encoder
    batch = pad(rows, 0)
    for together in (span_logits(loaded, batch), rq.span_head(loaded, rq.encode(loaded, batch), batch)):
        for own, found in zip(alone, together, strict=True):
            torch.testing.assert_close(found[0, : len(own)], own, atol=1e-5, rtol=1e-4)


def test_every_script_keeps_the_change(script, data, run, ideas, tiny_base, tmp_path):
    script("adapt.py", "--method", "none", "--model", run, "--save-dir", tmp_path / "none", *questions(data))
    script("adapt.py", "--method", "oil", "--model", run, "--save-dir", tmp_path / "oil", *questions(data))
    soup = ["--soup", "--runs", run, run, "--save-dir", tmp_path / "soup", *questions(data)]
    script("ensemble_weighted.py", *soup)
    for folder in ("none", "soup"):
        np.testing.assert_allclose(logits_in(tmp_path / folder), logits_in(run), atol=1e-4)
    example, (found,) = tiny.examples(1, skip=24)[0], run.glob("evaluations/validation-*")
    answer, saved = rq.Reader(run).answer(example.question, example.context), read_evaluation(found).predictions[0]
    assert (answer.text, answer.probability) == (saved.text, pytest.approx(saved.probability, abs=1e-4))

    (tmp_path / "corpus.txt").write_text("\n".join(item.context for item in tiny.examples(20)))
    corpus = ["--corpus", tmp_path / "corpus.txt", "--mlm-head-from", tiny_base, "--max-steps", 1]
    script("tapt.py", *corpus, "--model", run, "--save-dir", tmp_path)
    script("train.py", *training(data, run, tmp_path))
    script("train.py", *training(data, run, tmp_path, "--architecture", f"{ideas}:hooked"))
    added = "distilbert.transformer.layer.0.smooth.filter.weight"
    assert added in differing(weights(run), weights(tmp_path / "tapt-01"))
    assert added in differing(weights(run), weights(tmp_path / "run-01"))
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))  # it is not applied twice

    script("train.py", *training(data, run, tmp_path, "--architecture", f"{ideas}:head"))
    assert {added, "qa_outputs.0.filter.weight"} <= weights(tmp_path / "run-03").keys()


def test_on_another_machine_the_code_waits_for_consent(script, refusal, data, run, tmp_path, monkeypatch):
    copy = shutil.copytree(run / "checkpoint", tmp_path / "theirs")
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MARK", str(tmp_path / "ran"))
    monkeypatch.setenv(architecture.TRUST_VARIABLE, "")
    monkeypatch.setattr(architecture, "_TRUSTED", set())
    for name in [name for name in sys.modules if name.startswith("robustqa_plugin_")]:
        monkeypatch.delitem(sys.modules, name)

    flags = ["--do-eval", "--model", copy, "--save-dir", tmp_path / "out", *questions(data)]
    assert f"{copy / 'architecture_1.py'}:hooked" in refusal("train.py", *flags)
    with pytest.raises(rq.UserError, match="--trust-code"):
        rq.Reader(copy)
    assert not (tmp_path / "ran").exists()
    script("train.py", *flags, "--trust-code")
    assert (tmp_path / "ran").exists()
    np.testing.assert_allclose(logits_in(tmp_path / "out"), logits_in(run), atol=1e-4)

    # The consent is remembered, for this code and this call alone.
    monkeypatch.setenv(architecture.TRUST_VARIABLE, "")
    architecture._TRUSTED.clear()
    rq.Reader(copy)
    config = json.loads((copy / "config.json").read_text())
    config["robustqa_architecture"]["calls"] = ["hooked(careless=True)"]
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(rq.UserError, match="--trust-code"):
        rq.Reader(copy)
    (copy / "architecture_1.py").unlink()
    with pytest.raises(rq.UserError, match=r"architecture_1\.py is missing"):
        rq.Reader(copy)


def test_changes_that_would_mislead_are_named(script, refusal, data, run, ideas, tiny_qa, tmp_path):
    def flags(call, model=tiny_qa):
        return training(data, model, tmp_path, "--architecture", f"{ideas}:{call}")

    for call, warnings in {"hooked(careless=True)": 1, "recurrent(skips=False)": 1, "recurrent(skips=True)": 0}.items():
        assert script("train.py", *flags(call)).stderr.count("change with the padding") == warnings
    assert "other logits" in refusal("train.py", *flags("unregistered"))
    assert "returned a Sequential" in refusal("train.py", *flags("wrapped"))
    assert "another version of hooked" in refusal("train.py", *flags("hooked(careless=True)", run))
