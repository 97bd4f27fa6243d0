"""Evaluate a model on some questions or other items, without running it if its logits for them are already saved.

A `TaskKind` holds all that this code cannot know about a task. Its items are what a model is asked about, such as
questions. Its rows are what the model reads, such as windows. Its result is an `Evaluation`, or a class with the same
`system`, `examples`, `scores`, `folder` and `applied_to`.
"""

import logging
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from robustqa import edits
from robustqa.data.readability import check_readable
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, make_windows
from robustqa.errors import UserError
from robustqa.files.readers import read_file
from robustqa.inference.predict import Outputs, fill_outputs, gives_again, window_outputs
from robustqa.models.architecture import without_helpers
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, check_length, load_trained
from robustqa.models.sources import HAS_ANSWERING, ModelSource, answering_of, unusual_limit
from robustqa.plugins import helper_edits
from robustqa.results import evaluations
from robustqa.results.calibration import ThresholdFit, fit_threshold
from robustqa.results.comparisons import are_trained_on, has_unanswerable, read_trained, unseen
from robustqa.results.decode import Decoding
from robustqa.results.evaluation_files import read_typed
from robustqa.results.evaluations import Evaluation, Seen, System, has_saved_work, working_in
from robustqa.results.logits import blank_logits
from robustqa.storage import cache_dir, digest

log = logging.getLogger(__name__)

Items = Sequence[Any]
Rows = Any
Result = Any
T = TypeVar("T")

FOR_THRESHOLDS = "thresholds"  # the cache's folder for the answers that thresholds are fitted on
ENSEMBLE, MEMBERS = "ensemble.json", "members"  # in the export of any system that is not one model
# The export of a system that answered under edits to this package lists them, and has their files.
EDITS, EDITED_FILES = "edits.json", f"{edits.CODE}/answering"
EXPORT_VERSION = 1  # of both files


@dataclass(frozen=True)
class Work:
    """Rows that wait for their logits."""

    item: np.ndarray  # the number of each row's item
    outputs: Outputs
    result: Callable[[System, dict[str, Any]], Result]  # made from the filled outputs, with some notes


@dataclass(frozen=True)
class TaskKind:
    # Its data.
    read_file: Callable[[Path], list[Any]]
    examples: Callable[[Items], Sequence[Example]]  # each item's text, dataset and id
    # Running a model.
    load: Callable[[ModelSource, Items], Loaded]  # refuses a model that is not trained for these items
    rows: Callable[[Items, Loaded, WindowSettings, bool], Rows]  # the last argument says to ignore cached tokens
    work: Callable[[Items, Loaded, Rows, Decoding], Work]
    # Its evaluation folder.
    read_result: Callable[[Path], Result]
    save: Callable[[Result, Path], Path]
    # Where it departs from the way with questions, which stands in train.py and in the defaults of adaptation.
    recipe: Callable[..., Any] | None = None
    stream_defaults: Mapping[str, Any] = field(default_factory=dict)
    method_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _load(source: ModelSource, examples: Sequence[Example]) -> Loaded:
    return load_trained(source)


def _windows(examples: Sequence[Example], loaded: Loaded, settings: WindowSettings, recompute: bool) -> Windows:
    check_readable(loaded.tokenizer, examples)
    return make_windows(examples, PairTokenizer(loaded.tokenizer), settings, recompute=recompute)


def _work(examples: Sequence[Example], loaded: Loaded, windows: Windows, decoding: Decoding) -> Work:
    logits = blank_logits(windows)

    def result(system: System, notes: dict[str, Any]) -> Evaluation:
        return evaluations.from_logits(system, examples, decoding, logits, notes)

    return Work(windows.example, window_outputs(windows, logits), result)


QUESTIONS = TaskKind(
    read_file=read_file,
    examples=list,
    load=_load,
    rows=_windows,
    work=_work,
    read_result=evaluations.read_evaluation,
    save=evaluations.save_evaluation,
)


def window_settings(source: ModelSource, changes: Mapping[str, int]) -> WindowSettings:
    """The windows that the model was trained with, except where the user says otherwise."""
    return WindowSettings(**{**answering_of(source).windows, **changes})


def predicting_edits(source: ModelSource) -> edits.Edits:
    """The edits that change this model's logits: in the package, or in the files that its architecture imports."""
    code, tagger = edits.running(), ("robustqa/ner/",) if source.has_tag_head else ()
    return code.edits(code.under((*edits.LOGITS, *tagger))) | helper_edits(without_helpers(source))


def check_code(folder: Path) -> None:
    """Without its edits, an export would give other answers. They may be a stranger's, so they never run unasked."""
    while (above := folder.resolve().parent).name == MEMBERS and (above.parent / ENSEMBLE).exists():
        folder = above.parent  # a member answers under its ensemble's edits
    theirs = read_typed(folder / EDITS, EXPORT_VERSION, dict[str, str]) if (folder / EDITS).exists() else {}
    for name, wanted in theirs.items():
        if not (file := edits.path_of(name)).is_file() or edits.code_digest(edits.running().read(file)) != wanted:
            raise UserError(
                f"{folder} answers with its own {name}, which this robustqa lacks. Read the export's files in "
                f"{EDITED_FILES}. If you trust them, copy them over a clone of robustqa, and work there."
            )


