"""TensorBoard, such that a resumed run shows no step twice."""

import os
import sys
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

# TensorBoard imports TensorFlow wherever that is installed, as on Colab, unless it finds a module of this name. That
# would cost every job several seconds and half a gigabyte. The imports below must therefore come after this line.
sys.modules.setdefault("tensorboard.compat.notf", ModuleType("tensorboard.compat.notf"))

from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # noqa: E402
from tensorboard.summary.writer.record_writer import RecordWriter  # noqa: E402
from torch.utils.tensorboard import summary  # noqa: E402

EVENT_FILES = "events.out.tfevents.*"


class Board:
    """Writes into `folder`, or nowhere if that is None.

    `kept` is what `sizes` gave when the state at `step` was saved. Anything written since is about to be written again,
    so it is cut off.
    """

    def __init__(self, folder: Path | None, step: int = 0, kept: Mapping[str, int] | None = None) -> None:
        self._file: Path | None = None
        if folder is None:
            return
        for path in list(folder.glob(EVENT_FILES)):
            if kept and path.name in kept:
                os.truncate(path, min(kept[path.name], path.stat().st_size))
            else:
                path.unlink()
        self._open(folder / f"events.out.tfevents.{int(time.time())}.{step:09}")
        if step:  # this tells a TensorBoard that is already open to forget the later steps too
            self._write(step, session_log=SessionLog(status=SessionLog.START))

    def _open(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file
        self._write(0, file_version="brain.Event:2")

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        for tag, value in values.items():
            self._write(step, summary=summary.scalar(tag, value))

    def texts(self, values: Mapping[str, str], step: int) -> None:
        for tag, text in values.items():  # TensorBoard renders Markdown, in which only an indented block stays as it is
            plain = "\n".join(text.splitlines()).encode(errors="backslashreplace").decode()
            self._write(step, summary=summary.text(tag, textwrap.indent(plain, "    ", lambda line: True)))

    def hyperparameters(self, values: Mapping[str, Any], metric: str, *more: str) -> None:
        """A value of None is a number that this run does not have."""
        plain = {name: value if isinstance(value, int | float | None) else str(value) for name, value in values.items()}
        columns = {name: 0 if value is None else value for name, value in plain.items()}
        self._write(0, summary=summary.hparams(columns, dict.fromkeys([metric, *more], 0))[0])
        self._write(0, summary=summary.hparams(plain, {})[1])

    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._file.parent.glob(EVENT_FILES)} if self._file else {}

    def _write(self, step: int, **content: Any) -> None:
        """torch's SummaryWriter would write in a thread of its own, which a full disk ends with a traceback."""
        if self._file:
            try:
                with self._file.open("ab") as file:
                    RecordWriter(file).write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self._file)) from error
