"""The built-in sample, checked as raw JSON because the reader would repair a wrong offset."""

import json
from pathlib import Path
from typing import Any

import pytest

import robustqa.data
from robustqa.files.readers import read_datasets

SAMPLE = Path(robustqa.data.__file__).parent / "sample"
SPLITS = ["oodomain_train", "oodomain_val", "oodomain_test"]
NAMES = ["race", "relation_extraction", "duorc"]


def paragraphs(split: str, name: str) -> list[dict[str, Any]]:
    articles = json.loads((SAMPLE / split / f"{name}.json").read_bytes())["data"]
    return [paragraph for article in articles for paragraph in article["paragraphs"]]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("split", ["oodomain_train", "oodomain_val"])
def test_every_answer_stands_at_its_offset(split: str, name: str) -> None:
    for paragraph in paragraphs(split, name):
        for question in paragraph["qas"]:
            assert question["answers"]
            for answer in question["answers"]:
                assert answer["text"]
                assert paragraph["context"].startswith(answer["text"], answer["answer_start"])


@pytest.mark.parametrize("split", SPLITS)
def test_a_split_has_twelve_questions_per_dataset_and_only_test_is_unlabelled(split: str) -> None:
    examples = read_datasets(SAMPLE / split, NAMES, unique_ids=True)
    assert [example.dataset for example in examples] == [name for name in NAMES for _ in range(12)]
    assert {example.answers is None for example in examples} == {split == "oodomain_test"}


def test_no_passage_question_or_id_occurs_twice() -> None:
    passages = [paragraph for split in SPLITS for name in NAMES for paragraph in paragraphs(split, name)]
    questions = [question for paragraph in passages for question in paragraph["qas"]]
    assert len({paragraph["context"] for paragraph in passages}) == len(passages) == 54
    assert len({question["id"] for question in questions}) == len(questions) == 108
    assert len({question["question"] for question in questions}) == 108


@pytest.mark.parametrize("split", SPLITS)
def test_one_plot_is_longer_than_a_window(split: str) -> None:
    passages = paragraphs(split, "race") + paragraphs(split, "duorc")
    *others, longest = sorted(len(paragraph["context"].split()) for paragraph in passages)
    assert longest > 384  # a word is at least one token
    assert all(90 <= words <= 180 for words in others)
