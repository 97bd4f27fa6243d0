import copy
import math

import numpy as np
import pytest
import tiny
import torch
import transformers
from runs import board, eval_f1, questions, training

from robustqa.data.batches import Batch
from robustqa.models.loading import load_trained
from robustqa.models.sources import find_model
from robustqa.results.evaluations import read_evaluation, saved_evaluations
from robustqa.results.runs import read_progress
from robustqa.training import loop
from robustqa.tta.adapted_model import AdaptedModel, entropy
from robustqa.tta.eata import EATA, fisher_information, weighted_entropy
from robustqa.tta.oil import OIL, imitation
from robustqa.tta.pcl import PCL, consistency
from robustqa.tta.stream import Stream
from robustqa.tta.tent import Tent


@pytest.fixture(scope="module")
def run(script, data, tiny_qa, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    script("train.py", *training(data, tiny_qa, folder, "--num-epochs", "10", "--batch-size", "8"))
    return folder / "run-01"


@pytest.fixture
def adapt(script, data, run, tmp_path):
    def go(*flags, split="val"):
        result = script("adapt.py", "--model", run, "--save-dir", tmp_path, *questions(data, split), *flags)
        return result, read_evaluation(next(iter(saved_evaluations(tmp_path))))

    return go


@pytest.fixture
def plain(run):
    return read_evaluation(next(iter(saved_evaluations(run))))


def subject_and_batch(run, **options):
    loaded, items = load_trained(find_model(run)), tiny.examples(4)
    pairs = [item.question for item in items], [item.context for item in items]
    return AdaptedModel(loaded.model, **options), Batch.of(loaded.tokenizer(*pairs, padding=True, return_tensors="pt"))


def test_the_losses_have_the_values_worked_out_by_hand():
    clean, perturbed = torch.tensor([[2.0, 0.0, -1.0]]), torch.tensor([[1.0, 1.0, 0.0]])
    assert consistency(clean, perturbed, "paper").item() == pytest.approx(0.46321, abs=1e-5)
    assert consistency(clean, perturbed, "code").item() == pytest.approx(0.90400, abs=1e-5)
    assert entropy(torch.tensor([0.0, 0.0, math.log(2), -1e4])).item() == pytest.approx(1.5 * math.log(2))

    entropies = torch.tensor([1.0, 2.0], requires_grad=True)
    loss = weighted_entropy(entropies, 2.0)
    loss.backward()
    assert loss.item() == pytest.approx((math.e + 2) / 2)
    assert entropies.grad.tolist() == pytest.approx([math.e / 2, 0.5])

    # The first row's CE is ln(1 + e^-2) = 0.127, the second's ln 2 = 0.693; 2s - t is (3, 0) in the first.
    loss, kept = imitation(torch.tensor([[2.0, 0.0], [0.0, 0.0]]), torch.tensor([[1.0, 0.0], [0.0, 1.0]]), 0.5)
    assert kept.tolist() == [True, False] and loss.item() == pytest.approx(math.log(1 + math.exp(-3)))


def test_distilbert_adapts_26_tensors_of_19968_numbers():
    with torch.device("meta"):
        model = transformers.DistilBertForQuestionAnswering(transformers.DistilBertConfig())
    trainable = AdaptedModel(model).trainable
    assert (len(trainable), sum(parameter.numel() for parameter in trainable)) == (26, 19_968)


@pytest.mark.parametrize("parameters", ["layernorm", "all"])
@pytest.mark.parametrize(
    "method", [PCL, Tent, lambda subject: EATA(subject, 9.0), lambda subject: OIL(subject, gamma=9)]
)
def test_a_method_answers_from_before_its_update_and_changes_only_its_parameters(run, method, parameters):
    subject, batch = subject_and_batch(run, parameters=parameters)
    source = copy.deepcopy(subject.model)
    torch.testing.assert_close(method(subject)(batch), subject.logits(batch, source).detach())
    pairs = zip(subject.model.named_parameters(), source.parameters(), strict=True)
    changed = [name for (name, now), before in pairs if not torch.equal(now, before)]
    assert changed and all("norm" in name.lower() for name in changed) == (parameters == "layernorm")


def test_eata_with_threshold_0_changes_nothing_and_its_fisher_term_is_as_defined(run):
    subject, batch = subject_and_batch(run)
    subject.calibration = lambda: [batch, batch]
    method = EATA(subject, threshold=0.0)
    method(batch)
    assert subject.measures["kept"] == 0 and all(map(torch.equal, subject.trainable, method.source))

    logits = subject.logits(batch).flatten(0, 1)
    (gradient,) = torch.autograd.grad(-logits.log_softmax(-1).amax(-1).mean(), subject.trainable[0])
    torch.testing.assert_close(fisher_information(subject)[0], gradient**2, atol=1e-12, rtol=1e-3)
    subject.trainable[0].data += 2
    assert method.drift().item() == pytest.approx(4 * (gradient**2).sum().item(), rel=1e-3)


def test_oils_teacher_trails_the_student_and_its_memory_is_bounded(run):
    subject, batch = subject_and_batch(run, lr=0.1)
    method, source = OIL(subject, memory=2, gamma=9, alpha=0.75), subject.trainable[0].detach().clone()
    method(batch)
    teacher = next(parameter for parameter in method.teacher.parameters() if parameter.requires_grad)
    torch.testing.assert_close(teacher, 0.75 * source + 0.25 * subject.trainable[0])
    method(copy.copy(batch))
    method(copy.copy(batch))
    assert subject.optimizer.state[subject.trainable[0]]["step"] == 1 + 2 + 2


@pytest.mark.parametrize("method", ["none", "pcl", "tent", "eata", "oil"])
def test_at_lr_0_every_method_gives_plain_evaluations_answers(adapt, plain, method):
    result, evaluation = adapt("--method", method, "--lr", "0")
    assert evaluation.logits.scores == pytest.approx(plain.logits.scores, abs=1e-4)
    assert eval_f1(result.stdout) == round(plain.scores.overall.f1, 2)
    assert evaluation.system.transductive == (method != "none")


def test_pcl_shows_both_scores_and_never_writes_to_its_source(adapt, plain, run, tmp_path):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    result, paper = adapt("--lr", "1e-2", "--batch-size", "2")
    assert (
        f"Before adaptation: F1 {plain.scores.overall.f1:.2f}" in result.stdout and "After adaptation" in result.stdout
    )
    assert {"adapt/loss", "adapt/entropy", "adapt/kept", "adapt/agreement"} <= board(
        next(tmp_path.glob("tensorboard/*"))
    ).keys()
    assert sorted(map(int, paper.notes["order"].split())) == list(range(20))
    for flags in (
        ["--loss", "code"],
        ["--noise", "0"],
        ["--dropout", "0"],
        ["--seed", "1"],
        ["--steps", "2"],
        ["--predict-after"],
    ):
        assert not np.allclose(adapt("--lr", "1e-2", "--batch-size", "2", *flags)[1].logits.scores, paper.logits.scores)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_the_weights_are_reset_for_each_dataset_unless_online(adapt):
    flags = ["--method", "tent", "--lr", "1e-2", "--batch-size", "4"]
    alone = adapt(*flags, "--eval-datasets", "goods")[1].logits.scores
    assert np.array_equal(adapt(*flags)[1].logits.scores[-len(alone) :], alone)
    assert not np.allclose(adapt(*flags, "--online")[1].logits.scores[-len(alone) :], alone)


@pytest.mark.parametrize("lr", ["10", "1e38"])
def test_a_collapse_is_noticed_and_the_source_weights_answer(adapt, plain, lr):
    result, evaluation = adapt("--lr", lr, "--batch-size", "4")
    assert "collapsed" in result.stderr and len(evaluation.notes["collapses"]) == 2
    assert evaluation.logits.scores == pytest.approx(plain.logits.scores, abs=1e-4)


def test_answers_that_leave_the_sources_are_a_collapse_unless_the_guard_is_off(adapt, plain, tmp_path):
    (tmp_path / "idea.py").write_text("def worst(subject):\n    return lambda batch: -subject.logits(batch)\n")
    flags = ["--method", f"{tmp_path}/idea.py:worst", "--batch-size", "4"]
    result, evaluation = adapt(*flags)
    assert "only 0% of its predictions" in result.stderr
    assert evaluation.logits.scores == pytest.approx(plain.logits.scores, abs=1e-4)
    assert adapt(*flags, "--no-guard")[1].logits.scores == pytest.approx(-plain.logits.scores, abs=1e-4)


def test_eata_takes_source_text_and_a_user_can_bring_a_method(adapt, data, plain, tmp_path):
    flags = ["--method", "eata", "--threshold", "9", "--beta", "1e6", "--lr", "1e-2", "--batch-size", "2"]
    own, given = (adapt(*flags, *more)[1].logits.scores for more in ([], ["--fisher-data", data / "train" / "towns"]))
    assert not np.allclose(own, given)
    (tmp_path / "idea.py").write_text("def twice(subject):\n    return lambda batch: 2 * subject.logits(batch)\n")
    assert adapt("--method", f"{tmp_path}/idea.py:twice")[1].logits.scores == pytest.approx(
        2 * plain.logits.scores, abs=1e-3
    )


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--method", "tant"], "not a known name"), (["--gamma", "1"], "--gamma")]
)
def test_a_mistake_gets_one_line(refusal, data, run, tmp_path, flags, cause):
    assert cause in refusal("adapt.py", "--model", run, "--save-dir", tmp_path, *questions(data), *flags)


