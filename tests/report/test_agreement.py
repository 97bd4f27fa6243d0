"""Whatever is done to a save folder, the terminal, `status`, TensorBoard and the results page say the same.

Each seed gives one sequence of steps, changed flags, edits and kills. ROBUSTQA_TEST_SEEDS=1,2,3 tries others.
"""

import csv
import html
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
import sweeping
from runs import board
from stops import after_calls, interrupt

import robustqa as rq
from robustqa import edits
from robustqa.results.decode import Spans
from robustqa.training.learner import Learner

ROOT = Path(__file__).parents[2]
SHIPPED, ANSWERS = edits.shipped(), Spans.answers
PROFILE = """
model = "unused"

[baseline.start]
script = "train"
lr = 0.003

[finetune.plain]
script = "train"
model = "@start"
lr = 0.02

[finetune.mine]
script = "train"
model = "@start"
lr = 0.02
loss = "idea.py:loss"

[ensemble.vote]
script = "ensemble"

[submit.final]
script = "ensemble"
"""
GRID = """
datasets = ["towns", "goods"]
max-steps = 2
seeds = [1, 2]

[cells.usual]
script = "evaluate"

[cells.idea]
script = "train"
lr = 0.01
loss = "idea.py:loss"
"""
IDEA = """
import robustqa as rq

def loss(model, batch):
    return {sign} * rq.span_cross_entropy(rq.span_logits(model, batch), batch)
"""
FLAGS = {
    "03_baseline": [[], ["--lr", "0.01"], ["--lr", "0.003"]],
    "05_finetune": [[], [], ["--keep"], ["--rerun", "start"], ["--lr", "0.005"], ["--max-answer-length", "1"]],
    "06_ensemble": [[]],
    "08_submit": [[], ["--members", "plain"], ["--members", "mine", "start"]],
}
ROW = re.compile(r"^(\S.*?)  +(\d+\.\d\d)(?: ± \S+)?  +\d+\.\d\d(?: +\d+(?= ))?(?: +([-+]\d+\.\d\d) \()?", re.MULTILINE)
LINE = re.compile(r"^(\S.*): F1 (\d+\.\d\d), EM \S+ on dev()", re.MULTILINE)


def second_best(spans, contexts):
    return [spans.best(at, context, 2)[-1] for at, context in enumerate(contexts)]


class Student:
    def __init__(self, script, monkeypatch, course, model, seed):
        self.script, self.patch, self.rng = script, monkeypatch, random.Random(seed)
        self.place = ["--save-dir", "save", "--data-dir", course, "--model", model]
        self.done, self.kill = [], None
        sweeping.in_process(self.job, monkeypatch)
        Path("mine.toml").write_text(PROFILE)
        Path("grid.toml").write_text(GRID)
        Path("idea.py").write_text(IDEA.format(sign=1))

    def job(self, *command):
        """A kill comes before a job, in its training, or just after it, when nothing has recorded that it ended."""
        kill, self.kill = (self.kill, None) if self.rng.random() < 0.5 else (None, self.kill)
        if kill == "during" and "--do-train" in command:
            with self.patch.context() as patch, suppress(AssertionError):
                patch.setattr(Learner, "update", after_calls(Learner.update, 1, interrupt))
                self.script(*command)
        elif kill != "before":
            self.script(*command)
        if kill:
            self.done.append(f"killed {kill} {command[0]}")
            raise SystemExit(130)

    def run(self, name, *flags):
        """What the command printed, or nothing if it was killed or needs an earlier step."""
        self.done.append(" ".join([name, *flags]))
        if name == "sweep":
            command = ["sweep.py", "grid.toml", *self.place]
        else:
            given = ["--profile", "mine.toml", "--datasets", "towns,goods", "--max-steps", 2, *self.place]
            command = [f"steps/{name}.py", *given, *flags]
        try:
            print(self.done, printed := self.script(*command).stdout)  # pytest shows this if a check fails
            return printed
        except AssertionError as failure:
            assert self.done[-1].startswith("killed") or "Out of date" in str(failure), self.done
            return ""
        finally:
            self.kill = None

    def edit_loss(self, sign):
        self.done.append(f"loss times {sign}")
        Path("idea.py").write_text(IDEA.format(sign=sign))

    def edit_decoder(self, skip):
        """As if decode.py had been edited to `skip` the best span. With 0, the edit is undone."""
        self.done.append(f"decoder skips {skip}")
        changed = {"robustqa/results/decode.py": ["another", "version"]} if skip else {}
        self.patch.setattr(edits, "shipped", lambda: SHIPPED | changed)
        self.patch.setattr(Spans, "answers", second_best if skip else ANSWERS)

    def act(self):
        if self.rng.random() < 0.3:
            self.edit_loss(self.rng.choice([1, -1, 0]))
        if self.rng.random() < 0.3:
            self.edit_decoder(self.rng.choice([0, 1]))
        self.kill = self.rng.choice(["before", "during", "after"]) if self.rng.random() < 0.3 else None
        name = self.rng.choice([*FLAGS, "05_finetune", "05_finetune", "08_submit", "sweep"])
        return name, self.run(name, *self.rng.choice(FLAGS.get(name, [[]])))


