"""Print the lowest version of each dependency that pyproject.toml allows, as a requirements file."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["onnx"]:
    if floor := re.fullmatch(r"([\w-]+)>=([\d.]+)(,<[\d.]+)?", requirement):  # one for macOS alone does not match
        print(f"{floor[1]}=={floor[2]}")
