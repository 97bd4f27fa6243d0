"""Task-adaptive pretraining: go on with masked language modelling, on text from the target domains.

    python tapt.py --corpus datasets/tapt_corpus.txt --run-name tapt                             # variant 2
    python tapt.py --corpus datasets/tapt_corpus.txt --run-name tapt --model save/baseline-01    # variant 1

Variant 2 starts from a pretrained encoder, and train.py gives the result a fresh QA head. Variant 1 starts from a
trained QA model, and puts its head back afterwards. Either run serves as train.py's --model.
"""

from dataclasses import asdict
from pathlib import Path

import args
import util


def main() -> None:
    flags = args.tapt(__doc__)

    from robustqa.data.text import read_text
    from robustqa.models import loading, surgery
    from robustqa.models.sources import find_model
    from robustqa.results.runs import CHECKPOINT
    from robustqa.training import loop, mlm
    from robustqa.training.identity import content_digest, open_run
    from robustqa.training.task import TrainSettings

    lines = [text for line in read_text(flags.corpus).splitlines() if (text := line.strip())]
    parent = find_model(flags.model)
    hardware, settings = util.hardware(flags), args.settings(flags, TrainSettings)
    loaded = loading.load_model(parent, head="mlm", seed=flags.seed)
    loading.check_length(loaded, flags.max_length)
    corpus = mlm.make_corpus(lines, loaded.tokenizer, flags.max_length, flags.mask_rate, flags.seed)

    # A QA model has lost its MLM head, and a random one would spend the first steps wrecking the encoder.
    donor = None
    if loaded.fresh and (ancestor := flags.mlm_head_from or loading.pretrained_ancestor(parent)):
        donor = find_model(ancestor)
        surgery.copy_weights(loading.load_model(donor, head="mlm").model, loaded.model, loaded.fresh)
    elif loaded.fresh:
        util.log.warning(f"{parent.name} has no MLM head, so a random one is used. --mlm-head-from names a better one.")
    model = hardware.prepare(loaded.model)

    def keep(run: Path) -> None:
        result = model
        if parent.has_qa_head:
            result = loading.load_trained(parent).model
            surgery.copy_encoder(model, result)
        loading.save_model(result, loaded.tokenizer, run / CHECKPOINT)

    task = mlm.mlm_task(corpus, hardware, flags.seed, keep)
    variant = 1 if parent.has_qa_head else 2
    identity = {
        "stage": "tapt",
        "settings": asdict(settings) | args.given(flags, "mask_rate", "max_length"),
        "mlm_head": donor and donor.digest,
        "data": {"corpus": content_digest(lines)},
    }
    details = {"variant": variant, "windows": parent.manifest.get("windows", {})}
    with open_run(flags.save_dir, flags.run_name, parent, hardware, identity, [flags.corpus], **details) as run:
        util.log_to(run.folder / "log_train.txt")
        util.log.info(f"Run {run.folder}: variant {variant}, from {parent.name}")
        before = -task.validate(model).score
        util.log.info(f"Held-out MLM loss before: {before:.3f}")
        progress = loop.train(model, task, settings, run, hardware, flags.save_seconds, {"loss_before": before})
        util.log.info(f"Held-out MLM loss after: {-(progress.best_score or 0):.3f}")


if __name__ == "__main__":
    util.run(main)
