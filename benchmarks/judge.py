"""How often does `sweep.py quick` call an idea a gain or a loss, if it only draws other random numbers?

    python benchmarks/judge.py save/experiments

It trains nothing. It makes up new runs from the plain runs' own scores: on each passage, a made-up run does as one of
the real ones did, and its seed then moves all of its scores together. Both sides of a comparison are made in that way,
so every gain and every loss is a false one. A few seeds say only roughly how far a seed moves a run, so the table has
other values too.
"""

import argparse
import math
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from robustqa.jobs.quick import ON_TRAIN, PLAIN
from robustqa.results.intervals import Interval
from robustqa.results.job_records import SWEEP, read_sweep_file
from robustqa.results.verdicts import F1s, gain_over_seeds, unseen_f1s, verdict
from robustqa.terminal import aligned

TRUE_GAINS = (2, 4, 8)
OTHER_SPREADS = (0.0, 0.5, 1.0, 2.0)


def plain_runs(save_dir: Path) -> list[F1s]:
    """The scores of each seed, from the sweep that has finished the most of them."""
    found: list[list[F1s]] = [[]]
    for file in sorted(save_dir.glob(f"sweeps/*/{SWEEP}")):
        folders: dict[int | None, list[Path]] = {}
        for cell in read_sweep_file(file.parent).cells:
            if cell.label in (PLAIN, PLAIN + ON_TRAIN) and cell.evaluation and not cell.earlier:
                folders.setdefault(cell.seed, []).append(cell.evaluation)
        found.append([unseen_f1s(both) for both in folders.values() if len(both) == 2])
    return max(found, key=len)


class MadeUpRuns:
    def __init__(self, f1s: np.ndarray, places: Sequence[tuple[str, Hashable]]) -> None:
        """`f1s` is shaped [seeds, questions]."""
        numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
        self.places, self.passages, self.seeds = places, np.array([numbers[place] for place in places]), len(f1s)
        # What is left without each question's mean and each run's. The factor restores the spread that a mean takes.
        apart = f1s - f1s.mean(axis=0)
        self.noise = (apart - apart.mean(axis=1, keepdims=True)) * math.sqrt(self.seeds / (self.seeds - 1))
        by_noise = np.mean([(np.bincount(self.passages, row) ** 2).sum() for row in self.noise]) / len(places) ** 2
        self.spread = math.sqrt(max(0.0, f1s.mean(axis=1).var(ddof=1) - by_noise))  # of the seeds themselves, in F1

    def differences(self, spread: float, rng: np.random.Generator) -> np.ndarray:
        """Between two sides of made-up runs, as [seeds, questions]."""
        chosen = rng.integers(self.seeds, size=(2, self.seeds, self.passages.max() + 1))[..., self.passages]
        after, before = self.noise[chosen, np.arange(len(self.places))] + rng.normal(0, spread, (2, self.seeds, 1))
        return after - before


def called(gains: Sequence[Interval]) -> str:
    return f"{np.mean([verdict(gain) in ('helps', 'hurts') for gain in gains]):.1%}"


def row_for(runs: MadeUpRuns, spread: float, trials: int) -> list[str]:
    rng, gains, without_seeds = np.random.default_rng(0), [], []
    for _ in range(trials):
        differences = runs.differences(spread, rng)
        gains.append(gain_over_seeds(differences, runs.places))
        without_seeds.append(gain_over_seeds(differences.mean(axis=0, keepdims=True), runs.places))
    margin = np.median([gain.high - gain.mean for gain in gains])
    found = [f"{np.mean([gain.low + true > 0 for gain in gains]):.0%}" for true in TRUE_GAINS]
    return [called(gains), called(without_seeds), f"{margin:.1f}", *found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("save_dir", type=Path, nargs="?", default="save/experiments", help="where `quick` has run")
    parser.add_argument("--trials", type=int, default=2000, help="comparisons to make up for each row")
    flags = parser.parse_args()
    if len(real := plain_runs(flags.save_dir)) < 2:
        parser.exit(1, f"error: {flags.save_dir} has no finished `sweep.py quick` with two seeds or more.\n")

    questions = [item for item in real[0] if all(item in f1s for f1s in real)]
    f1s = np.array([[scores[item] for item in questions] for scores in real])
    runs = MadeUpRuns(f1s, [(item.dataset, item.context) for item in questions])
    print(f"The plain runs' F1 on {len(questions):,} questions: {', '.join(f'{f1:.2f}' for f1 in f1s.mean(axis=1))}")
    rows = [["SD of a seed's own part", "False verdicts", "By passages alone", "Median margin"]]
    rows[0] += [f"Finds +{true} F1" for true in TRUE_GAINS]
    rows.append([f"{runs.spread:.2f}, as measured", *row_for(runs, runs.spread, flags.trials)])
    rows += [[f"{spread:.2f}", *row_for(runs, spread, flags.trials)] for spread in OTHER_SPREADS]
    print(*aligned(rows), sep="\n")


if __name__ == "__main__":
    main()
