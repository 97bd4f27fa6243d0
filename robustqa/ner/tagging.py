"""A tagger's output, its entity F1, and its evaluation folder.

The folder has the three files of any other, with sentences in place of questions, and also tagged.txt.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robustqa import outputs
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.ner.conll import Sentence, conll_text, entities, kinds
from robustqa.results import evaluations
from robustqa.results.evaluations import ARRAYS, EVALUATION_VERSION, QUESTIONS, System
from robustqa.results.metrics import Score, Scores, log_scores
from robustqa.storage import read_arrays, read_versioned, write_arrays, write_text, write_versioned
from robustqa.terminal import is_first_process

log = logging.getLogger(__name__)

TAGGED = "tagged.txt"
Tags = Sequence[str]


def check_tags(labels: Sequence[str], sentences: Sequence[Sentence], model: str) -> None:
    known, wanted = kinds(labels), kinds(tag for sentence in sentences for tag in sentence.tags or ())
    if foreign := [kind for kind in wanted if kind not in known]:
        raise UserError(
            f"The tag sets differ: the data has {', '.join(foreign)}, but {model} tags "
            f"{', '.join(known) or ', '.join(labels)}. Rename the tags, or train a head for them with --new-head."
        )
    if wanted and (unused := [kind for kind in known if kind not in wanted]):
        log.warning(f"{model} also tags {', '.join(unused)}, which the data lacks. Any that it finds count as errors.")


def tally(gold: Tags, predicted: Tags, kind: str | None = None) -> tuple[int, int]:
    """Twice the entities found, and the gold and predicted entities together. F1 is the ratio of their sums."""
    theirs, ours = ({item for item in entities(tags) if kind in (None, item.kind)} for tags in (gold, predicted))
    return 2 * len(theirs & ours), len(theirs) + len(ours)


def entity_score(pairs: Sequence[tuple[Tags, Tags]], kind: str | None = None) -> Score:
    """Entity F1, and as exact match the share of the sentences whose entities are all right."""
    found, total = np.array([tally(gold, predicted, kind) for gold, predicted in pairs]).T
    f1 = 100 * found.sum() / max(total.sum(), 1)  # with no entity on either side it is 0, as in seqeval
    return Score(float(f1), 100 * float((found == total).mean()), len(pairs))


@dataclass(frozen=True)
class Tagging:
    system: System
    sentences: Sequence[Sentence]
    labels: Sequence[str]
    logits: np.ndarray  # [words, labels]
    notes: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # if it has just been saved

    @property
    def examples(self) -> list[Example]:
        return [sentence.example for sentence in self.sentences]

    def applied_to(self, sentences: Sequence[Sentence], decoding: object) -> "Tagging | None":
        """The same output with these sentences' tags, if they have its words in its order. A tagger has no decoder."""
        if [item.words for item in self.sentences] != [item.words for item in sentences]:
            return None
        check_tags(self.labels, sentences, self.system.sources[0]["name"])
        return replace(self, sentences=sentences)

    @cached_property
    def predictions(self) -> list[list[str]]:
        ends = np.cumsum([len(sentence.words) for sentence in self.sentences])
        return [[self.labels[label] for label in part] for part in np.split(self.logits.argmax(axis=1), ends[:-1])]

    def _pairs(self, dataset: str | None = None) -> list[tuple[Tags, Tags]]:
        both = zip(self.sentences, self.predictions, strict=True)
        return [(item.tags, tags) for item, tags in both if item.tags is not None and dataset in (None, item.dataset)]

    @cached_property
    def scores(self) -> Scores | None:
        names = dict.fromkeys(sentence.dataset for sentence in self.sentences if sentence.tags is not None)
        by_dataset = {name: entity_score(self._pairs(name)) for name in names}
        return Scores(entity_score(self._pairs()), by_dataset) if names else None

    @cached_property
    def by_kind(self) -> dict[str, dict[str, float]]:
        pairs = self._pairs()
        counts = Counter(entity.kind for gold, _ in pairs for entity in entities(gold))
        return {kind: {"f1": entity_score(pairs, kind).f1, "entities": counts[kind]} for kind in sorted(counts)}

    @property
    def text(self) -> str:
        """The word, its gold tag if it has one, and its predicted tag, as conlleval reads them."""
        both = zip(self.sentences, self.predictions, strict=True)
        return conll_text([item.words, item.tags, tags] if item.tags else [item.words, tags] for item, tags in both)

    def log_scores(self) -> None:
        for kind, result in self.by_kind.items():
            log.info(f"  {kind:<14}  F1 {result['f1']:6.2f}  ({result['entities']:,} entities)")
        if self.scores:
            log_scores(self.scores, "sentence")


def save_tagging(tagging: Tagging, save_dir: Path) -> Path:
    examples = tagging.examples
    folder = evaluations.folder_for(tagging.system, examples, {}, save_dir)
    write_arrays(folder / ARRAYS, EVALUATION_VERSION, {"scores": tagging.logits}, list(tagging.labels))
    both = zip(tagging.sentences, tagging.predictions, strict=True)
    rows = [asdict(sentence) | {"prediction": tags} for sentence, tags in both]
    write_versioned(folder / QUESTIONS, EVALUATION_VERSION, {"sentences": rows}, None)
    write_text(folder / TAGGED, tagging.text)
    details = {"task": "ner", "decoding": {"decoder": "argmax"}, "kinds": tagging.by_kind, "notes": tagging.notes}
    evaluations.write_header(folder, tagging.system, examples, tagging.scores, details)
    return folder


def read_tags(folder: Path) -> tuple[list[Sentence], list[list[str]]]:
    rows = read_versioned(folder / QUESTIONS, EVALUATION_VERSION)["sentences"]
    sentences = [
        Sentence(tuple(row["words"]), row["tags"] and tuple(row["tags"]), row["dataset"], row["id"]) for row in rows
    ]
    return sentences, [row["prediction"] for row in rows]


def read_tagging(folder: Path) -> Tagging:
    header, (arrays, labels) = evaluations.read_header(folder), read_arrays(folder / ARRAYS, EVALUATION_VERSION)
    return Tagging(System(**header["system"]), read_tags(folder)[0], labels, arrays["scores"], header["notes"])


def publish_tagging(tagging: Tagging, save_dir: Path, sub_file: str) -> None:
    if not is_first_process():
        return
    folder = tagging.folder or save_tagging(tagging, save_dir)
    log.info(f"Tagged {len(tagging.sentences):,} sentences: {folder / TAGGED}")
    evaluations.log_caveats(tagging.system)
    tagging.log_scores()
    if sub_file:
        path = save_dir / f"{'validation' if tagging.scores else 'test'}_{sub_file}"
        outputs.write({path: tagging.text.encode()}, "--sub-file")
        log.info(f"Wrote {path}")
