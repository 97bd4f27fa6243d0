"""Time each adaptation method beside plain prediction, on the same batches.

    python benchmarks/adaptation.py --model MODEL --file datasets/noiseqa/xquad-asr-natural.json

The methods take turns on each batch, because a shared processor changes its speed from minute to minute. OIL starts
with a full memory, as in a long stream. The guard's probes and EATA's first estimate are not counted.
"""

import argparse
import copy
import time
from pathlib import Path

import numpy as np

from robustqa.inference.evaluate import QUESTIONS, Evaluator
from robustqa.models.hardware import choose_hardware
from robustqa.models.sources import find_model
from robustqa.ner.tagger import TAGGING
from robustqa.tta.adaptation import METHODS, stream_settings
from robustqa.tta.adapted_model import AdaptedModel
from robustqa.tta.stream import segments

WAYS = [("none", {}), ("tent", {}), ("tent", {"dropout": 0.1}), ("eata", {}), ("pcl", {}), ("oil", {})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="a hub name, model folder or run")
    parser.add_argument("--file", type=Path, required=True, help="questions, or for a tagger sentences")
    parser.add_argument("--batches", type=int, default=12, help="how many to time; OIL takes every sixth")
    flags = parser.parse_args()

    source = find_model(flags.model)
    kind = TAGGING if source.has_tag_head else QUESTIONS
    evaluator, items = Evaluator(choose_hardware("cpu"), kind=kind), kind.read_file(flags.file)
    loaded, rows = evaluator.load(source, items)
    work = kind.work(items, loaded, rows, evaluator.decoding)
    (stream,) = segments(np.zeros_like(work.item), stream_settings(evaluator, {}, {}))
    batches = [work.outputs.collate(some) for some in stream]

    methods = {}
    for name, options in WAYS:
        settings = stream_settings(evaluator, {"method": name}, options)
        subject = AdaptedModel(copy.deepcopy(loaded.model), settings.lr)
        label = name + "".join(f" --{option} {value}" for option, value in options.items())
        methods[label] = method = METHODS[name](subject, **settings.options)
        if name == "oil":
            method.memory.extend(batches)  # type: ignore[attr-defined]
        else:
            method(batches[-1])  # the first call is slower

    seconds, tokens = dict.fromkeys(methods, 0.0), dict.fromkeys(methods, 0.0)
    for number, batch in enumerate(batches[: flags.batches]):
        for label, method in methods.items():
            if label != "oil" or number % 6 == 0:
                memory = getattr(method, "memory", [batch])
                start = time.perf_counter()
                method(batch)
                seconds[label] += time.perf_counter() - start
                tokens[label] += np.mean([remembered.lengths.sum() for remembered in memory])
    for label in methods:
        speed = tokens[label] / seconds[label]
        print(f"{label:20}{speed:8,.0f} tokens a second, {tokens['none'] / seconds['none'] / speed:5.1f} times as long")


if __name__ == "__main__":
    main()
