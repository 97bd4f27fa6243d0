"""Running a grid: what is skipped, what is repeated, what a failure stops, and where the jobs go."""

import json
import re
import shutil
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean

import pytest
import submitit
import sweeping
import tiny

from robustqa.errors import UserError
from robustqa.jobs import commands
from robustqa.jobs.job import Job
from robustqa.jobs.ledger import Ledger
from robustqa.jobs.runner import run_jobs
from robustqa.jobs.settings import Settings
from robustqa.results.evaluations import read_header
from robustqa.results.job_records import Attempt

FAMILY = """
baseline = "given"
[parents.base]
script = "train"
train-dir = "indomain_train"
val-dir = "indomain_val"
[cells.child]
script = "train"
model = "@base"
[cells.grandchild]
script = "adapt"
model = "@child"
[cells.given]
script = "evaluate"
"""


@pytest.fixture
def sweep(script, tiny_qa, tmp_path):
    data = sweeping.course_data(tmp_path / "data")

    def run(text, *more, name="grid", ok=True):
        (tmp_path / f"{name}.toml").write_text(text)
        flags = ["--data-dir", data, "--save-dir", tmp_path / "save", "--datasets", "towns,goods", "--max-steps", 1]
        return script("sweep.py", tmp_path / f"{name}.toml", "--model", tiny_qa, *flags, *more, ok=ok)

    return run


@pytest.fixture
def launched(script, monkeypatch):
    return sweeping.in_process(script, monkeypatch)


def taken(launched):
    """What each command since the last look was for."""
    found = [
        words[words.index("--run-name") + 1].partition("-")[0]
        if "--run-name" in words
        else words[0].removesuffix(".py")
        for words in launched
    ]
    launched.clear()
    return [{"train": "evaluation"}.get(name, name) for name in found]


def table(result):
    """The lines of the closing tables, by their first words."""
    lines = "\n".join(result.stdout.split("\n\n")[1:-1]).splitlines()
    return {line.split()[0].rstrip(":"): line for line in lines if re.match(r"\S.*(  |: \d+ [a-z]+$)", line)}


def statuses(tmp_path):
    return {label: cell["status"] for label, cell in sweeping.cells(tmp_path / "save", "grid").items()}


def test_only_what_is_new_changed_or_lost_runs_again(sweep, launched, tmp_path):
    first = table(sweep(FAMILY))
    assert taken(launched) == ["base", "child", "evaluation", "adapt", "evaluation"]
    assert table(sweep(FAMILY)) == first and len(first) == 3 and not launched

    sweep(FAMILY.replace("base]", "renamed]").replace("@base", "@renamed"), name="other")
    assert not launched
    shutil.move(tmp_path / "save", tmp_path / "moved")
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    sweep(FAMILY, "--save-dir", tmp_path / "moved", "--data-dir", tmp_path / "copy")
    assert not launched
    shutil.move(tmp_path / "moved", tmp_path / "save")

    sweep(FAMILY.replace('model = "@base"', 'model = "@base"\neval-datasets = "towns"'))
    assert taken(launched) == ["evaluation"]  # other questions cost no training
    shutil.rmtree(sweeping.cells(tmp_path / "save", "other")["child"]["folder"])
    sweep(FAMILY)
    assert taken(launched) == ["child"]  # it comes out the same, so what was built on it stands
    tiny.write_dataset(tmp_path / "data" / "oodomain_train" / "towns", tiny.examples(5))
    sweep(FAMILY)
    assert taken(launched) == ["child", "evaluation", "adapt"]


def test_a_failure_stops_only_what_depends_on_it(sweep, script, tmp_path, monkeypatch):
    sweeping.in_process(script, monkeypatch, fails=lambda words: any(word.startswith("child") for word in words))
    result = sweep(FAMILY, ok=False)
    assert result.returncode == 1 and "error: `child` failed, which held up 2 other job(s)" in result.stderr
    assert statuses(tmp_path) == {"child": "failed", "grandchild": "pending", "given": "finished"}
    assert sweeping.cells(tmp_path / "save", "grid")["grandchild"]["folder"] is None
    assert [table(result)[name].split()[-1] for name in ("child", "grandchild")] == ["failed", "pending"]

    launched = sweeping.in_process(script, monkeypatch)
    sweep(FAMILY)
    assert taken(launched) == ["child", "evaluation", "adapt"] and set(statuses(tmp_path).values()) == {"finished"}


def test_an_interruption_ends_the_sweep_and_fails_nothing(sweep, script, tmp_path, monkeypatch):
    def interrupt(words):
        raise SystemExit(130)

    launched = sweeping.in_process(script, monkeypatch, fails=interrupt)
    assert sweep(FAMILY, ok=False).returncode == 130
    assert taken(launched) == ["base"] and set(statuses(tmp_path).values()) == {"pending"}