def check_code_of(source: ModelSource) -> None:
    """`check_code` for an exported model, which may be on the hub."""
    if source.config.get(HAS_ANSWERING):
        check_code((source.find(EDITS) or source.file("config.json")).parent)


def model_system(source: ModelSource, windows: WindowSettings, precision: str) -> System:
    settings = {"windows": asdict(windows), "precision": precision, **edits.on_record(predicting_edits(source))}
    described = source.describe() | unusual_limit(answering_of(source).decoding.max_answer_length)
    return System("model", settings, [described], source.public_checkpoint)


def threshold_for(evaluation: Evaluation, trained: np.ndarray) -> ThresholdFit | None:
    """The threshold that suits these logits, on the questions that are not among the `trained` hashes."""
    usable = [evaluation.examples[at] for at in unseen(evaluation.examples, trained)]
    if not usable:
        return None
    at_zero = evaluation.having_seen(Seen()).applied_to(usable, replace(evaluation.decoding, null_threshold=0.0))
    return fit_threshold(usable, at_zero.spans)


def held_out(evaluation: Evaluation, trained: np.ndarray, fit: ThresholdFit | None) -> Evaluation:
    """Without the credit for questions that the model has trained on, or that have fitted its threshold."""
    examples = evaluation.examples
    keys = frozenset(example.key for example in compress(examples, are_trained_on(examples, trained)))
    return evaluation.having_seen(Seen(keys, fit.shifts(examples, evaluation.decoding) if fit else {}))


