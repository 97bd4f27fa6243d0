"""Plumbing that every script shares: logging, errors as one line, and what the common flags mean.

Functions here import what they need when they are called, so that --help and a mistake show before torch loads.
"""

from __future__ import annotations

import argparse
import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

import args
import robustqa as rq
from robustqa import edits, errors, plugins
from robustqa.errors import is_out_of_memory
from robustqa.settings import GC_THRESHOLD_AT_START
from robustqa.terminal import is_first_process

if TYPE_CHECKING:
    from robustqa.models.hardware import Hardware

log = logging.getLogger("robustqa")
errors.handle_ctrl_c()  # already now, because a script's other imports come before its `run`
gc.set_threshold(GC_THRESHOLD_AT_START)


@atexit.register
def _end_quickly() -> None:
    """Python would take seconds to free WordNet's objects one by one. A script with a model has frozen its own."""
    if gc.get_threshold()[0] == GC_THRESHOLD_AT_START:
        gc.freeze()


class _Console(logging.Handler):
    """Results go to stdout and warnings to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        stream = sys.stderr if warning else sys.stdout
        write = tqdm.write if sys.stderr.isatty() else print
        write((f"{record.levelname.lower()}: " if warning else "") + record.getMessage(), file=stream)
        stream.flush()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A log that cannot be written ends the script, where logging would print a traceback for every message."""
        if isinstance(error := sys.exception(), OSError):
            with suppress(OSError):  # closing tries once more to write what is left
                self.close()
            raise OSError(error.errno, error.strerror, self.baseFilename) from error
        super().handleError(record)


def log_to(path: Path) -> None:
    """Append all further messages to `path`, instead of to any earlier log file."""
    if not is_first_process():
        return
    for old in [handler for handler in log.handlers if isinstance(handler, logging.FileHandler)]:
        log.removeHandler(old)
        old.close()
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s", "%m.%d.%y %H:%M:%S"))
    log.addHandler(handler)


def hardware(flags: argparse.Namespace) -> Hardware:
    return rq.choose_hardware(flags.device, flags.precision, flags.piece_tokens, flags.compile)


def evaluator(flags: argparse.Namespace) -> rq.Evaluator:
    from robustqa.inference.evaluate import QUESTIONS
    from robustqa.ner.tagger import TAGGING

    windows = args.given(flags, "max_length", "overlap", "max_question_length")
    kind = TAGGING if getattr(flags, "task", "qa") == "ner" else QUESTIONS
    decoding, changes = args.settings(flags, rq.Decoding), args.decoding_changes(flags)
    dev = _eval_datasets_in(flags.threshold_dir, flags) if flags.threshold_dir and kind is QUESTIONS else []
    return rq.Evaluator(hardware(flags), decoding, windows, flags.recompute_features, kind, changes, dev)


def _eval_datasets_in(folder: Path, flags: argparse.Namespace) -> list[rq.Example]:
    reading = args.settings(flags, rq.ReadSettings)
    return rq.read_datasets(folder, flags.eval_datasets, unique_ids=True, settings=reading)


def questions_to_answer(flags: argparse.Namespace) -> list[rq.Example]:
    """--eval-datasets, refused now and not after the work if they cannot share the --sub-file."""
    from robustqa.results.leaderboard import check_ids

    if not flags.eval_dir.exists():
        raise rq.UserError(f"{flags.eval_dir} does not exist. Set --eval-dir, or get the data with prepare.py.")
    examples = _eval_datasets_in(flags.eval_dir, flags)
    if flags.sub_file:
        check_ids(examples)
    return examples


def data_to_answer(flags: argparse.Namespace) -> list[Any]:
    """--eval-datasets, as the items of --task."""
    from robustqa.ner.conll import read_sentences

    return read_sentences(flags.eval_dir, flags.eval_datasets) if flags.task == "ner" else questions_to_answer(flags)


def check_plugins(*references: str | None) -> None:
    """Load the user's files now, so that a mistake in one does not wait for the data and the model."""
    for reference in filter(None, references):
        plugins.load_plugin(reference)


def publish(
    result: Any,
    save_dir: Path,
    sub_file: str,
    remarks: Iterable[object] = (),
    data_dir: Path | None = None,
    before: Any = None,
) -> None:
    """Save an evaluation and its --sub-file, and put its scores, after any `remarks`, in the log and in TensorBoard.

    There, the `data_dir` of its questions names the tags, and an adapted system's curve starts `before` it adapted.
    """
    from robustqa.ner.tagging import Tagging, publish_tagging
    from robustqa.results import evaluations
    from robustqa.training.board import show_result

    log_to(save_dir / f"log_{'validation' if result.scores else 'test'}.txt")
    for remark in remarks:
        log.info(remark)
    if isinstance(result, Tagging):
        publish_tagging(result, save_dir, sub_file)
    else:
        evaluations.publish(result, save_dir, sub_file)
    show_result(result, save_dir, data_dir, before)


def run(main: Callable[[], object]) -> None:
    """Run a script's `main`. A mistake, a full disk or an interruption ends it with one line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    log.handlers = [_Console()]
    log.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    log.propagate = False
    signal.signal(signal.SIGTERM, errors.interrupt)
    try:
        errors.end_with_launcher()
        with edits.watching():
            _with_own_tracebacks(main)
        sys.stdout.flush()  # here, where a failure still gets its one line
    except rq.UserError as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except BrokenPipeError:  # the output was piped into a reader that has seen enough
        _discard_output()
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = ". Free some space, and run the same command." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        try:
            sys.stdout.flush()
        except OSError:  # the output goes to that disk too
            _discard_output()
        sys.exit(f"error: {place}{error.strerror or error}{remedy}")
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("error: Out of memory. Close other programs, or use --device cpu: either keeps the effective batch.")
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a launcher may pass the same interruption on again
        print(errors.INTERRUPTED, file=sys.stderr)
        sys.exit(errors.INTERRUPTED_STATUS)


def _with_own_tracebacks(main: Callable[[], object]) -> None:
    """A mistake in the user's own file is shown as Python would show it, without our frames above it."""
    try:
        main()
    except Exception as error:
        if isinstance(error, rq.UserError) or is_out_of_memory(error) or not (own := plugins.own_traceback(error)):
            raise
        sys.exit(own.rstrip())


def _discard_output() -> None:
    """Otherwise Python tries to write it again when it exits, and complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
