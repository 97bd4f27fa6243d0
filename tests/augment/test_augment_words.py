"""The word-level methods: what they keep, what they change, and how they repeat."""

import random
import re
from dataclasses import replace
from importlib import import_module
from itertools import product

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st

from robustqa.augment.methods import AugmentSettings, make_variants, new_variants
from robustqa.augment.substitution import apply_edits, load_vectors, replace_word
from robustqa.augment.writing import add_variants, corpus_lines, split_sentences
from robustqa.data.records import Answer, Example

WORD_METHODS = ["wordnet", "eda", "word2vec"]
TOPICS = ["visit tour leave john who", "cash money", "kill slay", "teacher tutor instructor nurse", "big large small"]
LONG = "Which famous teacher described the main problem of the story?"


@pytest.fixture(scope="module")
def vector_file(tmp_path_factory):
    rows = {word: np.eye(len(TOPICS))[row] + 0.1 for row, topic in enumerate(TOPICS) for word in topic.split()}
    keyed = KeyedVectors(len(TOPICS))
    keyed.add_vectors(list(rows), np.array(list(rows.values())))
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    keyed.save_word2vec_format(str(path))
    return path


@pytest.fixture(scope="module")
def vary(vector_file):
    def variants(text, method="eda", **settings):
        vectors = str(vector_file) if method == "word2vec" else None
        return make_variants([text], AugmentSettings(method, vectors=vectors, **settings))[text]

    return variants


@pytest.mark.parametrize("method", WORD_METHODS)
@pytest.mark.parametrize(
    "text, shape",
    [
        ("Who did John not visit in 1984?", r"Who did John not (see|tour) in 1984\?"),
        ("Did O'Neil pay $3.50 (cash)?", r"Did O'Neil pay \$3\.50 \(money\)\?"),
        ("Who killed the teachers?", r"Who (killed|slew) the (teacher|tutor|instructor|educator)s\?"),
        ("Is  the barn\tbig ?!", r"Is  the barn\tlarge \?!"),
    ],
)
def test_only_the_replaced_words_differ_and_they_keep_their_form(vary, method, text, shape):
    variants = vary(text, method)
    assert variants and text not in variants
    assert [variant for variant in variants if not re.fullmatch(shape, variant)] == []


@pytest.mark.parametrize("method", WORD_METHODS)
@pytest.mark.parametrize("text", ["1984?", "???", "Who  is it", "", " ", "谁写的？"])
def test_a_text_with_nothing_to_replace_has_no_variants(vary, method, text):
    assert vary(text, method) == []


@pytest.mark.parametrize(
    "text, kept",
    [
        ('What does "big problem" mean in the story?', '"big problem"'),
        ("Which teacher wrote The Big Story?", "The Big Story"),
        ("What room number did the teacher choose?", "room number"),
        ("Which student took part in the contest?", "took part"),
        ("Which magazine will sell best?", "sell best"),
    ],
)
def test_terms_titles_and_set_phrases_stay(vary, text, kept):
    variants = vary(text, num_aug=50)
    assert variants and all(kept in variant for variant in variants)


@pytest.mark.parametrize(
    "text, old, new, plural, expected",
    [
        ("A big barn", "big", "enormous", False, "An enormous barn"),
        ("an odd tool", "odd", "useful", False, "a useful tool"),
        ("Big barns", "Big", "large", False, "Large barns"),
        ("the children's toys", "children", "kids", True, "the kids' toys"),
        ("the kids’ toys", "kids", "children", True, "the children’s toys"),
        ("the chief's hat", "chief", "boss", False, "the boss's hat"),
    ],
)
def test_neighbours_agree_with_a_replacement(text, old, new, plural, expected):
    start = text.index(old)
    assert apply_edits(text, replace_word(text, start, start + len(old), new, plural)) == expected


PROTECTED = ["Who", "which", "not", "never", "didn't", "John", "O'Neil", "Big", "1984", "3.50", "seven", "(", ")", "?"]
ORDINARY = ["the", "teacher", "famous", "visited", "stories", "choose", "quickly", "main", "of", "to", "city"]


