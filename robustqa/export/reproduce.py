"""reproduce.sh: the commands that one system needs, each under the code that it ran, with no path of this machine.

The script works in a new folder, where `datasets` is the data folder, `save` gets all that the commands make, and
`code/N` is a copy of robustqa with the export's `code/N` laid over it. `python -m` on this module makes such a copy.
"""

import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import robustqa
from robustqa import edits
from robustqa.catalogue.entries import Entry
from robustqa.catalogue.lineage import Lineage, Step, code_of
from robustqa.catalogue.paths import Paths, unique, without_folders
from robustqa.plugins import is_plugin
from robustqa.results.old_commands import flags_of, last_part, parts_of
from robustqa.storage import digest

SCRIPT = "reproduce.sh"
_OUTPUTS = ("--save-dir", "--out-dir", "--out-file")
_INPUTS = ("--corpus", "--documents", "--word-list", "--fisher-data")  # besides the flags that end in -dir
_MODELS = ("--model", "--runs", "--teacher", "--xtune-teacher", "--mlm-head-from", "--translation-models", "--vectors")
# An edit to these changes what is planned or shown, and never what a command makes.
_HARMLESS = ("steps/", *(f"robustqa/{name}/" for name in ("jobs", "catalogue", "report", "status", "export")))
_TEMPLATE = """\
#!/bin/sh
# Makes this system again, in the new folder ./reproduced. After an interruption, the same command goes on.
#
#     sh reproduce.sh DATA_FOLDER
#
# It needs an unedited robustqa {version} in `python`, or in the Python that PYTHON names. The same machine and
# libraries give the same answers. Other hardware rounds differently, so a few answers may differ there.
set -eu
fail() {{ echo "error: $*" >&2; exit 1; }}
[ -d "${{1:-datasets}}" ] || fail "Name the data folder: sh reproduce.sh DATA_FOLDER"
here=$(cd "$(dirname "$0")" && pwd) data=$(cd "${{1:-datasets}}" && pwd)
python=$("${{PYTHON:-python}}" -c 'import sys; print(sys.executable)')
for name in {needs}; do [ -e "$data/$name" ] || fail "$data/$name is missing."; done
[ -e reproduced ] || {{ mkdir reproduced && ln -s "$data" reproduced/datasets && echo "{key} $data" >reproduced/.for; }}
[ "$(cat reproduced/.for 2>/dev/null)" = "{key} $data" ] || fail "./reproduced holds other work. Move it away."
cd reproduced
for code in {codes}; do "$python" -m robustqa.export.reproduce "$here/code/$code" "code/$code"; done

# run NUMBER CODE SCRIPT FLAGS runs one command under that version of the code, unless it has finished before.
run() {{
    finished=.finished-$1 code=code/$2 script=$3 && shift 3
    [ -e "$finished" ] || {{ PYTHONPATH=$code "$python" "$code/$script" "$@" || exit; touch "$finished"; }}
}}
compare() {{
    if cmp -s "$1" "$here/${{1##*/}}"; then verdict="is the same as"; else verdict="differs from"; fi
    echo "reproduced/$1 $verdict the exported file."
}}

{commands}
"""


