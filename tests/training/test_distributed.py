"""Two CPU processes do the work of one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from runs import board, manifest, questions, training, weights

from robustqa.results.evaluations import read_evaluation

ROOT = Path(__file__).parents[2]
LAUNCHERS = {
    "torchrun": ["torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"],
    # Without MPI, accelerate starts several CPU processes only through its torchrun path.
    "accelerate": ["accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", "--main_process_port", "0"],
}
# Runs scripts in turn, to spare the start-up of a pair of processes for each. It interrupts those marked so at step 3.
DRIVER = """
import json, runpy, sys
sys.path.insert(0, sys.argv[1])
from robustqa.training.learner import Learner

compute = Learner.compute_gradients
for interrupted, *sys.argv in json.loads(sys.argv[2]):
    def stopping(self, rows, step):
        if interrupted and step == 3:
            raise KeyboardInterrupt
        return compute(self, rows, step)

    Learner.compute_gradients = stopping
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code != 130:
            raise
"""
# With a loss of the user's own, every process also checks that the checkpoint would give the model back.
OWN_LOSS = "from train import loss as span_loss\ndef loss(model, batch): return span_loss(model, batch)"


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_processes_train_resume_and_predict_like_one(script, data, tmp_path, launcher):
    model, base = (tiny.save_model(tmp_path / head, head=head, dropout=0.0) for head in ("qa", "mlm"))
    (tmp_path / "corpus").write_text("\n".join(item.context for item in tiny.examples(40)))
    (tmp_path / "driver.py").write_text(DRIVER)
    (tmp_path / "idea.py").write_text(OWN_LOSS)

    def commands(folder):
        # 48 windows in batches of 47 leave one process without a row at every second step.
        more = ["--batch-size", "47", "--num-epochs", "3", "--no-epoch-eval", "--lr", "1e-3", "--piece-tokens", "60"]
        more += ["--loss", f"{tmp_path}/idea.py:loss"]
        train = training(data, model, folder, *more, "--do-eval", *questions(data, "test", "--sub-file", "a.csv"))
        tapt = ["--corpus", tmp_path / "corpus", "--model", base, "--save-dir", folder]
        soup = ["--soup", "--with-parent", "--runs", folder / "run-01", "--save-dir", folder / "soup"]
        soup += questions(data, "test")
        return [
            [*map(str, (ROOT / name, *flags, "--device", "cpu"))]
            for name, flags in (("train.py", train), ("tapt.py", tapt), ("ensemble_weighted.py", soup))
        ]

    for command in commands(tmp_path / "one"):
        script(*command)
    train, tapt, soup = commands(tmp_path / "two")
    jobs = json.dumps([[True, *train], [False, *train], [False, *tapt], [False, *soup]])
    launch = [sys.executable, "-m", *LAUNCHERS[launcher], tmp_path / "driver.py", ROOT, jobs]
    result = subprocess.run(launch, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("2 processes, resuming after step 3") == 1 and result.stdout.count("Eval F1") == 1

    assert manifest(tmp_path / "two" / "soup")["status"] == "finished"
    assert sorted(path.name for path in (tmp_path / "two").glob("*-*")) == ["run-01", "tapt-01"]
    for name, tag in (("run-01", "train/NLL"), ("tapt-01", "train/MLM_loss")):
        one, two = tmp_path / "one" / name, tmp_path / "two" / name
        assert manifest(two)["results"]["losses"] == pytest.approx(manifest(one)["results"]["losses"], abs=1e-4)
        assert [step for step, _ in board(two)[tag]] == [step for step, _ in board(one)[tag]]
        for key, values in weights(two).items():
            # The true gradient of a bias under a softmax is 0, and Adam scales its rounding noise up to whole steps.
            assert key.endswith("bias") or values == pytest.approx(weights(one)[key], abs=1e-4), key
    one, two = (tmp_path / count / "run-01" for count in ("one", "two"))
    assert (two / "test_a.csv").read_bytes() == (one / "test_a.csv").read_bytes()
    ours, theirs = (read_evaluation(next(run.glob("evaluations/test-*"))).spans.probabilities for run in (two, one))
    assert ours == pytest.approx(theirs, abs=1e-3)
