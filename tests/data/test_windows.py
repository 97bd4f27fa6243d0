import logging
import os

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from robustqa.data import tokens
from robustqa.data.records import Answer, Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, label_windows, make_windows
from robustqa.errors import UserError
from robustqa.results.logits import blank_logits

FAMILIES = ["distilbert", "bert", "roberta", "xlm-roberta"]
ENCODERS = {family: PairTokenizer(tiny.tokenizer(family)) for family in FAMILIES}


def labelled_text(context, answer, start, family="distilbert", question="where", **settings):
    """What each window's label spells, or None where it is [CLS]."""
    example = Example("q", question, context, (Answer(answer, start),))
    windows = make_windows([example], ENCODERS[family], WindowSettings(**settings), cache=False)
    chars, bounds = blank_logits(windows).chars, blank_logits(windows).bounds
    return [
        context[chars[low + first, 0] : chars[low + last, 1]] if first else None
        for low, (first, last) in zip(bounds, label_windows(windows, [example]), strict=False)
    ]


@given(st.sampled_from(FAMILIES), st.integers(8, 400), st.integers(0, 400))
def test_every_token_is_in_a_window_or_the_settings_are_refused(family, length, overlap):
    example, encoder = Example("q", " ".join(["where"] * 2), " gate" * 1000), ENCODERS[family]
    room = length - encoder.template.size - int(encoder.tokenize([example.question]).counts[0])
    if overlap >= room:
        with pytest.raises(UserError, match="--overlap"):
            make_windows([example], encoder, WindowSettings(length, overlap), cache=False)
        return
    windows = make_windows([example], encoder, WindowSettings(length, overlap), cache=False)
    ends = windows.first + windows.size
    assert (windows.first[0], ends[-1]) == (0, 1000)
    assert (ends[:-1] - windows.first[1:] == overlap).all()
    assert max(len(windows.input_ids(row)) for row in range(len(windows))) <= length


@pytest.mark.parametrize("family", FAMILIES)
def test_a_window_is_what_the_tokenizer_makes_of_the_pair(family):
    (example,) = tiny.examples(1, skip=3)
    windows = make_windows([example], ENCODERS[family], WindowSettings())
    assert windows.input_ids(0) == tiny.tokenizer(family)(example.question, example.context)["input_ids"]


def test_a_long_question_is_cut_and_counted(caplog):
    with caplog.at_level(logging.WARNING):
        windows = make_windows([Example("q", "where " * 300, "Oslo")], ENCODERS["bert"], WindowSettings())
    assert windows.lengths.tolist() == [64 + 1 + 3]
    assert "1 question(s) were cut to 64" in caplog.text


def test_a_window_with_half_of_the_answer_is_labelled_cls():
    found = labelled_text("we saw old Port Ellen today", "Port Ellen", 11, max_length=8, overlap=2)
    assert found == [None, "Port Ellen"]


def test_an_answer_inside_a_token_gets_that_token():
    assert labelled_text("1990s fashion returned.", "199", 0) == ["1990s"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("context", "answer", "start"),
    [
        ("  The  kiln is in Tavira.", "Tavira", 18),
        ("\U0001f989 \u0130pek met Zoe\u0301 in Oslo.", "Oslo", 19),
        ("\U0001f989 \u0130pek met Zoe\u0301 in Oslo.", "Zoe\u0301", 11),
        ("The gate [SEP] is </s> red", "red", 23),
    ],
)
def test_offsets_are_those_of_the_untouched_context(family, context, answer, start):
    assert labelled_text(context, answer, start, family) == [answer]


@given(st.sampled_from(FAMILIES), st.lists(st.sampled_from(tiny.VOCABULARY), min_size=1, max_size=60), st.data())
def test_some_window_holds_any_short_answer_exactly(family, words, data):
    first = data.draw(st.integers(0, len(words) - 1))
    answer, before = " ".join(words[first : first + 3]), " ".join(["", *words[:first], ""])
    found = labelled_text(" " + " ".join(words), answer, len(before), family, max_length=24, overlap=4)
    assert set(found) - {None} == {answer}


@given(st.sampled_from(FAMILIES), st.text(max_size=40))
def test_no_token_starts_or_ends_with_white_space(family, text):
    for start, end in ENCODERS[family].tokenize([text]).chars.tolist():
        assert 0 <= start <= end <= len(text)
        assert text[start:end] == text[start:end].strip()


AWKWARD = [*"ab .,\t\n\x00\xa0\u0301\u200b\u0130\u03a3\u6771\ud55c\ufffd\ud800", " ", " gate", "[SEP]", "x" * 101]


@given(st.sampled_from(FAMILIES), st.lists(st.lists(st.sampled_from(AWKWARD)).map("".join) | st.text(), min_size=2))
def test_a_large_text_gets_the_tokens_that_its_parts_get(family, texts):
    whole = ENCODERS[family].tokenize(texts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokens, "CHUNK_CHARS", 8)
        for name, found in vars(ENCODERS[family].tokenize(texts)).items():
            np.testing.assert_array_equal(found, getattr(whole, name), strict=True)


def test_an_added_token_may_hold_a_space_in_a_large_text(monkeypatch):
    words = tiny.tokenizer("bert")
    words.add_tokens(["port ellen"])
    monkeypatch.setattr(tokens, "CHUNK_CHARS", 8)
    assert PairTokenizer(words).tokenize(["old port ellen"] * 2).counts.tolist() == [2, 2]


def test_the_cache_follows_content_and_tokenizer_and_survives_damage(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path))
    for family, text in [("bert", "the gate"), ("bert", "the kiln"), ("roberta", "the kiln")] * 2:
        assert np.array_equal(ENCODERS[family].cached([text]).ids, ENCODERS[family].tokenize([text]).ids)
    files = list(tmp_path.rglob("*.safetensors"))
    assert len(files) == 3
    for file in files:
        os.truncate(file, file.stat().st_size - 5)
    assert np.array_equal(ENCODERS["bert"].cached(["the gate"]).ids, ENCODERS["bert"].tokenize(["the gate"]).ids)
    assert "built again" in caplog.text


def test_cached_tokens_serve_any_length_and_overlap():
    example = Example("q", "where", "gate " * 40)
    counts = [
        len(make_windows([example], ENCODERS["bert"], WindowSettings(*pair))) for pair in [(24, 0), (24, 10), (14, 0)]
    ]
    assert counts == [2, 3, 4]
