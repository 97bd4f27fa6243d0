"""A family of encoders either works with a command, or is refused in one line before any work.

Each kind of fault is tried on a family that shows it. ROBUSTQA_ALL_FAMILIES=1 runs every command on every family.
"""

import json
import os
import re
from dataclasses import replace

import families
import numpy as np
import pytest
import tiny
import torch
import transformers
from runs import questions, training
from tokenizers import pre_tokenizers

import robustqa as rq
from robustqa.data.batches import window_batch
from robustqa.data.records import Answer, Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, label_windows, make_windows
from robustqa.models.forward import needs_of, span_logits
from robustqa.ner.conll import read_sentences
from robustqa.ner.tagger import make_rows, tag_logits
from robustqa.results.evaluations import read_evaluation, saved_evaluations
from robustqa.training import xtune
from robustqa.tta.adapted_model import AdaptedModel
from robustqa.tta.stream import agreement

NOT_ENCODERS = {"gpt2": "decoder", "llama": "decoder", "t5": "encoder-decoder"}
ENCODERS = [family for family in families.FAMILIES if family not in NOT_ENCODERS]
UNPADDED = {"convbert", "fnet", "funnel", "mobilebert"}
# The table of docs/methods.md. Whatever is not here must work.
REFUSED = {
    "blocks": {"albert", "funnel", "xlm"},
    "tapt": {"splinter", "xlnet"},
    "shift": {"splinter", "xlnet"},
    "ner": {"splinter"},
}
LONG = Example("long", "Who sells tea?", "Omar sells tea in the old port. " * 8)


def over(*quick, every=ENCODERS):
    return pytest.mark.parametrize("family", every if os.environ.get("ROBUSTQA_ALL_FAMILIES") else quick)


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    def make(family, head="qa"):
        folder = tmp_path_factory.getbasetemp() / f"family-{family}-{head}"
        has_head = head == "qa" or family not in {*REFUSED["tapt"], *NOT_ENCODERS}
        return folder if folder.exists() else families.save_model(folder, family, head if has_head else "none")

    return make


@pytest.fixture
def refused(refusal, tmp_path):
    def run(name, *flags):
        line = refusal(name, *flags)
        assert not (tmp_path / "out").exists()
        return line

    return run


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(item.context for item in tiny.examples(12)))
    return ["--corpus", tmp_path / "corpus.txt", "--max-steps", 1, "--save-dir", tmp_path / "out"]


@pytest.fixture
def tagging(tmp_path):
    tiny.write_sentences(tmp_path / "ner" / "people.txt", 6)
    folders = [flag for role in ("train", "val") for flag in (f"--{role}-dir", tmp_path / "ner")]
    return [
        "--do-train",
        "--task",
        "ner",
        *folders,
        "--train-datasets",
        "people",
        "--max-steps",
        1,
        "--run-name",
        "run",
    ]


def logits_in(folder):
    return read_evaluation(next(iter(saved_evaluations(folder)))).logits.scores


def windows_of(tokenizer, examples, **settings):
    return make_windows(examples, PairTokenizer(tokenizer), WindowSettings(**settings), cache=False)


@over("albert", "big_bird", "convbert", "funnel", "longformer", "splinter", "xlnet")
@torch.no_grad()
def test_each_row_gets_the_logits_that_transformers_gives_it_alone(model_of, family):
    loaded, examples = rq.load_model(rq.find_model(model_of(family))), [*tiny.examples(5), LONG]
    assert needs_of(loaded.model).no_padding == (family in UNPADDED)
    pairs = [loaded.tokenizer(item.question, item.context, return_tensors="pt") for item in examples]
    options = {"attention_type": "original_full"} if family == "big_bird" else {}
    plain = transformers.AutoModelForQuestionAnswering.from_pretrained(model_of(family), **options)
    alone = [plain(**pair).start_logits[0] for pair in pairs]

    model = rq.choose_hardware("cpu", "fp32").prepare(loaded.model)
    batch = window_batch(windows_of(loaded.tokenizer, examples), np.arange(6))
    for together in (span_logits(model, batch), rq.span_head(model, rq.encode(model, batch), batch)):
        for own, found in zip(alone, together, strict=True):
            torch.testing.assert_close(found[0, : len(own)], own, atol=2e-4, rtol=1e-4)


