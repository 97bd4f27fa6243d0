"""Write robustqa/shipped.json, which says what the unedited code is.

Maintainers run this before they commit a change. Do not run it for an experiment of your own: your edits would then
pass for the shipped code, and a step would show the scores from before them.
"""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from robustqa import edits  # noqa: E402


def digests() -> dict[str, list[str]]:
    files = [*ROOT.glob("*.py"), *ROOT.glob("steps/*.py"), *ROOT.glob("robustqa/**/*.py")]
    sources = {file.relative_to(ROOT).as_posix(): file.read_bytes() for file in files}
    known = {content: code for code, content in edits.shipped().values()} if edits.SHIPPED.exists() else {}
    if edits.bytes_digest(sources["robustqa/edits.py"]) not in known:  # digests may be made in another way now
        known = {}
    contents = {name: edits.bytes_digest(source) for name, source in sorted(sources.items())}
    return {name: [known.get(found) or edits.code_digest(sources[name]), found] for name, found in contents.items()}


if __name__ == "__main__":
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(pair)}" for name, pair in digests().items())
    edits.SHIPPED.write_bytes(f'{{"format_version": {edits.VERSION}, "files": {{\n{lines}\n}}}}\n'.encode())
