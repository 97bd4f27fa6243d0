"""The judge of ideas: how often it is wrong, and what it says."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from robustqa.results.intervals import Interval
from robustqa.results.verdicts import gain_over_seeds, verdict

PASSAGES = np.arange(120) // 2
PLACES = [("ab"[passage % 2], passage) for passage in PASSAGES]
NOISE = 30 * math.sqrt(1 / 120 + 1 / 60)  # what the questions and passages add to one seed's mean difference


def differences(rng, by_seed, by_passage=0.0):
    """Three seeds of an idea whose true gain is 0. The two questions of a passage tend to move together."""
    noise = rng.normal(0, 30, (3, 120)) + rng.normal(0, 30, (3, 60))[:, PASSAGES]
    return noise + rng.normal(0, by_seed, (3, 1)) + rng.normal(0, by_passage, 60)[PASSAGES]


def called(trials, *spreads, gain=0.0):
    rng = np.random.default_rng(0)
    found = [verdict(gain_over_seeds(differences(rng, *spreads) + gain, PLACES)) for _ in range(trials)]
    return found.count("helps") / trials, found.count("hurts") / trials


@pytest.mark.parametrize("by_seed, by_passage", [(0, 0), (NOISE, 0), (3 * NOISE, 0), (NOISE, 30)])
def test_other_random_numbers_are_called_a_gain_or_a_loss_about_one_time_in_twenty(by_seed, by_passage):
    assert 0.01 < sum(called(1000, by_seed, by_passage)) < 0.07


def test_two_seeds_are_no_easier_to_fool():
    rng = np.random.default_rng(0)
    gains = [gain_over_seeds(differences(rng, 3 * NOISE)[:2], PLACES) for _ in range(500)]
    assert np.mean([gain.low > 0 or gain.high < 0 for gain in gains]) < 0.07


def test_a_real_loss_is_found():
    helps, hurts = called(200, NOISE / 2, gain=-5 * NOISE)
    assert helps == 0 and hurts > 0.85


def test_seeds_that_disagree_give_the_paired_t_interval():
    found = gain_over_seeds(np.array([[1.0], [2.0], [6.0]]).repeat(120, axis=1), PLACES)
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp([1, 2, 6], 0).confidence_interval())


@pytest.mark.parametrize("seeds", [1, 3])
def test_seeds_that_agree_give_the_interval_over_passages(seeds):
    values = np.random.default_rng(0).normal(2, 10, 60)
    found = gain_over_seeds(np.tile(values[PASSAGES], (seeds, 1)), [("a", passage) for passage in PASSAGES])
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_the_benchmark_s_made_up_runs_differ_as_the_real_ones_do():
    judge, rng = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "judge.py")), np.random.default_rng(0)
    real = np.vstack([differences(rng, 2 * NOISE, 20) for _ in range(100)])
    assert judge["MadeUpRuns"](real, PLACES).spread == pytest.approx(2 * NOISE, rel=0.15)
    runs = judge["MadeUpRuns"](real[:3], PLACES)
    gains = [runs.differences(0, rng).mean() for _ in range(500)]
    assert np.std(gains) == pytest.approx(NOISE * math.sqrt(2 / 3), rel=0.15) and abs(np.mean(gains)) < 0.5
    ours, by_passages_alone = (float(cell.rstrip("%")) for cell in judge["row_for"](runs, 2 * NOISE, 300)[:2])
    assert 2 < ours < 9 and by_passages_alone > 25


def test_the_words_follow_the_interval():
    assert verdict(Interval(2, 0.1, 3.9)) == "helps" and verdict(Interval(-2, -3.9, -0.1)) == "hurts"
    assert verdict(Interval(-0.4, -1.7, 0.9)) == "too small to tell: under 2 F1"
    assert verdict(gain_over_seeds(np.zeros((3, 120)), PLACES)) == "changes no score"
    assert not gain_over_seeds(np.ones((3, 8)), PLACES[:8]).known
