import re

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from runs import differing, eval_f1, manifest, questions, training, weights
from safetensors.numpy import load_file

from robustqa.training import mlm


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("\r\n\r\n".join(item.context for item in tiny.examples(80)), encoding="utf-16")
    return path


def held_out_losses(output):
    return [float(loss) for loss in re.findall(r"Held-out MLM loss (?:before|after): (\S+)", output)]


def test_variant_2_lowers_the_loss_and_gets_a_fresh_head(script, data, corpus, tiny_base, tmp_path):
    output = script("tapt.py", "--corpus", corpus, "--model", tiny_base, "--save-dir", tmp_path, "--lr", "1e-2").stdout
    before, after = held_out_losses(output)
    assert after < before - 0.5 and manifest(tmp_path / "tapt-01")["variant"] == 2
    assert "fresh QA head" in script("train.py", *training(data, tmp_path / "tapt-01", tmp_path)).stdout


def test_variant_1_puts_the_qa_head_back(script, data, corpus, tiny_qa, tmp_path):
    result = script("tapt.py", "--corpus", corpus, "--model", tiny_qa, "--save-dir", tmp_path, "--max-steps", "2")
    changed = differing(load_file(tiny_qa / "model.safetensors"), weights(tmp_path / "tapt-01"))
    assert changed and all(name.startswith("distilbert.") for name in changed)
    assert "a random one is used" in result.stderr
    assert eval_f1(script("train.py", "--do-eval", "--save-dir", tmp_path / "tapt-01", *questions(data)).stdout) >= 0


def test_variant_1_borrows_the_mlm_head_of_the_runs_ancestor(script, data, corpus, tiny_base, tmp_path):
    flags = ["--corpus", corpus, "--save-dir", tmp_path, "--max-steps", "1", "--model"]
    script("train.py", *training(data, tiny_base, tmp_path, "--lr", "0"))
    direct, borrowed = (script("tapt.py", *flags, model).stdout for model in (tiny_base, tmp_path / "run-01"))
    assert held_out_losses(borrowed)[0] == held_out_losses(direct)[0]


def test_a_corpus_of_one_word_trains_finitely(script, tiny_base, tmp_path):
    (tmp_path / "hi").write_text("Hi")
    flags = ["--batch-size", "1", "--num-epochs", "50", "--no-epoch-eval", "--save-dir", tmp_path]
    script("tapt.py", "--corpus", tmp_path / "hi", "--model", tiny_base, *flags)
    losses = manifest(tmp_path / "tapt-01")["results"]["losses"]
    assert len(losses) == 50 and np.isfinite(losses).all()
    assert all(np.isfinite(values).all() for values in weights(tmp_path / "tapt-01").values())


def test_a_held_out_loss_that_is_not_finite_is_never_kept(refusal, corpus, tiny_base, tmp_path):
    flags = ["--corpus", corpus, "--model", tiny_base, "--save-dir", tmp_path, "--lr", "1e20", "--max-steps", "1"]
    assert "Nothing is saved" in refusal("tapt.py", *flags)
    assert not (tmp_path / "tapt-01" / "checkpoint").exists()


def test_a_missing_or_blank_corpus_is_refused(refusal, tiny_base, tmp_path):
    (tmp_path / "blank").write_text("\n \n")
    for name in ("missing", "blank"):
        assert refusal("tapt.py", "--corpus", tmp_path / name, "--model", tiny_base, "--save-dir", tmp_path)
    assert not list(tmp_path.glob("tapt*"))


def test_masking_follows_berts_shares_and_spares_special_tokens():
    tokenizer = tiny.tokenizer("bert")
    corpus = mlm.make_corpus(["the gate is red " * 50] * 100, tokenizer, 128, 0.15, 0)
    batch = corpus.batch(np.arange(len(corpus.size)), 1)
    shown, labels = batch.inputs["input_ids"][tuple(batch.targets["places"].T)], batch.targets["labels"]
    assert corpus.size.sum() == 20_000 and corpus.lengths.max() == 128
    assert len(labels) == pytest.approx(3000, rel=0.02) and not set(labels.tolist()) & set(tokenizer.all_special_ids)
    assert (shown == tokenizer.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.03)
    assert (shown == labels).float().mean() == pytest.approx(0.1, abs=0.03)


@given(st.integers(300, 40_000))
def test_held_out_lines_have_no_neighbours_in_training(count):
    trained, held_out = mlm.hold_out(count)
    assert len(trained) >= 0.75 * count and len(held_out) >= 40
    assert not np.isin(held_out[:, None] + np.arange(-10, 11), trained).any()
