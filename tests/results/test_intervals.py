import numpy as np
import pytest

from robustqa.results.intervals import Interval, Ratios, bootstrap, interval

VALUES = np.random.default_rng(0).normal(50, 10, 400)


def test_independent_questions_give_the_normal_interval():
    found = interval(VALUES, range(400))
    margin = 1.96 * VALUES.std() / 20
    assert found.mean == pytest.approx(VALUES.mean())
    assert (found.low, found.high) == pytest.approx((found.mean - margin, found.mean + margin), abs=0.06)


def test_repeats_within_a_passage_add_no_certainty():
    once, tenfold = interval(VALUES, range(400)), interval(VALUES.repeat(10), np.arange(400).repeat(10))
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))


def test_the_order_does_not_matter():
    assert interval(VALUES[::-1], range(400)) == interval(VALUES, range(400))


def test_strata_are_resampled_apart_and_can_be_weighted():
    places = [("race", "a"), ("race", "b"), ("race", "c"), ("duorc", "d")]
    (found,) = bootstrap([Ratios.mean_of(np.array([1, 1, 1, 0]))], places, {"race": 1, "duorc": 3}, withhold=False)
    assert (found.overall, found.weighted) == (Interval(0.75, 0.75, 0.75), Interval(0.25, 0.25, 0.25))


@pytest.mark.parametrize(
    ("sizes", "enough"),
    [([1], False), ([9], False), ([10], True), ([1] * 12, False), ([40, 1], False), ([40, 2], False), ([7, 3], True)],
)
def test_a_gain_has_an_interval_only_with_enough_passages_in_all_and_in_each_dataset(sizes, enough):
    passages = [(str(dataset), str(passage)) for dataset, size in enumerate(sizes) for passage in range(size)]
    gains = Ratios.mean_of(np.array([100.0, 0, 0, 0, 0, 0, 0] * len(passages)))
    found = bootstrap([gains], [place for place in passages for _ in range(7)])[0].overall
    assert found.mean == pytest.approx(100 / 7) and found.known == enough
