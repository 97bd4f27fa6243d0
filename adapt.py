"""Test-time adaptation: the model learns from the unlabelled questions while it answers them.

    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --eval-dir datasets/oodomain_val
    python adapt.py --method pcl --model save/eda-01 --save-dir save/pcl --sub-file pcl.csv --loss code

The source model is never changed, and labels serve only to score. --save-dir can then be one of an ensemble's --runs.
"""

import time
from dataclasses import asdict

import args
import util
from robustqa.errors import UserError


def main() -> None:
    flags = args.adapt(__doc__)
    examples = util.questions_to_answer(flags)

    from robustqa.data.readers import read_file
    from robustqa.inference.evaluate import timing
    from robustqa.models.sources import find_model
    from robustqa.plugins import plugin_digest
    from robustqa.results.evaluations import System, from_logits, publish, split_of
    from robustqa.storage import file_digest
    from robustqa.tta.methods import METHODS, method_options
    from robustqa.tta.qa import window_samples
    from robustqa.tta.stream import Stream, StreamSettings

    options = method_options(flags.method, "qa", args.given(flags, *args.ADAPTATION_OPTIONS))
    settings = args.settings(flags, StreamSettings, options=options)
    source, evaluator = find_model(flags.model), util.evaluator(flags)
    evaluator.hardware.check_can_learn()
    if evaluator.hardware.processes > 1:
        raise UserError("Each batch adapts the model for the next, so adaptation runs in one process. Use python.")
    loaded, windows = evaluator.load(source, examples)
    samples, logits = window_samples(windows, examples)
    calibration = None
    if flags.fisher_data:
        text = read_file(flags.fisher_data)
        calibration = window_samples(evaluator.windows(source, loaded, text), text)[0]

    split, adapts = split_of(examples), flags.method != "none"
    util.log_to(flags.save_dir / f"log_{split}.txt")
    before = None
    if adapts and split == "validation":
        before = evaluator.evaluate(source, examples, flags.save_dir / "source").scores

    recipe = asdict(settings) | {
        "fisher_data": flags.fisher_data and file_digest(flags.fisher_data),
        "code": None if flags.method in METHODS else plugin_digest(flags.method),
    }
    plain = evaluator.system(source)
    system = System("adapted", plain.settings | recipe, plain.sources, plain.public_checkpoint, transductive=adapts)
    scratch = evaluator.scratch(system, examples, flags.save_dir)
    board = flags.save_dir / "tensorboard" / f"{split}-{scratch.name[-6:]}"
    resumed, start = scratch.exists(), time.perf_counter()
    state = scratch / "state.safetensors"
    notes = Stream(
        loaded.model, samples, settings, evaluator.hardware, calibration, state, board, flags.save_seconds
    ).run()
    notes |= {} if resumed else timing(start, len(windows), evaluator.hardware)

    evaluation = evaluator.keep(from_logits(system, examples, evaluator.decoding, logits, notes), flags.save_dir)
    if before and evaluation.scores:
        for label, score in (("Before", before.overall), ("After", evaluation.scores.overall)):
            util.log.info(f"{label} adaptation: F1 {score.f1:.2f}, EM {score.em:.2f}")
    publish(evaluation, flags.save_dir, flags.sub_file)


if __name__ == "__main__":
    util.run(main)