@over("big_bird", "convbert")
def test_an_answer_does_not_depend_on_what_else_was_asked(model_of, family):
    reader, long, short = rq.Reader(model_of(family)), (LONG.question, LONG.context), ("Who?", "Mira sells maps.")
    first, alone, _ = reader.answer(*long), reader.answer(*short), reader.answer("", "a")
    for before, (after,) in zip((alone, first), reader.answer_all([short, long]), strict=True):
        assert (after.start, after.end) == (before.start, before.end)
        assert after.probability == pytest.approx(before.probability, abs=1e-4)


@over("longformer", "splinter", "xlnet")
def test_training_and_adapting(script, data, model_of, family, tmp_path):
    script("train.py", *training(data, model_of(family), tmp_path, "--xtune", "noise", "--max-steps", 1))
    flags = ["--model", tmp_path / "run-01", *questions(data), "--batch-size", 5, "--lr", "1e-3"]
    script("adapt.py", "--method", "none", *flags, "--save-dir", tmp_path / "none")
    np.testing.assert_allclose(logits_in(tmp_path / "none"), logits_in(tmp_path / "run-01"), atol=2e-4, rtol=1e-4)
    script("adapt.py", "--method", "pcl", *flags, "--save-dir", tmp_path / "pcl", "--no-guard")
    assert not np.allclose(logits_in(tmp_path / "pcl"), logits_in(tmp_path / "none"), atol=2e-4)


@over("deberta")
def test_the_other_methods_and_half_precision(script, data, model_of, family, tmp_path):
    half = ["--precision", "bf16"]
    more = ["--max-steps", 1, "--answers", "all", "--normalise", "question", *half]
    done = script("train.py", *training(data, model_of(family), tmp_path, *more))
    assert ("so it runs in fp32" in done.stderr) == (family == "deberta")
    flags = ["--model", tmp_path / "run-01", *questions(data), "--eval-datasets", "towns", "--no-guard", *half]
    for method in (["tent", "--dropout", 0.1], ["eata", "--threshold", 9], ["oil", "--gamma", 9]):
        script("adapt.py", "--method", *method, *flags, "--save-dir", tmp_path / method[0])
    assert "[" in script("ask.py", "Who?", "--model", tmp_path / "run-01", "--context", "Mira", *half).stdout


@over("deberta", "mobilebert", "squeezebert")
def test_adaptation_finds_the_norms_in_every_block(model_of, family):
    subject = AdaptedModel(rq.load_model(rq.find_model(model_of(family))).model)
    weights = dict(subject.model.named_parameters())
    norms = {name for name in weights if re.search(r"norm|\.ln\.", name.lower())}
    assert len(norms) > 4 and {name for name in weights if weights[name].requires_grad} == norms


@over("big_bird", "xlnet")
def test_tapt(script, refused, model_of, family, corpus, tmp_path):
    if family in REFUSED["tapt"]:
        assert "no head for filling in" in refused("tapt.py", *corpus, "--model", model_of(family))
        return
    script("tapt.py", *corpus, "--model", model_of(family), "--mlm-head-from", model_of(family, "mlm"))
    assert rq.Reader(tmp_path / "out" / "tapt-01").answer("Who?", "Mira").text
    script("tapt.py", *corpus, "--model", model_of(family, "mlm"))


@over("funnel", "splinter", "xlnet")
def test_tagging(script, refused, model_of, family, tagging, tmp_path):
    flags = [*tagging, "--model", model_of(family, "mlm"), "--save-dir", tmp_path / "out"]
    if family in REFUSED["ner"]:
        assert "no head for tagging" in refused("train.py", *flags)
        return
    script("train.py", *flags)
    run, sentences = tmp_path / "out" / "run-01", ["--eval-dir", tmp_path / "ner", "--eval-datasets", "people"]
    script("adapt.py", "--task", "ner", "--model", run, *sentences, "--save-dir", tmp_path / "pcl")

    loaded, (sentence, *_) = rq.load_model(rq.find_model(run), "ner"), read_sentences(tmp_path / "ner", ["people"])
    rows = make_rows([replace(sentence, words=("tea",), tags=None), sentence], loaded.tokenizer, 384)
    alone, together = (tag_logits(loaded.model, rows.batch(np.arange(count)))[0] for count in (1, 2))
    torch.testing.assert_close(together[: len(alone)], alone, atol=2e-4, rtol=1e-4)


