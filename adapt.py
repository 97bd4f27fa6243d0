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
    data = util.data_to_answer(flags)

    from robustqa.inference.evaluate import timing
    from robustqa.models.sources import find_model
    from robustqa.plugins import plugin_digest
    from robustqa.results.evaluations import System, split_of
    from robustqa.storage import file_digest
    from robustqa.tta import tasks
    from robustqa.tta.methods import METHODS, method_options
    from robustqa.tta.stream import NER_SETTINGS, Stream, StreamSettings

    options = method_options(flags.method, flags.task, args.given(flags, *args.ADAPTATION_OPTIONS))
    for_task = NER_SETTINGS | args.given(flags, *NER_SETTINGS) if flags.task == "ner" else {}
    settings = args.settings(flags, StreamSettings, options=options, **for_task)
    source, evaluator = find_model(flags.model), util.evaluator(flags)
    hardware = evaluator.hardware
    if hardware.processes > 1:
        raise UserError("Each batch adapts the model for the next, so adaptation runs in one process. Use python.")
    target = (tasks.sentences if flags.task == "ner" else tasks.questions)(evaluator, source, data)
    calibration = target.read(flags.fisher_data) if flags.fisher_data else None

    split, adapts = split_of(target.examples), flags.method != "none"
    util.log_to(flags.save_dir / f"log_{split}.txt")
    before = target.unadapted(flags.save_dir / "source").scores if adapts and split == "validation" else None

    recipe = asdict(settings) | {
        "fisher_data": flags.fisher_data and file_digest(flags.fisher_data),
        "code": None if flags.method in METHODS else plugin_digest(flags.method),
    }
    plain = evaluator.system(source)
    system = System("adapted", plain.settings | recipe, plain.sources, plain.public_checkpoint, transductive=adapts)
    scratch = evaluator.scratch(system, target.examples, flags.save_dir)
    state, board = scratch / "state.safetensors", flags.save_dir / "tensorboard" / f"{split}-{scratch.name[-6:]}"
    resumed, start = scratch.exists(), time.perf_counter()
    notes = Stream(
        target.model, target.samples, settings, hardware, calibration, state, board, flags.save_seconds
    ).run()
    notes |= {} if resumed else timing(start, len(target.samples.dataset), hardware)

    result = target.keep(system, notes, flags.save_dir)
    compared = {"Before": before.overall, "After": result.scores.overall} if before and result.scores else {}
    remarks = [f"{when} adaptation: F1 {score.f1:.2f}, EM {score.em:.2f}" for when, score in compared.items()]
    util.publish(result, flags.save_dir, flags.sub_file, remarks)


if __name__ == "__main__":
    util.run(main)
