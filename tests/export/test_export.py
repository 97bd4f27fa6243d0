"""export.py: the folder answers as its run does, and the card says only what is on record."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tiny
from runs import manifest, training

import robustqa as rq
from robustqa.export import onnx_model
from robustqa.results.evaluations import read_answers
from robustqa.results.intervals import interval
from robustqa.results.metrics import marks

ODD = "<b>my_[set](x)|*"


@pytest.fixture(scope="module")
def run(script, tiny_qa, tmp_path_factory):
    """A run that abstains, has windows and a longest answer of its own, and was trained from another run."""
    folder = tmp_path_factory.mktemp("export")
    for split, skip in (("train", 0), ("val", 40)):
        items = tiny.examples(36, "towns", skip)
        rows = [
            {"id": item.id, "context": item.context, "question": item.question, "is_impossible": False}
            | {"answers": {"text": [item.answers[0].text], "answer_start": [item.answers[0].start]}}
            | ({"question": "Who?", "answers": [], "is_impossible": True} if number % 3 == 0 else {})
            for number, item in enumerate(items)
        ]
        (folder / split).mkdir()
        (folder / split / ODD).write_text("".join(json.dumps(row) + "\n" for row in rows))
    own = ["--train-datasets", ODD, "--max-length", 32, "--overlap", 8, "--max-answer-length", 2]
    script("train.py", *training(folder, tiny_qa, folder / "save", *own, "--run-name", "first", "--max-steps", 1))
    script("train.py", *training(folder, folder / "save" / "first-01", folder / "save", *own, "--num-epochs", 2))
    return folder / "save" / "run-01"


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def has_no_local_path(folder, *places):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return not any(str(place).encode() in file.read_bytes() for file in files for place in places)


def test_the_folder_answers_as_the_run_does_and_the_cards_code_runs(script, run, tmp_path):
    script("export.py", "--model", run, "--out-dir", tmp_path)
    pairs = [(item.question, item.context * 5) for item in tiny.examples(6, skip=90)] + [("Who?", "Ines sells tea.")]
    assert rq.Reader(tmp_path).answer_all(pairs, 3) == rq.Reader(run).answer_all(pairs, 3)
    blocks = re.findall(r"```python\n(.*?)```", card_of(tmp_path), re.DOTALL)
    assert len(blocks) == 2
    for code in blocks:
        exec(code.replace('"path/to/this/folder"', repr(str(tmp_path))), names := {})
    assert names["answer"] and names["answer"] in names["passage"]


def test_the_card_has_the_runs_own_records(script, run, tiny_qa, tmp_path):
    script("export.py", "--model", run / "checkpoint", "--out-dir", tmp_path)
    card, answering = card_of(tmp_path), json.loads((tmp_path / "answering.json").read_bytes())
    assert card.index("| first-01") < card.index(f"| {tiny_qa.name}") < card.index("| run-01")
    assert "36 train" in card and "--lr 3e-3" in card and "windows of 32 tokens that overlap by 8" in card
    assert "at most 2 tokens" in card and f"threshold of {answering['decoding']['null_threshold']:.4g}" in card
    assert f"calibration error is {answering['confidence']['error']:.1%}" in card and "F1 cross-validated" in card

    newest = max(run.glob("evaluations/*/evaluation.json"), key=lambda path: json.loads(path.read_bytes())["created"])
    examples, answers = read_answers(newest.parent)
    f1s = [100 * marks(example, answer.text)[0] for example, answer in zip(examples, answers, strict=True)]
    f1 = interval(f1s, [example.context for example in examples])
    assert f"{f1.mean:.2f} [{f1.low:.1f}, {f1.high:.1f}]" in card
    assert "picked the checkpoint" in card and re.search(r"never answering +\| +33.33", card)

    prose = "\n".join(line for line in card.splitlines() if not line.startswith("    "))
    assert ODD not in prose and r"&lt;b&gt;my\_\[set\](x)\|\*" in prose
    assert not re.search("course|leaderboard", card, re.IGNORECASE) and has_no_local_path(tmp_path, run.parents[2])


def test_a_released_run_a_soup_and_a_pipelines_baseline_export(script, released):
    for name in ("demo/tapt-eda-01", "runs/soup", "demo/baseline"):
        script("export.py", "--model", f"save/{name}", "--out-dir", f"out/{name}")
        assert has_no_local_path(Path("out", name), released, "/tmp/project")
    card = card_of(Path("out/demo/tapt-eda-01"))
    assert "Masked language modelling" in card and "aug.py --method eda" in card
    assert f"{manifest(Path('save/demo/tapt-eda-01'))['results']['best_score']:.2f}" in card
    assert "It never abstains" in card and "raw probability" in card
    assert "first-01, second-01" in card_of(Path("out/runs/soup"))
    assert "no record of its training" in (card := card_of(Path("out/demo/baseline"))) and "12 questions" in card


def test_a_released_ensemble_exports(script, released):
    pair = "Where does Ines live?", "Ines lives in Oslo and sells tea."
    for name in ("demo", "demo/weighted"):
        script("export.py", "--model", f"save/{name}", "--out-dir", "out")
        assert rq.Reader("out").answer(*pair) == rq.Reader(f"save/{name}").answer(*pair)
        assert has_no_local_path(Path("out"), released, "/tmp/project")
    assert Path("out/validation_answers.csv").read_bytes() == Path(f"save/{name}/validation_answers.csv").read_bytes()


def test_a_changed_architecture_exports_with_its_code(script, data, tiny_qa, tmp_path):
    lora = f"{Path(__file__).parents[2] / 'examples' / 'lora.py'}:lora(rank=2)"
    script("train.py", *training(data, tiny_qa, tmp_path / "save", "--architecture", lora, "--max-steps", 2))
    script("export.py", "--model", tmp_path / "save/run-01", "--out-dir", tmp_path / "out")
    pair = "Where does Ines live?", "Ines lives in Oslo and sells tea."
    assert rq.Reader(tmp_path / "out").answer(*pair) == rq.Reader(tmp_path / "save/run-01").answer(*pair)
    assert "'code/edit-1/examples/lora.py:lora(rank=2)'" in (tmp_path / "out/reproduce.sh").read_text()


def test_what_cannot_answer_is_refused(refusal, released):
    for name, cause in {
        "ner/tagger-01": "tags entities",
        "full/tapt-encoder-01": "no trained QA head",
        "interrupted-training/first-01": "no checkpoint yet",
    }.items():
        assert cause in refusal("export.py", "--model", f"save/{name}", "--out-dir", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["README.md", "answering.json", "model.safetensors", "model.onnx", "config.json"])
def test_only_an_untouched_export_is_replaced(script, refusal, run, tiny_qa, tmp_path, name):
    script("export.py", "--model", tiny_qa, "--out-dir", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    script("export.py", "--model", run, "--out-dir", tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == (run / "checkpoint/model.safetensors").read_bytes()

    with (tmp_path / name).open("ab") as file:
        file.write(b" ")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert name in refusal("export.py", "--model", tiny_qa, "--out-dir", tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before and tmp_path / "notes.txt" in before


def test_an_export_that_was_calibrated_afterwards_keeps_its_fit(script, refusal, run, tiny_qa, tmp_path):
    flags = ["--model", tiny_qa, "--out-dir", tmp_path]
    script("export.py", *flags)
    script("ask.py", "--model", tmp_path, "--calibrate", run.parents[1] / "val" / ODD)
    assert "answering.json" in refusal("export.py", *flags)
    assert rq.Reader(tmp_path).answer("Who?", "Ines sells tea.").confidence is not None


def test_a_folder_that_is_no_export_is_refused(refusal, tiny_qa, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "no earlier export" in refusal("export.py", "--model", tiny_qa, "--out-dir", tmp_path)
    assert "own folder" in refusal("export.py", "--model", tiny_qa, "--out-dir", tiny_qa)


def test_onnx_without_its_extra_is_one_line(refusal, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.setattr("robustqa.export.folder.find_spec", lambda name: name != "onnxscript")
    assert "onnxscript is not installed" in refusal("export.py", "--model", tiny_qa, "--out-dir", tmp_path, "--onnx")


def test_a_distilbert_with_the_hubs_tokenizer_files_exports_to_onnx(script, data, tmp_path):
    """Those files name no class of tokenizer, so transformers takes BERT's, whose token types DistilBERT lacks."""
    import onnxruntime
    import transformers

    model, out = tiny.save_model(tmp_path / "model"), tmp_path / "out"
    vocabulary = tiny.tokenizer("distilbert").get_vocab()
    (model / "tokenizer.json").unlink()
    (model / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    (model / "tokenizer_config.json").write_text('{"do_lower_case": true, "model_max_length": 512}')
    script("export.py", "--model", model, "--out-dir", out, "--onnx")

    # Under transformers 4.57, a model fails on any input that it does not take. So a checkpoint must give none either.
    script("train.py", *training(data, model, tmp_path, "--max-steps", 1))
    for folder in (out, tmp_path / "run-01" / "checkpoint"):
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        assert settings["model_input_names"] == ["input_ids", "attention_mask"]

    inputs = transformers.AutoTokenizer.from_pretrained(out)("Where?", "Ines lives in Oslo.", return_tensors="pt")
    assert set(inputs) == {"input_ids", "attention_mask"}
    expected = transformers.AutoModelForQuestionAnswering.from_pretrained(out)(**inputs).start_logits.detach()
    session = onnxruntime.InferenceSession(out / "model.onnx", providers=["CPUExecutionProvider"])
    starts, _ = session.run(None, {name: values.numpy() for name, values in inputs.items()})
    assert starts == pytest.approx(expected.numpy(), abs=1e-4)
    blocks = re.findall(r"```python\n(.*?)```", card_of(out), re.DOTALL)
    for code in blocks:
        exec(code.replace('"path/to/this/folder', f'"{out.as_posix()}'), {})


def test_onnx_is_written_only_if_it_answers_alike(script, refusal, run, tmp_path, monkeypatch):
    out = tmp_path / "out"
    script("export.py", "--model", run, "--out-dir", out, "--onnx")
    assert (out / "model.onnx").exists() and has_no_local_path(out, run.parents[2], "site-packages")

    monkeypatch.setattr(onnx_model, "_write", lambda model, inputs, path: shutil.copy(out / "model.onnx", path))
    other = tmp_path / "other"
    assert "not the same" in refusal("export.py", "--model", run.with_name("first-01"), "--out-dir", other, "--onnx")
    assert not other.exists()
