"""The model card. Whatever a user has named passes through `_text` or a table, and so stays text."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from transformers import PreTrainedModel

import robustqa
from robustqa.data.windows import WindowSettings
from robustqa.export._onnx import MODEL, OUTPUTS, Check
from robustqa.export._records import Records, Scored
from robustqa.models.sources import ModelSource, _is_absolute
from robustqa.plugins import is_plugin, parse_reference
from robustqa.report.tables import Number, Value, _markdown_text, markdown, table
from robustqa.results import _rules
from robustqa.results._answering_file import Answering
from robustqa.results._evaluation_files import Decoding
from robustqa.results._recorded import flag_of, parts_of
from robustqa.results.intervals import _bootstrap, _Ratios, paired_gain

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


def model_card(
    source: ModelSource, model: PreTrainedModel, answering: Answering, records: Records, onnx: Check | None
) -> str:
    name = _short(source.run.resolve() if source.run else source.absolute_name)
    scores = _one_for_each_set(records.scores, answering.decoding)
    blocks = [
        _front_matter(records),
        f"# {_text(name)}",
        f"An extractive question-answering model: it answers with a span of the passage that it is given. It is a "
        f"{_text(model.config.model_type)} with {model.num_parameters():,} parameters, exported by robustqa "
        f"{robustqa.__version__}.",
        "## Use",
        _USE,
        *_onnx(onnx),
        "## How it answers",
        _bullets(_answering(answering)),
        "## Data and lineage",
        *_lineage(records),
        "## Scores",
        *(_scores(scored, records.parent_scores, answering.decoding) for scored in scores),
        *([] if scores else ["No evaluation of these weights on labelled questions is on record."]),
        "## Limits",
        _bullets(_limits(source, scores)),
    ]
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def _short(value: object) -> str:
    """A path without its folders, which are nobody else's business."""
    return parts_of(value)[-1] if _is_absolute(str(value)) else str(value)


def _text(value: object) -> str:
    return _markdown_text(_short(value))