def test_each_seed_builds_on_its_own_and_the_table_averages_them(sweep, launched, tmp_path):
    result = sweep(
        'title = "Seeds"\nbaseline = "given"\nseeds = [1, 2]\n[cells.given]\nscript = "evaluate"\n'
        '[cells.tuned]\nscript = "train"\nlr = 0.02\n'
        '[cells."tent {dropout}"]\nscript = "adapt"\nmethod = "tent"\naxes.dropout = [0.1]\nno-guard = true\n'
        '[cells.mean]\nscript = "ensemble_weighted"\nruns = ["@tuned", "@tent 0.1", "@given"]\nanswer-test = true\n'
        '[cells.elsewhere]\nscript = "evaluate"\neval-dir = "indomain_val"\n'
    )
    content = json.loads((tmp_path / "save" / "sweeps" / "grid" / "sweep.json").read_bytes())
    assert content | {"cells": 0} == {
        "format_version": 1,
        "name": "grid",
        "title": "Seeds",
        "baseline": "given",
        "cells": 0,
    }
    cells = sweeping.cells(tmp_path / "save", "grid")
    assert cells["tent 0.1 2"]["axes"] == {"dropout": 0.1} and cells["given"]["seed"] is None
    for seed in (1, 2):
        command = read_header(cells[f"mean {seed}"]["evaluation"])["command"]
        members = command[command.index("--runs") + 1 :][:3]
        assert [*map(Path, members)] == [
            cells[name]["folder"] for name in (f"tuned {seed}", f"tent 0.1 {seed}", "given")
        ]
        assert (cells[f"mean {seed}"]["folder"] / "test_answers.csv").exists()

    f1 = {name: read_header(cell["evaluation"])["scores"]["overall"]["f1"] for name, cell in cells.items()}
    mean = fmean([f1["tuned 1"], f1["tuned 2"]])
    rows = table(result)
    assert (
        mean != f1["given"] and f" {mean:.2f} ± " in rows["tuned"] and f"{mean - f1['given']:+.2f} (" in rows["tuned"]
    )
    assert "transductive" in rows["tent"] and "(" not in rows["elsewhere"]  # it has no gain


def test_it_waits_for_a_job_that_another_sweep_is_at(sweep, script, tmp_path, monkeypatch):
    grid, holding, released = '[cells.given]\nscript = "evaluate"', Ledger.holding, []

    @contextmanager
    def contested(ledger, job):
        with holding(ledger, job) if not released else nullcontext():
            released.append(True)
            with holding(ledger, job):
                yield

    launched = sweeping.in_process(script, monkeypatch)
    monkeypatch.setattr(Ledger, "holding", contested)
    assert "Waiting for another sweep" in sweep(grid).stdout and taken(launched) == ["evaluation"]


def jobs_of(parents):
    """Jobs that stand for nothing but their order, from each one's name to its parents' names."""
    jobs = {}
    for name, needs in parents.items():
        flags = {"runs": [jobs[need] for need in needs]}
        jobs[name] = Job(name, "evaluate", {}, Settings(), "", Path(), flags=flags, inputs=[name])
    return list(jobs.values())


class BareLedger(Ledger):
    """Its jobs are launched by their names, and leave nothing."""

    def look_again(self, job):
        self.attempts[job] = Attempt("")

    def command(self, job):
        return [job.name]

    def finish(self, job, code, seconds):
        self.attempts[job] = Attempt("", outputs={"made": ""})


def run_bare(jobs, save_dir, workers, on_change=lambda ledger: None):
    ledger = BareLedger(save_dir)
    ledger.look_up(jobs)
    run_jobs(ledger, jobs, workers, lambda: on_change(ledger))
    return ledger