def test_a_users_method_takes_options_and_is_recorded_with_them(adapt, refusal, data, run, plain, tmp_path):
    code = "def scaled(subject, factor, shift=0, dropout=0.0, **more):\n"
    (tmp_path / "idea.py").write_text(code + "    return lambda batch: factor * subject.logits(batch) + shift\n")
    method = f"{tmp_path}/idea.py:scaled"
    systems = []
    for factor in (2, 3):
        evaluation = adapt("--method", f"{method}(factor={factor}, note='a')", "--dropout", "0.5")[1]
        assert evaluation.logits.scores == pytest.approx(factor * plain.logits.scores, abs=1e-3)
        assert evaluation.system.settings["options"] == {"factor": factor, "shift": 0, "dropout": 0.5, "note": "a"}
        systems.append(evaluation.system.digest)
    assert systems[0] != systems[1]

    flags = ["--model", run, "--save-dir", tmp_path, *questions(data), "--method"]
    assert "needs a value for factor" in refusal("adapt.py", *flags, method)
    assert "Leave one of the two out" in refusal("adapt.py", *flags, f"{method}(factor=1, dropout=0)", "--dropout", "0")


def test_a_running_adaptation_notes_its_progress(adapt, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", -1)
    noted, adapt_batch = [], Stream._adapt

    def looking(stream, *given):
        noted.extend(filter(None, map(read_progress, tmp_path.glob("evaluations/.progress-*"))))
        return adapt_batch(stream, *given)

    monkeypatch.setattr(Stream, "_adapt", looking)
    adapt("--method", "tent", "--batch-size", "5")
    assert [(note["step"], note["total"]) for note in noted] == [(1, 4), (2, 4), (3, 4)]
    assert not list(tmp_path.rglob("progress.json"))


def test_eata_has_dropout_only_if_it_is_asked_for(run):
    for dropout in (None, 0.3):
        subject, batch = subject_and_batch(run, lr=0)
        method = EATA(subject, dropout=dropout)
        assert torch.equal(method(batch), method(batch)) == (dropout is None)
