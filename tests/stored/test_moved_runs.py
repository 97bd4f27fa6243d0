"""A score always comes from the model that is named, and a finished run can be used wherever it is moved."""

import json
import os
import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers
from runs import differing, eval_f1, manifest, questions, training, weights
from safetensors.torch import load_file, save_file

from robustqa.errors import UserError
from robustqa.models.loading import load_model, load_trained
from robustqa.models.sources import find_model
from robustqa.results.evaluations import read_evaluation, saved_evaluations
from robustqa.results.runs import Run, read_training
from robustqa.training import learner, saveable

IDEAS = """
import torch
from torch import nn
from robustqa.results.runs import read_training
from robustqa.ner.tagger import tag_loss
from robustqa.results.runs import read_training
from train import loss as span_loss

class Idea(nn.Module):
    def forward(self, model, batch):
        return (span_loss if "span" in batch.targets else tag_loss)(model, batch)

def last_norm(model):
    return [module for module in model.modules() if isinstance(module, nn.LayerNorm)][-1]

class Adapter(Idea):
    def __init__(self, model):
        super().__init__()
        model.requires_grad_(False)
        self.change = nn.Linear(32, 32, bias=False)
        nn.init.zeros_(self.change.weight)
        last_norm(model).register_forward_hook(lambda module, given, states: states + self.change(states))

class LateHook(Idea):
    def __init__(self, model):
        super().__init__()
        self.calls = 0

    def forward(self, model, batch):
        self.calls += 1
        if self.calls == 3:
            last_norm(model).register_forward_hook(lambda module, given, states: -states)
        return super().forward(model, batch)

class LowRank(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.down, self.up = layer, nn.Linear(32, 2), nn.Parameter(torch.zeros(2, 32))

    def forward(self, states):
        return self.layer(states) + self.down(states) @ self.up

class Lora(Idea):
    def __init__(self, model):
        super().__init__()
        attention = model.distilbert.transformer.layer[0].attention
        attention.q_lin = LowRank(attention.q_lin)

class DeepHead(Idea):
    def __init__(self, model):
        super().__init__()
        model.qa_outputs = nn.Sequential(nn.Linear(32, 8), nn.Tanh(), nn.Linear(8, 2))

class WiderBlock(Idea):
    def __init__(self, model):
        super().__init__()
        ffn = model.distilbert.transformer.layer[0].ffn
        ffn.lin1, ffn.lin2 = nn.Linear(32, 80), nn.Linear(80, 32)

class OtherActivation(Idea):
    def __init__(self, model):
        super().__init__()
        model.distilbert.transformer.layer[0].ffn.activation = nn.Tanh()

class Harmless(Idea):
    def __init__(self, model):
        super().__init__()
        model.qa_outputs, self.noise = nn.Linear(32, 2), nn.Dropout(0.5)
        last_norm(model).register_forward_hook(lambda module, given, states: self.noise(states))
"""


@pytest.fixture(scope="module")
def ideas(tmp_path_factory):
    path = tmp_path_factory.mktemp("ideas") / "ideas.py"
    path.write_text(IDEAS)
    return path


def count_steps(monkeypatch, act=lambda step: None):
    """The steps that are taken from now on. `act` is called before each."""
    steps, compute = [], learner.Learner.compute_gradients

    def counted(self, rows, step):
        act(step)
        steps.append(step)
        return compute(self, rows, step)

    monkeypatch.setattr(learner.Learner, "compute_gradients", counted)
    return steps


@pytest.mark.parametrize(
    ("idea", "cause", "steps"),
    [
        ("Adapter", "other logits", 1),
        ("OtherActivation", "other logits", 1),
        ("LateHook", "other logits", 3),
        ("Lora", "q_lin.down.bias", 1),
        ("DeepHead", "qa_outputs.0.bias", 1),
        ("WiderBlock", "ffn.lin", 1),
    ],
)
def test_what_a_checkpoint_would_lose_stops_the_run(
    refusal, data, tiny_qa, ideas, tmp_path, monkeypatch, idea, cause, steps
):
    taken = count_steps(monkeypatch)
    assert cause in refusal("train.py", *training(data, tiny_qa, tmp_path, "--loss", f"{ideas}:{idea}"))
    run = tmp_path / "run-01"
    assert len(taken) == steps and not (run / "checkpoint").exists() and not saved_evaluations(run)
    assert "Eval F1" not in (run / "log_train.txt").read_text()


