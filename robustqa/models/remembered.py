"""What a model remembers about answering, and what several models that answer together make of theirs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustqa.models.sources import HAS_ANSWERING, ModelSource
from robustqa.results.answering_file import ANSWERING, Answering, read_answering
from robustqa.results.decode import Decoding
from robustqa.results.logits import Logits
from robustqa.results.runs import CHECKPOINT
from robustqa.results.trained_on import read_trained, write_trained


def answering_of(source: ModelSource) -> Answering:
    """A model without the file, such as a public one or a run of the first release, has the defaults."""
    is_needed = source.folder is None and source.config.get(HAS_ANSWERING)
    path = source.file(ANSWERING) if is_needed else source.find(ANSWERING)
    found = read_answering(path) if path else Answering()
    return replace(found, windows=found.windows | source.manifest.get("windows", {}))


def unusual_limit(max_answer_length: int) -> dict[str, int]:
    """For the description of a source, where `System.max_answer_length` finds it."""
    return {} if max_answer_length == Decoding().max_answer_length else {"max_answer_length": max_answer_length}


def common_decoding(decodings: Sequence[Decoding], shares: Sequence[float] | None = None) -> Decoding:
    """The longest of the members' limits. If any abstains, the mean of their thresholds, with 0 for the others."""
    weighed = [pair for pair in zip(decodings, shares or [1.0] * len(decodings), strict=True) if pair[1]]
    used, weights = zip(*weighed, strict=True)
    common = replace(used[0], max_answer_length=max(decoding.max_answer_length for decoding in used))
    if len({decoding.null_threshold for decoding in used}) == 1:
        return common
    mean = np.average([decoding.null_threshold or 0.0 for decoding in used], weights=weights)
    return replace(common, null_threshold=float(mean))


def keep_common_answering(sources: Sequence[ModelSource], shares: Sequence[float], run: Path) -> None:
    """Let a run that averages these models' weights answer as they do together. Their fits do not carry over."""
    theirs = [answering_of(source) for source in sources]
    write_trained(run, read_trained(source.run or source.folder for source in sources))
    Answering(common_decoding([found.decoding for found in theirs], shares), theirs[0].windows).save(run / CHECKPOINT)


def on_threshold(logits: Logits, own: Decoding, common: Decoding) -> Logits:
    """A member's logits, changed so that they abstain at the `common` threshold as they did at its `own`."""
    return logits.with_null_lowered((own.null_threshold or 0.0) - (common.null_threshold or 0.0))