@dataclass(frozen=True)
class Evaluator:
    """It takes the items of its `kind` of task as `examples`, and gives that kind's results."""

    hardware: Hardware
    decoding: Decoding = field(default_factory=Decoding)
    window_changes: Mapping[str, int] = field(default_factory=dict)
    recompute: bool = False
    kind: TaskKind = QUESTIONS
    decoding_changes: Mapping[str, Any] = field(default_factory=dict)  # for `Decoding.changed`, over what a run has
    threshold_questions: Sequence[Example] = ()  # if there are any, each model's threshold is fitted on them
    model: ModelSource | None = None  # after `for_model`
    fit: ThresholdFit | None = None  # of that model's threshold

    @property
    def stated(self) -> dict[str, Any]:
        """What the user has said about decoding. A field of `decoding` that is at its default says nothing."""
        defaults = vars(Decoding())
        stated = {name: value for name, value in vars(self.decoding).items() if value != defaults[name]}
        return {**stated, "decoder": self.decoding.decoder, **self.decoding_changes}

    def remembering(self, remembered: Decoding) -> "Evaluator":
        """It decodes as `remembered` except where the user says otherwise, and does so for any model."""
        decoding = remembered.changed(**self.stated)
        return replace(self, decoding=decoding, decoding_changes=decoding.record() | {"abstain": decoding.abstains})

    def for_model(self, source: ModelSource) -> "Evaluator":
        """With the longest answer and the threshold that the model remembers, unless the user gave others."""
        if self.model == source:
            return self
        answering = answering_of(source)
        ours = replace(self.remembering(answering.decoding), model=source, fit=answering.threshold_fit)
        if self.threshold_questions and ours.decoding.abstains and "null_threshold" not in self.stated:
            answers = ours._answers(source, self.threshold_questions, cache_dir(FOR_THRESHOLDS))
            if fit := threshold_for(answers, read_trained([source.run or source.folder])):
                fitted = replace(answering.decoding, null_threshold=fit.threshold)
                return replace(self.remembering(fitted), model=source, fit=fit)
        return ours

    def with_limit(self, tokens: int) -> "Evaluator":
        """With this longest answer for every model, unless the user gave one."""
        return replace(self, decoding_changes={"max_answer_length": tokens, **self.stated})

    def for_questions(self, examples: Items) -> "Evaluator":
        """It abstains if the labels say that some of these questions have no answer, unless the user said not to."""
        if self.kind is not QUESTIONS or not has_unanswerable([*examples, *self.threshold_questions]):
            return self
        return replace(self, decoding_changes={"abstain": True, **self.decoding_changes})

    def system(self, source: ModelSource) -> System:
        check_code_of(source)
        return model_system(source, self._answering_windows(source), self.hardware.precision)

    def _answering_windows(self, source: ModelSource) -> WindowSettings:
        """They overlap so far that the longest answer which the model may give is whole in one of them."""
        longest = self.remembering(answering_of(source).decoding).decoding.max_answer_length
        return window_settings(source, self.window_changes).holding(longest)

    def window_settings(self, source: ModelSource, loaded: Loaded) -> WindowSettings:
        """The windows for this model, which are refused if it has too few positions for them."""
        settings = window_settings(source, self.window_changes)
        check_length(loaded, settings.max_length)
        return settings

    def load(self, source: ModelSource, examples: Items) -> tuple[Loaded, Rows]:
        loaded = self.kind.load(source, examples)
        self.hardware.prepare(loaded.model)
        return loaded, self.windows(source, loaded, examples)

    def windows(self, source: ModelSource, loaded: Loaded, examples: Items) -> Rows:
        settings = self._answering_windows(source)
        check_length(loaded, settings.max_length)
        return self.kind.rows(examples, loaded, settings, self.recompute)

    def evaluate(self, source: ModelSource, examples: Items, save_dir: str | Path) -> Result:
        """The model's evaluation: one saved earlier, or else a new one, which is saved in `save_dir`."""
        ours = self.for_questions(examples).for_model(source)
        if ours.fit and ours.fit.threshold == ours.decoding.null_threshold:
            log.info(ours.fit)
        return ours._answers(source, examples, Path(save_dir))

    def _answers(self, source: ModelSource, examples: Items, save_dir: Path) -> Result:
        system, places = self.system(source), [save_dir, source.run] if source.run else [save_dir]
        if found := self.saved(source, examples, places):
            return found
        elsewhere = [cache_dir(FOR_THRESHOLDS)] if self.threshold_questions else []
        if source.run and evaluations.split_of(self.kind.examples(examples)) == "test":
            # That pass is long, and a training that an edit has repeated may have ended with the same weights.
            elsewhere += sorted(source.run.parent.glob("*/"))
        if elsewhere and (found := self.saved(source, examples, elsewhere)):
            return self.keep(found, save_dir)

        loaded, rows = self.load(source, examples)
        work = self.kind.work(examples, loaded, rows, self.decoding)
        # Earlier releases did not record a hub model's tokenizer, and could answer without one. So their logits are
        # tried before they serve.
        untried = self.find(places, examples, lambda saved: saved.digest == system.digest and not saved.tokenizer)
        if untried and self.hardware.share(gives_again(loaded.model, work.outputs, untried.logits, self.hardware)):
            log.info("Reusing the logits that were saved for these questions.")
            return replace(untried, system=system)

        def predict(scratch: Path) -> dict[str, Any]:
            fill_outputs(loaded.model, work.outputs, self.hardware, scratch)
            return {}

        return self.complete(work, predict, system, examples, save_dir)

    def saved(
        self, source: ModelSource, examples: Items, places: Iterable[str | Path], any_precision: bool = False
    ) -> Result | None:
        """The model's evaluation, if one of these folders has its logits."""
        ours = self.for_questions(examples).for_model(source)
        wanted = ours.system(source)

        def accept(system: System) -> bool:
            is_same = system.stands_for(wanted) if any_precision else system.digest == wanted.digest
            return is_same and system.tokenizer == wanted.tokenizer

        if found := ours.find(places, examples, accept):
            log.info("Reusing the logits that were saved for these questions.")
        return found and replace(found, system=replace(wanted, settings=found.system.settings))

    def complete(
        self, work: Work, fill: Callable[[Path], dict[str, Any]], system: System, examples: Items, save_dir: str | Path
    ) -> Result:
        """Time the work, and save its result. `fill` does it, with a folder for its progress, and gives notes on it."""
        questions = self.kind.examples(examples)
        key = digest(system.digest, evaluations.questions_digest(questions), [example.key for example in questions])
        scratch = Path(save_dir, evaluations.EVALUATIONS, f".progress-{key}")
        resumed, start = has_saved_work(scratch), time.perf_counter()
        with working_in(scratch) if self.hardware.is_main else nullcontext():  # so that status.py sees it
            notes = fill(scratch)
        if not resumed:
            seconds = round(time.perf_counter() - start, 3)
            notes |= {"seconds": seconds, "samples": len(work.item), "hardware": str(self.hardware)}
        result = self.keep(self._held_out(work.result(system, notes)), save_dir)
        if self.hardware.is_main:
            shutil.rmtree(scratch, ignore_errors=True)
        return result

    def _held_out(self, result: Result) -> Result:
        if self.model and isinstance(result, Evaluation):
            return held_out(result, read_trained([self.model.run or self.model.folder]), self.fit)
        return result

    def find(self, places: Iterable[str | Path], examples: Items, accept: Callable[[System], bool]) -> Result | None:
        """The newest saved evaluation of these items by a system that `accept`s."""
        if self.recompute:
            return None
        found = None
        if self.hardware.is_main:
            found = find_saved(map(Path, places), self.kind.examples(examples), accept, self.kind.read_result)
        found = self.hardware.share(found)
        return found and self._held_out(found.applied_to(examples, self.decoding))

    def keep(self, evaluation: Result, save_dir: str | Path) -> Result:
        if not self.hardware.is_main:
            return evaluation
        return replace(evaluation, folder=self.kind.save(evaluation, Path(save_dir)))


def find_saved(
    places: Iterable[Path], examples: Sequence[Example], accept: Callable[[System], bool], read: Callable[[Path], T]
) -> T | None:
    questions = evaluations.questions_digest(examples)
    for place in dict.fromkeys(places):
        for folder, header in evaluations.saved_evaluations(place).items():
            if header["questions"] == questions and accept(System(**header["system"])):
                try:
                    return read(folder)
                except (UserError, OSError) as error:
                    log.warning(f"Ignored: {error}")
    return None
