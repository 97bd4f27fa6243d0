from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robustqa.inference.evaluate import Evaluator
from robustqa.models.loading import Loaded
from robustqa.models.sources import ModelSource
from robustqa.ner.conll import Sentence
from robustqa.ner.recipe import TAGGING
from robustqa.ner.tagger import REMEDY, check_tags, labels_of, load_tagger, tag, word_outputs
from robustqa.ner.tagging import Tagging
from robustqa.ner.words import WordRows


@dataclass(frozen=True)
class Tagger:
    """Its results do not know their folder, so they are saved wherever they are published."""

    evaluator: Evaluator

    @property
    def _for_tags(self) -> Evaluator:
        return replace(self.evaluator, kind=TAGGING)

    def load(self, source: ModelSource, sentences: Sequence[Sentence]) -> tuple[Loaded, WordRows]:
        return self._for_tags.load(source, sentences)

    def rows(self, source: ModelSource, loaded: Loaded, sentences: Sequence[Sentence]) -> WordRows:
        return self._for_tags.windows(source, loaded, sentences)

    def evaluate(self, source: ModelSource, sentences: Sequence[Sentence], save_dir: Path) -> Tagging:
        return replace(self._for_tags.evaluate(source, sentences, save_dir), folder=None)

    def keep(self, tagging: Tagging, save_dir: Path) -> Tagging:
        self._for_tags.keep(tagging, save_dir)
        return tagging
