from unittest import mock

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.results.decode import Decoding, decode
from robustqa.results.logits import blank_logits

ENCODERS = {family: PairTokenizer(tiny.tokenizer(family)) for family in ["distilbert", "roberta", "xlm-roberta"]}


def logits_for(contexts, question="where", family="distilbert", **settings):
    examples = [Example(str(index), question, context) for index, context in enumerate(contexts)]
    return blank_logits(make_windows(examples, ENCODERS[family], WindowSettings(**settings), cache=False))


def peak(logits, context, word, height=10.0):
    start = context.index(word)
    logits.scores[logits.chars[:, 0] == start, 0] = height
    logits.scores[logits.chars[:, 1] == start + len(word), 1] = height


@pytest.mark.parametrize("family", ENCODERS)
@pytest.mark.parametrize(
    ("context", "word"),
    [
        ("The gate is red today.", "red"),
        ("Tavira trades with Oslo", "Tavira"),
        ("Tavira trades with Oslo", "Oslo"),
        ("Oslo", "Oslo"),
        ("  The  kiln is in Tavira.", "Tavira"),
        ("\U0001f989 \u0130pek met Zoe\u0301 in Oslo.", "Oslo"),
        ("\U0001f989 \u0130pek met Zoe\u0301 in Oslo.", "Zoe\u0301"),
    ],
)
def test_the_peaks_give_the_answer_with_its_offsets(family, context, word):
    logits = logits_for([context], family=family)
    peak(logits, context, word)
    (best,) = decode(logits, 1, Decoding()).best(0, context)
    assert (best.text, best.start, best.end) == (word, context.index(word), context.index(word) + len(word))


def test_the_starter_decoder_has_the_courses_two_defects():
    context = "The gate is red today"
    for words in ("red", "red today"):
        logits = logits_for([context])
        peak(logits, context, words)
        assert decode(logits, 1, Decoding()).best(0, context)[0].text == words
        assert decode(logits, 1, Decoding("starter")).best(0, context)[0].text != words


def test_question_tokens_never_crowd_out_the_passage():
    context = "The gate is red today."
    logits = logits_for([context], question="where " * 25)
    logits.scores[logits.chars[:, 0] < 0] = 50.0
    peak(logits, context, "red")
    assert decode(logits, 1, Decoding()).best(0, context)[0].text == "red"


def test_overlapping_windows_give_distinct_spans():
    context = "we saw old Port Ellen today"
    logits = logits_for([context], max_length=9, overlap=4)
    peak(logits, context, "Port Ellen")
    best = decode(logits, 1, Decoding()).best(0, context, 3)
    assert len(logits.example) == 2 and best[0].text == "Port Ellen"
    assert len({(found.start, found.end) for found in best}) == 3


@pytest.mark.parametrize("family", ENCODERS)
def test_blank_passages_get_empty_answers(family, caplog):
    contexts = ["", "   ", "The gate is red.", "\u200b"]
    logits = logits_for(contexts, family=family)
    peak(logits, contexts[2], "red")
    spans = decode(logits, 4, Decoding())
    assert [spans.best(index, context)[0].text for index, context in enumerate(contexts)] == ["", "", "red", ""]
    assert "3 question(s) have no text" in caplog.text


def spans_by_brute_force(logits, example, decoding, penalty):
    found = {}
    for window in np.flatnonzero(logits.example == example):
        low, high = logits.bounds[window : window + 2]
        scores, chars = logits.scores[low:high], logits.chars[low:high].tolist()
        starts = ends = range(high - low)
        if decoding.decoder == "starter":
            last = max(place for place in starts if chars[place][0] >= 0)
            starts, ends = (np.argsort(-scores[:last, side])[:20] for side in (0, 1))
        for start in starts:
            for end in ends:
                fits = (decoding.decoder == "starter") <= end - start < decoding.max_answer_length
                if fits and chars[start][0] >= 0 and chars[end][0] >= 0:
                    span = chars[start][0], chars[end][1]
                    score = scores[start, 0] + (scores[end, 1] - np.float32(penalty * (end - start + 1)))
                    found[span] = max(found.get(span, -np.inf), score)
    return sorted(found.items(), key=lambda item: -item[1])[:20]


@given(
    st.lists(st.integers(1, 90), min_size=1, max_size=4),
    st.sampled_from(["exact", "starter"]),
    st.integers(1, 35),
    st.integers(0, 10**6),
    st.sampled_from([0, 0.5, -0.125]),
)
def test_the_n_best_are_those_of_a_search_through_all_spans(sizes, decoder, longest, seed, penalty):
    logits = logits_for(["gate " * size for size in sizes], max_length=40, overlap=12)
    logits.scores[:] = np.random.default_rng(seed).normal(size=logits.scores.shape)
    decoding = Decoding(decoder, longest)
    with mock.patch("robustqa.results.decode.length_penalty", lambda tokens: penalty * tokens):
        spans = decode(logits, len(sizes), decoding)
    for index in range(len(sizes)):
        expected = spans_by_brute_force(logits, index, decoding, penalty)
        assert [tuple(span) for span in spans.chars[index, : len(expected)].tolist()] == [span for span, _ in expected]
        weights = np.exp([score for _, score in expected])
        assert spans.probabilities[index, : len(expected)] == pytest.approx(weights / weights.sum(), abs=1e-5)
        assert not spans.probabilities[index, len(expected) :].any()
