"""Open the run folder that a training command belongs to."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from robustqa.data.records import Example
from robustqa.models.hardware import Hardware
from robustqa.models.sources import ModelSource
from robustqa.plugins import Reference, digest_in
from robustqa.results import course_rules
from robustqa.results.origins import origins
from robustqa.results.runs import Run, claim_run
from robustqa.storage import file_digest


def content_digest(items: Iterable[Any]) -> str:
    content = hashlib.sha256()
    for item in items:
        content.update(ascii(item).encode() + b"\n")
    return content.hexdigest()[:16]


def data_digest(examples: Sequence[Example]) -> str:
    passages = {context: content_digest([context]) for context in {example.context for example in examples}}
    return content_digest(
        (*item.key, item.question, passages[item.context], item.variant_of, item.answers and _spans(item))
        for item in examples
    )


def _spans(example: Example) -> list[tuple[str, int | None]]:
    return [(answer.text, answer.start) for answer in example.answers or ()]


@contextmanager
def open_run(
    save_dir: Path,
    name: str,
    parent: ModelSource,
    hardware: Hardware,
    identity: Mapping[str, Any],
    files: Iterable[Path],
    teachers: Sequence[ModelSource] = (),
    **details: Any,
) -> Iterator[Run]:
    """`claim_run` for the whole group of processes, with the ancestry of the run, its `files` and `teachers`.

    A value of `identity` may be plain, or else settings, a model or the `Reference` to a plug-in.
    """
    files, taught_by = list(files), [teacher.describe() for teacher in teachers]
    makers = origins(files)
    plugins = {part: value for part, value in identity.items() if isinstance(value, Reference)}
    known = {part: digest_in(save_dir, str(plugin), hardware.is_main) for part, plugin in plugins.items()}
    identity = {"parent_digest": parent.digest} | {part: _on_record(value) for part, value in identity.items()} | known
    details |= {"teachers": taught_by} if teachers else {}
    details |= {
        "parent": parent.describe(),
        "data_files": {str(path): file_digest(path) for path in files},
        "data_commands": [*map(list, makers)],
        "data_rules": course_rules.of_data([], files) | course_rules.of_sources(taught_by),
        "public_checkpoint": next(filter(None, (source.public_checkpoint for source in (parent, *teachers))), None),
        "base_model": parent.manifest.get("base_model") or (None if parent.has_qa_head else parent.absolute_name),
    }
    with ExitStack() as held:
        run = None
        if hardware.is_main:
            run = held.enter_context(
                claim_run(save_dir, name, identity, details, [one.file for one in plugins.values()])
            )
            for number, code in enumerate(makers.values()):
                if code.is_dir():
                    shutil.copytree(code, run.folder / "data_code" / str(number), dirs_exist_ok=True)
        run = hardware.share(run)
        assert run is not None
        yield run


def _on_record(value: Any) -> Any:
    if isinstance(value, ModelSource):
        return value.digest
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
