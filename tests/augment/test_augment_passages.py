from dataclasses import replace

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from runs import manifest, training

from robustqa.augment.methods import PASSAGE_METHODS
from robustqa.augment.passages import EDITORS, edited, passage_variants
from robustqa.augment.substitution import Edit, apply_edits, moved
from robustqa.data.records import Answer, Example
from robustqa.files.readers import read_datasets

PIECES = ["The famous teacher", "bought", "a", "an", "big car", "Ines", "Omar", "1984", "İß😀", ".", ". ", "\n\n", "é"]


def example(question, context, answer, name="q"):
    return Example(name, question, context, (Answer(answer, context.index(answer)),))


@st.composite
def labelled(draw):
    context = " ".join(draw(st.lists(st.sampled_from(PIECES), min_size=1, max_size=15)))
    places = st.lists(st.integers(0, len(context)), min_size=2, max_size=2, unique=True).map(sorted)
    answers = tuple(Answer(context[low:high], low) for low, high in draw(st.lists(places, min_size=1, max_size=3)))
    return Example(str(draw(st.integers())), draw(st.sampled_from(["Who came?", "When?"])), context, answers)


@pytest.mark.parametrize("method", PASSAGE_METHODS)
@given(examples=st.lists(labelled(), min_size=2, max_size=5), seed=st.integers(0, 9))
def test_every_answer_stands_at_its_offset(method, examples, seed):
    for original, variants in passage_variants(examples, method, 3, seed).items():
        assert len({original.context, *(variant.context for variant in variants)}) == len(variants) + 1 <= 4
        for variant in variants:
            assert all(variant.context[gold.start : gold.end] == gold.text for gold in variant.answers)
            assert (variant.answers[0].text != original.answers[0].text) == (method == "answer-swap")


@given(st.lists(st.tuples(st.text("ab", max_size=3), st.none() | st.text("xy", max_size=3))), st.integers(0, 9))
def test_a_span_that_no_edit_touches_is_found_again(parts, place):
    parts.insert(place, ("ANSWER", None))
    text, edits = "", []
    for old, new in parts:
        edits += [] if new is None else [Edit(len(text), len(text) + len(old), new)]
        text += old
    start = text.index("ANSWER")
    assert apply_edits(text, edits)[slice(*moved(start, start + 6, edits))] == "ANSWER"


def test_an_answer_that_an_edit_cuts_into_is_dropped():
    golds = (Answer("Ines", 3), Answer("Dr Ines", 0), Answer("left", 8), Answer("absent", None))
    changed = edited(Example("q", "Who?", "Dr Ines left.", golds), [Edit(3, 7, "Omar Li")])
    assert changed.context == "Dr Omar Li left." and changed.answers == (Answer("Omar Li", 3), Answer("left", 11))


def test_a_swap_takes_its_own_kind_and_changes_every_occurrence():
    examples = [
        example("Who left?", "Ines left in 1984. Nobody saw INES or Inesita.", "Ines"),
        example("Who came?", "Omar Li came.", "Omar Li"),
        example("When did it open?", "It opened in 1902.", "1902"),
        example("Where is it?", "It is in Lyon.", "Lyon"),
        example("Who is Ada's sister?", "Ada Roy is.", "Ada Roy"),
    ]
    found = passage_variants(examples, "answer-swap", 9, 0)
    assert {variant.context for variant in found[examples[0]]} == {
        f"{name} left in 1984. Nobody saw {name} or Inesita." for name in ("Omar Li", "Ada Roy")
    }
    assert not any(found[item] for item in examples[2:])


def test_a_distractor_comes_from_another_passage_and_never_holds_the_answer():
    asked = example("Who left?", "Ines left.", "Ines")
    found = passage_variants([asked, example("Who?", "Omar left. Ines came.", "Omar")], "distractors", 9, 0)
    assert {variant.context for variant in found[asked]} == {"Omar left. Ines left.", "Ines left. Omar left."}


def test_no_variant_keeps_a_second_right_answer():
    two = Example("two", "Who won?", "Obama spoke. B Obama won.", (Answer("B Obama", 13), Answer("Obama", 0)))
    first = example("Who founded it?", "Ines founded it.", "Ines", "first")
    swapped = replace(example("Who founded it?", "Omar founded it.", "Omar", "swapped"), variant_of="first")
    assert not passage_variants([two, first], "answer-swap", 9, 0)[two]
    assert not passage_variants([first, swapped], "distractors", 9, 0)[swapped]


def test_synonyms_spare_every_occurrence_and_unlabelled_questions():
    asked = example("What?", "The famous teacher bought a big car. She described the big car.", "big car")
    bare = replace(asked, answers=None)
    found = passage_variants([asked, bare], "passage-synonyms", 5, 0)
    assert found[asked] and all(variant.context.count("big car") == 2 for variant in found[asked]) and not found[bare]


def test_the_file_trains_with_one_variant_a_question(script, refusal, data, tiny_qa, tmp_path):
    assert set(EDITORS) == set(PASSAGE_METHODS)
    tiny.write_dataset(tmp_path / "in" / "towns", tiny.examples(12))
    source = ["--train-dir", tmp_path / "in", "--train-datasets", "towns"]
    shown = script("aug.py", "--method", "answer-swap", *source, "--out-dir", tmp_path / "out").stdout
    assert "12 passages + " in shown and "  -> " in shown and len(read_datasets(tmp_path / "out", ["towns"])) > 24
    flags = [*source, "--train-dir", tmp_path / "out", "--one-variant", "--batch-size", "4"]
    script("train.py", *training(data, tiny_qa, tmp_path, *flags))
    assert manifest(tmp_path / "run-01")["results"]["step"] == 3
    flags = [*source, "--train-dir", tmp_path / "out", "--xtune", "paraphrase"]
    assert "variants of the questions" in refusal("train.py", *training(data, tiny_qa, tmp_path, *flags))


def test_the_corpus_takes_no_passage_method(refusal, data, tmp_path):
    flags = ["--train-dir", data / "train", "--train-datasets", "towns", "--out-file", tmp_path / "corpus"]
    assert "not questions" in refusal("aug_context.py", *flags, "--question-method", "distractors")
