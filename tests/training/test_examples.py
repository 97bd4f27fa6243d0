"""The page "Add your own idea": its code is that of examples/, and it does what the page says."""

import copy
import csv
import os
import re
import shlex
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import sweeping
import tiny
import torch
import transformers
from runs import differing, questions, training, weights
from stops import kill_at

from robustqa import Answer, Decoding, Example, Learner, Reader, TrainSettings, choose_hardware, find_model, load_model
from robustqa.data.batches import pad
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.files.readers import read_file
from robustqa.inference.predict import predict
from robustqa.models.architecture import change_model
from robustqa.models.forward import encode, span_logits
from robustqa.plugins import load_plugin
from robustqa.results.decode import decode
from robustqa.results.runs import read_manifest
from robustqa.training.learner import Task
from train import loss as span_loss

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")


def blocks(*languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture
def adversarial(tiny_qa):
    """A model, the loss, and a padded batch from two datasets that share no word."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tiny_qa).eval()
    torch.manual_seed(0)
    loss = load_plugin(f"{ROOT}/examples/adversarial.py:DomainAdversarial")(model)
    rng, dataset = np.random.default_rng(0), np.arange(16) % 2
    rows = [rng.integers(10 + 2 * number, 12 + 2 * number, rng.integers(6, 12)) for number in dataset]
    return model, loss, pad(rows, 0, span=np.ones((16, 2)), dataset=dataset)


def test_the_page_shows_the_files_as_they_are():
    files = [path.read_text(encoding="utf-8") for path in (ROOT / "examples").glob("*.*")]
    shown = blocks("python")[1:]  # the first is the reader's own file
    assert len(shown) == 3 and all(any(block in file for file in files) for block in shown)


def test_the_discriminator_descends_its_loss_and_the_encoder_climbs_it(adversarial):
    model, loss, batch = adversarial
    before = loss.domain_loss(encode(model, batch), batch)
    terms = {name: term.item() for name, term in loss(model, batch).items()}
    assert terms == pytest.approx({"span": span_loss(model, batch).item(), "domain": before.item()})
    before.backward()
    after = []
    for part in (model.base_model, loss):
        torch.optim.SGD(part.parameters(), 0.05).step()
        after.append(loss.domain_loss(encode(model, batch), batch).item())
    assert before.item() < after[0] > after[1]


def test_at_full_strength_it_hides_the_dataset_from_a_quick_discriminator(adversarial):
    def final_loss(strength):
        model, loss, batch = copy.deepcopy(adversarial)
        loss.strength, seen = strength, []
        optimizer = torch.optim.AdamW([{"params": model.parameters()}, {"params": loss.parameters(), "lr": 0.01}], 3e-4)
        for _ in range(60):
            optimizer.zero_grad()
            sum(loss(model, batch).values()).backward()
            optimizer.step()
            seen.append(loss.domain_loss(encode(model, batch), batch).item())
        return np.mean(seen[-20:])

    assert 3 * final_loss(0) < min(final_loss(1), np.log(2))  # ln 2 is the loss of a guess


def test_the_push_against_the_discriminator_ramps_up(adversarial):
    model, loss, batch = adversarial
    states = encode(model, batch).detach().requires_grad_()
    pushes = [
        torch.autograd.grad(loss.domain_loss(states, replace(batch, step=step, total_steps=100)), states)[0].norm()
        for step in (0, 99)
    ]
    assert pushes[0] / pushes[1] == pytest.approx(0.05, rel=0.01)


def test_joint_mlm_learns_the_masked_words_and_leaves_the_borrowed_head(adversarial, tiny_base):
    model, _, batch = adversarial
    loss = load_plugin(f"{ROOT}/examples/joint_mlm.py:JointMLM")(model, weight=2, mask_rate=1, head_from=tiny_base)
    donor = transformers.AutoModelForMaskedLM.from_pretrained(tiny_base).eval()
    donor.distilbert, ids = model.distilbert, batch.inputs["input_ids"]
    masked = batch.inputs | {"input_ids": ids.masked_fill(batch.mask, loss.mask_id)}
    expected = donor(**masked, labels=ids.masked_fill(~batch.mask, -100)).loss
    terms = loss(model, batch)
    assert (terms["mlm"].item(), terms["span"]) == (pytest.approx(2 * expected.item()), span_loss(model, batch))
    terms["mlm"].backward()
    assert model.distilbert.embeddings.LayerNorm.weight.grad.any()
    assert all(parameter.grad is None for parameter in loss.parameters())
    loss.mask_rate = 0
    assert loss(model, batch)["mlm"] == 0


@torch.no_grad()
def test_the_mixture_s_probabilities_are_the_gated_sum_of_its_experts(adversarial):
    model, _, batch = adversarial
    before = span_logits(model, batch)
    model = change_model(model, f"{ROOT}/examples/experts.py:mixture(experts=2)", seed=0)
    torch.testing.assert_close(span_logits(model, batch), before)
    mixture = model.qa_outputs
    for expert in mixture.experts:
        expert.head.weight.normal_()
    row = int(batch.lengths.argmin())
    states = encode(model, batch)[row, : batch.lengths[row]]
    gate = mixture.gate(states.mean(0)).softmax(0)
    expected = sum(share * expert(states).softmax(0) for share, expert in zip(gate, mixture.experts, strict=True))
    torch.testing.assert_close(span_logits(model, batch)[row].softmax(-1)[:, : len(states)], expected.T)


def test_reptile_keeps_a_part_of_the_way_on_one_domain(adversarial):
    model, _, batch = adversarial
    dataset, settings, hardware = np.arange(16) % 2, TrainSettings(batch_size=2, lr=0.01), choose_hardware("cpu")
    rows = [ids[:length].numpy() for ids, length in zip(batch.inputs["input_ids"], batch.lengths, strict=True)]

    def collate(chosen, step):
        return pad([rows[row] for row in chosen], 0, span=np.ones((len(chosen), 2)))

    task = Task(lambda epoch: np.arange(16), batch.lengths, collate, span_loss, None, dataset=dataset)
    make = load_plugin(f"{ROOT}/examples/reptile.py:Reptile(inner_steps=2, keep=0.25)")
    reptile, plain = (kind(copy.deepcopy(model), task, settings, hardware) for kind in (make, Learner))
    steps = reptile.epoch(0)
    assert sorted(np.concatenate(steps)) == list(range(16)) and all(len(set(dataset[step])) == 1 for step in steps)
    in_order = make(model, replace(task, in_order=True), settings, hardware).epoch(0)
    assert [step.tolist() for step in in_order] == [[0, 2, 4, 6], [1, 3, 5, 7], [8, 10, 12, 14], [9, 11, 13, 15]]
    reptile.step(steps[0], 0, 0.01)
    plain.step(steps[0][:2], 0, 0.01)
    plain.step(steps[0][2:], 0, 0.01)
    for start, end, found in zip(model.parameters(), plain.parameters, reptile.parameters, strict=True):
        torch.testing.assert_close(found, start + 0.25 * (end - start))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("idea", ["joint MLM", "adversarial", "experts", "Reptile", "LoRA"])
def test_each_idea_goes_through_a_kill_to_a_test_csv(idea, script, data, tiny_qa, tiny_base, tmp_path):
    cell = tomllib.loads((ROOT / "examples" / "methods.toml").read_text())["cells"][idea]
    own = [f"--{role}={ROOT}/examples/{cell[role]}" for role in ("loss", "architecture", "learner") if role in cell]
    own = [flag.replace("JointMLM(", f"JointMLM(head_from={str(tiny_base)!r}, ") for flag in own]
    flags = [*own, "--batch-size", 4, "--save-seconds", 0, "--lr", 0.01]
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    argv, run = [*map(str, training(data, tiny_qa, tmp_path, *flags))], tmp_path / "run-01"
    kill_at("step", 5, argv)
    assert "resuming after step" in script("train.py", *argv).stdout
    assert not differing(weights(run), weights(tmp_path / "unbroken" / "run-01"))

    def submitted(name, *more):
        script(name, *more, "--save-dir", tmp_path / "out", *questions(data, "test", "--sub-file", "out.csv"))
        with (tmp_path / "out" / "test_out.csv").open(newline="", encoding="utf-8") as file:
            return dict(list(csv.reader(file))[1:])

    # The model is built again by hand, from the example's file and the saved weights alone.
    loaded = load_model(find_model(tiny_qa))
    model = change_model(loaded.model, own[0].partition("=")[2], 0) if "architecture" in cell else loaded.model
    start = copy.deepcopy(model.state_dict())
    model.load_state_dict({name: torch.from_numpy(value) for name, value in weights(run).items()})
    reader, asked = Reader(tiny_qa), tiny.examples(7, "towns", 40) + tiny.examples(7, "goods", 40)
    windows = make_windows(asked, PairTokenizer(loaded.tokenizer), WindowSettings())
    spans = decode(predict(model, windows, choose_hardware("cpu")), len(asked), Decoding())
    answers = spans.answers(item.context for item in asked)
    expected = {item.id: answer.text for item, answer in zip(asked, answers, strict=True)}
    assert expected != {item.id: reader.answer(item.question, item.context).text for item in asked}

    members = ["--runs", run, tmp_path / "unbroken" / "run-01"]
    assert submitted("ensemble.py", *members) == expected
    assert submitted("ensemble_weighted.py", *members, "--weights", 2, 1) == expected
    script("submit.py", tmp_path / "out" / "test_out.csv", *questions(data, "test"), "--no-ledger")
    learnt = {name for name, value in model.state_dict().items() if not value.equal(start[name])}
    if idea == "LoRA":
        assert {name.split(".")[-2] for name in learnt} == {"up", "down", "qa_outputs"}
    if idea == "experts":
        assert "qa_outputs.gate.weight" in learnt


def test_masking_hides_words_of_the_question_and_nothing_else():
    mask_words = load_plugin(f"{ROOT}/examples/mask_questions.py:mask_words")
    example = replace(tiny.examples(1)[0], question="Which town didn't Ines's aunt like?")
    assert mask_words([example], Random(0), 0, rate=1) == [
        replace(example, question="Which [MASK] didn't [MASK] [MASK] [MASK]?")
    ]
    masked = mask_words([example] * 500, Random(0), 0)
    assert sum(item.question.count("[MASK]") for item in masked) / 2000 == pytest.approx(0.15, abs=0.03)
    assert masked == mask_words([example] * 500, Random(0), 0)


def test_the_hardest_questions_share_the_fewest_words_with_their_answer_s_surroundings():
    hardest = load_plugin(f"{ROOT}/examples/hardest.py:hardest")
    context = "Omar owns a barn. " + "The market is busy. " * 10 + "Ines lives in Oslo."
    questions = ["Ines lives in what?", "Where is Ines at home?", "Omar owns a barn where?"]
    easy, harder, far = (Example(text, text, context, (Answer("Oslo", len(context) - 5),)) for text in questions)
    assert hardest([easy, harder, far], Random(0), 0) == [far, harder]
    assert hardest([easy, harder, far], Random(0), 0, share=0.01) == [far]


def test_a_typo_is_one_neighbouring_key_in_an_ordinary_word():
    mistype = load_plugin(f"{ROOT}/examples/typos.py:mistype")
    text = "In 1990, which town didn't Ines like?"
    found = {mistype(text, Random(seed)) for seed in range(300)}
    towns = ["tiwn", "tpwn", "toqn", "toen", "towb", "towm"]
    likes = ["luke", "loke", "lije", "lile", "likw", "likr"]
    assert found == {text.replace("town", word) for word in towns} | {text.replace("like", word) for word in likes}
    assert mistype("Who is Ines?", Random(0)) == "Who is Ines?"


def test_the_page_leads_from_a_blank_file_to_a_checked_csv(script, steps, deep_base, tmp_path, monkeypatch):
    for path in sweeping.course_data(tmp_path / "datasets").glob("*/towns"):
        path.rename(path.with_name("race"))
    monkeypatch.chdir(tmp_path)
    sweeping.in_process(script, monkeypatch)
    Path("mine.py").write_text(blocks("python")[0])
    model = ["--model", deep_base, "--max-steps", 1]
    trial, quick, copying, run, check = (
        shlex.split(line)[1:] for line in "".join(blocks("sh")[:4]).replace("\\\n", "").splitlines()
    )
    script(*trial, *model)
    line = re.search(r"transform = .*", script(*quick, *model, "--datasets", "race", "--seeds", 1).stdout)[0]
    assert f"`{line}`" in PAGE
    profile = script(*copying[:-2]).stdout
    Path(copying[-1]).write_text(profile.replace("[baseline.baseline]\n", f"[baseline.baseline]\n{line}\n"))
    steps("", *run[1:], *model, "--datasets", "race")
    script(*check, "--eval-datasets", "race")
    assert Path("save/mine/baseline-01/code/mine.py").is_file() and Path("save/mine/final/uploads.json").is_file()

    shutil.copytree(next(Path("save/experiments").glob("plain-run-*")), "save/small/baseline-01")
    Path("compare.toml").write_text(blocks("toml")[0])
    assert re.search(r"\nsave/mine .* [+-]\d", script("sweep.py", "compare.toml", "--datasets", "race").stdout)


def test_the_page_s_commands_run(script, tiny_qa, tmp_path, monkeypatch):
    data, save = sweeping.course_data(tmp_path / "data"), tmp_path / "save"
    train, val = data / "oodomain_train", data / "oodomain_val"
    common = ["--model", tiny_qa, "--max-steps", 1, "--save-dir", save]
    small = {
        "--do-train": ["--train-dir", train, "--val-dir", val, "--train-datasets", "towns,goods", *common],
        "--method": ["--train-dir", train, "--train-datasets", "towns", "--out-dir", tmp_path / "typos"],
        "examples/ideas.toml": ["--data-dir", data, "--datasets", "towns,goods", "--seeds", 1, *common],
    }
    monkeypatch.chdir(ROOT)
    sweeping.in_process(script, monkeypatch)
    for line in "".join(blocks("sh")[4:]).replace("\\\n", "").splitlines():
        _, name, *words = shlex.split(line)
        words = [re.sub("^save/", f"{save}/", re.sub("^datasets/", f"{data}/", word)) for word in words]
        script(name, *words, *small.get(words[0], ["--eval-datasets", "towns,goods"]))

    variants = [example for example in read_file(tmp_path / "typos" / "towns") if example.variant_of]
    answers = {example.id: example.answers for example in tiny.examples(6)}
    assert len(variants) == 60 and all(example.answers == answers[example.variant_of] for example in variants)
    first = {
        label: read_manifest(cell["folder"])["results"]["losses"][0]
        for label, cell in sweeping.cells(save, "ideas").items()
    }
    assert first["adversarial"] - first["plain"] == pytest.approx(np.log(8), abs=0.4)  # an untrained discriminator
    assert first["typos"] != first["plain"]
