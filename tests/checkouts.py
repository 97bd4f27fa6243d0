"""A copy of the checkout that a test may edit. Its scripts run in this process, which spares importing torch."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent


class Checkout:
    def __init__(self, folder, script):
        self.folder, self.script = folder, script
        for name in ("robustqa", "steps", "profiles"):
            shutil.copytree(ROOT / name, folder / name)
        for file in ROOT.glob("*.py"):
            shutil.copy2(file, folder)

    @contextmanager
    def edited(self, name, old, new):
        """The edit is undone at the end of the block. With no `old` text, the `new` is added to the file's end."""
        file = self.folder / name
        before = file.read_text("utf-8")
        assert not old or before.count(old) == 1
        file.write_text(before.replace(old, new) if old else f"{before}\n{new}\n", "utf-8")
        try:
            yield
        finally:
            file.write_text(before, "utf-8")

    def run(self, name, *argv, ok=True):
        """As the `script` fixture does, but with the copy's modules, freshly imported."""
        tops = {"robustqa", "launcher", *(file.stem for file in self.folder.glob("*.py"))}

        def take_out():
            return {name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] in tops}

        ours, path = take_out(), [*sys.path]
        sys.path[:0] = [str((self.folder / name).parent), str(self.folder)]
        try:
            return self.script(self.folder / name, *argv, ok=ok)
        finally:
            take_out()
            sys.modules.update(ours)
            sys.path[:] = path
