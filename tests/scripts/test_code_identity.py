"""What counts as an edit, which files are the user's own, and what a job leaves on record."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from checkouts import ROOT, Checkout

from robustqa import edits
from robustqa.plugins import digest_in
from robustqa.storage import digest, file_digest

RELEASED_EXAMPLES = {
    "adversarial.py": "2a1ea7a8d5c067c8",
    "experts.py": "b291b00a7cad5ef3",
    "joint_mlm.py": "76b6a84bc3fb5579",
    "lora.py": "3bf1e1bcaf5bbc39",
    "reptile.py": "497fc9e118a451f8",
    "typos.py": "a1c8a7eada348eb3",
}
SOURCE = """
import os.path as p
from . import a as b

@decorated
class Thing(Base, flag=True):
    size: int = 0x10

    async def said(self, name, /, *more, width=None, **rest):
        match name:
            case [None, *_] | {"key": 1.5}:
                return f"{name!r:>{width}} {name=} {{é}} {name:.2f}" "!" f"{name:{width}{rest}}", b"\\0", ...
        return [lambda: item for item in more[::2] if (found := item)]
"""
IDEA = """
def idea():
    import numpy, helper
    return helper.VALUE
"""
JOB = """
import importlib, pathlib, sys
import util
from robustqa import plugins

def main():
    idea = plugins.load_plugin(sys.argv[1])
    for file in sys.argv[2:]:
        pathlib.Path(file).write_text("VALUE = N_BEST = 'edited meanwhile'")
    from robustqa.results import decode
    print(idea(), importlib.import_module("chosen").VALUE, decode.N_BEST)

util.run(main)
"""


def test_the_shipped_code_is_on_record():
    found = runpy.run_path(str(ROOT / "tools" / "record_code.py"))["digests"]()
    differing = edits.differences(*({name: pair[0] for name, pair in one.items()} for one in (edits.shipped(), found)))
    assert not differing, (
        f"These files are not as they were shipped: {', '.join(differing)}. If that is your own experiment, all is "
        "well: do nothing, since this difference is what gets your edits run. If you maintain robustqa and the change "
        "is for everyone, run `python tools/record_code.py` and commit robustqa/shipped.json."
    )


def test_a_digest_is_the_same_on_every_python():
    assert edits.code_digest(SOURCE.encode()) == "07c6701f3ef10a65"


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("\n", "\r\n", False),
        ("\nimport os", '\ufeff"""About."""\n# A comment.\n\nimport os', False),
        ("        match name", '        """About."""\n        match name', False),
        ('{"key": 1.5}', "{\n'key': 1.50,  # why\n}", False),
        ("0x10", "17", True),
        ("0x10", "'16'", True),
        ("width=None", "width=0", True),
        ("{{é}}", "{{e}} # ", True),
        (".2f", ".3f", True),
        ("::2", ":2", True),
        ("        return [", "    return [", True),
        pytest.param("0x10", " + ".join(["1"] * 500), True, id="a long sum"),
        ("class Thing", "class class", True),
    ],
)
def test_only_a_change_of_code_counts(old, new, counts):
    assert old in SOURCE
    assert (edits.code_digest(SOURCE.replace(old, new).encode()) != edits.code_digest(SOURCE.encode())) == counts


@pytest.fixture
def project(tmp_path):
    """A script, a plug-in, the helper that it imports late, that one's package, and a file that nothing imports."""
    files = {"job.py": JOB, "chosen.py": "VALUE = 2", "ideas/mine.py": IDEA, "ideas/spare.py": ""}
    files |= {"ideas/helper.py": "from lib.a import VALUE", "ideas/lib/a.py": "from .b import VALUE"}
    for name, text in (files | {"ideas/lib/b.py": "VALUE = 1"}).items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


def run_job(project, scripts, *edited_meanwhile):
    path = os.pathsep.join(map(str, scripts))
    environment = os.environ | {edits.RECORD_VARIABLE: "record.json", "PYTHONPATH": path}
    command = [sys.executable, "job.py", "ideas/mine.py:idea", *edited_meanwhile]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), edits.read_record(project / "record.json")


