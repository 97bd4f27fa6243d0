"""status.py: on what the first release stored, on work that is going on, and on freeing space."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import frozen
import pytest
import sweeping
from filelock import FileLock
from runs import eval_f1, manifest, training
from stops import after_calls, interrupt

from robustqa.catalogue import entries
from robustqa.results.evaluations import working_in
from robustqa.results.runs import claim_run
from robustqa.training.learner import Learner

ROOT = Path(__file__).parents[2]
PROFILE = """
model = "unused"

[baseline.baseline]
script = "train"
lr = {lr}

[finetune.tuned]
script = "train"
model = "@baseline"

[ensemble.vote]
script = "ensemble"
"""
GRID = """
datasets = ["towns", "goods"]
max-steps = 2
seeds = [42]

[parents.base]
script = "train"
lr = 0.002

[cells.other]
script = "train"
model = "@base"
lr = 0.01
"""
START = {"stage": "qa", "parent": {"name": "some/model", "run": None, "digest": "0"}}


@pytest.fixture
def status(script):
    """The JSON, with its entries by name."""

    def run(save_dir):
        found = json.loads(script("status.py", "--save-dir", save_dir, "--json").stdout)
        return found | {"entries": {entry["name"]: entry for entry in found["entries"]}}

    return run


def states(found):
    return {name: entry["state"] for name, entry in found["entries"].items()}


def files_in(folder):
    return {path: path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()}


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def test_all_that_the_release_stored_is_listed_and_left_alone(status, released):
    before = files_in("save")
    found = status("save")
    assert {name: state for name, state in states(found).items() if state != "finished"} == {
        "interrupted-adaptation": "interrupted",
        "interrupted-prediction": "interrupted",
        "interrupted-pipeline/tapt-eda-01": "interrupted",
        "interrupted-training/first-01": "interrupted",
    }
    kinds = {name.removeprefix("demo/"): entry["kind"] for name, entry in found["entries"].items() if "demo/" in name}
    assert kinds == {
        **{"baseline": "evaluation", "tapt-01": "TAPT", "wordnet-01": "training", "tapt-eda-01": "training"},
        **{"vote": "vote", "weighted": "weighted", "pcl": "adaptation", "final": "vote"},
    }
    first = found["entries"]["runs/first-01"]
    assert round(first["f1"], 2) == eval_f1(frozen.output("first run").rpartition("Kept the checkpoint")[2])
    assert first["bytes"] == sum(files_in("save/runs/first-01").values()) and found["bytes"] == sum(before.values())
    assert found["entries"]["adaptation"]["dev"] != first["dev"] == 0  # it answered other questions
    assert found["best"]["f1"] == max(entry["f1"] for entry in found["entries"].values() if entry["dev"] == 0)
    assert found["last_checked"]["made_by"] == str(Path("save/runs/first-01")) and not found["last_checked"]["changed"]
    stopped = [pipeline["path"] for pipeline in found["pipelines"] if pipeline["state"] != "finished"]
    assert stopped == [str(Path("save/interrupted-pipeline"))]
    assert not found["unneeded"] and not found["replaced"] and files_in("save") == before


def test_the_table_needs_no_torch_and_keeps_names_as_text(released):
    Path("save/runs/second-01").rename("save/runs/two\x1b[2J")
    Path("save/runs/first-01/validation_answers.csv").write_text("edited")
    command = [sys.executable, "-X", "importtime", ROOT / "status.py", "--save-dir", "save/runs"]
    result = subprocess.run(
        command, capture_output=True, encoding="utf-8", check=True, env=os.environ | {"PYTHONUTF8": "1"}
    )
    assert not [line for line in result.stderr.splitlines() if line.endswith((" torch", " transformers"))]
    (row,) = [line.split() for line in result.stdout.splitlines() if line.startswith("two\ufffd[2J ")]
    assert row[-5] == "training" and float(row[-4]) > 0 and row[-1] == "finished" and "\x1b" not in result.stdout
    assert "(my first). It has changed or gone since." in result.stdout


def test_the_best_is_picked_on_dev_and_never_on_a_labelled_test_set(status, released):
    (dev,) = Path("save/runs/second-01").glob("evaluations/*")
    edit(dev / "evaluation.json", lambda header: header["scores"]["overall"].update(f1=90))
    command = ["train.py", "--do-eval", "--eval-dir=data/my_test"]
    for folder in ("first-01", "second-01", "soup", "vote"):
        (old,) = Path("save/runs", folder).glob("evaluations/*")
        header = shutil.copytree(old, old.with_name("validation-held-out")) / "evaluation.json"
        edit(header, lambda saved: saved.update(questions="other", command=command, notes={}))
        edit(header, lambda saved: saved["scores"]["overall"].update(f1=99))
    shutil.rmtree(old)  # so more systems have answered the test set than dev
    found = status("save/runs")
    seeds = [found["entries"][name] for name in ("first-01", "second-01")]
    assert [seed["f1"] for seed in seeds] == [50, 90] and found["entries"]["vote"]["f1"] is None
    assert (found["best"]["row"], found["best"]["f1"], found["best"]["seeds"]) == (seeds[1]["row"], 70, 2)


def test_the_command_that_is_given_resumes_the_run(script, status, released, monkeypatch):
    monkeypatch.chdir(released.parent)
    given = status("project/save")["entries"]["interrupted-training/first-01"]["resume"]
    cd, folder, _, _, name, *arguments = shlex.split(given)
    assert (cd, folder) == ("cd", str(released))

    monkeypatch.chdir(released)
    Path("save/interrupted-training").rename("my runs")
    _, name, *arguments = shlex.split(status("my runs")["entries"]["first-01"]["resume"])
    assert "resuming after step" in script(f"{name}.py", *arguments).stdout
    assert states(status("my runs")) == {"first-01": "finished"}


def test_work_is_running_only_while_it_holds_its_lock(script, status, tmp_path):
    scratch = tmp_path / "pcl" / "evaluations" / ".progress-0"
    with pytest.raises(KeyboardInterrupt), claim_run(tmp_path, "run", {}, START) as run, working_in(scratch):
        run.note_progress(1200, 3000, 4000)
        (scratch / "state.safetensors").touch()
        assert states(status(tmp_path)) == {"run-01": "running", "pcl": "running"}
        assert "running: step 1,200 of 3,000, about 1:06:40 left" in script("status.py", "--save-dir", tmp_path).stdout
        raise KeyboardInterrupt
    assert states(status(tmp_path)) == {"run-01": "interrupted", "pcl": "interrupted"}
    assert "interrupted: step 1,200 of 3,000\n" in script("status.py", "--save-dir", tmp_path).stdout


def test_a_run_that_starts_while_status_holds_its_lock_still_resumes(status, tiny_qa, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt), claim_run(tmp_path, "run", {}, START):
        raise KeyboardInterrupt

    def start():
        with claim_run(tmp_path, "run", {}, START) as run:
            shutil.copytree(tiny_qa, run.checkpoint)

    def slow_look(lock):
        with FileLock(lock):
            starter.start()
            starter.join(0.3)
        return False

    starter = threading.Thread(target=start)
    monkeypatch.setattr(entries, "is_held", slow_look)
    status(tmp_path)
    starter.join()
    assert states(status(tmp_path)) == {"run-01": "finished"}


def test_a_run_whose_data_has_changed_is_out_of_date(script, status, data, tiny_qa, tmp_path, monkeypatch):
    data, save = shutil.copytree(data, tmp_path / "data"), tmp_path / "save"
    monkeypatch.setattr(Learner, "update", after_calls(Learner.update, 2, interrupt))
    script("train.py", *training(data, tiny_qa, save), ok=False)
    file = data / "train" / "towns"
    file.write_bytes(file.read_bytes())
    assert states(status(save)) == {"run-01": "interrupted"}
    file.write_text(file.read_text().replace("Where does", "Where did"))
    entry = status(save)["entries"]["run-01"]
    assert (entry["state"], entry["resume"]) == ("out of date", None) and "train/towns has changed" in entry["detail"]


def test_damage_stops_nothing_else(script, refusal, status, released):
    Path("save/runs/first-01/manifest.json").write_text('{"format_version": 1}')
    next(Path("save/runs/vote").glob("evaluations/*/evaluation.json")).write_text("{")
    Path("save/runs/loop").symlink_to(released / "save" / "runs")
    assert states(status("save/runs")) == {"first-01": "damaged", "second-01": "finished", "soup": "finished"}
    assert "evaluation.json is damaged" in script("status.py", "--save-dir", "save/runs").stderr
    assert "is not a folder" in refusal("status.py", "--save-dir", "absent")
    assert "holds no run" in script("status.py", "--save-dir", "datasets").stdout


def test_free_lists_first_and_takes_only_leftovers(script, released, monkeypatch):
    run = Path("save/interrupted-training/first-01")
    (run / ".tmp_notes").mkdir()
    for name in (".tmp_notes/ideas.txt", ".tmp_notes", ".draft.docx.partial", ".thesis.2.partial", ".tmpAbC123"):
        if not (run / name).exists():
            (run / name).write_text("the user's own")
        os.utime(run / name, (0, 0))
    before = files_in("save")
    old, fresh = run / ".state.safetensors.1.partial", run / ".state.safetensors.2.robustqa.partial"
    for path in (old, fresh, state := Path("save/runs/first-01/state.safetensors")):
        path.write_bytes(bytes(2000))
    os.utime(old, (0, 0))

    def free(typed):
        keyboard = io.StringIO(typed)
        keyboard.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", keyboard)
        return script("status.py", "--free").stdout

    listed = free("\n").partition("Delete them?")[0]
    assert str(old) in listed and str(state) in listed and old.exists() and state.exists()
    assert "Freed 4.00kB." in free("y\n") and files_in("save") == before | {fresh: 2000}


def test_replaced_runs_are_listed_and_keep_their_weights(
    script, status, pipeline, course, tiny_qa, tmp_path, monkeypatch
):
    save, profile, grid = tmp_path / "save", tmp_path / "mine.toml", tmp_path / "grid.toml"

    def run_steps(lr, only="356"):
        profile.write_text(PROFILE.format(lr=lr))
        return pipeline("--profile", profile, "--model", tiny_qa, only=only)[0]

    def run_sweep():
        with monkeypatch.context() as patch:
            launched = sweeping.in_process(script, patch)
            script("sweep.py", grid, "--data-dir", course, "--model", tiny_qa, "--save-dir", save)
        return launched

    def replaced():
        return [Path(item["path"]).relative_to(save).as_posix() for item in status(save)["replaced"]]

    run_steps(0.001)
    assert set(states(status(save)).values()) == {"finished"}
    run_steps(0.002, only="3")
    assert {name: entry["detail"] for name, entry in status(save)["entries"].items()} == {
        "baseline-01": "replaced by baseline-02",
        "tuned-01": "it builds on baseline-01, which is out of date",
        "vote": "it builds on baseline-01, which is out of date",
        "baseline-02": "",
    }
    assert replaced() == ["baseline-01", "tuned-01"]

    grid.write_text(GRID)
    run_sweep()  # its parent is the pipeline's baseline-02
    run_steps(0.003)
    (other,) = save.glob("other-*")
    assert Path(manifest(other)["parent"]["name"]).name == "baseline-02"
    found = status(save)
    assert {name for name, state in states(found).items() if state == "finished"} == {
        *("baseline-02", "baseline-03", "tuned-02", "vote", other.name)
    }
    assert replaced() == ["baseline-01", "tuned-01"]

    before = files_in(save)
    assert "tuned-01" in script("status.py", "--save-dir", save, "--free", "--yes").stdout and files_in(save) == before
    assert run_steps(0.003) == [] and run_sweep() == []
    assert status(save)["entries"]["tuned-01"]["f1"] == found["entries"]["tuned-01"]["f1"]


def test_a_folder_without_its_flag_is_told_which(refusal, tmp_path):
    assert "--save-dir" in refusal("status.py", tmp_path)
