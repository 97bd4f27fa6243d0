"""Fixtures for the numbered steps. The scripts that they launch run in this process."""

import logging
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import tiny

import robustqa
from robustqa.jobs import commands

ROOT = Path(__file__).parent.parent
CHECKS = ("prepare.py", "submit.py", "report.py")


@pytest.fixture
def course(data, tmp_path):
    folder = tmp_path / "my data"
    for split in ("train", "val", "test"):
        shutil.copytree(data / split, folder / f"oodomain_{split}")
    for split, skip in (("train", 60), ("val", 90)):
        tiny.write_dataset(folder / f"indomain_{split}" / "squad", tiny.examples(10, "squad", skip))
    return folder


@pytest.fixture(scope="session")
def deep_base(tmp_path_factory):
    """An encoder with as many blocks as DistilBERT, for the profiles that freeze some."""
    return tiny.save_model(tmp_path_factory.mktemp("deep"), head="mlm", blocks=6)


@pytest.fixture
def steps(script, monkeypatch):
    """Runs run.py or some steps, and gives the scripts of the jobs that were launched, and all that was printed."""
    monkeypatch.syspath_prepend(ROOT / "steps")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(numbers, *flags, ok=True, instead=None, draws_page=False):
        launched, printed = [], []

        def launch(command, env=(), stdout=None):
            if command[0] == "report.py" and not draws_page:  # its figures take longer than all the rest
                return
            log = logging.getLogger("robustqa")
            handlers, log.handlers = log.handlers, []
            try:
                is_step = str(command[0]).startswith("steps/")
                with patch.dict(os.environ, env):
                    result = script(*command) if is_step or not instead else instead(command)
            finally:
                log.handlers, log.propagate = handlers, False
            if stdout and result:
                stdout.write(result.stdout.encode())
            if is_step or command[0] in CHECKS:
                printed.append(result.stderr if stdout else result.stdout + result.stderr)
            else:
                launched.append(Path(command[0]).name)

        for module in (robustqa, commands):
            monkeypatch.setattr(module, "launch", launch)
        files = [step if isinstance(step, Path) else next(ROOT.glob(f"steps/0{step}_*.py")) for step in numbers] or [
            "run.py"
        ]
        for file in files:
            result = script(file, *flags, ok=ok)
            printed.append(result.stdout + result.stderr)
        return launched, "".join(printed)

    return run


@pytest.fixture
def pipeline(steps, course, tmp_path):
    given = ["--data-dir", course, "--datasets", "towns,goods", "--save-dir", tmp_path / "save", "--max-steps", "2"]
    return lambda *flags, only="", **options: steps(only, *given, *flags, **options)
