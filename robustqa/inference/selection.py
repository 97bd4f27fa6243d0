"""An ensemble whose members are chosen for each dataset, and scored by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.inference.combine import aligned_logits, ensemble_system, trained_on_by
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.members import Member, load_for
from robustqa.models._answering import common_decoding, on_threshold
from robustqa.results._calibration import FOLDS, folds
from robustqa.results._trained_on import are_trained_on, hashes
from robustqa.results.comparisons import held_out_from_all
from robustqa.results.decode import Decoding, decode
from robustqa.results.evaluations import Evaluation, Seen, from_logits
from robustqa.results.intervals import interval
from robustqa.results.logits import Logits, joined
from robustqa.results.metrics import marks

FEW_PASSAGES = 50  # with fewer, one passage can decide between members that are about as good
ROUNDS = 3  # of adding a member, so a weight is a half, a third or two thirds; finer ones would fit the noise


@dataclass(frozen=True)
class Selection:
    weights: dict[str, list[float]]  # of the members, for each dataset, fitted on all its dev questions
    held_out: Evaluation  # of the dev questions, each answered with weights that were fitted without its passage
    tuned_f1: float  # what `weights` score on dev, which is too high

    def datasets_of(self, member: int) -> list[str]:
        return [name for name, weights in self.weights.items() if weights[member]]

    def check(self, examples: Sequence[Example]) -> None:
        if unknown := [example.dataset for example in examples if example.dataset not in self.weights]:
            raise UserError(
                f"The dev set has no labelled questions of {unknown[0]} to choose its members on. Set --val-datasets."
            )

    def evaluate(self, examples: Sequence[Example], evaluator: Evaluator, save_dir: Path) -> Evaluation:
        """Answer new questions. Each member's model reads only the datasets that chose it."""
        self.check(examples)
        evaluator, members = evaluator.with_limit(self.held_out.decoding.max_answer_length), {}
        for number, source in enumerate(self.held_out.system.sources):
            datasets = self.datasets_of(number)
            if any(example.dataset in datasets for example in examples):
                members[number] = load_for(source["name"], datasets, examples, evaluator, save_dir)
        return self.answer(examples, members)

    def answer(self, examples: Sequence[Example], members: Mapping[int, Member]) -> Evaluation:
        """Each of `members` has answered at least the datasets in which it has a weight."""
        parts, order = [], []
        for name in dict.fromkeys(example.dataset for example in examples):
            numbers = [number for number, example in enumerate(examples) if example.dataset == name]
            used = {number: weight for number, weight in enumerate(self.weights[name]) if weight}
            team = [members[number].on([examples[at] for at in numbers]) for number in used]
            logits = _comparable(team, self.held_out.decoding)
            parts.append(_mean(logits, np.array([list(used.values())] * len(numbers))))
            order.append(numbers)
        mean = joined(parts, list(map(len, order))).select(np.argsort(np.concatenate(order)))
        # The questions that chose the weights are no more held out than those that a member has trained on.
        chose = are_trained_on(examples, hashes(self.held_out.examples))
        seen = trained_on_by(members.values()) | {example.key for example in compress(examples, chose)}
        return from_logits(self.held_out.system, examples, self.held_out.decoding, mean).having_seen(Seen(seen))


def choose_per_dataset(members: Sequence[Member]) -> Selection:
    """Greedy selection with replacement (Caruana et al., 2004), within each dataset, on the members' dev answers."""
    decoding = common_decoding([member.evaluation.decoding for member in members])
    examples, logits = members[0].evaluation.examples, _comparable(members, decoding)

    @cache
    def f1s(team: tuple[int, ...]) -> np.ndarray:
        spans = decode(_mean(logits, np.array([shares(team)] * len(examples))), len(examples), decoding)
        answers = spans.answers(example.context for example in examples)
        return np.array([marks(item, found.text)[0] for item, found in zip(examples, answers, strict=True)])

    def shares(team: tuple[int, ...]) -> list[float]:
        return [team.count(number) / len(team) for number in range(len(members))]

    def greedy(questions: np.ndarray) -> tuple[int, ...]:
        """On a tie, the smaller team and the earlier member."""
        teams: list[tuple[int, ...]] = [()]
        for _ in range(ROUNDS):
            larger = (tuple(sorted((*teams[-1], number))) for number in range(len(members)))
            teams.append(max(larger, key=lambda team: f1s(team)[questions].sum()))
        return max(teams[1:], key=lambda team: f1s(team)[questions].sum())

    def fit(ours: np.ndarray, seen: np.ndarray) -> tuple[int, ...]:
        """A dataset with few passages gets the best member over all datasets, unless its own team is clearly better."""
        questions = ours & seen
        if not questions.any():
            return tuple(range(len(members)))
        team = greedy(questions)
        if len({example.context for example in compress(examples, ours)}) >= FEW_PASSAGES:
            return team
        overall = max(((number,) for number in range(len(members))), key=lambda alone: f1s(alone)[seen].sum())
        passages = [example.context for example in compress(examples, questions)]
        return team if interval((f1s(team) - f1s(overall))[questions], passages).low > 0 else overall

    datasets = np.array([example.dataset for example in examples])
    labelled = np.array([example.answers is not None for example in examples])
    counted = held_out_from_all(examples, [member.evaluation.trained_on for member in members])
    fold, each, tuned, weights = folds(examples), np.zeros((len(examples), len(members))), np.zeros(len(examples)), {}
    for name in dict.fromkeys(datasets.tolist()):
        ours = datasets == name
        for number in range(FOLDS):
            each[ours & (fold == number)] = shares(fit(ours, counted & (fold != number)))
        if (ours & labelled).any():
            team = fit(ours, counted)
            weights[name], tuned[ours] = shares(team), f1s(team)[ours]
    system = ensemble_system("weighted", {"weights_by_dataset": weights, "folds": FOLDS}, members)
    held_out = from_logits(system, examples, decoding, _mean(logits, each), {"cross_validated": True})
    used = compress(members, each.any(axis=0))
    return Selection(weights, held_out.having_seen(Seen(trained_on_by(used))), 100 * float(tuned[labelled].mean()))


def _comparable(members: Sequence[Member], common: Decoding) -> list[Logits]:
    """The members' logits, each of which abstains at the `common` threshold as it does at its own."""
    found = []
    for logits, member in zip(aligned_logits(members), members, strict=True):
        own = member.evaluation
        found.append(on_threshold(logits, own.decoding, common).with_null_lowered(own.seen.shifts_of(own.examples)))
    return found


def _mean(logits: Sequence[Logits], shares: np.ndarray) -> Logits:
    """`shares` is [questions, members]."""
    by_token = np.repeat(shares[logits[0].example], logits[0].lengths, axis=0).astype(np.float32)
    return replace(logits[0], scores=np.einsum("tm,mts->ts", by_token, np.stack([found.scores for found in logits])))
