"""A user's own loss and learner: their options, what they are told, and how their mistakes show."""

import pytest
from runs import board, differing, manifest, training, weights

from robustqa.errors import UserError
from robustqa.plugins import digest_in, load_plugin, parse_reference

IDEAS = """
from dataclasses import dataclass

import torch
import robustqa as rq

def given(text=None, weight=1, layers=()):
    return text, weight, layers

def told(model, batch, weight=1.0):
    span = rq.span_cross_entropy(rq.span_head(model, rq.encode(model, batch), batch), batch)
    assert len(batch.targets["dataset"]) == len(batch.targets["span"]) == len(batch.mask)
    return {"span": span, "clock": torch.tensor(weight * batch.step / batch.total_steps)}

def broken(model, batch):
    return open("no such file")

def per_row(model, batch):
    return model(**batch.inputs).start_logits[:, 0]

@dataclass
class HeadOnly(rq.Learner):
    def rates(self):
        return {self.model.base_model: 0.0}

class Averaged(rq.Learner):
    share: float = 0.5

    def __post_init__(self):
        super().__post_init__()
        self.memory.register_buffer("mean", self.parameters[-1].detach().clone())

    @torch.no_grad()
    def update(self, lr):
        super().update(lr)
        self.parameters[-1].copy_(self.memory.mean.lerp_(self.parameters[-1], self.share))
"""


@pytest.fixture
def ideas(tmp_path):
    (tmp_path / "my ideas.py").write_text(f"{IDEAS}# {tmp_path}")  # the same code would be loaded only once
    return f"{tmp_path}/my ideas.py"


def test_options_are_filled_in_and_tell_ideas_apart(ideas, tmp_path):
    found = load_plugin(f"{ideas}:given(weight=-0.3, layers=[4, (5, 'a.py:b')])")
    assert found("x") == ("x", -0.3, [4, (5, "a.py:b")])
    calls = ["given", "given()", "given(weight=2, text='')", 'given (text="",weight=2)', "given(weight=3, text='')"]
    digests = [digest_in(tmp_path, f"{ideas}:{call}") for call in calls]
    assert digests[0] == digests[1] != digests[2] == digests[3] != digests[4]
    assert parse_reference(r"C:\my\idea.py:f(a=1)").options == {"a": 1}
    with pytest.raises(
        UserError, match=r"given in .* does not take these options.*'wieght'. It has text, weight, layers"
    ):
        load_plugin(f"{ideas}:given(wieght=1)")
    with pytest.raises(UserError, match="only under @dataclass"):
        load_plugin(f"{ideas}:Averaged(share=0.1)")


@pytest.mark.parametrize(
    "options", ["(a=open('made', 'w'))", "(0.3)", "(a=b)", "(**{'a': 1})", "(a=1", "(a=1)(b=2)", "(a={1})", "(a=1e999)"]
)
def test_options_are_never_evaluated(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="options of f are not understood"):
        parse_reference(f"idea.py:f{options}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("objective", [[], ["--answers", "all", "--normalise", "question"]])
def test_a_loss_knows_the_step_and_names_its_terms(script, data, tiny_qa, tmp_path, ideas, objective):
    flags = [*objective, "--max-length", 24, "--overlap", 4, "--max-question-length", 8, "--max-steps", 3]
    flags += ["--piece-tokens", 100]
    script("train.py", *training(data, tiny_qa, tmp_path, *flags))
    script("train.py", *training(data, tiny_qa, tmp_path, *flags, "--loss", f"{ideas}:told(weight=6)"))
    plain, own = board(tmp_path / "run-01"), board(tmp_path / "run-02")
    values = {tag: [value for _, value in points] for tag, points in own.items()}
    assert values["train_terms/clock"] == pytest.approx([0, 2, 4])
    assert values["train_terms/span"] == pytest.approx([value for _, value in plain["train/NLL"]], abs=1e-5)
    assert values["train/NLL"][2] == pytest.approx(values["train_terms/span"][2] + 4)


def test_a_mistake_shows_the_user_s_own_traceback(script, refusal, data, tiny_qa, tmp_path, ideas):
    lines = script("train.py", *training(data, tiny_qa, tmp_path, "--loss", f"{ideas}:broken"), ok=False).stderr
    assert lines.count('File "') == 1 and f'File "{ideas}", line 16, in broken' in lines
    assert 'open("no such file")' in lines and "FileNotFoundError" in lines

    (tmp_path / "typo.py").write_text("def loss(:\n")
    flags = training(tmp_path / "no data", tiny_qa, tmp_path, "--learner", f"{tmp_path}/typo.py:loss")
    lines = script("train.py", *flags, ok=False).stderr
    assert lines.count('File "') == 1 and 'typo.py", line 1' in lines and "SyntaxError" in lines

    assert "Take a mean" in refusal("train.py", *training(data, tiny_qa, tmp_path, "--loss", f"{ideas}:per_row"))
    assert "subclass" in refusal("train.py", *training(data, tiny_qa, tmp_path, "--learner", f"{ideas}:given"))


def test_rates_of_a_learner_and_of_layer_decay(script, data, tiny_qa, tmp_path, ideas):
    from safetensors.numpy import load_file

    before = load_file(tiny_qa / "model.safetensors")
    script("train.py", *training(data, tiny_qa, tmp_path, "--max-steps", 1, "--learner", f"{ideas}:HeadOnly"))
    assert differing(before, weights(tmp_path / "run-01")) == {"qa_outputs.weight", "qa_outputs.bias"}

    script("train.py", *training(data, tiny_qa, tmp_path, "--max-steps", 1, "--layer-decay", 0.5))
    after = weights(tmp_path / "run-02")
    names = ["qa_outputs", *(f"distilbert.transformer.layer.{block}.ffn.lin2" for block in (1, 0))]
    names.append("distilbert.embeddings.LayerNorm")
    # Adam's first step moves a weight by its rate.
    moved = [abs(after[f"{name}.weight"] - before[f"{name}.weight"]).max() for name in names]
    assert moved == pytest.approx([3e-3, 3e-3, 1.5e-3, 0.75e-3], rel=0.01)
    assert manifest(tmp_path / "run-02")["settings"]["layer_decay"] == 0.5


def test_a_learner_s_memory_resumes(script, data, tiny_qa, tmp_path, ideas, monkeypatch):
    from stops import after_calls, interrupt

    from robustqa.training.learner import Learner

    flags = training(data, tiny_qa, tmp_path, "--learner", f"{ideas}:Averaged")
    script("train.py", *flags)
    monkeypatch.setattr(Learner, "update", after_calls(Learner.update, 2, interrupt))
    script("train.py", *flags, ok=False)
    other = script("train.py", *flags, "--learner", f"{ideas}:HeadOnly").stdout
    assert "run-02 is unfinished, but is not resumed, because this command differs in its learner." in other
    assert "resuming after step 2" in script("train.py", *flags).stdout
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))
