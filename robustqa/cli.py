"""The `robustqa` command: any script or step, from any folder."""

import ast
import runpy
import sys
from pathlib import Path

import robustqa
from robustqa.errors import handle_ctrl_c

NOT_COMMANDS = {"args", "util"}


def scripts_folder() -> Path:
    """Inside the package once it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "scripts" if (package / "scripts").is_dir() else package.parent


def this_command() -> list[str]:
    return [Path(sys.argv[0]).name, *sys.argv[1:]]


def steps() -> list[Path]:
    return sorted((scripts_folder() / "steps").glob("[0-9][0-9]_*.py"))


def commands() -> dict[str, Path]:
    scripts = [path for path in sorted(scripts_folder().glob("*.py")) if path.stem not in NOT_COMMANDS]
    return {path.stem: path for path in [*scripts, *steps()]}


def headline(script: Path) -> str:
    return (ast.get_docstring(ast.parse(script.read_bytes())) or "").partition("\n")[0]


def main() -> None:
    handle_ctrl_c()
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(f"robustqa {robustqa.__version__}")
    elif name in ("-h", "--help"):
        print("usage: robustqa COMMAND [flags]        Each command has its own --help.\n")
        for command, path in commands().items():
            print(f"  {command:19}{headline(path)}")
    elif script := commands().get(name.removesuffix(".py").replace("-", "_")):
        sys.argv = [str(script), *arguments]
        sys.path.insert(0, str(script.parent))
        runpy.run_path(str(script), run_name="__main__")
    else:
        sys.exit(f"error: {name!r} is not a command. See robustqa --help.")