def test_each_gpu_takes_one_job_at_a_time(tmp_path, monkeypatch):
    busy, done, together = set(), {}, threading.Barrier(2, timeout=30)

    def launch(command, stop, env, **output):
        (name,), gpu = command, env["CUDA_VISIBLE_DEVICES"]
        assert gpu not in busy and (name != "e" or {"a", "b"} <= set(done))
        busy.add(gpu)
        if name in "ab":
            together.wait()
        time.sleep(0.01)
        busy.remove(gpu)
        if name == "c":
            raise UserError("no memory")
        done[name] = gpu

    monkeypatch.setattr(commands, "launch", launch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-left, GPU-right")
    jobs = jobs_of({"a": "", "b": "", "c": "", "d": "c", "e": "ab", "f": ""})
    ledger = run_bare(jobs, tmp_path, commands.local_workers(commands.visible_gpus()))
    assert sorted(done) == ["a", "b", "e", "f"] and {done["a"], done["b"]} == {"GPU-left", "GPU-right"}
    assert {job.label: why for job, why in ledger.failures.items()} == {"c": "no memory"}


def test_an_interruption_of_a_lone_quiet_worker_starts_no_other_job(tmp_path, monkeypatch):
    started = []

    def launch(command, stop, env, **output):
        started.append(command)
        raise SystemExit(130)

    monkeypatch.setattr(commands, "launch", launch)
    with pytest.raises(SystemExit, match="130"):
        run_bare(jobs_of({"a": "", "b": ""}), tmp_path, commands.cpu_workers(1))
    assert len(started) == 1


def test_an_interruption_ends_the_processes_on_every_gpu(tmp_path):
    slow, quick = tmp_path / "slow.py", tmp_path / "quick.py"
    slow.write_text(
        "import os, pathlib, signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(f'ended on {os.environ[\"CUDA_VISIBLE_DEVICES\"]}'))\n"
        f"pathlib.Path({str(tmp_path / 'started')!r}).touch()\ntime.sleep(120)"
    )
    quick.write_text(f"import os, time\nwhile not os.path.exists({str(tmp_path / 'started')!r}): time.sleep(0.05)")

    def interrupt(ledger):
        if len(ledger.due()) < 2:
            raise KeyboardInterrupt

    jobs = jobs_of({str(slow): [], str(quick): []})
    with pytest.raises(KeyboardInterrupt):
        run_bare(jobs, tmp_path, commands.local_workers(["3", "5"]), interrupt)
    assert [log.read_text().strip() for log in (tmp_path / "logs").glob(f"*-{jobs[0].key}.txt")] == ["ended on 3"]


def test_through_submitit_with_real_processes(sweep, tmp_path):
    (tmp_path / "data" / "oodomain_val" / "empty").write_text('{"data": []}')
    grid = '[cells.given]\nscript = "evaluate"\n[cells.broken]\nscript = "evaluate"\neval-datasets = "empty"'
    result = sweep(grid, "--cluster", "local", "--cluster-options", "timeout_min=10", ok=False)
    assert statuses(tmp_path) == {"given": "finished", "broken": "failed"}
    assert "`broken` failed" in result.stderr and "holds no questions" in result.stderr
    assert "Eval F1" in next((tmp_path / "save" / "logs").glob("given-*.txt")).read_text()
    assert len(list((tmp_path / "save" / "logs" / "submitit").glob("*_result.pkl"))) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["local", "--cluster-options", "gpu"], "KEY=VALUE"),
        (["local", "--cluster-options", "gpus=1"], "gpus"),
        (["local", "--cluster-options", "timeout_min=long"], "timeout_min"),
        (["slurm"], "srun"),
    ],
)
def test_a_cluster_that_cannot_be_used_is_one_line(sweep, flags, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (line,) = sweep(FAMILY, "--cluster", *flags, ok=False).stderr.splitlines()
    assert line.startswith("error: ") and message in line


def test_slurm_takes_setup_lines_and_other_ways_to_ask_for_a_gpu(tmp_path, monkeypatch):
    def sbatch(*options):
        executor = submitit.AutoExecutor(tmp_path, cluster="slurm")
        executor.update_parameters(**commands.parameters_of("slurm", options))
        return executor._executor._make_submission_file_text("true", "0").splitlines()

    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda kind: 2))  # as if srun were here
    lines = sbatch("slurm_setup=module load cuda", "slurm_setup=export A=1", "slurm_gres=gpu:a100:1", "mem_gb=7.5")
    assert {"module load cuda", "export A=1", "#SBATCH --gres=gpu:a100:1", "#SBATCH --mem=7680MB"} <= set(lines)
    assert "#SBATCH --gpus-per-node=1" in set(sbatch()) - set(lines) - set(sbatch("gpus_per_node="))
    assert "#SBATCH --requeue" in sbatch("slurm_additional_parameters=requeue")


def test_a_grid_takes_rates(sweep):
    grid = '[cells.mixed]\nscript = "train"\ndomain-rates = "towns=2,goods=2"'
    assert "--domain-rates towns=2.0,goods=2.0" in sweep(grid, "--dry-run").stdout


def test_precision_reaches_every_job_and_repeats_no_training(sweep, launched):
    sweep(FAMILY, "--precision", "bf16")
    assert len(launched) == 5 and all(words[words.index("--precision") + 1] == "bf16" for words in launched)
    launched.clear()
    sweep(FAMILY, "--precision", "fp32")
    assert sorted(taken(launched)) == ["adapt", "evaluation", "evaluation"]


def test_without_back_translation_a_grid_takes_wordnet_and_says_so(sweep, launched, tmp_path):
    grid = """
    baseline = "backtranslation"
    [parents.data]
    script = "aug"
    method = "backtranslation"
    languages = "de"
    [parents.corpus]
    script = "aug_context"
    question-method = "backtranslation"
    [parents.encoder]
    script = "tapt"
    corpus = "@corpus"
    [cells.backtranslation]
    script = "train"
    model = "@encoder"
    train-dir = "@data"
    """
    output = sweep(grid, "--no-backtranslation").stdout
    assert sum("wordnet" in words for words in launched) == 2
    assert not any("backtranslation" in words for words in launched)
    saved = json.loads((tmp_path / "save" / "sweeps" / "grid" / "sweep.json").read_text())
    assert "WordNet in the place of back translation" in saved["title"] and saved["title"] in output
    assert saved["baseline"] == saved["cells"][0]["label"] == "wordnet for backtranslation"