@over("longformer", "xlnet")
def test_shifting(script, refused, model_of, family, tmp_path):
    source = tiny.write_sentences(tmp_path / "people.txt", 4)
    flags = [source, "--out-dir", tmp_path / "out", "--model", model_of(family, "mlm")]
    if family in REFUSED["shift"]:
        assert "no head for filling in" in refused("shift.py", *flags)
        return
    script("shift.py", *flags)
    assert "lives" not in (tmp_path / "out" / "people-context.txt").read_text().split()[:2]


def test_shifting_cuts_a_sentence_to_the_models_positions(script, tmp_path):
    model = families.save_model(tmp_path / "model", "bert", "mlm", max_position_embeddings=16)
    (tmp_path / "long.txt").write_text("Mira B-PER\n" + "sells O\n" * 30)
    script("shift.py", tmp_path / "long.txt", "--out-dir", tmp_path, "--model", model, "--shifts", "context")
    assert (tmp_path / "long-context.txt").read_text().split().count("sells") == 27


@over("albert", "xlm", "xlnet")
def test_editing_blocks(script, refused, data, model_of, family, tmp_path):
    flags = training(data, model_of(family), tmp_path / "out", "--max-steps", 1)
    edits = [("--reinit-layers", 1), ("--freeze-layers", 1), ("--layer-decay", 0.5)]
    if family in REFUSED["blocks"]:
        assert all("no single stack" in refused("train.py", *flags, *edit) for edit in edits)
    else:
        script("train.py", *flags, *(part for edit in edits for part in edit))


@over("gpt2", every=NOT_ENCODERS)
def test_only_encoders_are_taken(refused, data, model_of, family, corpus, tagging, tmp_path):
    model, out = model_of(family), ["--save-dir", tmp_path / "out"]
    assert NOT_ENCODERS[family] in refused("train.py", *training(data, model, tmp_path / "out"))
    assert NOT_ENCODERS[family] in refused("train.py", *tagging, "--model", model_of(family, "mlm"), *out)
    assert NOT_ENCODERS[family] in refused("adapt.py", "--model", model, *questions(data), *out)
    assert NOT_ENCODERS[family] in refused("ask.py", "Who?", "--model", model, "--context", "Mira")
    assert "docs/methods.md" in refused("tapt.py", *corpus, "--model", model)


def test_a_family_that_needs_more_than_text_is_refused(monkeypatch, tmp_path):
    monkeypatch.setitem(families.FAMILIES, "xmod", ("xlm-roberta", families.SHAPE))
    with pytest.raises(rq.UserError, match=r"xmod model, which does not run on plain text \(Input language unknown"):
        rq.Reader(families.save_model(tmp_path, "xmod"))


def test_a_tokenizer_must_fit_its_model(tmp_path):
    words = tiny.tokenizer("bert")
    size = len(words)
    words.add_special_tokens({"bos_token": "<spare>"})  # no row can hold it
    assert rq.Reader(families.save_model(tmp_path, "bert", words=words, vocab_size=size)).answer("a", "<spare>").text
    words.add_tokens(["Zagreb"])
    with pytest.raises(rq.UserError, match=f"has {size + 2} tokens, but its model has only {size} embeddings"):
        rq.Reader(families.save_model(tmp_path, "bert", words=words, vocab_size=size))
    with pytest.raises(rq.UserError, match="gives 2 token types, but its model knows only 1"):
        rq.Reader(families.save_model(tmp_path, "bert", type_vocab_size=1))


@pytest.mark.parametrize("kind", [*sorted({kind for kind, _ in families.FAMILIES.values()}), "adds spaces"])
def test_a_words_tokens_spell_all_of_it(kind):
    words = families.tokenizer("roberta" if kind == "adds spaces" else kind)
    if kind == "adds spaces":  # as some Dutch and Polish models do
        steps = [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(add_prefix_space=True)]
        words.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    context = "Tavira (Oslo)  Zagreb, tea"
    for word in ("Tavira", "Oslo", "Zagreb", "tea"):
        windows = windows_of(words, [Example("q", "Where?", context)])
        ((first, last),) = windows.token_spans(0, [(context.index(word), context.index(word) + len(word))])
        assert context[windows.passages.chars[first, 0] : windows.passages.chars[last, 1]] == word