@given(st.lists(st.sampled_from(PROTECTED + ORDINARY), max_size=12), st.sampled_from(["eda", "wordnet"]), st.integers())
def test_protected_words_survive_in_order(vary, words, method, seed):
    text = " ".join(words)
    variants = vary(text, method, seed=seed, num_aug=4)
    assert len({text, *variants}) == len(variants) + 1 <= 5
    for variant in variants:
        assert [word for word in variant.split() if word in PROTECTED] == [word for word in words if word in PROTECTED]


@given(st.text(max_size=20), st.text(max_size=20))
def test_any_characters_around_a_sentence_are_left_alone(vary, before, after):
    text = f"{before} . Who chose the famous teacher ? {after}"
    variants = vary(text, num_aug=2)
    assert variants
    for variant in variants:
        assert re.sub(r"[A-Za-z '’-]", "", variant) == re.sub(r"[A-Za-z '’-]", "", text)


def test_variants_depend_on_the_seed_and_not_on_other_texts(vary):
    alone = vary(LONG)
    assert len(alone) == 10
    assert make_variants(["Who killed the teachers?", LONG], AugmentSettings("eda"))[LONG] == alone
    assert vary(LONG, seed=1) != alone


def test_a_change_of_case_spacing_or_punctuation_is_not_new():
    candidates = ["who is it", "Who  is it ?", "", "?", "Who is he?", "who is he", "Who is she?", "Who was it?"]
    assert new_variants("Who is it?", candidates, 2) == ["Who is he?", "Who is she?"]


@pytest.mark.parametrize("method", WORD_METHODS)
def test_textaugment_repeats_without_downloads_or_global_generators(vary, method, monkeypatch):
    monkeypatch.setattr("nltk.download", lambda *names: pytest.fail("it tried to download"))
    import_module("robustqa.augment.textaugment_engine")  # the first import of its libraries moves the generator
    state = random.getstate(), np.random.get_state()[1].tolist()
    text = "Who did John visit with the big teacher"
    variants = vary(text, method, engine="textaugment")
    assert len(variants) == 10 and variants == vary(text, method, engine="textaugment")
    assert variants != vary(text, method, engine="textaugment", seed=1)
    assert any("john visit" not in variant.lower() for variant in variants)
    assert state == (random.getstate(), np.random.get_state()[1].tolist())
    assert [vary(odd, method, engine="textaugment") for odd in ("", " ", "???")] == [[], [], []]


@pytest.mark.parametrize(
    "name, binary, header", [("v.bin", True, True), ("v.gz", True, True), ("glove.txt", False, False)]
)
def test_vectors_load_in_each_format(vector_file, tmp_path, name, binary, header):
    keyed = load_vectors("unused", str(vector_file))
    keyed.save_word2vec_format(str(tmp_path / name), binary=binary, write_header=header)
    again = load_vectors("unused", str(tmp_path / name))
    assert again.index_to_key == keyed.index_to_key and np.allclose(again.vectors, keyed.vectors)


@given(st.lists(st.sampled_from(list(product(["q", "q-aug1", "q-dup1", "r"], ["Who?", "Why?"]))), max_size=6))
def test_ids_are_unique_and_every_variant_has_its_original(rows):
    examples = [Example(name, question, "Ines.", (Answer("Ines", 0),)) for name, question in rows]
    texts = {"Who?": ["Whom?", "Which one?"], "Why?": []}
    variants = {item: [replace(item, question=text) for text in texts[item.question]] for item in examples}
    augmented = add_variants(examples, variants)
    by_id = {example.id: example for example in augmented}
    assert len(by_id) == len(augmented) == len(rows) + 2 * sum(question == "Who?" for _, question in rows)
    assert [example.question for example in augmented if not example.variant_of] == [question for _, question in rows]
    assert all(by_id[example.variant_of].question == "Who?" for example in augmented if example.variant_of)


def test_sentences_end_at_full_stops_but_not_at_abbreviations():
    assert split_sentences("Dr. Rua paid $3.50 for\ttea. Was it good? Yes!") == [
        "Dr. Rua paid $3.50 for tea.",
        "Was it good?",
        "Yes!",
    ]


def test_the_corpus_keeps_families_together_and_repeats_nothing():
    variants = {"a b": ["a c", "d", "a\nc"], "d": ["e", "a c"]}
    assert corpus_lines((text, variants) for text in ["a b", "...", "d", "a b"]) == ["a b", "a c", "d", "e"]
