"""Ways to interrupt or kill a script at a chosen moment."""

import itertools
import multiprocessing
import os
import runpy
import signal
import sys
from pathlib import Path

from robustqa.training import learner

ROOT = Path(__file__).parent.parent


def after_calls(function, count, act):
    """`function`, with `act` done just before its call number `count`."""
    calls = itertools.count(1)

    def wrapper(*arguments, **options):
        if next(calls) == count:
            act()
        return function(*arguments, **options)

    return wrapper


def interrupt():
    signal.raise_signal(signal.SIGINT)


def die_at(moment, count, argv):
    """In a child process: run train.py, and send it SIGKILL in a step, within a save, or just after one."""
    owner, name = {"step": (learner.Learner, "update"), "save": (os, "fsync"), "saved": (Path, "unlink")}[moment]
    setattr(owner, name, after_calls(getattr(owner, name), count, lambda: os.kill(os.getpid(), signal.SIGKILL)))
    sys.argv = [str(ROOT / "train.py"), *argv]
    runpy.run_path(sys.argv[0], run_name="__main__")


def kill_at(moment, count, argv):
    context = multiprocessing.get_context("forkserver")  # imports torch once, not for every child
    heavy = ["robustqa.training.qa", "transformers.models.distilbert.modeling_distilbert"]
    context.set_forkserver_preload([*heavy, "transformers.models.auto.tokenization_auto", "torch._dynamo"])
    child = context.Process(target=die_at, args=(moment, count, argv))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