@pytest.mark.parametrize("kind", ["bert", "Funnel", "XLNet"])
def test_no_answer_is_labelled_on_cls_wherever_that_is(kind):
    words = families.tokenizer(kind)
    words.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    examples = [Example("a", "Who?", "tea", ()), Example("b", "Who?", "the gate is red " * 3, (Answer("the", 0),))]
    windows = windows_of(words, examples, max_length=14, overlap=0)
    labels, batch = label_windows(windows, examples), window_batch(windows, np.arange(len(windows)))
    is_cls = batch.inputs["input_ids"].gather(1, torch.from_numpy(labels)) == words.cls_token_id
    assert is_cls.tolist() == [[row != 1] * 2 for row in range(len(windows))]
    assert batch.null.tolist() == windows.null.tolist()
    assert batch.inputs["token_type_ids"][0, : batch.lengths[0]].tolist() == words("Who?", "tea")["token_type_ids"]

    # A longer question pushes the answer out of xTune's view, which leaves [CLS] as its label.
    limits, question = WindowSettings(14, 0), [20] * 11
    pair = xtune._assemble(windows, 1, question, [(30, 0)], limits), xtune.unchanged(windows)(1, None)
    paired = xtune._paired_batch(windows, [pair], labels[[1]], np.array([True]))
    assert paired.inputs["input_ids"][0, paired.targets["span"][0]].tolist() == [words.cls_token_id] * 2
    assert paired.inputs["input_ids"].gather(1, paired.targets["shared"]).tolist() == [[words.cls_token_id]] * 2


def test_xlnet_learns_to_abstain_under_each_objective(script, model_of, tmp_path):
    asked = [*tiny.examples(3), Example("none", "What is red?", "The market is busy.", ())]
    rows = [{"id": item.id, "question": item.question, "context": item.context} for item in asked]
    for row, item in zip(rows, asked, strict=True):
        row |= {"answers": [answer.text for answer in item.answers], "is_impossible": not item.answers}
    (tmp_path / "towns.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--do-train", "--model", model_of("xlnet"), "--train-dir", tmp_path, "--val-dir", tmp_path]
    flags += ["--train-datasets", "towns", "--num-epochs", 25, "--lr", "1e-2", "--no-epoch-eval"]
    for name, more in (("plain", []), ("all", ["--answers", "all", "--normalise", "question"])):
        done = script("train.py", *flags, *more, "--save-dir", tmp_path / "save", "--run-name", name)
        assert "4 windows, 3 with the answer" in done.stdout + done.stderr
        found = read_evaluation(next(iter(saved_evaluations(tmp_path / "save" / f"{name}-01"))))
        assert [answer.text for answer in found.predictions] == ["Oslo", "Tavira", "Lima", ""]
        assert found.logits.scores[found.logits.bounds[3] :].argmax(0).tolist() == [found.logits.lengths[3] - 1] * 2


def test_xtune_counts_an_unshared_first_token_among_the_rest():
    found = xtune.on_shared(torch.zeros(1, 2, 4), torch.tensor([[3, -1]])).exp()
    assert found[0, 0].tolist() == pytest.approx([0.25, 0.0, 0.75])


def test_the_guard_leaves_out_windows_where_both_models_point_at_a_last_cls(model_of):
    loaded = rq.load_model(rq.find_model(model_of("xlnet")))
    subject, batch = AdaptedModel(loaded.model), window_batch(windows_of(loaded.tokenizer, tiny.examples(2)), [0, 1])
    pointed = torch.tensor([[batch.lengths[0] - 1] * 2, [9, batch.lengths[1] - 1]])
    logits = subject.counted(torch.nn.functional.one_hot(pointed).float(), batch)
    assert agreement(logits, logits, subject.null_classes(batch)) == (1, 1)


@pytest.mark.parametrize("family", ["convbert", "xlnet"])
@torch.no_grad()
def test_xtunes_noise_reaches_the_views_alone(model_of, family):
    loaded = rq.load_model(rq.find_model(model_of(family)))
    batch = window_batch(windows_of(loaded.tokenizer, tiny.examples(3)), np.arange(3))
    noisy, clean = xtune._noisy_logits(loaded.model, batch, torch.tensor([1.0, 0, 1])), span_logits(loaded.model, batch)
    assert [torch.allclose(*pair, atol=1e-4) for pair in zip(noisy, clean, strict=True)] == [False, True, False]
