"""Step 1 finds what would stop a later step."""

import shutil
from pathlib import Path

import httpx
import pytest
import sweeping
import tiny
from fake_google import service  # noqa: F401  (a fixture that stands in for Google)
from tiny_translator import save_translator

import args
from robustqa.augment.backtranslation import back_translate
from robustqa.files.readers import read_datasets
from robustqa.jobs import preflight

ROOT = Path(__file__).parents[2]


@pytest.fixture
def step(script, deep_base, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "steps")
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    sweeping.in_process(script, monkeypatch)
    flags = ["--data-dir", sweeping.course_data(tmp_path / "data"), "--datasets", "towns,goods", "--model", deep_base]

    def run(*more, ok=True):
        result = script("steps/01_prepare.py", *flags, "--save-dir", tmp_path, "--profile", "full", *more, ok=ok)
        return result.stdout if ok else [line for line in result.stderr.splitlines() if line.startswith("error: ")]

    return run


def test_a_refusing_translator_shows_at_once_with_the_ways_on(step, service, tmp_path, monkeypatch):  # noqa: F811
    assert "Google answers" in step()
    service.fault, service.requests = lambda text, target: httpx.Response(429), []
    (line,) = step(ok=False)
    assert "429" in line and "--no-backtranslation" in line and "--translator" in line
    assert "agree with the CPU's" in step("--no-backtranslation")
    model = save_translator(tmp_path / "marian")
    monkeypatch.setitem(args._TRANSLATORS, "opus", [f"{model},{model}"])
    assert str(model) in step("--translator", "opus", "--forget", "no-backtranslation")
    assert len(service.requests) == 1 and not service.pauses


def test_translations_in_the_cache_need_no_translator(step, service, tmp_path):  # noqa: F811
    examples = read_datasets(tmp_path / "data" / "oodomain_train", ["towns", "goods"])
    back_translate([example.question for example in examples], "default", None, None)
    service.fault = lambda text, target: httpx.Response(429)
    assert "in the cache" in step()


def test_every_failure_gets_its_own_line(step, tmp_path, monkeypatch):
    tiny.write_dataset(tmp_path / "data" / "indomain_val" / "squad", tiny.examples(3), labelled=False)
    (line,) = step("--model", tmp_path / "missing", ok=False)
    assert "missing does not exist" in line
    data, model = step("--model", "distilbert/distilbret", ok=False)
    assert "indomain_val have no labels" in data and "distilbert/distilbret is not a folder" in model
    assert "no trained QA head" in step("--profile", "cpu", ok=False)[0]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**6, 0, 10**5))
    assert "--save-dir" in step(ok=False)[1]


@pytest.mark.parametrize("fault", ["crash", "logits", "gradients"])
def test_a_device_that_fails_or_miscalculates_is_found(step, monkeypatch, fault):
    honest = preflight._predict_and_train

    def faulty(model, tokenizer, hardware):
        found = honest(model, tokenizer, hardware)
        if hardware.precision == "bf16" and fault == "crash":
            raise RuntimeError("no kernel image is available\nfor this device")
        return found | {fault: found[fault] * 2} if hardware.precision == "bf16" else found

    assert "bf16; a prediction" in step("--profile", "small", "--precision", "bf16")
    monkeypatch.setattr(preflight, "_predict_and_train", faulty)
    (line,) = step("--profile", "small", "--precision", "bf16", ok=False)
    assert "Add --precision fp32" in line and ("no kernel image" if fault == "crash" else fault) in line
