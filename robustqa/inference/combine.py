"""The two ensembles: a vote by confidence, and a weighted mean of logits."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from robustqa.errors import UserError
from robustqa.inference.members import Member
from robustqa.results import _rules
from robustqa.results.decode import Spans
from robustqa.results.evaluations import Evaluation, System, from_logits
from robustqa.results.logits import Logits


def vote(members: Sequence[Member]) -> Evaluation:
    """For each question, the answer of the member that is surest of its own. If all agree, that is their answer."""
    first = members[0].evaluation
    spans = [member.evaluation.spans for member in members]
    chosen = np.argmax([found.probabilities[:, 0] for found in spans], axis=0), np.arange(len(first.examples))
    best = Spans(
        np.stack([found.chars for found in spans])[chosen], np.stack([found.scores for found in spans])[chosen]
    )
    return Evaluation(
        ensemble_system("vote", asdict(first.decoding), members), first.examples, first.decoding, best, None
    )


def average_logits(members: Sequence[Member], weights: Sequence[float]) -> Evaluation:
    """Decode the weighted mean of the members' start and end logits."""
    shares = shares_of(weights, len(members))
    logits = aligned_logits(members)
    mean = np.tensordot(shares, np.stack([found.scores for found in logits]), axes=1).astype(np.float32)
    first, system = members[0].evaluation, ensemble_system("weighted", {"weights": shares}, members)
    return from_logits(system, first.examples, first.decoding, replace(logits[0], scores=mean))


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
        }
        for member, folder, system in zip(members, folders, systems, strict=True)
    ]
    public = next((system.public_checkpoint for system in systems if system.public_checkpoint), None)
    return System(kind, settings, sources, public, any(system.transductive for system in systems))
