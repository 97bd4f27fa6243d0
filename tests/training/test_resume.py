"""Interrupted work goes on to the result of unbroken work."""

import errno
import itertools
import os
import random
import signal

import numpy as np
import pytest
import tiny
from runs import board, differing, manifest, questions, training, weights
from stops import after_calls, interrupt, kill_at

from robustqa import storage
from robustqa.inference import predict
from robustqa.models.loading import load_trained
from robustqa.models.sources import find_model
from robustqa.results.evaluations import read_evaluation
from robustqa.results.runs import claim_run
from robustqa.training import learner, state
from robustqa.tta import stream

needs_fork = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@needs_fork
def test_twenty_kills_lose_nothing(script, data, tiny_qa, tmp_path):
    flags = ["--num-epochs", "8", "--batch-size", "4", "--eval-every", "3", "--save-seconds", "0"]
    flags += ["--reinit-layers", "1", "--warmup", "0.1", "--decay", "linear"]
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    argv, run = [*map(str, training(data, tiny_qa, tmp_path, *flags))], tmp_path / "run-01"

    rng, reached = random.Random(0), [0]
    for moment in itertools.islice(itertools.cycle(["save", "step", "saved"]), 20):
        kill_at(moment, rng.randint(1, 4 if moment == "step" else 9), argv)
        if saved := state.read_state(run / "state.safetensors"):
            reached.append(saved[1]["progress"]["step"])
        if (run / "checkpoint" / "model.safetensors").exists():
            load_trained(find_model(run))
    storage.write_arrays(run / ".tmpAbC123", 1, {})  # as safetensors leaves it when it is killed while writing
    assert "is unfinished" in script("ask.py", "Who?", "--context", "Ines", "--model", run).stderr
    assert reached == sorted(reached) and reached[-1] > 15

    assert "resuming after step" in script("train.py", *argv).stdout
    unbroken = tmp_path / "unbroken" / "run-01"
    assert not differing(weights(run), weights(unbroken))
    for record in ("losses", "validations", "best_step"):
        assert manifest(run)["results"][record] == manifest(unbroken)["results"][record]
    for tag in ("train/NLL", "train/lr", "val/F1"):
        assert board(run)[tag] == board(unbroken)[tag]
    assert not [*run.rglob("*.partial"), *run.rglob(".tmp*")] and not (tmp_path / "run-02").exists()


@needs_fork
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("method", "done"), [("compute_gradients", 5), ("update", 5)])
def test_a_signal_saves_the_last_whole_step(script, data, tiny_qa, tmp_path, monkeypatch, number, method, done):
    flags = ["--batch-size", "4", "--num-epochs", "2", "--no-epoch-eval"]
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    stop = after_calls(getattr(learner.Learner, method), 5, lambda: signal.raise_signal(number))
    monkeypatch.setattr(learner.Learner, method, stop)
    assert script("train.py", *training(data, tiny_qa, tmp_path, *flags), ok=False).returncode == 130

    script("train.py", *training(data, tiny_qa, tmp_path, *flags, "--lr", "1e-4", "--max-steps", "1"))
    script("train.py", *training(data, tiny_qa, tmp_path, *flags, "--train-datasets", "towns"))
    assert f"resuming after step {done}" in script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stdout
    assert [path.name for path in sorted(tmp_path.glob("run-*"))] == ["run-01", "run-02", "run-03"]
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "unbroken" / "run-01"))


def test_a_full_disk_leaves_the_last_state(script, refusal, data, tiny_qa, tmp_path, monkeypatch):
    def no_space():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    flags = ["--batch-size", "4", "--save-seconds", "0"]
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    commit, failing = storage.commit, after_calls(storage.commit, 4, no_space)
    monkeypatch.setattr(storage, "commit", lambda new, path: (failing if "state" in path.name else commit)(new, path))
    assert "state.safetensors: No space left" in refusal("train.py", *training(data, tiny_qa, tmp_path, *flags))
    assert "resuming after step 3" in script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stdout
    assert not differing(weights(tmp_path / "run-01"), weights(tmp_path / "unbroken" / "run-01"))


