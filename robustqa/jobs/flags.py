"""Check an entry's flags with its script's own parser, and bring them into one form, however the grid wrote them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from robustqa.errors import UserError
from robustqa.jobs.grid import suggestion
from robustqa.jobs.job import SPACED, flat, is_own, program, words

# From a script's name and arguments to its settings, or a UserError. The parsers live outside the package.
Parse = Callable[[str, Sequence[str]], dict[str, Any]]

_OURS = ("save-dir", "run-name", "out-dir", "out-file", "do-train", "do-eval")
_REQUIRED = {
    "aug": ["--method", "?", "--out-dir", "?"],
    "aug_context": ["--out-file", "?"],
    "tapt": ["--corpus", "?"],
    "train": ["--do-train"],
    "evaluate": ["--do-eval"],
    "adapt": ["--model", "?", "--save-dir", "?"],
    "ensemble": ["--runs", "?", "--save-dir", "?"],
    "ensemble_weighted": ["--runs", "?", "--save-dir", "?"],
}


def script_defaults(script: str, parse: Parse) -> dict[str, Any]:
    return {name.replace("_", "-"): value for name, value in parse(program(script), _REQUIRED[script]).items()}


def checked(script: str, flags: Mapping[str, Any], parse: Parse) -> dict[str, Any]:
    """The flags with their values as the script reads them."""
    for flag, value in flags.items():
        if flag in _OURS and not (is_own(script) and flag != "save-dir"):
            raise UserError(f"robustqa sets `{flag}` itself. Leave it out.")
        if value in ([], "") or any(isinstance(item, dict | list) for item in flat([value])):
            raise UserError(f"`{flag}` needs a value: text, a number, true or a list.")
    if is_own(script):  # only it knows its flags
        return {flag: Path(str(value)) if flag.endswith("-dir") else value for flag, value in flags.items()}
    defaults = script_defaults(script, parse)
    for flag, value in flags.items():
        if flag.removeprefix("no-") not in defaults:  # the parser would take any abbreviation
            raise UserError(f"{program(script)}.py has no flag `{flag}`.{suggestion(flag, defaults)}")
        if isinstance(value, list) and not (flag in SPACED or flag.endswith(("datasets", "languages", "crop"))):
            raise UserError(f"`{flag}` takes one value. To try several, write `axes.{flag} = [...]`.")
        is_switch = defaults.get(flag) is False or flag not in defaults
        if is_switch != isinstance(value, bool):
            raise UserError(f"`{flag}` {'must' if is_switch else 'cannot'} be true or false.")
    for flag in ("method", "corpus", "runs"):
        if defaults.get(flag) in ("?", Path("?"), ["?"]) and flag not in flags:
            raise UserError(f"{script}.py needs `{flag}`.")
    parsed = parse(program(script), [*_REQUIRED[script], *map(str, words(flags))])
    return {flag: value if isinstance(value, bool) else parsed[flag.replace("-", "_")] for flag, value in flags.items()}
