"""train.py's flags, and those that scripts share. The course's keep their names and defaults.

Any other script has its own flags in its `parse_flags`. Most defaults come from robustqa/settings.py.
"""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import robustqa as rq

T = TypeVar("T")

BASE_MODEL = "distilbert/distilbert-base-uncased"
TARGET_DOMAINS = "race,relation_extraction,duorc"
_OPUS = "Helsinki-NLP/opus-mt"
_TRANSLATORS = {
    "opus": [f"{_OPUS}-en-{pivot},{_OPUS}-{pivot}-en" for pivot in ("de", "fr", "es", "it", "nl")],
    "t5": ["google-t5/t5-small,google/flan-t5-base"],
}


class _Help(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        plain = action.default in (None, "", [], argparse.SUPPRESS) or action.default is False
        return f"{action.help}" if plain else f"{action.help} (default: %(default)s)"


class Parser(argparse.ArgumentParser):
    """It reads the command line. Given `argv`, it reads that instead, and raises a mistake as a UserError."""

    def __init__(self, description: str | None, argv: Sequence[str] | None = None) -> None:
        super().__init__(description=description, formatter_class=_Help)
        self.argv = argv

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.argv is None and args is None:  # the command goes on record, where no parser is at hand to read it
            sys.argv[1:] = map(self._in_full, sys.argv[1:])
        return super().parse_args(self.argv if args is None else args, namespace)

    def _in_full(self, word: str) -> str:
        """With the whole name of a flag that was shortened, as argparse allows."""
        typed, equals, value = word.partition("=")
        flags = [flag for flag in self._option_string_actions if flag.startswith(typed)]
        return flags[0] + equals + value if typed.startswith("--") and len(flags) == 1 else word

    def error(self, message: str) -> NoReturn:
        if self.argv is not None:
            raise rq.UserError(f"{message}.")
        unknown = message.removeprefix("unrecognized arguments: ")
        if self.get_default("save_dir") and os.path.isdir(unknown):  # noqa: PTH112 (Path fails on long text)
            message += ". To name a save folder, put --save-dir before it"
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")

    def group(self, title: str = "") -> Callable[..., object]:
        """An `add_argument` whose flags stand under this title in the help."""
        return (self.add_argument_group(title) if title else self).add_argument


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
_decay = _number(float, "a number above 0, up to 1", lambda value: 0 < value <= 1)
seed = _number(int, "a whole number from 0 to 4294967295", lambda value: 0 <= value < 2**32)


def names(text: str) -> list[str]:
    found = list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not found:
        raise argparse.ArgumentTypeError("expected names separated by commas")
    return found


def path(text: str) -> Path:
    return Path(text).expanduser()


def given(flags: argparse.Namespace, *wanted: str) -> dict[str, Any]:
    """Those of the wanted flags that have a value."""
    return {name: value for name in wanted if (value := getattr(flags, name, None)) is not None}


def settings(flags: argparse.Namespace, kind: type[T], **extra: Any) -> T:
    """One of the package's settings classes, filled from the flags of the same names."""
    return kind(**given(flags, *(field.name for field in fields(kind))) | extra)  # type: ignore[arg-type]


def decoding_changes(flags: argparse.Namespace) -> dict[str, Any]:
    """What the flags change in the way of answering that a run remembers."""
    changes = given(flags, "max_answer_length", "null_threshold")
    if flags.abstain or flags.no_abstain:
        changes["abstain"] = flags.abstain
    return changes


def parse(script: str, arguments: Sequence[str]) -> dict[str, Any]:
    """What a script would make of these arguments, so that a mistake in the last job shows before the first runs."""
    return _parse(script, *arguments)


@cache
def _parse(script: str, *arguments: str) -> dict[str, Any]:
    return vars(train(None, arguments) if script == "train" else import_module(script).parse_flags(arguments))


def _file_name(text: str) -> str:
    if "/" in text or "\\" in text:
        raise argparse.ArgumentTypeError(f"expected a name without folders, not {text!r}: it is written in --save-dir")
    return text


def _sizes(text: str) -> list[float]:
    return [positive(size) for size in text.split(",")]


def _rates(text: str) -> dict[str, float]:
    pairs = [pair.rpartition("=") for pair in names(text)]
    if not all(name for name, _, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected names with rates, such as race=2,duorc=0.5, not {text!r}")
    return {name.strip(): _number(float, "a rate above 0", lambda rate: rate > 0)(rate) for name, _, rate in pairs}


def _language(text: str) -> str:
    if not (len(text) == 2 and text.isalpha()):
        raise argparse.ArgumentTypeError(f"expected a language's two letters, such as zh, not {text!r}")
    return text.lower()


def _fields(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in re.split(r",(?=[^,]*=)", text)]  # a column's name may hold a comma
    found = {name.strip(): column.strip() for name, _, column in pairs}
    if len(found) < len(pairs) or not all(found.values()):
        raise argparse.ArgumentTypeError(f"expected each field once, such as context=review,answer=span, not {text!r}")
    return found


def add_language(add: Callable[..., object]) -> None:
    add(
        "--language",
        type=_language,
        help="score by its rules: JSQuAD's for ja, KorQuAD's for ko, else MLQA's (default: by the answers' script)",
    )
    add("--squad-rules", action="store_true", help="score by SQuAD's rules in any language, as XQuAD's publishers do")


def add_reading(parser: Parser) -> None:
    add = parser.group("how to read questions")
    add(
        "--fields",
        type=_fields,
        metavar="question=A,context=B,answer=C",
        help="your columns or JSON keys; there are also id, answer_start, answer_end, is_impossible and document, "
        "and no_answer=TEXT names a marker that stands for no answer",
    )
    add("--documents", type=path, metavar="DIR", help="text files that rows name in a column `document`")
    add(
        "--empty-is-unanswerable",
        action="store_true",
        help="a blank answer or an empty list means that the passage has no answer, and not that the label is missing",
    )
    add_language(add)


def add_eval_data(add: Callable[..., object]) -> None:
    add("--eval-dir", type=path, default="datasets/oodomain_test", help="folder of the datasets to answer")
    add("--eval-datasets", type=names, default=TARGET_DOMAINS, help="files in it, separated by commas")


def add_task(add: Callable[..., object]) -> None:
    add("--task", choices=["qa", "ner"], default="qa", help="ner tags the words of CoNLL files")


class _SetVariable(argparse.Action):
    """It sets the variable `const`, which reaches all of the package, and the commands that this one starts."""

    def __call__(self, *_: Any, **__: Any) -> None:
        os.environ[self.const] = "1"


def add_overwrite(parser: Parser) -> None:
    parser.add_argument(
        "--overwrite",
        action=_SetVariable,
        const="ROBUSTQA_OVERWRITE",
        nargs=0,
        help="also replace files that this command did not write, or that were edited since",
    )


def add_trust_code(add: Callable[..., object]) -> None:
    add(
        "--trust-code",
        action=_SetVariable,
        const="ROBUSTQA_TRUST_CODE",
        nargs=0,
        help="run the --architecture code that came with someone's model",
    )


def add_device(add: Callable[..., object]) -> None:
    add_trust_code(add)
    add("--device", choices=["auto", "cuda", "mps", "cpu"], default="auto", help="where to compute")


def add_precision(add: Callable[..., object]) -> None:
    add(
        "--precision",
        choices=["auto", "fp32", "bf16", "fp16"],
        default="auto",
        help="of the matrix products; auto takes 16 bits on CUDA and on a CPU with bf16 instructions, else 32",
    )


def _decoder(add: Callable[..., object]) -> None:
    add("--decoder", choices=["exact", "starter"], default="exact", help="starter has the course's rules and defects")


def add_answers(parser: Parser) -> None:
    group = parser.add_argument_group("answers (a run remembers its own settings)")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--max-answer-length", type=positive, help="in tokens (default: 30, or more if a run's training answers are)")
    either("--abstain", action="store_true", help="give an empty answer where the passage seems to have none")
    either("--no-abstain", action="store_true", help="always answer, even with a run that abstains by itself")
    add(
        "--null-threshold",
        type=_number(float, "a number", lambda value: True),
        help="abstain where no answer beats the best span by more than this (default: the run's fitted one, or 0)",
    )


def add_hardware(parser: Parser) -> None:
    add = parser.group("hardware")
    add_device(add)
    add_precision(add)
    add("--piece-tokens", type=positive, help="the most tokens in one forward pass; it never changes the batch")
    add("--compile", action="store_true", help="use torch.compile, which pays off on long GPU runs")


def _windows(parser: Parser) -> None:
    add = parser.group("windows and decoding (a run remembers its windows)")
    add("--max-length", type=positive, help=f"tokens in a window (default: {rq.WindowSettings.max_length})")
    add(
        "--overlap",
        type=count,
        help=f"passage tokens that neighbouring windows share (default: {rq.WindowSettings.overlap})",
    )
    add(
        "--max-question-length",
        type=positive,
        help=f"longer questions are cut (default: {rq.WindowSettings.max_question_length})",
    )
    _decoder(add)
    add("--recompute-features", action="store_true", help="ignore cached tokens and saved logits")
    add_answers(parser)


def add_evaluation(parser: Parser) -> None:
    add = parser.group("evaluation")
    add_eval_data(add)
    add("--sub-file", type=_file_name, default="", help="write SAVE_DIR/{validation,test}_SUB_FILE for the leaderboard")
    add("--threshold-dir", type=path, help="fit each model's threshold for abstaining on this folder's --eval-datasets")
    add_reading(parser)
    _windows(parser)
    add_hardware(parser)
    add_overwrite(parser)


def add_training(parser: Parser, run_name: str, lr: float) -> None:
    add = parser.group("training")
    add("--run-name", default=run_name, help="the run's folder is SAVE_DIR/RUN_NAME-01, -02, ...")
    add("--save-dir", type=path, default="save/", help="where runs go; with --do-eval alone, the run to evaluate")
    add(
        "--batch-size",
        type=positive,
        default=rq.TrainSettings.batch_size,
        help="rows in a step, over all devices together",
    )
    add("--accumulation", type=positive, default=rq.TrainSettings.accumulation, help="batches in a step")
    add("--num-epochs", type=positive, default=rq.TrainSettings.num_epochs, help="passes over the data")
    add("--max-steps", type=positive, help="stop after this many steps, even within an epoch")
    add("--lr", type=amount, default=lr, help="AdamW's learning rate")
    add(
        "--warmup", type=share, default=rq.TrainSettings.warmup, help="the share of the steps over which the rate rises"
    )
    add(
        "--hold",
        type=share,
        default=rq.TrainSettings.hold,
        help="the share of the steps for which it then stays at its peak",
    )
    add("--decay", choices=["constant", "linear", "cosine"], default=rq.TrainSettings.decay, help="the rate after that")
    add("--beta2", type=share, default=rq.TrainSettings.beta2, help="AdamW's")
    add("--weight-decay", type=amount, default=rq.TrainSettings.weight_decay, help="AdamW's")
    add("--max-grad-norm", type=amount, help="clip the gradient to this norm")
    add(
        "--eval-every",
        type=positive,
        default=rq.TrainSettings.eval_every,
        help="steps between evaluations; the last step has one too",
    )
    add(
        "--no-epoch-eval",
        dest="epoch_eval",
        action="store_false",
        default=None,
        help="skip those at epochs' ends, and the curve of target dev in an in-domain training",
    )
    add("--patience", type=positive, help="stop after this many evaluations in a row without a gain")
    add("--seed", type=seed, default=rq.TrainSettings.seed, help="for the order, dropout and fresh weights")
    add_save_seconds(add)


def add_save_seconds(add: Callable[..., object]) -> None:
    add("--save-seconds", type=amount, default=rq.SAVE_SECONDS, help="time between saves of the state to resume from")


def train(description: str | None, argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = Parser(description, argv)
    add = parser.group()
    add("--do-train", action="store_true", help="train, or resume the unfinished run of this name and settings")
    add("--do-eval", action="store_true", help="answer --eval-datasets")
    add("--model", help=f"a hub name, model folder or run (default: {BASE_MODEL}; to evaluate, --save-dir)")
    add_task(add)
    add("--train", action="store_true", help="does nothing, as in the course")
    add("--eval", action="store_true", help="does nothing, as in the course")
    add = parser.group("data")
    add("--train-dir", type=path, default="datasets/indomain_train", help="folder of the training datasets")
    add("--train-datasets", type=names, default="squad,nat_questions,newsqa", help="files in it, separated by commas")
    add("--val-dir", type=path, default="datasets/indomain_val", help="folder of the datasets that pick the checkpoint")
    add("--val-datasets", type=names, help="files in it (default: --train-datasets)")
    add("--train-questions", type=positive, help="train on a sample of this many, drawn from all the datasets")
    add("--mix", type=_rates, metavar="NAME=SHARES,...", help="a dataset's shares of that sample (default: 1 each)")
    add("--val-questions", type=positive, help="validate on a sample of this many, the same whatever the seed")
    add(
        "--folds",
        type=_number(int, "a whole number above 1", lambda value: value > 1),
        help="cross-validate on the training questions, with no dev set; the run is the mean of the folds' models",
    )
    add("--one-variant", action="store_true", help="draw one variant of each augmented question per epoch")
    add("--domain-rates", type=_rates, metavar="NAME=RATE,...", help="passes over a dataset in an epoch (default: 1)")
    add("--visualize-predictions", action="store_true", help="show sample predictions in TensorBoard")
    add("--num-visuals", type=count, default=10, help="how many")
    add = parser.group("method")
    add(
        "--crop",
        type=_sizes,
        metavar="TOKENS,...",
        help="train each question on so many passage tokens round its answer; several sizes follow each other",
    )
    add(
        "--position-gap",
        type=share,
        default=rq.CropSettings.position_gap,
        help="the share of the crops that are moved to later positions",
    )
    add("--dropout", type=share, help="the rate of every dropout layer (default: the model's own)")
    add("--head-lr", type=amount, help="the learning rate of the head (default: --lr)")
    add("--reinit-layers", type=count, default=0, help="re-initialise this many top blocks first")
    add("--freeze-layers", type=count, help="leave the embeddings and this many bottom blocks as they are")
    add("--layer-decay", type=_decay, help="each block learns at this share of the rate of the block above it")
    add(
        "--answers",
        choices=["labelled", "all", "best"],
        help="train on the labelled place (default), on all places where the answer stands, or on the likeliest",
    )
    add("--normalise", choices=["window", "question"], help="a softmax for each window (default), or over all of them")
    add("--passage-only", action="store_true", help="leave the question's tokens out of the softmax in training")
    add("--new-head", action="store_true", help="ner: replace the model's tagging head by one for the data's tags")
    add = parser.group("your own idea, which may take options, as in 'FILE.py:NAME(weight=0.3)'")
    add("--transform", metavar="FILE.py:NAME", help="a function (examples, rng, epoch) that gives an epoch's examples")
    add("--loss", metavar="FILE.py:NAME", help="a function (model, batch) that gives the loss, or its terms by name")
    add("--architecture", metavar="FILE.py:NAME", help="a function that changes the model; it is saved with the run")
    add("--learner", metavar="FILE.py:NAME", help="a subclass of robustqa.Learner, which turns batches into updates")
    add("--teacher", metavar="SYSTEM", help="a model, run or ensemble to imitate; questions then need no label")
    add = parser.group("xTune")
    add("--xtune", choices=["noise", "paraphrase", "codeswitch"], help="ask for the same answer on this view")
    add("--xtune-teacher", metavar="RUN", help="stage 2: the run of stage 1, with --model the same as there")
    add("--word-list", type=path, help="codeswitch: a word and its translation on each line")
    add(
        "--embedding-noise", type=amount, default=rq.XTuneSettings.embedding_noise, help="noise: its standard deviation"
    )
    add("--r1", type=amount, default=rq.XTuneSettings.r1, help="the weight of agreeing with the view")
    add("--r2", type=amount, default=rq.XTuneSettings.r2, help="the weight of agreeing with stage 1")
    add_training(parser, "multitask_distilbert", rq.TrainSettings.lr)
    add_evaluation(parser)
    flags = parser.parse_args()
    if not (flags.do_train or flags.do_eval):
        parser.error("nothing to do: add --do-train or --do-eval")
    for_questions = [
        *("xtune", "one_variant", "domain_rates", "answers", "normalise", "train_questions", "val_questions"),
        *("fields", "documents", "empty_is_unanswerable", "folds", "teacher", "crop", "mix", "transform"),
        "passage_only",
    ]
    if flags.task == "ner" and (used := [name for name in for_questions if getattr(flags, name)]):
        parser.error(f"--{used[0].replace('_', '-')} is for questions, not --task ner")
    if flags.task == "ner" and flags.architecture:
        parser.error("--architecture is for questions, not --task ner")
    if flags.folds and (flags.patience or flags.xtune_teacher):
        parser.error("--folds lets no held-out question shape a model: leave out --patience and --xtune-teacher")
    if flags.folds and (not flags.do_train or os.environ.get("WORLD_SIZE", "1") != "1"):
        parser.error("--folds needs --do-train, and runs in one process")
    if flags.architecture and not flags.do_train:
        parser.error("--architecture needs --do-train: a trained run brings its own")
    if (flags.answers or flags.normalise) and flags.xtune:
        parser.error("--answers and --normalise choose the loss, and so does --xtune: leave out one of them")
    if flags.xtune and (flags.loss or flags.one_variant):
        parser.error("--xtune has its own loss and its own use for variants: leave out --loss and --one-variant")
    if flags.teacher and (flags.folds or flags.xtune or flags.normalise == "window" or not flags.do_train):
        parser.error("--teacher needs --do-train, and does not combine with --folds, --xtune or --normalise window")
    if flags.xtune_teacher and not flags.xtune:
        parser.error("--xtune-teacher needs --xtune")
    if (flags.xtune == "codeswitch") != bool(flags.word_list):
        parser.error("--xtune codeswitch and --word-list need each other")
    return flags


def add_members(parser: Parser) -> None:
    add = parser.group()
    add("--runs", nargs="+", required=True, metavar="RUN", help="runs, models, or folders that adapt.py wrote")
    add("--save-dir", type=path, required=True, help="where to write")
    add_evaluation(parser)


def add_edits(parser: Parser) -> None:
    add = parser.group("after an edit to the code")
    add("--rerun", nargs="+", default=[], metavar="JOB", help="also repeat these jobs, which would be kept as they are")
    add("--keep", action="store_true", help="repeat no other job because of an edit")


def pipeline(description: str | None, argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = Parser(description, argv)
    add = parser.group()
    add(
        "--profile",
        default="demo",
        help="the recipe: demo, small, full, cpu, best, compact, open, or a FILE of your own",
    )
    add("--print-profile", action="store_true", help="only print the profile, or the one that --save-dir holds")
    add("--data-dir", type=path, help="data in the course's layout (default: the profile's, usually datasets)")
    add("--archive", type=path, help="for step 1 to unpack into --data-dir first, such as datasets_50k.tar.gz")
    add("--save-dir", type=path, help="where everything goes; it remembers the other flags (default: save/PROFILE)")
    add("--datasets", type=names, default=TARGET_DOMAINS, help="the target domains' files")
    add("--indomain-datasets", type=names, help="the in-domain files (default: those of the course's three)")
    add("--indomain-questions", type=positive, help="train on a seeded sample of them (default: as the profile says)")
    add("--model", help="in place of the profile's: for small and full a pretrained encoder, else a QA model")
    add("--max-steps", type=positive, help="cap every training, to try the pipeline out")
    add("--adapt-test", action="store_true", help="also run PCL on the test set")
    add("--dry-run", action="store_true", help="print the commands and an estimate of time and disk, and run nothing")
    add("--verbose", action="store_true", help="show all that the scripts print, which otherwise goes to SAVE_DIR/logs")
    add("--forget", nargs="+", default=[], metavar="FLAG", help="what --save-dir is to forget: a flag, or its `recipe`")
    add("--all-steps", action="store_true", help=argparse.SUPPRESS)  # from run.py: the earlier steps had these flags
    add_edits(parser)
    add = parser.group("for step 3, 4 or 5, which trains each combination (robustqa run gives them to step 5)")
    add("--reinit-layers", type=count, nargs="+", metavar="N", help="top blocks to re-initialise")
    add("--num-epochs", type=positive, nargs="+", metavar="N", help="passes over the data")
    add("--lr", type=amount, nargs="+", metavar="RATE", help="learning rates")
    add = parser.group("for step 8")
    add(
        "--ensemble",
        choices=["vote", "weighted", "per-dataset", "single"],
        help="submit a vote, a weighted mean of logits, members chosen for each dataset, or the best model alone "
        "(default: as the profile says)",
    )
    add("--add-runs", nargs="+", metavar="RUN", help="more members: runs of your own, or pcl for step 7's system")
    add("--members", nargs="+", metavar="RUN", help="in place of the candidates: jobs, sweeps' cells or folders")
    add = parser.group("passed on to the scripts")
    add_device(add)
    add_precision(add)
    _decoder(add)
    add("--max-answer-length", type=positive, help="in tokens (default: 30, or more if a run's training answers are)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--abstain", action="store_true", help="allow empty answers (default: if a training question has no answer)")
    either("--no-abstain", action="store_true", help="always answer")
    add(
        "--engine",
        choices=["default", "textaugment"],
        help="of all augmentation: ours, or the report's textaugment (default: as the profile says)",
    )
    add_translators(add, can_go_without=True)
    add_reading(parser)
    add_overwrite(parser)
    flags = parser.parse_args()
    # The save folder supplies the flags that were not typed. Parsing without the defaults shows which were.
    typed = parser.parse_args(namespace=argparse.Namespace(**dict.fromkeys(vars(flags))))
    flags.typed = list(given(typed, *vars(typed)))
    return flags


def add_augmentation(parser: Parser) -> None:
    add = parser.group("augmentation")
    add("--train-dir", type=path, default="datasets/oodomain_train", help="folder of the original datasets")
    add("--train-datasets", type=names, default=TARGET_DOMAINS, help="files in it, separated by commas")
    add("--num-aug", type=count, default=rq.AugmentSettings.num_aug, help="variants to make of each text")
    add(
        "--engine",
        choices=["default", "textaugment"],
        default=rq.AugmentSettings.engine,
        help="textaugment is the report's library",
    )
    add("--seed", type=seed, default=rq.AugmentSettings.seed, help="the same seed gives the same file")
    add("--num-samples", type=count, default=3, help="samples to print")
    add(
        "--model",
        default=rq.AugmentSettings.model,
        help="for word2vec: the model whose input embeddings serve as word vectors",
    )
    add("--vectors", help="for word2vec: a word2vec-format file or a gensim name, instead of --model")
    add = parser.group("back translation")
    add("--languages", type=names, help="codes of the pivot languages (default: ten for Google; de,fr,ro for T5)")
    add_translators(add)
    add_reading(parser)
    add_overwrite(parser)


def _translator(name: str) -> list[str]:
    if name not in _TRANSLATORS:
        raise argparse.ArgumentTypeError(f"expected {' or '.join(_TRANSLATORS)}, not {name!r}")
    return _TRANSLATORS[name]


def add_translators(add: Callable[..., object], can_go_without: bool = False) -> None:
    if can_go_without:
        add("--no-backtranslation", action="store_true", help="use WordNet wherever the recipe has back translation")
    add(
        "--translator",
        type=_translator,
        dest="translation_models",
        metavar="{opus,t5}",
        help="translate with ready local models instead of Google: opus is the better (3 GB), t5 the smaller (1.2 GB)",
    )
    add(
        "--translation-models",
        nargs="+",
        metavar="OUT,BACK",
        help="translate with local models instead of Google: pairs of Marian or T5 models, as hub names or folders",
    )
