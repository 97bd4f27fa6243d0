"""The ensembles: a vote by confidence, a weighted mean of logits, and weights that are chosen for each dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from robustqa import edits
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.members import Member, load_for
from robustqa.models.soup import common_decoding, on_threshold
from robustqa.models.sources import unusual_limit
from robustqa.results import course_rules
from robustqa.results.calibration import FOLDS, folds
from robustqa.results.comparisons import are_trained_on, hashes, held_out_from_all
from robustqa.results.decode import Decoding, Spans, decode
from robustqa.results.evaluation_files import Key
from robustqa.results.evaluations import Evaluation, Seen, System, answering_code, from_logits
from robustqa.results.intervals import interval
from robustqa.results.logits import Logits, joined
from robustqa.results.metrics import marks

FEW_PASSAGES = 50  # with fewer, one passage can decide between members that are about as good
ROUNDS = 3  # of adding a member, so a weight is a half, a third or two thirds; finer ones would fit the noise


def vote(members: Sequence[Member]) -> Evaluation:
    """For each question, the answer of the member that is surest of its own. If all agree, that is their answer."""
    decoding = common_decoding([member.evaluation.decoding for member in members])
    best = surest([member.evaluation.spans for member in members])
    system = ensemble_system("vote", decoding.record(), members)
    return Evaluation(system, members[0].evaluation.examples, decoding, best, None, seen=Seen(trained_on_by(members)))


def surest(spans: Sequence[Spans]) -> Spans:
    chosen = np.argmax([found.best_probabilities for found in spans], axis=0), np.arange(len(spans[0].scores))
    abstains = any(found.null is not None for found in spans)
    return Spans(
        np.stack([found.chars for found in spans])[chosen],
        np.stack([found.scores for found in spans])[chosen],
        np.stack([found.null_scores for found in spans])[chosen] if abstains else None,
    )


def average_logits(members: Sequence[Member], weights: Sequence[float]) -> Evaluation:
    """Decode the weighted mean of the members' start and end logits."""
    shares = shares_of(weights, len(members))
    decoding = common_decoding([member.evaluation.decoding for member in members], shares)
    system = ensemble_system("weighted", {"weights": shares}, members)
    examples = members[0].evaluation.examples
    # The threshold is the mean of the members', and so is each question's cross-validated one.
    shifts = np.dot(shares, [member.evaluation.seen.shifts_of(examples) for member in members]).tolist()
    shifted = {example.key: shift for example, shift in zip(examples, shifts, strict=True) if shift}
    mean = from_logits(system, examples, decoding, mean_logits(aligned_logits(members), shares))
    return mean.having_seen(Seen(trained_on_by(compress(members, shares)), shifted))


def trained_on_by(members: Iterable[Member]) -> frozenset[Key]:
    return frozenset(key for member in members for key in member.evaluation.seen.trained_on)


def mean_logits(logits: Sequence[Logits], shares: Sequence[float]) -> Logits:
    mean = np.tensordot(shares, np.stack([found.scores for found in logits]), axes=1).astype(np.float32)
    return replace(logits[0], scores=mean)


def shares_of(weights: Sequence[float], members: int) -> list[float]:
    if len(weights) != members:
        raise UserError(f"--weights has {len(weights)} numbers for {members} runs. Give one for each run.")
    if min(weights) < 0 or sum(weights) <= 0:
        raise UserError("--weights must be 0 or more, and at least one must be above 0.")
    return [weight / sum(weights) for weight in weights]


def rank_weights(scores: Sequence[float]) -> list[float]:
    """1 for the lowest score, up to n for the highest. Equal scores share their ranks."""
    return [sum(other < score for other in scores) + (list(scores).count(score) + 1) / 2 for score in scores]


def aligned_logits(members: Sequence[Member]) -> list[Logits]:
    found: list[Logits] = []
    for member in members:
        logits = member.evaluation.logits
        if logits is None:
            raise UserError(f"{member.name} is a vote, which has no logits to average. Name its members instead.")
        if found and not logits.aligned_with(found[0]):
            raise UserError(
                f"{member.name} and {members[0].name} cut the passages into different tokens or windows, so their "
                "logits cannot be averaged. Use ensemble.py, which votes on answers."
            )
        found.append(logits)
    return found


def ensemble_system(kind: str, settings: dict[str, Any], members: Sequence[Member]) -> System:
    systems = [member.evaluation.system for member in members]
    folders = [Path(member.name).expanduser() for member in members]
    sources = [
        {
            "name": member.name,
            "run": str(folder.resolve()) if folder.is_dir() else None,
            "digest": system.digest,
            "rules": course_rules.of_sources(system.sources),
            **unusual_limit(system.max_answer_length),
        }
        for member, folder, system in zip(members, folders, systems, strict=True)
    ]
    decodings = [member.evaluation.decoding for member in members]
    if len(set(decodings)) > 1:  # otherwise they are the ensemble's own
        settings = settings | {"decodings": [decoding.record() for decoding in decodings]}
    settings = settings | edits.on_record(edits.running().edits(answering_code(kind)))
    public = next((system.public_checkpoint for system in systems if system.public_checkpoint), None)
    return System(kind, settings, sources, public, any(system.transductive for system in systems))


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
            parts.append(_mean_by_question(logits, np.array([list(used.values())] * len(numbers))))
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
        spans = decode(_mean_by_question(logits, np.array([shares(team)] * len(examples))), len(examples), decoding)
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
    held_out = from_logits(system, examples, decoding, _mean_by_question(logits, each), {"cross_validated": True})
    used = compress(members, each.sum(axis=0))
    return Selection(weights, held_out.having_seen(Seen(trained_on_by(used))), 100 * float(tuned[labelled].mean()))


def _comparable(members: Sequence[Member], common: Decoding) -> list[Logits]:
    """The members' logits, each of which abstains at the `common` threshold as it does at its own."""
    found = []
    for logits, member in zip(aligned_logits(members), members, strict=True):
        own = member.evaluation
        found.append(on_threshold(logits, own.decoding, common).with_null_lowered(own.seen.shifts_of(own.examples)))
    return found


def _mean_by_question(logits: Sequence[Logits], shares: np.ndarray) -> Logits:
    """`shares` is [questions, members]."""
    by_token = np.repeat(shares[logits[0].example], logits[0].lengths, axis=0).astype(np.float32)
    return replace(logits[0], scores=np.einsum("tm,mts->ts", by_token, np.stack([found.scores for found in logits])))
