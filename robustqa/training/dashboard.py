"""What lets TensorBoard compare all systems on one screen: tags that mean the same questions, and the HParams table."""

import random
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from robustqa.data.layout import COURSE_INDOMAIN
from robustqa.progress import is_first_process
from robustqa.results.course_rules import COURSE_DATASETS
from robustqa.results.evaluations import Evaluation
from robustqa.results.metrics import Scores
from robustqa.results.runs import manifest_if_readable
from robustqa.training.board import Board

# The HParams table's columns, and the setting that fills each. More than four push the score off a laptop's screen.
COLUMNS = {"reinit_blocks": "reinit_layers", "epochs": "num_epochs", "lr": "lr", "seed": "seed"}
SAMPLES = 10


def section_of(folder: Path | None, datasets: Iterable[str], decoder: str = "exact") -> str:
    """`dev` for the target domains' dev set, `indomain` for the in-domain one, and else the folder's own name."""
    name = folder.absolute().name if folder else "dev"
    if name in ("oodomain_val", "val", "validation", "dev"):
        name = "indomain" if set(datasets) <= set(COURSE_INDOMAIN) and name != "oodomain_val" else "dev"
    name = "indomain" if name == "indomain_val" else name
    return name if decoder == "exact" else f"{name}_{decoder}"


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


def write_row(board: Board, values: Mapping[str, Any], tags: Iterable[str] = ()) -> None:
    """Put a system in the HParams table if its final `tags` have a dev score, and the other `values` in the Text tab.

    TensorBoard takes the table's columns from whichever run it reads first, and its parallel coordinates leave out a
    run that lacks any of them. So all rows have the same one score, and 0 for a setting that does not apply.
    """
    if about := [f"{name}: {value}" for name, value in values.items() if name not in COLUMNS and value]:
        board.texts({"about": "\n".join(about)}, 0)
    if score := next((tag for tag in tags if tag.endswith("_F1") and not tag.startswith("final/indomain")), None):
        board.hyperparameters({name: values.get(name) or 0 for name in COLUMNS}, score)


def _settings_row(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {column: settings.get(name) for column, name in COLUMNS.items()}


def row_of_run(manifest: Mapping[str, Any], data: str, method: Iterable[str]) -> dict[str, Any]:
    parent = Path(manifest.get("parent", {}).get("name", "")).name
    about = {"parent": parent, "data": data, "method": " + ".join(method) or manifest.get("stage", "")}
    return _settings_row(manifest["settings"]) | about


def shown_scores(result: Any) -> Scores:
    return result.shown if isinstance(result, Evaluation) and result.shown else result.scores


def show_result(result: Any, save_dir: Path, data_dir: Path | None, before: Any = None) -> None:
    """Put a finished system's scores on the board, with the `before` of an adapted one."""
    if not (result.scores and is_first_process()):
        return
    system, decoder = result.system, result.decoding.decoder if isinstance(result, Evaluation) else "exact"
    section = section_of(data_dir, result.scores.datasets, decoder)
    # A run's scores belong with its curves, also when they are saved in a folder beside it.
    run = Path(system.sources[0]["run"]) if system.kind == "model" and system.sources[0].get("run") else None
    folder = run if run and run.parent == save_dir.resolve().parent else save_dir
    manifest = manifest_if_readable(folder)
    if manifest and (folder != run or manifest["status"] == "unfinished"):
        return  # the folder's board is another model's, or is still being written

    for earlier in folder.glob("events.out.tfevents.*.*.scores"):
        if earlier.name.split(".", 4)[4] == f"{section}.scores":
            earlier.unlink()
    board = Board(None)
    board._open(folder / f"events.out.tfevents.{int(time.time())}.{section}.scores")
    tags, trained = section_tags(section, shown_scores(result)), manifest.get("results") or {}
    step = trained.get("best_step") or int(before is not None)
    if before is not None:
        board.scalars(section_tags(section, shown_scores(before)), 0)
    if section != trained.get("section"):  # or else its training has drawn the curve
        board.scalars(tags, step)
    board.scalars(final_tags(tags), step)
    if isinstance(result, Evaluation):
        board.texts({f"{section}/samples": "\n\n".join(samples(result, SAMPLES))}, step)
    if not trained:
        parents = " + ".join(Path(source["name"]).name for source in system.sources)
        method = system.settings.get("method") or {"model": "untuned"}.get(system.kind, system.kind)
        row = {"parent": parents, "method": manifest.get("stage", method)}
        write_row(board, row | _settings_row(system.settings), final_tags(tags))
    elif section == "dev" != trained.get("section"):  # its training, such as an in-domain one, had no dev score
        write_row(board, _settings_row(manifest["settings"]), final_tags(tags))
