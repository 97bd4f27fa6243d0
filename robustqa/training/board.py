"""TensorBoard, such that all systems stand on one screen, and a resumed run shows no step twice."""

import os
import random
import sys
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from robustqa.data.layout import COURSE_INDOMAIN
from robustqa.results.course_rules import COURSE_DATASETS
from robustqa.results.evaluations import Evaluation
from robustqa.results.metrics import Scores
from robustqa.results.runs import manifest_if_readable
from robustqa.terminal import is_first_process

# TensorBoard imports TensorFlow wherever that is installed, as on Colab, unless it finds a module of this name. That
# would cost every job several seconds and half a gigabyte. The imports below must therefore come after this line.
sys.modules.setdefault("tensorboard.compat.notf", ModuleType("tensorboard.compat.notf"))

from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # noqa: E402
from tensorboard.summary.writer.record_writer import RecordWriter  # noqa: E402
from torch.utils.tensorboard import summary  # noqa: E402

EVENT_FILES = "events.out.tfevents.*"
# The HParams table's columns, and the setting that fills each. More than four push the score off a laptop's screen.
COLUMNS = {"reinit_blocks": "reinit_layers", "epochs": "num_epochs", "lr": "lr", "seed": "seed"}
SAMPLES = 10


class Board:
    """Writes into `folder`, or nowhere if that is None.

    It replaces the event files whose names end in `part`, or else all of them. `kept` is what `sizes` gave when the
    state at `step` was saved. Anything written since is about to be written again, so it is cut off.
    """

    def __init__(
        self, folder: Path | None, step: int = 0, kept: Mapping[str, int] | None = None, part: str = ""
    ) -> None:
        self._file = folder and folder / f"events.out.tfevents.{int(time.time())}.{part or format(step, '09')}"
        if folder is None:
            return
        folder.mkdir(parents=True, exist_ok=True)
        for path in list(folder.glob(EVENT_FILES)):
            if kept and path.name in kept:
                os.truncate(path, min(kept[path.name], path.stat().st_size))
            elif not part or path.name.split(".", 4)[-1] == part:
                path.unlink()
        self._write(0, file_version="brain.Event:2")
        if step:  # this tells a TensorBoard that is already open to forget the later steps too
            self._write(step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        for tag, value in values.items():
            self._write(step, summary=summary.scalar(tag, value))

    def texts(self, values: Mapping[str, str], step: int) -> None:
        for tag, text in values.items():  # TensorBoard renders Markdown, in which only an indented block stays as it is
            plain = "\n".join(text.splitlines()).encode(errors="backslashreplace").decode()
            self._write(step, summary=summary.text(tag, textwrap.indent(plain, "    ", lambda line: True)))

    def describe(self, about: Mapping[str, Any], tags: Iterable[str]) -> None:
        """Name a system in the Text tab, and put its settings in the HParams table if its `tags` have a dev score.

        TensorBoard takes the table's columns from whichever run it reads first, and its parallel coordinates leave out
        a run that lacks any of them. So all rows have the same one score, and 0 for a setting that does not apply.
        """
        if words := [f"{name}: {about[name]}" for name in ("parent", "data", "method") if about.get(name)]:
            self.texts({"about": "\n".join(words)}, 0)
        if score := next((tag for tag in tags if tag.endswith("_F1") and not tag.startswith("final/indomain")), None):
            row = {column: about.get(setting) or 0 for column, setting in COLUMNS.items()}
            for columns_then_row in summary.hparams(row, {score: 0})[:2]:
                self._write(0, summary=columns_then_row)

    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._file.parent.glob(EVENT_FILES)} if self._file else {}

    def _write(self, step: int, **content: Any) -> None:
        """torch's SummaryWriter would write in a thread of its own, which a full disk ends with a traceback."""
        if self._file:
            try:
                with self._file.open("ab") as file:
                    RecordWriter(file).write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self._file)) from error


