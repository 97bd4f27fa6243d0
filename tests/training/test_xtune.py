import math
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import eval_f1, manifest, questions, training

from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, label_windows, make_windows
from robustqa.files.writer import write_squad
from robustqa.training import xtune

ENCODER = PairTokenizer(tiny.tokenizer("bert"))
WORDS = {word: ["large barn", "x"] for word in ["market", "busy", "lives", "where", "oslo"]}


def logits(*chances):
    return torch.tensor([[chances] * 2]).log().requires_grad_()


def test_r1_pools_what_is_not_shared_and_stops_each_targets_gradient():
    first, second = logits(0.5, 0.25, 0.25, 1e-30), logits(0.25, 0.25, 0.25, 0.25)
    loss = xtune.example_consistency(first, second, torch.tensor([[0, 2, -1]]), torch.tensor([[0, 3, -1]]))
    # (0.5, 0.25, 0.25) against (0.25, 0.25, 0.5): each KL is ln 2 / 4, both ways, for start and end.
    assert loss.item() == pytest.approx(math.log(2))
    loss.backward()
    assert first.grad[0, 0, 0].item() == pytest.approx(0.5 - 0.25)


@given(st.integers(0, 10**6), st.sampled_from([22, 384]))
def test_a_views_shared_positions_hold_the_same_tokens_and_the_answer_is_never_switched(seed, length):
    examples, limits = tiny.examples(4), WindowSettings(length, 4)
    variants = [replace(item, question="In what big town does Ines live?", variant_of=item.id) for item in examples[1:]]
    windows = make_windows(examples, ENCODER, limits, cache=False)
    viewers = [
        xtune.code_switched(windows, examples, WORDS, ENCODER, limits),
        xtune.paraphrased(windows, examples, variants, ENCODER, limits),
    ]
    for row, span in enumerate(label_windows(windows, examples)):
        for viewer in viewers:
            view = viewer(row, np.random.default_rng([seed, row]))
            shared = np.flatnonzero(view.place >= 0)
            assert len(view.ids) <= length and view.place[0] == 0
            assert np.array_equal(np.array(view.ids)[view.place[shared]], np.array(windows.input_ids(row))[shared])
            assert length < 384 or (view.place[span] >= 0).all()


def test_a_word_list_may_be_separated_in_any_usual_way(tmp_path):
    (tmp_path / "words").write_text('# MUSE\r\ncat Katze\r\n\r\n"Cat";"Kater"\r\nbarn\talte Scheune\t0.9\r\n', "utf-16")
    assert xtune.read_word_list(tmp_path / "words") == {"cat": ["Katze", "Kater"], "barn": ["alte Scheune"]}


@pytest.fixture
def losses(script, data, tmp_path):
    """The losses of a two-step run without dropout, on questions that have a variant each."""
    model = tiny.save_model(tmp_path / "model", "bert", dropout=0.0)
    script("train.py", *training(data, model, tmp_path, "--run-name", "teacher", "--batch-size", "4"))
    items = tiny.examples(8)
    items += [replace(item, id=f"{item.id}v", question="What big town?", variant_of=item.id) for item in items]
    write_squad(tmp_path / "more" / "towns", items)
    (tmp_path / "words").write_text("\n".join(f"{word}\t{new[0]}" for word, new in WORDS.items()))

    def run(*flags, folder=data / "train"):
        more = ["--train-dir", folder, "--train-datasets", "towns", "--batch-size", "64", "--num-epochs", "2", *flags]
        script("train.py", *training(data, tmp_path / "teacher-01", tmp_path, *more))
        return manifest(max(tmp_path.glob("run-*")))["results"]["losses"]

    return run


def test_each_view_adds_a_consistency_term_to_the_plain_loss(losses, tmp_path):
    plain = losses()
    assert losses("--xtune", "noise", "--r1", "0") == pytest.approx(plain, abs=1e-4)
    assert losses("--xtune", "noise", "--embedding-noise", "0")[0] == pytest.approx(plain[0], abs=1e-4)
    assert losses("--xtune", "noise")[0] > plain[0] + 1e-3
    assert losses("--xtune", "codeswitch", "--word-list", tmp_path / "words")[0] > plain[0] + 1e-3
    with_r1, without = (losses("--xtune", "paraphrase", "--r1", r1, folder=tmp_path / "more")[0] for r1 in "50")
    assert with_r1 > without + 1e-3


def test_stage_2_trains_on_the_views_too_under_its_teacher_and_can_be_adapted(script, losses, data, tmp_path):
    flags = ["--xtune", "noise", "--embedding-noise", "0", "--xtune-teacher"]
    plain = losses()[0]
    assert losses(*flags, tmp_path / "teacher-01")[0] == pytest.approx(plain, abs=1e-4)  # it is its own teacher
    taught, twice = (losses(*flags, tmp_path / "model", "--r2", r2)[0] - plain for r2 in "12")
    assert taught > 0.01 and twice == pytest.approx(2 * taught, abs=1e-3)
    assert len(losses(*flags, tmp_path / "model", "--batch-size", "24")) == 4
    assert (
        eval_f1(
            script(
                "adapt.py", "--model", max(tmp_path.glob("run-*")), "--save-dir", tmp_path / "pcl", *questions(data)
            ).stdout
        )
        > 0
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--xtune", "paraphrase"], "aug.py"),
        (["--xtune", "codeswitch"], "--word-list"),
        (["--xtune-teacher", "x"], "--xtune"),
    ],
)
def test_a_mistake_gets_one_line(refusal, data, tiny_qa, tmp_path, flags, cause):
    assert cause in refusal("train.py", *training(data, tiny_qa, tmp_path, *flags))
