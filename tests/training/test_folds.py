"""Scores that predict the test set's: the audit's repeated wordings, and cross-validated training."""

import json
import random
from dataclasses import replace

import pytest
import tiny
from safetensors.numpy import load_file

import robustqa as rq
from robustqa.data.records import Answer, Example
from robustqa.files.splitting import wording
from robustqa.results.evaluations import read_answers, saved_evaluations
from robustqa.training import folds


@pytest.mark.parametrize(
    ("question", "context", "expected"),
    [
        ("Where does Ines live?", "Ines lives in Oslo.", "where does live"),
        ("where does ines live", "We met Ines in Oslo.", "where does live"),
        ("Who built Port of Tavira in 1890?", "The Port of Tavira is old.", "who built in"),
        ("Ines Rua's town is what?", "We met Ines Rua there.", "s town is what"),
        ("What is the gate?", "The gate is red. What a gate!", "what is the gate"),
        ("Does Omar live here?", "Ines lives here.", "does omar live here"),
    ],
)
def test_a_wording_lacks_the_passages_names_and_any_number(question, context, expected):
    assert wording(Example("1", question, context)) == expected


def reworded(examples, opening):
    return [replace(example, question=f"{opening} {example.question.lower()}") for example in examples]


@pytest.fixture
def course(tmp_path):
    """In `towns`, half of dev has the training wording and none of the test set. In `goods`, all questions have."""
    folder = tmp_path / "data"
    dev = tiny.examples(24, "towns", 24)
    towns = {"train": tiny.examples(24), "val": dev[:12] + reworded(dev[12:], "and")}
    towns["test"] = reworded(tiny.examples(8, "towns", 60), "today")
    for (split, items), skip in zip(towns.items(), (0, 24, 60), strict=True):
        tiny.write_dataset(folder / f"oodomain_{split}" / "towns", items, split != "test")
        tiny.write_dataset(folder / f"oodomain_{split}" / "goods", tiny.examples(12, "goods", skip), split != "test")
    return folder


def test_the_audit_gives_both_shares_and_warns_only_of_a_large_gap(script, course):
    lines = script("prepare.py", course).stdout.splitlines()
    assert "  goods: 100% of dev and 100% of test" in lines
    assert any(line.startswith("  towns: 50% of dev and 0% of test. So dev flatters") for line in lines)


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_passages_and_wordings_whole(seed):
    rng, count = random.Random(seed), 2 + seed % 4
    examples = [
        Example(f"{name}{passage}-{at}", f"{name} {word}?", f"{name} {passage}", (Answer(name, 0),), name)
        for name in ("a", "b")
        for passage in range(30)
        for at, word in enumerate(f"w{chr(0x4E00 + rng.randrange(150))}" for _ in range(rng.randint(1, 2)))
    ]
    variants = [replace(item, id=f"v{item.id}", question="Well?", variant_of=item.id) for item in examples[::3]]
    folds = rq.make_folds(examples + variants, count, seed)
    assert sorted(item.id for _, held_out in folds for item in held_out) == sorted(item.id for item in examples)
    for training, held_out in folds:
        assert {item.dataset for item in held_out} == {"a", "b"}
        assert not {item.context for item in training} & {item.context for item in held_out}
        assert not {item.question for item in training} & {item.question for item in held_out}


def test_folds_of_one_question_on_every_passage_keep_the_passages_whole(caplog):
    caplog.set_level("INFO")
    assert [len(held_out) for _, held_out in rq.make_folds(tiny.examples(12), 3, 0)] == [4, 4, 4]
    assert "keep only the passages whole" in caplog.text
    with pytest.raises(rq.UserError, match="Lower --folds"):
        rq.make_folds(tiny.examples(2), 3, 0)


def test_cross_validation_needs_no_dev_set_resumes_and_leaves_a_model(script, tiny_qa, tmp_path, monkeypatch):
    examples = [replace(item, answers=()) if at % 4 == 0 else item for at, item in enumerate(tiny.examples(36))]
    tiny.write_dataset(tmp_path / "own" / "towns", examples)
    command = ["--do-train", "--model", tiny_qa, "--train-dir", tmp_path / "own", "--train-datasets", "towns"]
    command += ["--folds", "3", "--lr", "3e-3", "--run-name", "cv", "--save-dir", tmp_path / "save"]
    command += ["--empty-is-unanswerable"]
    run, train, heads = tmp_path / "save" / "cv-01", folds._train, []

    def stopping_once(recipe, place, name, *rest):
        if name == "fold2" and not heads[1:] and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        assert len(recipe.data["train"]) == 24 and not set(recipe.data["train"]) & set(recipe.data["val"])
        done = train(recipe, place, name, *rest)
        heads.append(load_file(done / "checkpoint" / "model.safetensors")["qa_outputs.weight"])
        return done

    monkeypatch.setattr(folds, "_train", stopping_once)
    script("train.py", *command, ok=False)
    printed = script("train.py", *command).stdout
    assert len(heads) == 3  # the first fold was not trained again
    saved = load_file(run / "checkpoint" / "model.safetensors")["qa_outputs.weight"]
    assert saved == pytest.approx(sum(heads) / 3, abs=1e-6)

    ((folder, header),) = saved_evaluations(run).items()
    assert sorted(item.id for item in read_answers(folder)[0]) == sorted(item.id for item in examples)
    fit = json.loads((run / "checkpoint" / "answering.json").read_text())["threshold_fit"]
    assert header["decoding"]["null_threshold"] == fit["threshold"]
    assert header["scores"]["overall"]["f1"] == pytest.approx(max(fit["cross_validated_f1"], fit["f1_at_zero"]))
    assert f"Cross-validated F1: {header['scores']['overall']['f1']:05.2f}" in printed
    assert not list(run.glob("folds/*/checkpoint"))
    assert rq.Reader(run).answer("Where does Ines live?", "Ines lives in Oslo.").confidence is not None

    (entry,) = json.loads(script("status.py", "--save-dir", tmp_path / "save", "--json").stdout)["entries"]
    assert (entry["state"], entry["f1"]) == ("finished", pytest.approx(header["scores"]["overall"]["f1"]))
    script("export.py", "--model", run, "--out-dir", tmp_path / "export")
    assert "warning" not in script("report.py", "--save-dir", tmp_path / "save").stderr


def test_a_small_split_points_to_cross_validation(script, tmp_path):
    tiny.write_dataset(tmp_path / "towns.json", tiny.examples(20))
    printed = script("prepare.py", tmp_path / "towns.json", "--split", "--data-dir", tmp_path / "data").stdout
    assert "Dev has only 4 question(s)" in printed and "--folds 5" in printed
