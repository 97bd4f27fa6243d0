"""TensorBoard, such that a resumed run shows no step twice."""

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter, summary

EVENT_FILES = "events.out.tfevents.*"


class Board:
    """Writes into `folder`, or nowhere if that is None.

    `kept` is what `sizes` gave when the state at `step` was saved. Anything written since is about to be written again,
    so it is cut off.
    """

    def __init__(self, folder: Path | None, step: int = 0, kept: Mapping[str, int] | None = None) -> None:
        self._folder = folder
        self._writer = None
        if folder is None:
            return
        for path in list(folder.glob(EVENT_FILES)):
            if kept and path.name in kept:
                os.truncate(path, min(kept[path.name], path.stat().st_size))
            else:
                path.unlink()
        # purge_step tells a TensorBoard that is already open to forget those steps too.
        self._writer = SummaryWriter(str(folder), purge_step=step or None, flush_secs=10, filename_suffix=f".{step}")

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        for tag, value in values.items():
            if self._writer:
                self._writer.add_scalar(tag, value, step)

    def texts(self, values: Mapping[str, str], step: int) -> None:
        for tag, text in values.items():
            if self._writer:  # TensorBoard renders Markdown, in which only an indented block stays as written
                plain = "\n".join(text.splitlines()).encode(errors="backslashreplace").decode()
                self._writer.add_text(tag, textwrap.indent(plain, "    ", lambda line: True), step)

    def hyperparameters(self, values: Mapping[str, Any], metric: str) -> None:
        """Unlike `add_hparams`, this opens no second run in the sidebar."""
        if self._writer and self._writer.file_writer:
            plain = {name: value if isinstance(value, int | float) else str(value) for name, value in values.items()}
            for part in summary.hparams(plain, {metric: 0})[:2]:
                self._writer.file_writer.add_summary(part)

    def sizes(self) -> dict[str, int]:
        if not (self._writer and self._folder):
            return {}
        self._writer.flush()
        return {path.name: path.stat().st_size for path in self._folder.glob(EVENT_FILES)}

    def close(self) -> None:
        if self._writer:
            self._writer.close()
