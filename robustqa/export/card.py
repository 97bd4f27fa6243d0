"""The model card. Whatever a user has named stays text, and a path is shown only by its last name."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel

import robustqa
from robustqa.catalogue.entries import Source, noting_damage, source_name
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.formats import Number, Table, Value, markdown, markdown_text
from robustqa.catalogue.paths import is_on_hub, without_folders
from robustqa.catalogue.results import Result
from robustqa.catalogue.rows import Row, estimate
from robustqa.catalogue.scores import number
from robustqa.data.records import Example
from robustqa.data.windows import WindowSettings
from robustqa.export.onnx_model import MODEL, OUTPUTS, Check
from robustqa.models.sources import ModelSource
from robustqa.results import course_rules
from robustqa.results.answering_file import Answering
from robustqa.results.evaluation_files import HEADER, Decoding
from robustqa.results.manifests import Training
from robustqa.results.old_commands import last_part, value_of
from robustqa.training.recipe import data_digest

CARD = "README.md"
_STAGES = {"qa": "Trained to answer questions", "tapt": "Masked language modelling", "soup": "An average of weights"}
_UNREMARKABLE = ("eval_every", "epoch_eval")
_USE = """\
With robustqa, which cuts a passage of any length into windows and applies the settings below:

```python
import robustqa as rq

answer = rq.Reader("path/to/this/folder").answer("Who keeps the lighthouse?", "Ines keeps the lighthouse.")
print(answer.text, answer.start, answer.end, answer.probability, answer.confidence)
```

With transformers alone, which gives the logits and leaves windows and decoding to you:

```python
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = AutoModelForQuestionAnswering.from_pretrained("path/to/this/folder")
output = model(**tokenizer("Who keeps the lighthouse?", "Ines keeps the lighthouse.", return_tensors="pt"))
print(output.start_logits, output.end_logits)
```"""


@dataclass(frozen=True)
class Records:
    """What the catalogue has on one model."""

    origin: Source  # the model that the oldest of the runs started from
    runs: list[Training]  # the model's ancestors and its own run, oldest first
    scores: list[Result]  # of exactly these weights, unadapted, oldest first
    parent_scores: list[Result]

    @property
    def questions(self) -> list[Example]:
        return self.scores[-1].questions.examples if self.scores else []


def read_records(source: ModelSource, named: Path) -> Records:
    """Scores are looked for in the folder that the user has `named`, and in and beside the model's run."""
    named = named.expanduser()
    catalogues = [Catalogue(named.parents[1] if (named / HEADER).exists() else named, 0)] if named.is_dir() else []
    origin: Source = source.describe()
    runs, parent_scores = [], []
    if source.run:
        catalogues.append(beside := Catalogue(source.run.resolve().parent, 1))
        own = next((entry for entry in beside.entries if entry.folder.resolve() == source.run.resolve()), None)
        if own and own.run:
            origin, ancestors = beside.ancestors(own.sources[0], own)
            runs = [entry.run for entry in (*ancestors, own) if entry.run]
            parent_scores = _scored([beside], own.sources[0]["digest"])
    return Records(origin, runs, _scored(catalogues, source.digest), parent_scores)


def _scored(catalogues: Sequence[Catalogue], weights: str) -> list[Result]:
    found = {}
    for catalogue in catalogues:
        for result in catalogue.owners:
            if result.header.scores and result.system.kind == "model" and result.system.sources[0]["digest"] == weights:
                with noting_damage(result.folder, catalogue.problems):
                    found[result.folder.resolve()] = result if result.answers else None
    return sorted(filter(None, found.values()), key=lambda result: result.header.created)