def test_a_record_has_the_users_files_and_survives_a_move(project, tmp_path):
    _, record = run_job(project, [ROOT])
    assert [*record["edits"]] == ["chosen.py", "helper.py", "job.py", "lib/a.py", "lib/b.py", "mine.py"]
    assert "train.py" in record["unused"] and not {"util.py", "robustqa/results/decode.py"} & {*record["unused"]}

    moved = Path(shutil.copytree(project, tmp_path / "moved"))
    (moved / "ideas" / "spare.py").write_text("x = 1")
    (moved / "ideas" / "helper.py").write_text("from lib.a import VALUE  # a comment")
    assert edits.Code().changed(record, moved / "job.py", [moved / "ideas"]) == []
    (moved / "ideas" / "lib" / "b.py").write_text("VALUE = 3")
    assert edits.Code().changed(record, moved / "job.py", [moved / "ideas"]) == ["lib/b.py"]
    assert edits.Code().changed(record, project / "job.py") == []


@pytest.mark.parametrize("is_wheel", [False, True])
def test_an_edit_while_a_job_runs_neither_runs_nor_is_credited(project, tmp_path, is_wheel):
    home = Checkout(tmp_path / ("site-packages" if is_wheel else "checkout"), None).folder
    scripts = home / "robustqa" / "scripts" if is_wheel else home
    if is_wheel:
        scripts.mkdir()
        for path in [*home.glob("*.py"), home / "steps"]:
            path.rename(scripts / path.name)
    (home / "robustqa" / "added.py").write_text("VALUE = 4")
    for file, line in ((scripts / "args.py", "import robustqa.added"), (scripts / "train.py", "def broken(:")):
        file.write_text(f"{file.read_text('utf-8')}\n{line}\n", "utf-8")
    decoder = home / "robustqa" / "results" / "decode.py"
    printed, record = run_job(project, [scripts, home], "ideas/lib/b.py", decoder)
    assert printed == ["1", "2", "20"] and record["edits"]["lib/b.py"] == edits.code_digest(b"VALUE = 1")
    assert [name for name in record["edits"] if name not in record["places"]] == ["args.py", "robustqa/added.py"]


@pytest.mark.parametrize(
    ("script", "changed"),
    [("train.py", ["robustqa/training/loop.py", "train.py"]), ("aug.py", ["robustqa/augment/methods.py"])],
)
def test_what_a_release_stored_is_unedited(script, changed):
    code = edits.Code()
    code.edited = {}
    assert code.changed({}, script) == []
    names = ["train.py", "status.py", "robustqa/training/loop.py", "robustqa/augment/methods.py"]
    code.edited = dict.fromkeys([*names, "robustqa/report/page.py"], "edited")
    assert code.changed({}, script) == changed


def test_a_plugin_keeps_the_digest_that_a_release_gave_it_through_a_comment(tmp_path):
    file, save = tmp_path / "idea.py", tmp_path / "save"
    file.write_text("def idea(weight=1): return weight")
    stored = digest(file_digest(file), "idea")
    assert digest_in(save, f"{file}:idea", remember=False) == stored and not save.exists()
    assert digest_in(save, f"{file}:idea") == stored != digest_in(save, f"{file}:idea(weight=2)")
    file.write_text("def idea(weight=1): return -weight")
    assert digest_in(save, f"{file}:idea") != stored
    file.write_text("# Why.\ndef idea(weight=1):\n    return weight")
    assert digest_in(save.rename(tmp_path / "moved"), f"{file}:idea") == stored


@pytest.mark.parametrize(("example", "released"), RELEASED_EXAMPLES.items())
def test_an_upgrade_of_an_example_repeats_none_of_its_runs(example, released, tmp_path):
    """A change to one of these files needs an entry in RELEASED_BYTES, in robustqa/plugins.py."""
    assert digest_in(tmp_path, f"{ROOT / 'examples' / example}:name") == digest(released, "name")


def test_a_script_that_leaves_no_record_is_taken_to_run_its_plugins(project):
    record = edits.likely_record(project / "job.py", [project / "ideas" / "mine.py"])
    assert "train.py" not in record["unused"] and edits.Code().changed(record, project / "job.py") == []
    (project / "ideas" / "lib" / "b.py").write_text("VALUE = 3")
    assert edits.Code().changed(record, project / "job.py") == ["ideas/lib/b.py"]


def test_each_file_that_decides_a_result_is_shipped():
    """A module that is renamed must not drop out of these lists unnoticed."""
    assert all(any(name.startswith(start) for name in edits.shipped()) for start in edits.ANSWERS)