def tables_on_page():
    """Each table of scores by the name of its file, with its rows by their labels; and the page's text."""
    page = rq.ResultsPage("save", "save/report")
    page.add_summary()
    page.add_scores()
    page.add_submissions("Test")
    page.add_lineage("Lineage")
    page.write()
    files = {file.stem: file.read_text("utf-8-sig").splitlines() for file in Path("save/report").glob("*/*-scores.csv")}
    tables = {
        name: {row["System"].rstrip(" †‡§"): row for row in csv.DictReader(lines)} for name, lines in files.items()
    }
    return tables, html.unescape(Path("save/report/index.html").read_text("utf-8"))


def check(table, printed):
    (tables, page), status = tables_on_page(), rq.Status("save").as_json()
    in_terminal = ROW.findall(printed) + LINE.findall(printed)
    assert in_terminal or not printed
    for label, f1, gain in in_terminal:
        row = tables[table][label]
        assert row["F1"] == f1 and (not gain or float(row["F1 gain"]) == float(gain)), label

    rows = {label: row for found in tables.values() for label, row in found.items()}
    for entry in (entry for entry in status["entries"] if entry["row"]):
        assert rows[entry["row"]].get("Seeds", "1") != "1" or rows[entry["row"]]["F1"] == f"{entry['f1']:.2f}", entry
        if printed and any(label == entry["row"] for label, *_ in in_terminal) and "(" not in entry["row"]:
            assert board(Path(entry["path"]))["final/dev_F1"][-1][1] == pytest.approx(entry["f1"], abs=0.01), entry
    best = status["best"]
    assert f"{best['f1']:.2f}" == rows[best["row"]]["F1"] == max((row["F1"] for row in rows.values()), key=float)
    assert re.search(rf"<b>Best on dev[^:]*: {re.escape(best['row'])}( \(grid\))?\.</b> F1 {best['f1']:.2f}", page)

    checked = status["last_checked"] or {}
    named = [item["path"] for part in ("entries", "pipelines", "replaced") for item in status[part]]
    named += [checked[key] for key in ("file", "made_by") if checked]
    named += [f"save/report/{name}" for name in re.findall(r'href="((?:tables|figures)/.*?)"', page)]
    named += [f"save/{name}" for name in re.findall(r"(?:Last checked:|which is kept in) (\S+)\.<", page)]
    named += re.findall(r"^(?!\$).*?\b(save/\S+\.csv)", printed, re.MULTILINE)
    assert [name for name in named if not Path(name).exists()] == []


@pytest.mark.parametrize("seed", os.environ.get("ROBUSTQA_TEST_SEEDS", "6").split(","))
def test_all_agree_after_any_sequence(script, course, tiny_qa, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "steps")
    monkeypatch.setattr("robustqa.report.figures.gains", lambda comparison: None)  # drawing would take half the time
    student = Student(script, monkeypatch, course, tiny_qa, seed)
    for name, skip in (("03_baseline", 0), ("05_finetune", 0), ("05_finetune", 1), ("05_finetune", 0)):
        student.edit_decoder(skip)
        check("dev-scores", student.run(name))
    for _ in range(9):
        name, printed = student.act()
        check("grid-scores" if name == "sweep" else "dev-scores", printed)
