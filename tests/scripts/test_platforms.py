"""What differs between students' machines: umasks, hub kernels, Drive, and launchers that die."""

import json
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import submitit
import tiny
from huggingface_hub import constants
from runs import manifest, training
from tiny_translator import save_translator

from robustqa import storage
from robustqa.augment import translators
from robustqa.augment.wordnet import load_wordnet
from robustqa.jobs import commands
from robustqa.models import hardware, sources
from robustqa.models.loading import load_model
from robustqa.models.sources import find_model
from robustqa.training import state

ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and modes")


@posix
def test_wordnet_needs_no_private_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Path, "chmod", lambda *arguments: None)
    monkeypatch.setattr(storage, "_UMASK", 0)
    before = os.umask(0)
    try:
        assert "film" in load_wordnet.__wrapped__().synsets("movie")[0].lemma_names()
    finally:
        os.umask(before)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_no_model_fetches_a_kernel(tmp_path, key):
    folders = [tiny.save_model(tmp_path / "qa"), save_translator(tmp_path / "translator")]
    for config in (Path(folder, "config.json") for folder in folders):
        config.write_text(json.dumps(json.loads(config.read_text()) | {key: "someone/kernel"}))
    for model in (load_model(find_model(folders[0])).model, translators._load(str(folders[1]), key)[1]):
        assert not model.train().use_kernels and model.config._attn_implementation == "sdpa"


def test_the_c_library_is_looked_at_on_linux_alone(monkeypatch):
    asked = []
    monkeypatch.setattr(platform, "libc_ver", lambda: asked.append(sys.platform) or ("", ""))
    for name in ("win32", "darwin", "linux"):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", name)
            hardware._spare_cpu_memory()
    assert asked == ["linux"]


@posix
def test_an_unused_nvidia_card_gets_a_notice(tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0: Tesla T4")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    hardware.choose_hardware("cpu")
    assert "NVIDIA" not in caplog.text
    hardware.choose_hardware()
    assert "NVIDIA card is unused" in caplog.text


def test_on_drive_no_weights_or_state_reach_the_trash(script, data, tiny_qa, tmp_path, monkeypatch):
    trash, unlink, replace = [], Path.unlink, Path.replace

    def note(path):
        if ".safetensors" in path.name and path.is_relative_to(tmp_path) and path.exists():
            trash.append(path.stat().st_size)

    monkeypatch.setattr(storage, "_COLAB_DRIVE", tmp_path)
    monkeypatch.setattr(Path, "unlink", lambda path, **options: note(path) or unlink(path, **options))
    monkeypatch.setattr(Path, "replace", lambda path, target: note(target) or replace(path, target))
    script("train.py", *training(data, tiny_qa, tmp_path, "--eval-every", "1"))
    assert len(trash) >= 3 and not any(trash)
    assert manifest(tmp_path / "run-01")["status"] == "finished" and not list(tmp_path.rglob(".*safetensors*"))


def test_a_state_that_was_moved_aside_still_resumes(tmp_path):
    storage.write_arrays(storage.previous_version(tmp_path / "state.safetensors"), 1, {}, "notes")
    assert state.read_state(tmp_path / "state.safetensors") == ({}, "notes")


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def endless(data, model, save_dir):
    flags = ["--num-epochs", "3000", "--no-epoch-eval", "--eval-every", "99999", "--lr", "1e-5"]
    return ["train.py", *map(str, training(data, model, save_dir, *flags))]


def has_taken_steps(run):
    return any(b"train/NLL" in path.read_bytes() for path in run.glob("events.out.*"))


@posix
def test_a_training_saves_and_ends_when_its_launcher_is_killed(data, tiny_qa, tmp_path):
    code = "import sys; from robustqa.jobs.commands import launch; launch(sys.argv[1:])"
    command = [sys.executable, "-c", code, *endless(data, tiny_qa, tmp_path)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as launcher:
        wait_for(lambda: has_taken_steps(tmp_path / "run-01"))
        launcher.kill()
        assert "Interrupted" in launcher.communicate(timeout=120)[1]  # the pipe closes when the training ends
    assert state.read_state(tmp_path / "run-01" / "state.safetensors")[1]["progress"]["step"] > 0


@posix
def test_at_a_clusters_timeout_a_training_saves_and_the_message_says_so(data, tiny_qa, tmp_path):
    def time_out(*_):
        if has_taken_steps(tmp_path / "run-01"):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise submitit.core.utils.UncompletedJobError("timed-out and not checkpointable")

    before = signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    try:
        assert "timeout" in commands._on_node(endless(data, tiny_qa, tmp_path), tmp_path / "log.txt")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert (tmp_path / "run-01" / "state.safetensors").exists()
    assert "Interrupted" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize("answers", [True, False])
def test_the_hub_counts_as_offline_only_if_it_does_not_answer(monkeypatch, answers):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:  # it refuses every request, with 501
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        if answers:
            threading.Thread(target=server.handle_request, daemon=True).start()
        else:
            server.server_close()
        sources.set_up_client.__wrapped__()
    assert constants.HF_HUB_OFFLINE is not answers
