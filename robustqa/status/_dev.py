"""Which of an entry's scores is its dev score. It may also have in-domain scores, or a labelled test set's."""

import re
from collections import Counter
from collections.abc import Sequence

from robustqa.results._recorded import flag_of, parts_of
from robustqa.status._entries import Answered, Entry, Questions


def dev_scores(entries: Sequence[Entry]) -> tuple[list[Questions], dict[Entry, Answered]]:
    """Each entry's score on the questions that most entries have answered, and those sets, the most common first."""
    scored = [(entry, each) for entry in entries for each in entry.answered if each.score]
    dev = {each.questions for _, each in scored if each.in_training or not _is_test(each)}
    scored = [(entry, each) for entry, each in scored if each.questions in dev]
    counts = Counter(questions for _, questions in dict.fromkeys((entry, each.questions) for entry, each in scored))
    asked_for = {each.questions for _, each in scored if not each.in_training}
    ranked = sorted(counts, key=lambda q: (-counts[q], q not in asked_for, q.decoder == "starter"))
    chosen = dict(sorted(scored, key=lambda pair: (-ranked.index(pair[1].questions), pair[1].created)))
    shown = {each.questions for each in chosen.values()}
    return [questions for questions in ranked if questions in shown], chosen


def _is_test(answered: Answered) -> bool:
    """Only its folder's name tells a test set with labels from a dev set. The scripts' default is the test set."""
    if answered.system.kind == "cross-validation":  # on the training questions
        return False
    folder = flag_of(answered.command, "--eval-dir") or "test"
    is_for_weights = answered.system.kind == "model" and answered.command[0] == "ensemble_weighted.py"
    return not is_for_weights and "test" in re.split(r"[\W_]", "".join(parts_of(folder)[-1:]).lower())