def model_card(
    source: ModelSource, model: PreTrainedModel, answering: Answering, records: Records, onnx: Check | None
) -> str:
    name = source.run.resolve().name if source.run else _name_of(source.describe())
    scores = _one_for_each_set(records.scores, answering.decoding)
    blocks = [
        _front_matter(records),
        f"# {markdown_text(name)}",
        f"An extractive question-answering model: it answers with a span of the passage that it is given. It is a "
        f"{markdown_text(model.config.model_type)} with {model.num_parameters():,} parameters, exported by robustqa "
        f"{robustqa.__version__}.",
        "## Use",
        _USE,
        *_onnx(onnx),
        "## How it answers",
        _bullets(_answering(answering)),
        "## Data and lineage",
        *_lineage(records),
        "## Scores",
        *(_scores(scored, records, answering.decoding) for scored in scores),
        *([] if scores else ["No evaluation of these weights on labelled questions is on record."]),
        "## Limits",
        _bullets(_limits(source, scores)),
    ]
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def _bullets(items: Iterator[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _name_of(source: Source) -> str:
    return source["name"] if is_on_hub(source) else source_name(source)


def _front_matter(records: Records) -> str:
    fields = {"library_name": "transformers", "pipeline_tag": "question-answering", "tags": ["robustqa"]}
    if records.runs and is_on_hub(records.origin):
        fields["base_model"] = records.origin["name"]
    return "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in fields.items()), "---"])


def _onnx(check: Check | None) -> Iterator[str]:
    if check:
        inputs, outputs = (", ".join(f"`{name}`" for name in names) for names in (check.inputs, OUTPUTS))
        yield f"`{MODEL}` takes {inputs} as int64 and gives {outputs}, all shaped (batch, tokens). {check}"


def _answering(answering: Answering) -> Iterator[str]:
    windows, decoding = WindowSettings(**answering.windows), answering.decoding
    yield (
        f"It reads a passage in windows of {windows.max_length} tokens that overlap by {windows.overlap}, and cuts a "
        f"question after {windows.max_question_length} tokens."
    )
    yield f"It picks the span with the highest start plus end logit, of at most {decoding.max_answer_length} tokens."
    if decoding.null_threshold is None:
        yield "It never abstains: it gives a span even if the passage holds no answer."
    else:
        yield (
            "It abstains, with an empty answer, if the first token's start plus end logit, in the window where that is "
            f"lowest, exceeds the best span's by more than the threshold of {decoding.null_threshold:.4g}. "
            f"{answering.threshold_fit or 'That threshold was not fitted on labelled questions.'}"
        )
    yield str(answering.confidence or "Its confidence is a raw probability: it was not fitted, and may be far off.")
    yield "`answering.json` holds these settings, which only robustqa applies."


def _lineage(records: Records) -> Iterator[str]:
    origin = markdown_text(_name_of(records.origin))
    if not records.runs:
        yield f"This is a copy of {origin}. robustqa has no record of its training."
        return
    yield f"It starts from {origin}, whose own training is not on record here, and went through these runs in order."
    for at, run in enumerate(records.runs, 1):
        rows: list[dict[str, Value]] = [{"What": what, "On record": value} for what, value in _facts(run)]
        yield markdown(Table("", f"{at}. {run.folder.name}", rows))


def _facts(run: Training) -> Iterator[tuple[str, str]]:
    manifest, command = run.manifest, run.commands[-1]
    results, sizes = manifest.get("results") or {}, manifest.get("data_sizes", {})
    yield "Stage", f"{_STAGES.get(run.stage, run.stage)}, on {run.created[:10]}"
    if run.stage == "soup":
        yield "Members", ", ".join(map(_name_of, run.sources))
    else:
        named = value_of(command, "--train-datasets") or value_of(command, "--corpus")
        data = ", ".join(map(last_part, run.data_files or named.split(","))) or "the script's default datasets"
        counts = [
            f"{sizes[part]:,} {unit}" for part, unit in (("train", "questions"), ("corpus", "lines")) if part in sizes
        ]
        yield "Training data", data + "".join(f" ({count})" for count in counts)
    if made := [_made_by(command) for command in run.commands[:-1]]:
        yield "That data was made by", "; ".join(made)
    if run.teachers:
        yield "Taught by", ", ".join(map(_name_of, run.teachers))
    if folds := manifest["settings"].get("folds"):
        yield "Steps", f"{results.get('step', 0):,} over {folds} folds, whose models' weights were averaged"
    elif run.kept:
        validated = f", as the best on {sizes['val']:,} validation questions" if "val" in sizes else ""
        yield "Steps", f"{results['step']:,}; the checkpoint of {run.kept} was kept{validated}"
    settings = {**manifest["settings"], **(manifest.get("xtune") or {})}
    settings |= {flag: _own(value_of(command, f"--{flag}")) for flag in ("loss", "learner", "transform")}
    shown = {name: value for name, value in settings.items() if (value and name not in _UNREMARKABLE) or name == "seed"}
    yield "Settings", ", ".join(f"{name.replace('_', '-')} {_plain(value)}" for name, value in shown.items())
    yield "Libraries", ", ".join(f"{name} {version}" for name, version in run.versions.items())


def _own(value: str) -> str:
    """A user's function with its options, but without its file or any folders."""
    return without_folders(value).rpartition(".py:")[2]


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return "/".join(f"{without_folders(name)}={_plain(item)}" for name, item in value.items())
    if isinstance(value, list):
        return "/".join(map(_plain, value))
    return f"{value:.4g}" if isinstance(value, float) else "yes" if value is True else without_folders(str(value))


def _made_by(command: Sequence[str]) -> str:
    method, datasets = value_of(command, "--method"), value_of(command, "--train-datasets")
    names = ", ".join(map(last_part, datasets.split(",")))
    return command[0] + (f", with {_own(method)}" if method else "") + (f", from {names}" if names else "")


def _one_for_each_set(scores: Sequence[Result], decoding: Decoding) -> list[Result]:
    """For each set of questions, the newest evaluation that was decoded as the export decodes, or else the newest."""
    ranked = sorted(scores, key=lambda result: result.decoding == decoding)
    return list({result.header.questions: result for result in ranked}.values())


def _scores(result: Result, records: Records, decoding: Decoding) -> str:
    questions, marks = result.questions, Row("", [result]).points
    examples, datasets = questions.examples, questions.datasets
    parts = {"All": marks}
    for name in datasets if len(datasets) > 1 else ():
        parts[f"In {name}"] = marks.only(np.array([example.dataset == name for example in examples]))
    has_answer = np.array([bool(example.answers) for example in examples])
    if not has_answer.all():
        parts |= {"With an answer": marks.only(has_answer), "Without an answer": marks.only(~has_answer)}
    parts = {name: part for name, part in parts.items() if part.counted.any()}
    rows: list[dict[str, Value]] = [
        {
            "Questions": name,
            "Count": Number(part.counted.sum(), 0),
            "F1": number(f1.overall),
            "Exact match": number(em.overall),
        }
        for (name, part), (f1, em) in zip(parts.items(), estimate(questions, [*parts.values()]), strict=True)
    ]
    title = f"{len(examples):,} questions of {', '.join(datasets)}"
    return markdown(Table("", title, rows, " ".join(_notes(result, records, decoding))))


def _notes(result: Result, records: Records, decoding: Decoding) -> Iterator[str]:
    header, content = result.header, data_digest(result.questions.examples)
    validated, trained = ({run.recipe.get("data", {}).get(part) for run in records.runs} for part in ("val", "train"))
    yield "Brackets hold 95% intervals, by a bootstrap over passages. A score without one has too few passages."
    if result.rules:
        yield f"They are scored by {result.rules}."
    if header.held_out:
        yield f"The scores are {header.caveat}."
    if not Row("", [result]).is_fair or content in trained:
        yield "The model was trained on these questions, so the scores say nothing about new ones."
    elif content in validated or any(o.in_training and o.header.questions == header.questions for o in records.scores):
        yield "These questions picked the checkpoint, so the scores are optimistic."
    if header.shown and header.shown.never_answering:
        yield f"Never answering scores {header.shown.never_answering.f1:.2f}."
    if result.decoding != decoding:
        yield f"These answers were not decoded as above, but with {_decoded(result.decoding)}."
    # The parent's best way of decoding counts, so that the gain is not one that a flag would give too.
    if alike := [other for other in records.parent_scores if other.questions is result.questions]:
        before = max(alike, key=lambda other: (other.score.f1, other.decoding == result.decoding))
        how = "" if before.decoding == result.decoding else f", with {_decoded(before.decoding)}"
        gain = Row("", [result]).gain_over(Row("", [before]))
        yield (
            f"The model that the last run started from scores {before.score.f1:.2f} F1 on them{how}"
            + (f", so the gain is {gain} {gain.bounds}".rstrip() if gain else "")
            + "."
        )


def _decoded(decoding: Decoding) -> str:
    threshold = decoding.null_threshold
    abstention = "no abstention" if threshold is None else f"abstention at a threshold of {threshold:.4g}"
    return f"the {decoding.decoder} decoder, answers of at most {decoding.max_answer_length} tokens and {abstention}"


def _limits(source: ModelSource, scores: Sequence[Result]) -> Iterator[str]:
    if source.manifest.get("status") == "unfinished":
        yield "Its training had not finished. These are the weights of the best checkpoint up to then."
    yield "It only copies one span from the passage. It cannot count, answer yes or no, or join several places."
    if scores:
        yield "Its scores hold for questions and passages like those above. Other domains and languages are untested."
        yield (
            "The intervals cover the choice of passages, but not the training's seed. If this model was chosen from "
            "several by these scores, they are optimistic."
        )
    yield "It can be wrong while it is confident, and it inherits the biases of its data. Check answers that matter."
    if source.public_checkpoint:
        yield f"It descends from {markdown_text(source.public_checkpoint)}, whose training data may overlap yours."
    yield "No licence is on record. The terms of the model that it starts from, and of its data, still apply."
    touched = source.describe()["rules"] | ({"checkpoint": ""} if source.public_checkpoint else {})
    keys = (example.key for scored in scores for example in scored.questions.examples)
    if touched and course_rules.is_course_data(keys):
        uses = "; ".join(words for rule, words in course_rules.RULES.items() if rule in touched)
        yield f"Its lineage uses {uses}. A course may not allow that: ask its staff."