def test_a_hook_from_an_edited_script_is_refused_without_a_loss(refusal, data, tiny_qa, tmp_path, monkeypatch):
    def add_hook(self, model, *rest, start=learner.Learner.__init__):
        model.qa_outputs.register_forward_hook(lambda module, given, scores: 2 * scores)
        start(self, model, *rest)

    monkeypatch.setattr(learner.Learner, "__init__", add_hook)
    assert "other logits" in refusal("train.py", *training(data, tiny_qa, tmp_path))


def test_a_taggers_adapter_is_refused_too(refusal, ideas, tmp_path):
    for split in ("train", "val"):
        tiny.write_sentences(tmp_path / split / "towns", 4)
    flags = ["--task", "ner", "--train-datasets", "towns", "--loss", f"{ideas}:Adapter"]
    assert "other logits" in refusal(
        "train.py", *training(tmp_path, tiny.save_tagger(tmp_path / "m"), tmp_path, *flags)
    )


@pytest.mark.parametrize(("family", "precision"), [("distilbert", "bf16"), ("roberta", "fp32")])
def test_a_change_that_the_checkpoint_keeps_is_allowed(script, data, ideas, tmp_path, family, precision):
    model = tiny.save_model(tmp_path / "model", family)
    flags = ["--loss", f"{ideas}:Harmless", "--precision", precision]
    script("train.py", *training(data, model, tmp_path, *flags))
    assert manifest(tmp_path / "run-01")["status"] == "finished"


def test_the_check_changes_no_weight_and_is_skipped_for_our_own_losses(script, data, tiny_qa, tmp_path, monkeypatch):
    (tmp_path / "same.py").write_text(f"{IDEAS}\ndef loss(model, batch):\n    return span_loss(model, batch)\n")
    script("train.py", *training(data, tiny_qa, tmp_path, "--loss", f"{tmp_path}/same.py:loss"))
    monkeypatch.setattr(saveable, "_difference_after_loading", lambda _: pytest.fail("a second model was made"))
    script("train.py", *training(data, tiny_qa, tmp_path))
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "run-02"))


def with_weight(model, folder, name):
    shutil.copytree(model, folder)
    save_file(load_file(model / "model.safetensors") | {name: torch.ones(2)}, folder / "model.safetensors")
    return find_model(folder)


def test_loading_drops_no_trained_weight(tiny_qa, tmp_path):
    in_block = with_weight(tiny_qa, tmp_path / "copied", "distilbert.transformer.layer.0.adapter.weight")
    for head in ("qa", "mlm"):
        with pytest.raises(UserError, match=r"layer\.0\.adapter\.weight"):
            load_model(in_block, head)
    with pytest.raises(UserError, match=r"adapter\.weight"):
        load_trained(with_weight(tiny_qa, tmp_path / "run" / "checkpoint", "adapter.weight"))


