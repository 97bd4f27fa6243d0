"""Task-adaptive pretraining: go on with masked language modelling, on text from the target domains.

    python tapt.py --corpus datasets/tapt_corpus.txt --run-name tapt                             # variant 2
    python tapt.py --corpus datasets/tapt_corpus.txt --run-name tapt --model save/baseline-01    # variant 1
    python tapt.py --corpus leases/ --run-name tapt                                              # a folder

Variant 2 starts from a pretrained encoder, and train.py gives the result a fresh QA head. Variant 1 starts from a
trained QA model, and puts its head back afterwards. Either run serves as train.py's --model.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import args
import robustqa as rq
import util

if TYPE_CHECKING:  # torch takes seconds to import, and --help should not wait for it
    from numpy import ndarray
    from torch import Tensor
    from transformers import PreTrainedModel


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group()
    add("--corpus", type=args.path, required=True, help="plain text, an item a line, or a folder of such files")
    add("--model", default=args.BASE_MODEL, help="a hub name, model folder or run; a QA head is put back afterwards")
    add("--mlm-head-from", help="for a model with no MLM head: whose to borrow (default: its pretrained ancestor's)")
    add("--mask-rate", type=args.share, default=rq.MASK_RATE, help="the share of the tokens to predict")
    add(
        "--max-length", type=args.positive, default=rq.WindowSettings.max_length, help="longer lines are cut into parts"
    )
    args.add_training(parser, "tapt", 1e-4)
    args.add_hardware(parser)
    return parser.parse_args()


# The next four functions are the training itself, and are yours to edit. They are called as those of train.py are.


def epoch(learner: rq.Learner, number: int) -> Iterable[ndarray]:
    """The lines of each step in one epoch. They must depend only on the seed and the epoch's number."""
    settings = learner.settings
    lines = learner.task.shuffled_rows(number, settings.seed)
    return rq.in_batches(lines, settings.batch_size * settings.accumulation)


def loss(model: PreTrainedModel, batch: rq.Batch) -> Tensor:
    """The mean cross-entropy of the masked tokens. `batch.targets` has their `places` and their true `labels`."""
    return rq.mlm_loss(model, batch)  # robustqa/training/losses.py has its formula


def step(learner: rq.Learner, rows: ndarray, number: int, lr: float) -> Tensor:
    """Learn from some lines at this learning rate, and return their loss."""
    mean_loss = learner.compute_gradients(rows, number)  # this calls `loss`, and fills in every weight's .grad
    learner.update(lr)  # this clips the gradients, and takes a step of learner.optimizer, which is AdamW
    return mean_loss


def scored_weights(learner: rq.Learner) -> Iterable[Tensor]:
    """The weights whose held-out loss is measured, and that are saved if it is the lowest: the latest ones."""
    return learner.parameters


def main() -> None:
    flags = parse_flags()
    corpus = rq.read_corpus(flags.corpus)
    lines = [line for of_one_file in corpus.values() for line in of_one_file]
    parent, hardware = rq.find_model(flags.model), util.hardware(flags)
    variant = 1 if parent.has_qa_head else 2

    recipe = rq.mlm_recipe(
        parent,
        rq.load_model(parent, head="mlm", seed=flags.seed),
        hardware,
        lines,
        max_length=flags.max_length,
        mask_rate=flags.mask_rate,
        # A QA model has lost its MLM head, and a random one would spend the first steps wrecking the encoder.
        # So it borrows this model's, or else that of its pretrained ancestor.
        mlm_head_from=flags.mlm_head_from,
        qa_head_from=parent if variant == 1 else None,
        loss=loss,
        seed=flags.seed,
    )
    recipe = recipe.with_learner(None, epoch=epoch, step=step, scored_weights=scored_weights)

    settings, method = args.settings(flags, rq.TrainSettings), args.given(flags, "mask_rate", "max_length")
    details = {"variant": variant, "windows": parent.manifest.get("windows", {})}
    with recipe.open_run(flags.save_dir, flags.run_name, settings, method, list(corpus), **details) as run:
        util.log_to(run.folder / "log_train.txt")
        util.log.info(f"Run {run.folder}: variant {variant}, from {parent.name}")
        before = -recipe.task.validate(recipe.model).score
        util.log.info(f"Held-out MLM loss before: {before:.3f}")
        progress = recipe.train(run, settings, flags.save_seconds, loss_before=before)
        util.log.info(f"Held-out MLM loss after: {-(progress.best_score or 0):.3f}")


if __name__ == "__main__":
    util.run(main)