def section_of(folder: Path | None, datasets: Iterable[str], decoder: str = "exact") -> str:
    """`dev` for the target domains' dev set, `indomain` for the in-domain one, and else the folder's own name."""
    name = folder.absolute().name if folder else "dev"
    if name in ("oodomain_val", "val", "validation", "dev"):
        name = "indomain" if set(datasets) <= set(COURSE_INDOMAIN) and name != "oodomain_val" else "dev"
    name = "indomain" if name == "indomain_val" else name
    return name if decoder == "exact" else f"{name}_{decoder}"


def score_tags(scores: Scores) -> dict[str, float]:
    """The course's tags, for the questions that pick the checkpoint."""
    named = {"val": scores.overall} | {f"val_{name}": score for name, score in scores.datasets.items()}
    return {
        f"{name}/{tag}": value for name, score in named.items() for tag, value in (("F1", score.f1), ("EM", score.em))
    }


def section_tags(section: str, scores: Scores) -> dict[str, float]:
    """A model for one of the course's three domains has no score that stands beside those on all three."""
    tags = {f"{section}_by_dataset/{name}_F1": score.f1 for name, score in scores.datasets.items()}
    if set(scores.datasets) < COURSE_DATASETS:
        return tags
    return {f"{section}/F1": scores.overall.f1, f"{section}/EM": scores.overall.em, **tags}


def final_tags(tags: Mapping[str, float]) -> dict[str, float]:
    return {f"final/{tag.replace('/', '_')}": value for tag, value in tags.items() if tag.endswith(("/F1", "/EM"))}


def samples(evaluation: Evaluation, count: int) -> list[str]:
    """The same questions for every system."""
    pairs = list(zip(evaluation.examples, evaluation.predictions, strict=True))
    return [
        f"Question: {example.question}\n"
        f"Answer: {' | '.join(gold.text for gold in example.answers or ()) or '(none)'}\n"
        f"Prediction: {prediction.text or '(none)'}\n"
        f"Context: {example.context}"
        for example, prediction in random.Random(0).sample(pairs, min(count, len(pairs)))
    ]


def shown_scores(result: Any) -> Scores:
    return result.shown if isinstance(result, Evaluation) and result.shown else result.scores


def show_result(result: Any, save_dir: Path, data_dir: Path | None, before: Any = None) -> None:
    """Put a finished system's scores on the board of its folder, with the `before` of an adapted one."""
    if not (result.scores and is_first_process()):
        return
    system, decoder = result.system, result.decoding.decoder if isinstance(result, Evaluation) else "exact"
    section = section_of(data_dir, result.scores.datasets, decoder)
    run, manifest = system.kind == "model" and system.sources[0].get("run"), manifest_if_readable(save_dir)
    if manifest and (not run or Path(run).resolve() != save_dir.resolve() or manifest["status"] == "unfinished"):
        return  # the folder's board is another model's, or is still being written

    board, trained = Board(save_dir, part=f"{section}.scores"), manifest.get("results") or {}
    tags, step = section_tags(section, shown_scores(result)), trained.get("best_step") or int(before is not None)
    if before is not None:
        board.scalars(section_tags(section, shown_scores(before)), 0)
    # The training may have drawn these scores as a curve. Runs of earlier releases name the `section` that it drew.
    points = trained.get("validations", ())
    has_curve = section == trained.get("section") or any(tags.keys() <= point.keys() for point in points)
    if not has_curve:
        board.scalars(tags, step)
    board.scalars(final_tags(tags), step)
    if isinstance(result, Evaluation):
        board.texts({f"{section}/samples": "\n\n".join(samples(result, SAMPLES))}, step)
    if not trained:
        parents = " + ".join(Path(source["name"]).name for source in system.sources)
        method = system.settings.get("method") or {"model": "untuned"}.get(system.kind, system.kind)
        board.describe(
            {**system.settings, "parent": parents, "method": manifest.get("stage", method)}, final_tags(tags)
        )
    elif section == "dev" and not has_curve:  # its training had no dev score, and so no row in the HParams table
        board.describe(manifest["settings"], final_tags(tags))