def test_running_out_of_memory_anywhere_is_one_line(refusal, data, tiny_qa, tmp_path, monkeypatch):
    def no_memory():
        raise RuntimeError("CUDA out of memory. Tried to allocate 90 MiB.")

    monkeypatch.setattr(learner.Learner, "update", after_calls(learner.Learner.update, 1, no_memory))
    assert "keeps the effective batch" in refusal("train.py", *training(data, tiny_qa, tmp_path))


def test_tapt_resumes(script, tiny_qa, tmp_path, monkeypatch):
    (tmp_path / "corpus").write_text("\n".join(item.context for item in tiny.examples(60)))
    flags = ["--corpus", tmp_path / "corpus", "--model", tiny_qa, "--save-dir"]
    script("tapt.py", *flags, tmp_path / "unbroken")
    monkeypatch.setattr(learner.Learner, "update", after_calls(learner.Learner.update, 6, interrupt))
    script("tapt.py", *flags, tmp_path, ok=False)
    assert "resuming after step 6" in script("tapt.py", *flags, tmp_path).stdout
    assert not differing(weights(tmp_path / "tapt-01"), weights(tmp_path / "unbroken" / "tapt-01"))


def saved_scores(folder, split="test"):
    (found,) = folder.glob(f"evaluations/{split}-*")
    return read_evaluation(found).logits.scores


def test_an_interrupted_prediction_keeps_its_training_and_its_windows(script, data, tiny_qa, tmp_path, monkeypatch):
    flags = ["--do-eval", "--piece-tokens", "1", "--max-steps", "1", *questions(data, "test")]
    monkeypatch.setattr(predict, "PIECES_PER_ROUND", 4)
    script("train.py", *training(data, tiny_qa, tmp_path / "unbroken", *flags))
    monkeypatch.setattr(predict, "span_logits", after_calls(predict.span_logits, 20 + 10, interrupt))
    script("train.py", *training(data, tiny_qa, tmp_path, *flags), ok=False)
    output = script("train.py", *training(data, tiny_qa, tmp_path, *flags)).stdout
    assert "training has ended already" in output and "8 of 14 windows are done" in output
    assert np.array_equal(saved_scores(tmp_path / "run-01"), saved_scores(tmp_path / "unbroken" / "run-01"))
    assert not list(tmp_path.rglob(".progress*")) and manifest(tmp_path / "run-01")["status"] == "finished"


@pytest.mark.parametrize("batch", [3, 4, 6])
@pytest.mark.parametrize("method", [["pcl"], ["eata", "--threshold", "9"], ["oil", "--gamma", "9", "--memory", "2"]])
def test_adaptation_resumes(script, data, tiny_qa, tmp_path, monkeypatch, method, batch):
    flags = ["--model", tiny_qa, "--batch-size", "2", "--lr", "1e-3", *questions(data, "test"), "--method", *method]
    script("adapt.py", *flags, "--save-dir", tmp_path / "unbroken")
    monkeypatch.setattr(stream.state, "seed_step", after_calls(state.seed_step, batch, interrupt))
    script("adapt.py", *flags, "--save-dir", tmp_path, ok=False)
    assert f"Resuming after batch {batch}" in script("adapt.py", *flags, "--save-dir", tmp_path).stdout
    assert np.array_equal(saved_scores(tmp_path), saved_scores(tmp_path / "unbroken"))
    assert [step for step, _ in board(next(tmp_path.glob("tensorboard/*")))["adapt/entropy"]] == list(range(8))


def test_two_live_runs_never_share_a_folder(tmp_path):
    with claim_run(tmp_path, "run", {"lr": 1}, {}) as first, claim_run(tmp_path, "run", {"lr": 1}, {}) as second:
        assert (first.folder.name, second.folder.name) == ("run-01", "run-02")
