"""Every flag of every script. The course's flags keep their names and defaults."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

BASE_MODEL = "distilbert/distilbert-base-uncased"
TARGET_DOMAINS = "race,relation_extraction,duorc"


class _Help(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        plain = action.default in (None, "", [], argparse.SUPPRESS) or action.default is False
        return f"{action.help}" if plain else f"{action.help} (default: %(default)s)"


class Parser(argparse.ArgumentParser):
    def __init__(self, description: str | None) -> None:
        super().__init__(description=description, formatter_class=_Help)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")

    def group(self, title: str) -> Callable[..., object]:
        return self.add_argument_group(title).add_argument


def _number(kind: type, wanted: str, accept: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
            if math.isfinite(value) and accept(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {text!r}")

    return parse


positive = _number(int, "a whole number above 0", lambda value: value > 0)
count = _number(int, "a whole number, 0 or more", lambda value: value >= 0)
amount = _number(float, "a number, 0 or more", lambda value: value >= 0)
share = _number(float, "a number from 0 to below 1", lambda value: 0 <= value < 1)
seed = _number(int, "a whole number from 0 to 4294967295", lambda value: 0 <= value < 2**32)


def names(text: str) -> list[str]:
    found = list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not found:
        raise argparse.ArgumentTypeError("expected names separated by commas")
    return found


def path(text: str) -> Path:
    return Path(text).expanduser()


def _eval_data(add: Callable[..., object]) -> None:
    add("--eval-dir", type=path, default="datasets/oodomain_test", help="folder of the datasets to answer")
    add("--eval-datasets", type=names, default=TARGET_DOMAINS, help="files in it, separated by commas")


def _augmentation(parser: Parser) -> None:
    add = parser.group("augmentation")
    add("--train-dir", type=path, default="datasets/oodomain_train", help="folder of the original datasets")
    add("--train-datasets", type=names, default=TARGET_DOMAINS, help="files in it, separated by commas")
    add("--num-aug", type=positive, default=10, help="variants to make of each text")
    add("--engine", choices=["default", "textaugment"], default="default", help="textaugment is the report's library")
    add("--seed", type=seed, default=42, help="the same seed gives the same file")
    add("--num-samples", type=count, default=3, help="samples to print")
    add("--model", default=BASE_MODEL, help="for word2vec: the model whose input embeddings serve as word vectors")
    add("--vectors", help="for word2vec: a word2vec-format file or a gensim name, instead of --model")
    add = parser.group("back translation")
    add("--languages", type=names, help="Google's codes of the pivot languages (default: ten high-resource ones)")
    _translation_models(add)


def _translation_models(add: Callable[..., object]) -> None:
    add(
        "--translation-models",
        nargs="+",
        metavar="OUT,BACK",
        help="translate with local models instead of Google: a pair of hub names or folders for each pivot",
    )


def aug(description: str | None) -> argparse.Namespace:
    parser = Parser(description)
    add = parser.add_argument
    add(
        "--method",
        required=True,
        help="word2vec, wordnet, eda, backtranslation, or FILE.py:NAME for your own (text, rng) -> text",
    )
    add("--out-dir", type=path, required=True, help="where to write; it can serve as the next --train-dir")
    _augmentation(parser)
    return parser.parse_args()


def aug_context(description: str | None) -> argparse.Namespace:
    parser = Parser(description)
    add = parser.add_argument
    add("--out-file", type=path, required=True, help="the corpus to write, an item a line")
    add("--questions-only", action="store_true", help="leave out the passages and the answers")
    add("--question-method", default="eda", help="how to vary the questions: any --method of aug.py")
    _augmentation(parser)
    return parser.parse_args()


def prepare(description: str | None) -> argparse.Namespace:
    parser = Parser(description)
    add = parser.add_argument
    add("source", nargs="?", type=path, help="an archive to unpack, or a folder or file to audit (default: --data-dir)")
    add("--data-dir", type=path, default="datasets", help="where unpacked, downloaded and split data goes")
    add = parser.group("public data")
    add("--download", nargs="+", choices=["mrqa", "xquad", "noiseqa", "mlqa"], help="collections to fetch")
    add("--mirror", metavar="URL", help="fetch from this address instead of the publishers'")
    add = parser.group("your own data")
    add("--split", action="store_true", help="split the source file into train, dev and test by passage")
    add("--shares", type=amount, nargs=3, default=[0.6, 0.2, 0.2], metavar=("TRAIN", "DEV", "TEST"), help="their sizes")
    add("--name", help="the dataset's name (default: the file's)")
    add("--seed", type=seed, default=42, help="the same seed gives the same split")
    return parser.parse_args()


def submit(description: str | None) -> argparse.Namespace:
    parser = Parser(description)
    parser.add_argument("csv", type=path, help="the leaderboard file to check")
    _eval_data(parser.add_argument)
    return parser.parse_args()
