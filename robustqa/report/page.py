"""Write the results page, which needs no other file, and beside it every table and figure on its own."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

import robustqa
from robustqa import outputs
from robustqa.report.drawing import Picture
from robustqa.report.latex import latex
from robustqa.report.lineage import Origin
from robustqa.report.tables import NOISE, Number, Table, markdown, spreadsheet

PAGE, WRITER = "index.html", "report.py"


@dataclass(frozen=True)
class Browser:
    """The table of all answers that the page filters and sorts."""

    data: dict[str, Any]


Block = Table | Picture | Browser | list[Origin] | str


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    parts: Mapping[str, Sequence[Block]]  # by heading; the empty heading is not shown


def write_report(
    folder: Path, title: str, sections: Sequence[Section], summary: Sequence[tuple[str, str]]
) -> dict[str, bytes]:
    """Write every file, and delete those of the last page that this one lacks. Gives the files by name."""
    files = dict(_exports(sections)) | {PAGE: _page(title, sections, summary).encode("utf-8", "replace")}
    outputs.write({folder / name: content for name, content in files.items()}, WRITER)
    for path in [*folder.glob("tables/*"), *folder.glob("figures/*")]:
        if path.relative_to(folder).as_posix() not in files and outputs.is_ours(path, WRITER):
            path.unlink()
    # Earlier releases listed their files here. From now on the hashes tell which are ours and unchanged.
    (folder / ".files.json").unlink(missing_ok=True)
    return files


def _exports(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    for block in (block for section in sections for blocks in section.parts.values() for block in blocks):
        if isinstance(block, Table):
            for suffix, write in (("md", markdown), ("tex", latex), ("csv", spreadsheet)):
                yield f"tables/{block.name}.{suffix}", write(block).encode()
        elif isinstance(block, Picture):
            yield f"figures/{block.name}.png", block.png
            yield f"figures/{block.name}.pdf", block.pdf


def _page(title: str, sections: Sequence[Section], summary: Sequence[tuple[str, str]]) -> str:
    assets = resources.files(__package__)
    template, css, script = ((assets / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    for kind in (Table, Picture, Browser, Number):
        environment.tests[kind.__name__] = lambda value, kind=kind: isinstance(value, kind)
    return environment.from_string(template).render(
        title=title,
        summary=summary,
        sections=sections,
        css=css,
        script=script,
        noise=NOISE,
        version=robustqa.__version__,
    )