def _bullets(items: Iterator[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _name_of(described: Mapping[str, Any]) -> str:
    return _short(described.get("run") or described["name"])


def _front_matter(records: Records) -> str:
    fields = {"library_name": "transformers", "pipeline_tag": "question-answering", "tags": ["robustqa"]}
    if records.runs and not records.origin["run"] and not _is_absolute(records.origin["name"]):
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
    origin = _text(_name_of(records.origin))
    if not records.runs:
        yield f"This is a copy of {origin}. robustqa has no record of its training."
        return
    yield f"It starts from {origin}, whose own training is not on record here, and went through these runs in order."
    for number, run in enumerate(records.runs, 1):
        rows: list[dict[str, Value]] = [{"What": what, "On record": value} for what, value in _facts(run.manifest)]
        yield markdown(table("", f"{number}. {_short(run.run and run.run.resolve())}", rows))


def _facts(manifest: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    command, results, sizes = manifest["command"], manifest.get("results") or {}, manifest.get("data_sizes", {})
    yield "Stage", f"{_STAGES.get(manifest['stage'], manifest['stage'])}, on {manifest['created'][:10]}"
    if members := manifest.get("sources"):
        yield "Members", ", ".join(map(_name_of, members))
    else:
        named = flag_of(command, "--train-datasets") or flag_of(command, "--corpus") or ""
        files = manifest.get("data_files") or filter(None, named.split(","))
        data = ", ".join(parts_of(file)[-1] for file in files) or "the script's default datasets"
        counts = [
            f"{sizes[part]:,} {unit}" for part, unit in (("train", "questions"), ("corpus", "lines")) if part in sizes
        ]
        yield "Training data", data + "".join(f" ({count})" for count in counts)
    if made := [_made_by(command) for command in manifest.get("data_commands", ())]:
        yield "That data was made by", "; ".join(made)
    if folds := manifest["settings"].get("folds"):
        yield "Steps", f"{results.get('step', 0):,} over {folds} folds, whose models' weights were averaged"
    elif results.get("step"):
        validated = f", as the best on {sizes['val']:,} validation questions" if "val" in sizes else ""
        yield "Steps", f"{results['step']:,}; the checkpoint of step {results['best_step']:,} was kept{validated}"
    settings = {**manifest["settings"], **(manifest.get("xtune") or {})}
    for flag in ("loss", "learner", "teacher"):
        settings[flag] = (value := flag_of(command, f"--{flag}")) and _own(value)
    shown = {name: value for name, value in settings.items() if (value and name not in _UNREMARKABLE) or name == "seed"}
    yield "Settings", ", ".join(f"{name.replace('_', '-')} {_plain(value)}" for name, value in shown.items())
    yield "Libraries", ", ".join(f"{name} {version}" for name, version in manifest["versions"].items())


def _own(value: str) -> str:
    """A user's function with its options, or a model, without any folders."""
    if is_plugin(value):
        return re.sub(r"""(['"])[^'"]*[/\\]""", r"\1", parse_reference(value).call)
    return _short(value)


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return "/".join(f"{_short(name)}={_plain(item)}" for name, item in value.items())
    if isinstance(value, list):
        return "/".join(map(_plain, value))
    return f"{value:.4g}" if isinstance(value, float) else "yes" if value is True else _short(value)


def _made_by(command: Sequence[str]) -> str:
    method, datasets = flag_of(command, "--method"), flag_of(command, "--train-datasets")
    names = ", ".join(parts_of(name)[-1] for name in (datasets or "").split(",") if name)
    return command[0] + (f", with {_own(method)}" if method else "") + (f", from {names}" if names else "")


def _one_for_each_set(scores: Sequence[Scored], decoding: Decoding) -> list[Scored]:
    """For each set of questions, the newest evaluation that was decoded as the export decodes, or else the newest."""
    return list({each.questions: each for each in sorted(scores, key=lambda each: each.decoding == decoding)}.values())


def _scores(scored: Scored, parent_scores: Sequence[Scored], decoding: Decoding) -> str:
    examples = scored.examples
    datasets = list(dict.fromkeys(example.dataset for example in examples))
    parts = {"All": list(range(len(examples)))}
    if len(datasets) > 1:
        parts |= {f"In {name}": [at for at, item in enumerate(examples) if item.dataset == name] for name in datasets}
    without = [at for at, example in enumerate(examples) if not example.answers]
    if without:
        parts["With an answer"] = [at for at, example in enumerate(examples) if example.answers]
        parts["Without an answer"] = without
    rows: list[dict[str, Value]] = []
    for name, chosen in parts.items():
        if chosen:
            f1, em = _estimates(scored, chosen)
            rows.append({"Questions": name, "Count": Number(len(chosen), 0), "F1": f1, "Exact match": em})

    notes = ["Brackets hold 95% intervals, by a bootstrap over passages. A score without one has too few passages."]
    if scored.trained_on:
        notes.append("The model was trained on these questions, so the scores say nothing about new ones.")
    elif scored.picked_checkpoint:
        notes.append("These questions picked the checkpoint, so the scores are optimistic.")
    if without:
        notes.append(f"Never answering scores {100 * len(without) / len(examples):.2f}.")
    if scored.decoding != decoding:
        notes.append(f"These answers were not decoded as above, but with {_decoded(scored.decoding)}.")
    alike = [other for other in parent_scores if other.examples == examples]
    if alike:  # the parent's best way of decoding, so that the gain is not one that a flag would give too
        before = max(alike, key=lambda other: (sum(f1 for f1, _ in other.marks), other.decoding == scored.decoding))
        ours, theirs = (100 * np.array(each.marks)[:, 0] for each in (scored, before))
        how = "" if before.decoding == scored.decoding else f", with {_decoded(before.decoding)}"
        notes.append(
            f"The model that the last run started from scores {theirs.mean():.2f} F1 on them{how}, "
            f"so the gain is {paired_gain(ours, theirs, examples)}."
        )
    return markdown(table("", f"{len(examples):,} questions of {', '.join(datasets)}", rows, " ".join(notes)))


def _decoded(decoding: Decoding) -> str:
    threshold = decoding.null_threshold
    abstention = "no abstention" if threshold is None else f"abstention at a threshold of {threshold:.4g}"
    return f"the {decoding.decoder} decoder, answers of at most {decoding.max_answer_length} tokens and {abstention}"


def _estimates(scored: Scored, chosen: Sequence[int]) -> list[Number]:
    """F1 and exact match over the chosen questions."""
    places = [(scored.examples[at].dataset, scored.examples[at].context) for at in chosen]
    columns = 100 * np.array(scored.marks)[list(chosen)].T
    found = [estimates.overall for estimates in _bootstrap([*map(_Ratios.mean_of, columns)], places)]
    return [Number(each.mean, interval=each if each.known else None) for each in found]


def _limits(source: ModelSource, scores: Sequence[Scored]) -> Iterator[str]:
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
        yield f"It descends from {_text(source.public_checkpoint)}, whose training data may overlap yours."
    yield "No licence is on record. The terms of the model that it starts from, and of its data, still apply."
    touched = source.describe()["rules"] | ({"checkpoint": ""} if source.public_checkpoint else {})
    if touched and _rules.is_course_data(example.key for scored in scores for example in scored.examples):
        uses = "; ".join(words for rule, words in _rules.RULES.items() if rule in touched)
        yield f"Its lineage uses {uses}. A course may not allow that: ask its staff."
