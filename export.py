"""Write a model as an ordinary Hugging Face folder, with a model card made from its run's records.

    python export.py --model save/eda-01 --out-dir my-model
    python export.py --model save/eda-01 --out-dir my-model --onnx

The folder needs nothing from the save folder. Reader and ask.py answer from it as they do from the run.
"""

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.export(__doc__)
    rq.export_model(flags.model, flags.out_dir, onnx=flags.onnx)
    util.log.info(f"Wrote {flags.out_dir}. Read its model card, {flags.out_dir / 'README.md'}, before you share it.")


if __name__ == "__main__":
    util.run(main)
