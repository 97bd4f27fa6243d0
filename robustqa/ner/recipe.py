"""What --task ner chooses: the recipe that trains a tagger, and the record by which the shared code knows tagging."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from robustqa.data.records import Example
from robustqa.data.windows import WindowSettings
from robustqa.inference._task_kind import TaskKind, Work
from robustqa.inference.evaluate import Evaluator
from robustqa.models.loading import Loaded
from robustqa.models.sources import find_model
from robustqa.ner.conll import Sentence, read_conll, read_sentences
from robustqa.ner.tagger import labels_of, load_tagger, word_outputs
from robustqa.ner.tagging import Tagging, read_tagging, save_tagging
from robustqa.ner.training import load_for_tagging, ner_task
from robustqa.ner.words import WordRows, make_rows
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import System
from robustqa.training.recipe import Recipe


def ner_recipe(flags: Namespace, model: str, evaluator: Evaluator) -> Recipe:
    parent = find_model(model)
    sentences = read_sentences(flags.train_dir, flags.train_datasets)
    dev = read_sentences(flags.val_dir, flags.val_datasets or flags.train_datasets)
    loaded = load_for_tagging(parent, [*sentences, *dev], flags.new_head, flags.seed)
    windows = evaluator.window_settings(parent, loaded)
    task = ner_task(sentences, dev, loaded, windows.max_length, evaluator.hardware)
    data = {"train": sentences, "val": dev}
    return Recipe(
        "ner", parent, loaded, task, evaluator.hardware, data, {"windows": windows, "new_head": flags.new_head}
    )


def _examples(sentences: Sequence[Sentence]) -> list[Example]:
    return [sentence.example for sentence in sentences]


def _rows(sentences: Sequence[Sentence], loaded: Loaded, settings: WindowSettings, recompute: bool) -> WordRows:
    return make_rows(sentences, loaded.tokenizer, settings.max_length)


def _work(sentences: Sequence[Sentence], loaded: Loaded, rows: WordRows, decoding: Decoding) -> Work:
    outputs = word_outputs(loaded.model, rows)

    def result(system: System, notes: dict[str, Any]) -> Tagging:
        return Tagging(system, sentences, labels_of(loaded.model), outputs.scores, notes)

    return Work(rows.sentence, outputs, result)


TAGGING = TaskKind(
    read_file=read_conll,
    examples=_examples,
    load=load_tagger,
    rows=_rows,
    work=_work,
    read_result=read_tagging,
    save=save_tagging,
    recipe=ner_recipe,
    # These are the PCL paper's settings for NER, where they differ from its settings for questions.
    stream_defaults={"lr": 5e-5, "batch_size": 16},
    method_defaults={"pcl": {"dropout": 0.1}, "oil": {"memory": 16}},
)
