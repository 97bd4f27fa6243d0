"""The two ensembles: a vote by confidence, and a weighted mean of logits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from robustqa.errors import UserError
from robustqa.inference.members import Member
from robustqa.models._answering import common_decoding, unusual_limit
from robustqa.results import _rules
from robustqa.results._evaluation_files import Key
from robustqa.results.decode import Spans
from robustqa.results.evaluations import Evaluation, Seen, System, from_logits
from robustqa.results.logits import Logits


def vote(members: Sequence[Member]) -> Evaluation:
    """For each question, the answer of the member that is surest of its own. If all agree, that is their answer."""
    decoding = common_decoding([member.evaluation.decoding for member in members])
    best = _surest([member.evaluation.spans for member in members])
    system = ensemble_system("vote", decoding.record(), members)
    return Evaluation(system, members[0].evaluation.examples, decoding, best, None, seen=Seen(trained_on_by(members)))


def _surest(spans: Sequence[Spans]) -> Spans:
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
    mean = from_logits(system, examples, decoding, _mean_logits(aligned_logits(members), shares))
    return mean.having_seen(Seen(trained_on_by(compress(members, shares)), shifted))


def trained_on_by(members: Iterable[Member]) -> frozenset[Key]:
    return frozenset(key for member in members for key in member.evaluation.seen.trained_on)


def _mean_logits(logits: Sequence[Logits], shares: Sequence[float]) -> Logits:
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
    return rankdata(scores).tolist()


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
            "rules": _rules.of_sources(system.sources),
            **unusual_limit(system.max_answer_length),
        }
        for member, folder, system in zip(members, folders, systems, strict=True)
    ]
    decodings = [member.evaluation.decoding for member in members]
    if len(set(decodings)) > 1:  # otherwise they are the ensemble's own
        settings = settings | {"decodings": [decoding.record() for decoding in decodings]}
    public = next((system.public_checkpoint for system in systems if system.public_checkpoint), None)
    return System(kind, settings, sources, public, any(system.transductive for system in systems))
