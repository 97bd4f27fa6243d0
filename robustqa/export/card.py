"""What the catalogue has on an exported system, and the model card that shows it.

Whatever a user has named stays text, and a path is shown only by its last name.
"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from textwrap import indent

import robustqa
from robustqa import edits
from robustqa.catalogue import scores
from robustqa.catalogue.entries import Source, noting_damage, source_name
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.formats import Table, Value, markdown, markdown_text
from robustqa.catalogue.lineage import Lineage, code_of
from robustqa.catalogue.paths import is_on_hub
from robustqa.catalogue.results import Result
from robustqa.data.windows import WindowSettings
from robustqa.export import onnx_model
from robustqa.export.reproduce import SCRIPT, Replay
from robustqa.inference.evaluate import EDITED_FILES, predicting_edits
from robustqa.inference.members import save_dir_of
from robustqa.inference.systems import Saved
from robustqa.results import course_rules
from robustqa.results.calibration import Answering
from robustqa.results.evaluation_files import EVALUATIONS, read_answers
from robustqa.results.evaluations import answering_code
from robustqa.results.leaderboard import answers_csv, is_for_leaderboard
from robustqa.results.old_commands import value_of
from robustqa.results.runs import Training
from robustqa.training.recipe import data_digest

CARD = "README.md"
_ANSWERING_CODE = (*edits.LOGITS, "robustqa/results/decode", "robustqa/inference/combine")
_STAGES = {"qa": "Trained to answer questions", "tapt": "Masked language modelling", "soup": "An average of weights"}
_KINDS = {
    "model": "It is one model",
    "vote": "It is a vote, in which the member that is surest of its answer wins",
    "weighted": "It decodes a weighted mean of its members' logits",
    "adapted": "It adapts its member while it answers, so only `adapt.py` can run it",
}
_USE = """\
With robustqa, which cuts a passage of any length into windows and applies the settings below:

```python
import robustqa as rq

answer = rq.Reader("path/to/this/folder").answer("Who keeps the lighthouse?", "Ines keeps the lighthouse.")
print(answer.text, answer.start, answer.end, answer.probability, answer.confidence)
```"""
_USE_ALONE = """\
With transformers alone, for a passage that fits in one window. This leaves out the settings below:

