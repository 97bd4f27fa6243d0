"""What --task chooses from. Each part is imported when it is needed, so that a mistake shows before torch loads."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from robustqa.errors import UserError


def task_kind(task: str) -> Any:
    from robustqa.inference._task_kind import QUESTIONS
    from robustqa.ner.recipe import TAGGING

    return TAGGING if task == "ner" else QUESTIONS


def read_to_answer(task: str, flags: Namespace) -> list[Any]:
    from robustqa.data._settings import settings_in
    from robustqa.data.readers import read_datasets
    from robustqa.ner.conll import read_sentences
    from robustqa.results.leaderboard import check_ids

    if task == "ner":
        return read_sentences(flags.eval_dir, flags.eval_datasets)
    if not flags.eval_dir.exists():
        raise UserError(f"{flags.eval_dir} does not exist. Set --eval-dir, or get the data with prepare.py.")
    settings = settings_in(vars(flags))
    examples = read_datasets(flags.eval_dir, flags.eval_datasets, unique_ids=True, settings=settings)
    if flags.sub_file:
        check_ids(examples)
    return examples


def publish(result: Any, save_dir: Path, sub_file: str) -> None:
    from robustqa.ner.tagging import Tagging, publish_tagging
    from robustqa.results import evaluations

    if isinstance(result, Tagging):
        publish_tagging(result, save_dir, sub_file)
    else:
        evaluations.publish(result, save_dir, sub_file)
