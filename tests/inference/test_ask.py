import json
from unittest.mock import patch

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from robustqa import Reader
from robustqa.errors import UserError
from robustqa.results.evaluations import read_answers

LONG = "The market is busy. " * 400 + "Ines lives in Oslo."


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    families = ["distilbert", "roberta", "xlm-roberta"]
    return [Reader(tiny.save_model(tmp_path_factory.mktemp(family), family)) for family in families]


def test_the_top_answers_over_a_long_passage_are_distinct_and_ordered(readers):
    answers = readers[0].top_answers("Where " * 300, LONG, k=25)
    assert len({(answer.start, answer.end) for answer in answers}) == 25
    chances = [answer.probability for answer in answers]
    assert chances == sorted(chances, reverse=True) and sum(chances[:20]) == pytest.approx(1)


def test_an_answer_does_not_depend_on_its_neighbours(readers):
    for reader in readers:
        alone = reader.answer("Who?", "Ines lives in Oslo.")
        _, (beside,), (empty,) = reader.answer_all([("Where?", LONG), ("Who?", "Ines lives in Oslo."), ("Who?", " ")])
        assert (beside.start, beside.end, empty.text) == (alone.start, alone.end, "")
        assert beside.probability == pytest.approx(alone.probability, abs=1e-5)


@given(st.integers(0, 2), st.text(max_size=10), st.text(max_size=60))
def test_any_text_gives_answers_that_stand_at_their_offsets(readers, which, question, context):
    with patch("robustqa.inference.reader.check_readable"):  # most random text is foreign to a tiny vocabulary
        answers = readers[which].top_answers(question, context)
    for answer in answers:
        assert context[answer.start : answer.end] == answer.text == answer.text.strip()


@pytest.mark.parametrize(
    "setting", [{"max_answer_length": 0}, {"overlap": -1}, {"precision": "half"}, {"device": "gpu"}]
)
def test_a_wrong_setting_is_refused(tiny_qa, setting):
    with pytest.raises(UserError):
        Reader(tiny_qa, **setting)


def test_ask_prints_what_the_reader_finds(script, refusal, tiny_qa, tmp_path):
    (tmp_path / "story.txt").write_text(LONG, encoding="utf-16")
    flags = ["Who?", "Where?", "--model", tiny_qa, "--context-file", tmp_path / "story.txt", "--top-k", "2"]
    second = json.loads(script("ask.py", *flags, "--json").stdout.splitlines()[1])
    expected = Reader(tiny_qa).top_answers("Where?", LONG, 2)
    assert [answer["start"] for answer in second["answers"]] == [answer.start for answer in expected]
    assert f"[{expected[0].start}, {expected[0].end})" in script("ask.py", *flags).stdout
    assert "--context" in refusal("ask.py", "Who?", "--model", tiny_qa)


@pytest.mark.parametrize("profile", ["full", "best"])  # a vote, and members that were chosen for each dataset
def test_a_released_pipeline_that_has_moved_answers_as_its_final_ensemble_did(released, profile):
    final = released / "save" / profile / "final"
    examples, saved = read_answers(next(final.glob("evaluations/test-*")))
    towns = [at for at, example in enumerate(examples) if example.dataset == "towns"]
    found = Reader(final.parent, dataset="towns").answer_all(
        (examples[at].question, examples[at].context) for at in towns
    )
    assert [(answer.start, answer.end) for (answer,) in found] == [(saved[at].start, saved[at].end) for at in towns]
    assert [answer.probability for (answer,) in found] == pytest.approx([saved[at].probability for at in towns], 1e-3)