class Replay:
    """A lineage's commands, as they run in an empty folder."""

    def __init__(self, lineage: Lineage) -> None:
        self.paths, self.results = Paths(lineage.catalogue), lineage.catalogue.results
        self.codes: dict[str, dict[str, bytes]] = {}  # each version of the user's code, by the name of its folder
        self.needs: dict[str, Path] = {}  # each name that the data folder must hold, with its place on record
        self.made: dict[tuple[str, ...], str] = {}  # the new place of each output, by its place on record
        self.saved_in: dict[Path, str] = {}  # the same for each run or --save-dir, by its folder today
        self._trained: Counter[str] = Counter()
        self.commands = [self._replayed(step) for step in lineage.steps]  # each starts with the name of its code

    def files(self, csvs: list[Path]) -> dict[str, bytes]:
        """The script and the user's code. At its end, the script compares what it has made with these `csvs`."""
        files = {f"code/{code}/{name}": text for code, found in self.codes.items() for name, text in found.items()}
        lines = [f"run {number} {shlex.join(words)}" for number, words in enumerate(self.commands, 1)]
        lines += [shlex.join(["compare", f"{self.saved_in.get(csv.parent, 'save')}/{csv.name}"]) for csv in csvs]
        words = {"needs": shlex.join(self.needs), "codes": " ".join(self.codes), "commands": "\n".join(lines)}
        script = _TEMPLATE.format(version=robustqa.__version__, key=digest(lines, files), **words)
        return files | {SCRIPT: script.encode("utf-8", "surrogateescape")}

    def _replayed(self, step: Step) -> list[str]:
        files = code_of(step.code)
        known = (name for name, found in self.codes.items() if found == files)
        code = next(known, f"edit-{1 + sum(map(bool, self.codes.values()))}" if files else "shipped")
        self.codes[code] = files
        run = step.makes.run if isinstance(step.makes, Entry) and step.makes.kind != "soup" else None
        result = next((result for result in self.results if step.code and result.folder == step.code.parent), None)
        is_ensemble = result and result.system.kind in ("vote", "weighted")
        members = [source["name"] for source in result.system.sources] if result and is_ensemble else None

        words, flag, save_dir = [code, _own_file(step.command[0], files) or step.command[0]], "", "save"
        for at, word in enumerate(step.command[1:], 2):
            start = ""
            if word.startswith("--"):
                flag, equals, word = word.partition("=")
                start = flag + equals
            if (flag.endswith("-dir") or flag in _MODELS) and flag in flags_of(step.command[at:]):
                continue  # the command gives this flag again, and the last one counts
            if word and flag in _OUTPUTS:
                save_dir, word = word, "save" if run else self._output(word)
            elif word and flag == "--runs" and members and word not in members:
                continue  # it was the same system as another member, and did not count
            elif word:
                word = self._value(flag, word, code)
            words.append(start + word)
        if run:  # an empty folder numbers its runs from 01
            self._trained[run.name] += 1
            self.made[(*self._key(save_dir), run.folder.name)] = f"save/{run.name}-{self._trained[run.name]:02d}"
            save_dir = f"{save_dir}/{run.folder.name}"
        if step.makes and step.code:
            self.saved_in[result.holder if result else step.code.parent] = self._place(save_dir) or "save"
        return words

    def _key(self, path: str) -> tuple[str, ...]:
        """The save folder may have had another path for each command."""
        shown = self.paths.shown(path)
        return parts_of(shown if shown.startswith(self.paths.save_dir) else Path(path).absolute())

    def _place(self, path: str) -> str | None:
        """Where an earlier command has made this, if one has."""
        key = self._key(path)
        cuts = (cut for cut in range(len(key), 0, -1) if key[:cut] in self.made)
        return next(("/".join([self.made[key[:cut]], *key[cut:]]) for cut in cuts), None)

    def _output(self, path: str) -> str:
        return self.made.setdefault(self._key(path), unique(f"save/{last_part(path)}", self.made.values()))

    def _input(self, path: str) -> str:
        """The data may have moved between two commands. So a name means one thing, unless two exist and differ."""
        if place := self._place(path):
            return place
        ours = Path(path).resolve()
        taken = [name for name, other in self.needs.items() if ours != other and ours.exists() and other.exists()]
        self.needs[name := unique(without_folders(path if Path(path).stem.strip(".") else str(ours)), taken)] = ours
        return f"datasets/{name}"

    def _value(self, flag: str, word: str, code: str) -> str:
        def in_plugin(text: str) -> str:
            if text.endswith(".py") and (name := _own_file(text, self.codes[code])):
                return f"code/{code}/{name}"
            return self._input(text) if text.endswith(".py") or len(parts_of(text)) > 1 else text

        def model(name: str) -> str:
            if flag == "--teacher" and not self._place(name) and (final := self._place(f"{name}/final")):
                return final  # a pipeline's folder stands for its final system
            is_local = self._place(name) or Path(name).exists() or len(parts_of(name)) > 1
            stays = name in self.paths.on_hub or (flag == "--translation-models" and len(parts_of(name)) == 2)
            return self._input(name) if is_local and not (stays and not Path(name).exists()) else name

        if is_plugin(word):
            return without_folders(word, in_plugin)
        if flag in _MODELS:
            return ",".join(map(model, word.split(",") if flag.endswith("-models") else [word]))
        if flag in _INPUTS or flag.endswith("-dir"):
            return self._input(word)
        return self.paths.command([f"{flag}={word}"])[0].removeprefix(f"{flag}=")


def _own_file(path: str, files: dict[str, bytes]) -> str | None:
    """Which of the user's files a command means. They are known by the ends of their paths."""
    alike = [name for name in files if last_part(name) == last_part(path)]
    return max(alike, key=lambda name: (Path(path).match(name), len(name)), default=None)


def lay_out(own: Path, target: Path) -> None:
    """Copy this robustqa to `target`, and lay the user's `own` files over it."""
    if edited := [name for name in edits.Code().edited if not (name.startswith(_HARMLESS) or (own / name).exists())]:
        sys.exit(f"error: {edits.path_of(edited[0])} has been edited. Put an unedited robustqa on PYTHONPATH.")
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(edits.PACKAGE, target / "robustqa", ignore=shutil.ignore_patterns("scripts"))
    for name in (name for name in edits.shipped() if "/" not in name):
        shutil.copy(edits.path_of(name), target)
    if own.is_dir():
        shutil.copytree(own, target, dirs_exist_ok=True)


if __name__ == "__main__":
    lay_out(*map(Path, sys.argv[1:]))