```python
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = AutoModelForQuestionAnswering.from_pretrained("path/to/this/folder")
passage = "Ines keeps the lighthouse."
inputs = tokenizer("Who keeps the lighthouse?", passage, return_tensors="pt")
output = model(**inputs)
# Pick among the passage's tokens alone, since the logits of the question's may be untrained.
tokens = [at for at, part in enumerate(inputs.sequence_ids()) if part == 1]
spans = [(start, end) for start in tokens for end in tokens if start <= end]
start, end = max(spans, key=lambda span: output.start_logits[0, span[0]] + output.end_logits[0, span[1]])
answer = passage[inputs.token_to_chars(start).start : inputs.token_to_chars(end).end]
print(answer)
```"""
_USE_EDITED = f"""\
It answers with an edited robustqa, which may differ from the rules below. First read the files in `{EDITED_FILES}`,
copy them over a clone of robustqa, and work there."""
_USE_ONNX = f"""\
`{onnx_model.MODEL}` takes the tokenizer's output, and gives the logits, checked against torch's. Pick the answer among
the passage's tokens alone, since the logits of the question's may be untrained."""


@dataclass
class Records:
    shown: list[tuple[Catalogue, Result]] = field(default_factory=list)  # a result for each labelled set of questions
    runs: list[Training] = field(default_factory=list)  # all that it descends from, each after its parents
    csvs: dict[Path, bytes] = field(default_factory=dict)  # the files of answers, as it wrote them
    replay: Replay | None = None
    code: dict[str, bytes] = field(default_factory=dict)  # the edited files that it needs to give those answers


def read_records(named: Saved, system: Saved) -> Records:
    """`system` is the one that the user has `named`, or that one's only member."""
    running = edits.running()
    now = {name: running.read(file) for name, file in answering_code("model").items()}
    holder = (save_dir_of(named.folder) or named.folder).resolve()
    if not ((named.found and named.found.run) or (holder / EVALUATIONS).is_dir()):
        return Records(code=_needed(now))
    # A pipeline's members may lie beside its folder, in save/.
    for root in [holder.parent, *(above for above in holder.parents[1:2] if above.name == "save")]:
        catalogue = Catalogue(root, 3 + (root != holder.parent))
        own = [found for found in catalogue.results if found.holder.resolve() == holder and named.gave(found.system)]
        csvs = _files_of(own, holder, catalogue)
        wanted = [*csvs.values()]
        # If a file has been moved or changed since, the system's newest answers stand in for it.
        for split, result in ({} if named.found else {result.header.split: result for result in own}).items():
            if all(found.header.split != split for found in wanted):
                wanted.append(result)
                if name := value_of(result.header.command, "--sub-file"):
                    csvs[holder / f"{split}_{name}"] = result
        lineage = Lineage(catalogue)
        if named.found and (entry := catalogue.main_of(holder)):
            lineage.add_run(entry)
        for result in sorted(wanted, key=lambda result: result.header.created):
            lineage.add_result(result)
        if not lineage.lost:
            break
    scored = [result for result in catalogue.results if result.header.scores and system.gave(result.system)]
    # Unless its files of answers say otherwise, it is exported as it answers here and now.
    edited = wanted[-1].header.edits if wanted else running.edits(answering_code("model"))
    edited = edited | predicting_edits(system.source) if system.is_model and not wanted else edited
    windows = asdict(system.windows({}, system.decoding)) if system.is_model else None

    def likeness(result: Result) -> tuple[bool, ...]:
        header = result.header
        return (
            header.edits == edited,
            header.decoding == system.decoding,
            header.system.settings.get("windows") == windows,
        )

    ranked = [*sorted(scored, key=likeness), *wanted]
    shown = {result.header.questions: (catalogue, result) for result in ranked if result.header.scores}
    runs = [entry.run for entry in lineage.runs if entry.run]
    # Answers quote their passages. So a run that is only passed on as a model takes none along but the course's.
    is_private = named.found and runs and runs[-1].stage != "soup"
    kept = [file for file, result in csvs.items() if not is_private or is_for_leaderboard(result.questions.examples)]
    files = {file: _csv_of(csvs[file]) for file in kept}
    if wanted:
        now = {name: code for name, code in code_of(wanted[-1].folder / edits.CODE).items() if name in edited}
    return Records([*shown.values()], runs, files, Replay(lineage) if lineage.steps else None, _needed(now))


def _needed(code: dict[str, bytes]) -> dict[str, bytes]:
    """Edits that only read files or score answers change nothing for a `Reader`."""
    return code if any(name.startswith(_ANSWERING_CODE) for name in code) else {}


def _csv_of(result: Result) -> bytes:
    examples, answers = read_answers(result.folder)
    return answers_csv(examples, [answer.text for answer in answers])


def _files_of(results: list[Result], holder: Path, catalogue: Catalogue) -> dict[Path, Result]:
    """The files in `holder` that hold exactly the answers of one of these results."""
    written = {}
    for result in results:
        with noting_damage(result.folder, catalogue.problems):
            written[_csv_of(result)] = result
    files = [file for split in ("validation", "test") for file in sorted(holder.glob(f"{split}_*")) if file.is_file()]
    return {file: written[content] for file in files if (content := file.read_bytes()) in written}


def model_card(system: Saved, answering: Answering, records: Records, onnx: bool) -> str:
    fields = {"library_name": "transformers", "pipeline_tag": "question-answering", "tags": ["robustqa"]}
    if records.runs and is_on_hub(records.runs[0].sources[0]):
        fields["base_model"] = records.runs[0].sources[0]["name"]
    members = ", ".join(_name_of(system.system.sources[number]) for number in system.members)
    blocks = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in fields.items()), "---"]),
        f"# {markdown_text(_name_of(system.source.describe()) if system.is_model else system.folder.resolve().name)}",
        f"An extractive question-answering system, which answers with a span of the passage that it is given. "
        f"{_KINDS[system.system.kind]}. robustqa {robustqa.__version__} exported it.",
        members and f"`members/` holds {markdown_text(members)}, and `ensemble.json` says how they are combined.",
        *([] if system.system.kind == "adapted" else ["## Use", _USE]),
        _USE_EDITED if records.code else "",
        _USE_ALONE if system.is_model and not (system.source.architecture or records.code) else "",
        _USE_ONNX if onnx else "",
        "## How it answers",
        "\n".join(f"- {item}" for item in _answering(answering)),
        "## Data and lineage",
        *_lineage(records),
        "## Scores",
        *(block for catalogue, result in records.shown for block in _scores(catalogue, result, answering, records)),
        "" if records.shown else "No evaluation on labelled questions is on record.",
        "## Limits",
        "\n".join(f"- {item}" for item in _limits(system, records)),
    ]
    return "\n\n".join(block.strip("\n") for block in blocks if block) + "\n"


