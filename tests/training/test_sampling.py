from collections import Counter
from dataclasses import replace

import pytest
import tiny
from runs import manifest, training

from robustqa.training.sampling import by_domain, every_example, one_variant_each, sample_questions

EXAMPLES = [*tiny.examples(10, "towns"), *tiny.examples(4, "goods")]


def test_a_dataset_is_gone_through_at_its_rate_and_no_question_returns_early():
    epochs = by_domain(every_example(EXAMPLES), EXAMPLES, {"towns": 0.3, "goods": 2.5}, seed=0)
    assert Counter(EXAMPLES[index].dataset for index in epochs(0)) == {"towns": 3, "goods": 10}
    seen = Counter(index for epoch in range(10) for index in epochs(epoch).tolist())
    assert seen == {index: 3 if index < 10 else 25 for index in range(14)}
    assert epochs(7).tolist() == epochs(7).tolist()


def test_each_pass_of_an_epoch_takes_another_variant():
    first = EXAMPLES[0]
    family = [first, *(replace(first, id=f"v{number}", variant_of=first.id) for number in range(2))]
    assert sorted(by_domain(one_variant_each(family, 0), family, {"towns": 3}, 0)(0)) == [0, 1, 2]


def test_rates_decide_the_number_of_steps(script, data, tiny_qa, tmp_path):
    flags = ["--domain-rates", "towns=0.5, goods=2", "--batch-size", "5", "--normalise", "question"]
    script("train.py", *training(data, tiny_qa, tmp_path, *flags))
    assert manifest(tmp_path / "run-01")["results"]["step"] == (12 + 48) / 5


@pytest.mark.parametrize(
    ("rates", "cause"), [("twons=2", "names twons"), ("towns", "such as"), ("towns=0", "above 0"), ("towns=x", "'x'")]
)
def test_bad_rates_get_one_line(refusal, data, tiny_qa, tmp_path, rates, cause):
    assert cause in refusal("train.py", *training(data, tiny_qa, tmp_path, "--domain-rates", rates))


def test_a_sample_is_even_seeded_and_inside_any_larger_one():
    assert Counter(item.dataset for item in sample_questions(EXAMPLES, 6, 0)) == {"towns": 3, "goods": 3}
    assert Counter(item.dataset for item in sample_questions(EXAMPLES, 12, 0)) == {"towns": 8, "goods": 4}
    assert sample_questions(EXAMPLES, 6, 0) == sample_questions(EXAMPLES, 6, 0) != sample_questions(EXAMPLES, 6, 1)
    assert all(item in sample_questions(EXAMPLES, 9, 0) for item in sample_questions(EXAMPLES, 6, 0))
    assert sample_questions(EXAMPLES, None, 0) == sample_questions(EXAMPLES, 99, 0) == EXAMPLES