def test_a_published_models_spare_parts_are_still_left_behind(tmp_path):
    folder = tiny.save_model(tmp_path / "bert", "bert")
    transformers.BertForPreTraining(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    source = with_weight(folder, tmp_path / "checkpoint", "bert.embeddings.leftover")
    assert load_model(source).fresh == {"qa_outputs.weight", "qa_outputs.bias"}
    assert not load_model(source, "mlm").fresh and not load_model(source, "none").fresh


DAMAGE = {
    "deleted": shutil.rmtree,
    "cut weights": lambda folder: os.truncate(folder / "model.safetensors", 5000),
    "cut config": lambda folder: os.truncate(folder / "config.json", 50),
    "no tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
}


@pytest.fixture(params=["train.py", "tapt.py"])
def no_gain(request, data, tiny_qa, tmp_path):
    """A command of three steps, whose first evaluation stays its best."""
    flags = ["--lr", "0", "--eval-every", "1", "--max-steps", "3"]
    if request.param == "train.py":
        return ["train.py", *training(data, tiny_qa, tmp_path, *flags)]
    (tmp_path / "corpus").write_text("\n".join(item.context for item in tiny.examples(60)))
    places = ["--corpus", tmp_path / "corpus", "--model", tiny_qa, "--save-dir", tmp_path]
    return ["tapt.py", *places, "--run-name", "run", *flags]


def interrupt(*_):
    raise KeyboardInterrupt


def interrupt_before(script, monkeypatch, command, step):
    with monkeypatch.context() as patch:
        count_steps(patch, lambda now: now == step and interrupt())
        script(*command, ok=False)


def assert_usable(run, best_step):
    load_trained(find_model(run))
    assert manifest(run)["status"] == "finished" and manifest(run)["results"]["best_step"] == best_step


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_resumed_run_replaces_its_lost_checkpoint(script, no_gain, tmp_path, monkeypatch, damage):
    interrupt_before(script, monkeypatch, no_gain, 2)
    DAMAGE[damage](tmp_path / "run-01" / "checkpoint")
    assert "checkpoint of step 1 is lost" in script(*no_gain).stderr
    assert_usable(tmp_path / "run-01", best_step=2)


def test_a_replaced_checkpoint_is_never_taken_for_the_lost_one(script, no_gain, tmp_path, monkeypatch):
    interrupt_before(script, monkeypatch, no_gain, 2)
    shutil.rmtree(tmp_path / "run-01" / "checkpoint")
    interrupt_before(script, monkeypatch, no_gain, 2)
    script(*no_gain)
    assert_usable(tmp_path / "run-01", best_step=2)


def test_a_checkpoint_lost_during_training_keeps_the_state(script, refusal, no_gain, tmp_path, monkeypatch):
    run = tmp_path / "run-01"
    taken = count_steps(monkeypatch, lambda step: step == 2 and shutil.rmtree(run / "checkpoint"))
    assert "Repeat the command" in refusal(*no_gain)
    script(*no_gain)
    assert taken == [0, 1, 2]
    assert_usable(run, best_step=3)


def test_a_trained_run_without_its_checkpoint_is_trained_again_to_the_end(script, no_gain, tmp_path, monkeypatch):
    run = tmp_path / "run-01"
    with monkeypatch.context() as patch:
        patch.setattr(Run, "finish", interrupt)
        script(*no_gain, ok=False)
    assert manifest(run)["status"] == "trained"
    DAMAGE["cut weights"](run / "checkpoint")
    interrupt_before(script, monkeypatch, no_gain, 2)
    assert "resuming after step 2" in script(*no_gain).stdout
    assert_usable(run, best_step=1)


def test_a_soup_with_a_cut_checkpoint_is_made_again(script, data, tiny_qa, tmp_path):
    command = ["ensemble_weighted.py", "--soup", "--runs", tiny_qa, "--save-dir", tmp_path, *questions(data)]
    f1 = eval_f1(script(*command).stdout)
    DAMAGE["cut weights"](tmp_path / "checkpoint")
    assert eval_f1(script(*command).stdout) == f1


def saved(folder, split):
    """The evaluation folders of this split, newest first."""
    return [path for path in saved_evaluations(folder) if path.name.startswith(split)]


def logits(folder, split="test"):
    return read_evaluation(saved(folder, split)[0]).logits.scores


def test_an_ensemble_finds_a_model_that_moved_with_its_project(script, refusal, data, tiny_qa, tmp_path):
    model = shutil.copytree(tiny_qa, tmp_path / "old" / "models" / "mine")
    script("train.py", "--do-eval", "--model", model, "--save-dir", tmp_path / "old/save/baseline", *questions(data))
    script("train.py", "--do-eval", "--model", model, "--save-dir", tmp_path / "alone", *questions(data, "test"))
    (tmp_path / "deeper").mkdir()
    project = (tmp_path / "old").rename(tmp_path / "deeper" / "new")
    for decoy in (model, project / "save" / "models" / "mine"):
        tiny.save_model(decoy, seed=1)
    command = ["ensemble_weighted.py", "--runs", project / "save" / "baseline", "--save-dir", tmp_path / "mean"]
    script(*command, *questions(data, "test"))
    assert np.array_equal(logits(tmp_path / "mean"), logits(tmp_path / "alone"))

    shutil.rmtree(project / "models")
    assert "name it in --runs" in refusal(*command, *questions(data, "train"))


def test_a_soup_and_tapt_find_ancestors_that_moved(script, refusal, data, tiny_base, tmp_path):
    base, save = shutil.copytree(tiny_base, tmp_path / "old" / "base"), tmp_path / "old" / "save"
    script("train.py", *training(data, base, save, "--max-steps", "1"))
    shutil.copytree(save / "run-01" / "checkpoint", tmp_path / "old" / "plain")
    script("train.py", *training(data, save / "run-01", save, "--max-steps", "1"))
    script("train.py", *training(data, tmp_path / "old" / "plain", save, "--max-steps", "1"))
    project = (tmp_path / "old").rename(tmp_path / "new")

    flags = ["--runs", project / "save" / "run-03", "--save-dir", tmp_path / "soup", *questions(data)]
    assert f"Member {project / 'plain'}" in script("ensemble_weighted.py", "--soup", "--with-parent", *flags).stdout

    (tmp_path / "corpus").write_text("\n".join(item.context for item in tiny.examples(12)))
    flags = ["--corpus", tmp_path / "corpus", "--model", project / "save" / "run-02", "--max-steps", "1"]
    script("tapt.py", *flags, "--save-dir", tmp_path)
    assert manifest(tmp_path / "tapt-01")["mlm_head"] == find_model(tiny_base).digest
    shutil.rmtree(project / "base")
    assert "--mlm-head-from" in refusal("tapt.py", *flags, "--save-dir", tmp_path)


def test_a_path_that_windows_stored_is_followed(script, data, tiny_qa, tmp_path):
    model = shutil.copytree(tiny_qa, tmp_path / "models" / "mine")
    script("train.py", "--do-eval", "--model", model, "--save-dir", tmp_path / "baseline", *questions(data))
    header = saved(tmp_path / "baseline", "validation")[0] / "evaluation.json"
    header.write_text(header.read_text().replace(json.dumps(str(model)), json.dumps(r"C:\Users\ines\models\mine")))
    script("ensemble.py", "--runs", tmp_path / "baseline", "--save-dir", tmp_path / "vote", *questions(data, "test"))
    assert saved(tmp_path / "baseline", "test")


@pytest.mark.parametrize(
    "ensemble", [["ensemble.py"], ["ensemble_weighted.py"], ["ensemble_weighted.py", "--per-dataset"]]
)
def test_an_evaluation_folder_stands_for_its_own_system(script, data, tiny_qa, tmp_path, monkeypatch, ensemble):
    def evaluate(model, folder, split, *more):
        script("train.py", "--do-eval", "--model", model, "--save-dir", folder, *questions(data, split, *more))
        return read_evaluation(next(iter(saved_evaluations(folder)))).predictions

    def combine(member):
        script(*ensemble, "--runs", member, "--save-dir", tmp_path / "out", *questions(data, "test"))
        return [found.text for found in read_evaluation(saved(tmp_path / "out", "test")[0]).predictions]

    shared, windows = tmp_path / "baseline", ["--max-length", "20", "--overlap", "4"]
    expected = [found.text for found in evaluate(tiny_qa, tmp_path / "alone", "test", *windows)]
    evaluate(tiny_qa, shared, "val", *windows)
    (ours,) = saved_evaluations(shared)
    other = tiny.save_model(tmp_path / "other", seed=1)
    evaluate(other, shared, "val")
    others = [found.text for found in evaluate(other, shared, "test")]

    assert combine(ours) == expected != others and len(saved(shared, "test")) == 2
    monkeypatch.setattr(transformers.AutoModelForQuestionAnswering, "from_pretrained", None)
    assert combine(ours) == expected
    assert combine(shared) == others


def test_an_adapted_evaluation_folder_finds_its_siblings_alone(script, refusal, data, tiny_qa, tmp_path):
    def adapt(lr, split):
        script("adapt.py", "--model", tiny_qa, "--lr", lr, "--save-dir", tmp_path / "pcl", *questions(data, split))
        return next(iter(saved_evaluations(tmp_path / "pcl")))

    command = ["ensemble_weighted.py", "--runs", adapt(1e-3, "val"), "--save-dir", tmp_path, *questions(data, "test")]
    adapt(0, "test")
    assert "Run adapt.py" in refusal(*command)
    ours = adapt(1e-3, "test")
    adapt(1e-2, "test")
    script(*command)
    assert np.array_equal(logits(tmp_path), read_evaluation(ours).logits.scores)


def test_runs_that_differ_only_in_their_seed_have_one_recipe(script, data, tiny_qa, tmp_path):
    for seed in (1, 2):
        script("train.py", *training(data, tiny_qa, tmp_path, "--max-steps", 1, "--seed", seed))
    first, second = (read_training(tmp_path / name) for name in ("run-01", "run-02"))
    assert first.recipe == second.recipe and (first.seed, second.seed) == (1, 2)