def _name_of(source: Source) -> str:
    return source["name"] if is_on_hub(source) else source_name(source)


def _answering(answering: Answering) -> Iterator[str]:
    windows, decoding = WindowSettings(**answering.windows), answering.decoding
    if answering.windows:
        yield f"It reads a passage in windows of {windows.max_length} tokens that overlap by {windows.overlap}."
        yield f"It cuts a question after {windows.max_question_length} tokens."
    yield f"It picks the passage's span of at most {decoding.max_answer_length} tokens by its start plus end logit."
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
    rows: list[dict[str, Value]] = [
        {
            "Run": run.folder.name,
            "Stage": f"{_STAGES.get(run.stage, run.stage)}, on {run.created[:10]}",
            "Starts from": ", ".join(map(_name_of, run.sources)),
            "Data": ", ".join(f"{size:,} {part}" for part, size in run.manifest.get("data_sizes", {}).items()),
            "Kept": run.kept,
        }
        for run in records.runs
    ]
    versions = ", ".join(f"{name} {version}" for run in records.runs[-1:] for name, version in run.versions.items())
    yield markdown(Table("", "Runs", rows, f"With {versions}.")) if rows else "robustqa has no record of its training."
    if records.replay:
        yield f"`sh {SCRIPT} DATA_FOLDER` runs these commands again, each under the code that it ran:"
        yield indent("\n".join(shlex.join(command) for _, *command in records.replay.commands), "    ")


def _scores(catalogue: Catalogue, result: Result, answering: Answering, records: Records) -> Iterator[str]:
    comparison, content = scores.alone(catalogue, result), data_digest(result.questions.examples)
    tables = scores.score_table(comparison), scores.dataset_table(comparison), scores.abstention_table(comparison)
    yield from map(markdown, filter(None, tables))
    if any(run.recipe.get("data", {}).get("train") == content for run in records.runs):
        yield "It was trained on these questions, so the scores say nothing about new ones."
    elif result.in_training or any(run.recipe.get("data", {}).get("val") == content for run in records.runs):
        yield "These questions picked the checkpoint, so the scores are optimistic."
    if answering.windows and (windows := result.system.settings.get("windows", answering.windows)) != answering.windows:
        yield f"These answers were not read in the windows above, but with {markdown_text(str(windows))}."
    if result.decoding != answering.decoding:
        yield f"These answers were not decoded as above, but with {markdown_text(str(result.decoding.record()))}."


def _limits(system: Saved, records: Records) -> Iterator[str]:
    if any(source.manifest.get("status") == "unfinished" for source in system.sources):
        yield "Its training had not finished. These are the weights of the best checkpoint up to then."
    yield "It only copies one span from the passage. It cannot count, answer yes or no, or join several places."
    yield "Any scores hold only for questions like those above, and are optimistic if they helped to choose the system."
    yield "It can be wrong while it is confident, and it inherits the biases of its data. Check answers that matter."
    public = ", ".join(dict.fromkeys(filter(None, (source.public_checkpoint for source in system.sources))))
    if public:
        yield f"It descends from {markdown_text(public)}, whose training data may overlap yours."
    yield "No licence is on record. The terms of the model that it starts from, and of its data, still apply."
    touched = {*course_rules.of_sources([source.describe() for source in system.sources]), public and "checkpoint"}
    uses = "; ".join(words for rule, words in course_rules.RULES.items() if rule in touched)
    keys = (example.key for _, result in records.shown for example in result.questions.examples)
    if uses and course_rules.is_course_data(keys):
        yield f"Its lineage uses {uses}. A course may not allow that: ask its staff."
