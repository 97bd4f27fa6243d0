"""The page "Add your own idea": its code is that of examples/, and it does what the page says."""

import copy
import re
import shlex
from pathlib import Path
from random import Random

import numpy as np
import pytest
import sweeping
import tiny
import torch
import transformers

from robustqa.data.batches import pad
from robustqa.data.readers import read_file
from robustqa.models.forward import encode
from robustqa.plugins import load_plugin
from robustqa.results.runs import read_manifest
from robustqa.training.qa import span_loss

ROOT = Path(__file__).parent.parent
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
    """Only the files that the page names: a student may keep others in examples/."""
    files = [(ROOT / name).read_text(encoding="utf-8") for name in set(re.findall(r"examples/\w+\.\w+", PAGE))]
    assert files and sorted(blocks("python", "toml")) == sorted(files)


def test_the_discriminator_descends_its_loss_and_the_encoder_climbs_it(adversarial):
    model, loss, batch = adversarial
    before = loss.domain_loss(encode(model, batch), batch)
    assert loss(model, batch).item() == pytest.approx((span_loss(model, batch) + before).item())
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
            loss(model, batch).backward()
            optimizer.step()
            seen.append(loss.domain_loss(encode(model, batch), batch).item())
        return np.mean(seen[-20:])

    assert 3 * final_loss(0) < min(final_loss(1), np.log(2))  # ln 2 is the loss of a guess


def test_a_typo_is_one_neighbouring_key_in_an_ordinary_word():
    mistype = load_plugin(f"{ROOT}/examples/typos.py:mistype")
    text = "In 1990, which town didn't Ines like?"
    found = {mistype(text, Random(seed)) for seed in range(300)}
    towns = ["tiwn", "tpwn", "toqn", "toen", "towb", "towm"]
    likes = ["luke", "loke", "lije", "lile", "likw", "likr"]
    assert found == {text.replace("town", word) for word in towns} | {text.replace("like", word) for word in likes}
    assert mistype("Who is Ines?", Random(0)) == "Who is Ines?"


def test_the_page_s_commands_run(script, tiny_qa, tmp_path, monkeypatch):
    data, save = sweeping.course_data(tmp_path / "data"), tmp_path / "save"
    train, val = data / "oodomain_train", data / "oodomain_val"
    common = ["--model", tiny_qa, "--max-steps", 1, "--save-dir", save]
    small = {
        "train.py": ["--train-dir", train, "--val-dir", val, "--train-datasets", "towns,goods", *common],
        "aug.py": ["--train-dir", train, "--train-datasets", "towns", "--out-dir", tmp_path / "typos"],
        "sweep.py": ["--data-dir", data, "--datasets", "towns,goods", "--seeds", 1, *common],
    }
    monkeypatch.chdir(ROOT)
    sweeping.in_process(script, monkeypatch)
    for _, name, *arguments in map(shlex.split, blocks("sh")):
        script(name, *arguments, *small[name])

    variants = [example for example in read_file(tmp_path / "typos" / "towns") if example.variant_of]
    answers = {example.id: example.answers for example in tiny.examples(6)}
    assert len(variants) == 60 and all(example.answers == answers[example.variant_of] for example in variants)
    first = {
        label: read_manifest(cell["folder"])["results"]["losses"][0]
        for label, cell in sweeping.cells(save, "ideas").items()
    }
    assert first["adversarial"] - first["plain"] == pytest.approx(np.log(8), abs=0.4)  # an untrained discriminator
    assert first["typos"] != first["plain"]
