"""tools/install.sh, on stand-ins for Python, pip and the machine that note what they are asked to do."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(os.name != "posix", reason="make is for Linux and macOS")

PYTHON = """#!/bin/sh
case "$*" in
    *base_prefix*) [ VERSION != 3.14 ] && echo VERSION ;;
    *find_spec*) [ -e .venv/packages ] ;;
    "-m venv"*) echo "venv VERSION" >>"$NOTES"; rm -rf .venv; mkdir -p .venv/bin
        cp "$0" .venv/bin/python; cp "$0" .venv/bin/pip ;;
    *"config list") echo "$PIP_SETTINGS" ;;
    *whl/cpu*) echo "cpu torch" >>"$NOTES" ;;
    *install*) echo install >>"$NOTES"; [ -z "$FAIL" ] && touch .venv/packages ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.bin, self.clone, self.notes = folder / "bin", folder / "my clone", folder / "notes"
        self.bin.mkdir()
        shutil.copytree(ROOT / "tools", self.clone / "tools")
        for name in ("Makefile", "requirements.txt", "pyproject.toml"):
            shutil.copy(ROOT / name, self.clone)
        for tool in ("sh", "dirname", "cat", "cksum", "grep", "head", "rm", "mkdir", "cp", "touch"):
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.add("uname", '#!/bin/sh\n[ "$1" = -s ] && echo Linux || echo Linux x86_64')
        for name, version in (("python3", "3.14"), ("python3.12", "3.12"), ("python3.11", "3.11")):
            self.add(name, PYTHON.replace("VERSION", version))

    def add(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def install(self, **variables):
        self.notes.write_text("")
        environment = {"PATH": str(self.bin), "NOTES": str(self.notes), **variables}
        command = [self.bin / "sh", "tools/install.sh"]
        self.result = subprocess.run(command, cwd=self.clone, env=environment, capture_output=True, text=True)
        return self.notes.read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_it_picks_a_supported_python_says_what_it_downloads_and_then_rests(machine):
    assert machine.install() == ["venv 3.12", "cpu torch", "install"] and "0.2 GB" in machine.result.stdout
    assert machine.install() == [] and machine.result.returncode == 0
    (machine.clone / "requirements.txt").write_text("torch==3")
    assert machine.install() == ["install"]


def test_a_broken_moved_or_unwanted_environment_is_built_again(machine):
    machine.install(FAIL="1")
    assert machine.result.returncode == 1
    again = ["cpu torch", "install"]
    assert machine.install(PYTHON="python3.11") == ["venv 3.11", *again]
    (machine.clone / ".venv" / "packages").unlink()
    assert machine.install() == again
    (machine.clone / ".venv" / "bin" / "python").unlink()
    assert machine.install() == ["venv 3.12", *again]
    machine.clone = machine.clone.rename(machine.clone.with_name("moved"))
    assert machine.install() == ["venv 3.12", *again]


def test_a_card_or_pips_own_settings_decide_where_torch_comes_from(machine):
    assert "cpu torch" not in machine.install(PIP_SETTINGS="global.index-url='mirror'", FAIL="1")
    machine.add("nvidia-smi", "#!/bin/sh\n")
    assert machine.install() == ["install"] and "3 GB" in machine.result.stdout


def test_what_cannot_work_gets_one_line_and_leaves_the_environment(machine):
    machine.install()
    assert machine.install(PYTHON="python3") == [] and "3.11, 3.12 or 3.13" in machine.result.stderr
    assert machine.install() == []
    shutil.rmtree(machine.clone / ".venv")
    for name in ("python3.11", "python3.12"):
        (machine.bin / name).unlink()
    assert machine.install() == [] and machine.result.stderr.count("\n") == machine.result.returncode == 1
    machine.add("uname", "#!/bin/sh\necho Darwin x86_64")
    assert machine.install() == [] and "Intel Macs" in machine.result.stderr
