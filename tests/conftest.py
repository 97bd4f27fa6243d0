import contextlib
import gc
import io
import logging
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import tiny
from frozen import released  # noqa: F401  (a fixture)
from hypothesis import HealthCheck, settings

pytest_plugins = ["pipelines"]
ROOT = Path(__file__).parent.parent

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from threads, and the tests run side by side
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")  # so that --precision auto is fp32 on any x86 machine
os.environ["TRANSFORMERS_VERBOSITY"] = "error"
gc.set_threshold(50_000)  # with torch and transformers loaded, each full collection is slow
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored
settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ROBUSTQA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def quick_figures(request, monkeypatch):
    """Only the results page's own tests render its figures, which takes a second for each."""
    if not request.module.__name__.startswith("test_report"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, file, **options: file.write(b"figure"))


@pytest.fixture(scope="session")
def script():
    """Run a script as `python NAME ...` would, but in this process, which spares importing torch each time."""

    def run(name, *argv, ok=True):
        out, err, code = io.StringIO(), io.StringIO(), 0
        log = logging.getLogger("robustqa")
        before = sys.argv, signal.getsignal(signal.SIGTERM)
        sys.argv = [str(ROOT / name), *map(str, argv)]
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), patch.dict(os.environ):
                runpy.run_path(sys.argv[0], run_name="__main__")
        except SystemExit as stop:
            code = 1 if isinstance(stop.code, str) else stop.code or 0
            err.write(f"{stop.code}\n" if isinstance(stop.code, str) else "")
        finally:
            sys.argv = before[0]
            signal.signal(signal.SIGTERM, before[1])
            for handler in log.handlers:
                handler.close()
            log.handlers, log.propagate = [], True
        assert (code == 0) == ok, out.getvalue() + err.getvalue()
        return subprocess.CompletedProcess(argv, code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def refusal(script):
    """Run a script that must fail, and give its one line."""

    def run(name, *argv):
        lines = [line for line in script(name, *argv, ok=False).stderr.splitlines() if not line.startswith("warning")]
        assert len(lines) == 1 and lines[0].startswith("error: "), lines
        return lines[0]

    return run


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("base"), head="mlm")


@pytest.fixture(scope="session")
def tiny_qa(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("qa"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """The datasets `towns` and `goods`, in the folders `train`, `val` and, unlabelled, `test`."""
    folder = tmp_path_factory.mktemp("data")
    for split, count, skip in (("train", 24, 0), ("val", 10, 24), ("test", 7, 40)):
        for name in ("towns", "goods"):
            tiny.write_dataset(folder / split / name, tiny.examples(count, name, skip), labelled=split != "test")
    return folder
