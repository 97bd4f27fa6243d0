"""Write a model or a pipeline's final system as a folder to hand in or to share, with a model card.

    python export.py --model save/small --out-dir hand-in
    python export.py --model save/eda-01 --out-dir my-model --onnx

The folder gets the weights, the leaderboard files, your own code as it was run, and a reproduce.sh with the commands
that this system needs. It needs nothing from the save folder: Reader and ask.py answer from it as they do from there.
"""

from argparse import Namespace

import args
import robustqa as rq
import util


def parse_flags() -> Namespace:
    parser = args.Parser(__doc__)
    add = parser.group()
    add("--model", required=True, help="a pipeline's folder, an ensemble's, a run, a model folder or a hub name")
    add("--out-dir", type=args.path, required=True, help="a new or empty folder, or one that holds an earlier export")
    add("--onnx", action="store_true", help="also write model.onnx, and check that it gives the same logits")
    args.add_trust_code(add)
    args.add_overwrite(parser)
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    rq.export_model(flags.model, flags.out_dir, onnx=flags.onnx)
    util.log.info(f"Wrote {flags.out_dir}. Read its model card, {flags.out_dir / 'README.md'}, before you share it.")


if __name__ == "__main__":
    util.run(main)
