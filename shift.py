"""Make harder copies of a tagged file, with RockNER's three kinds of shift, to test a tagger's robustness on.

    python shift.py datasets/ner/wikigold.conll.txt --out-dir datasets/ner

It writes NAME-entity.txt, in which each entity is replaced by another of its type; NAME-context.txt, in which a masked
language model has replaced words around the entities; and NAME-full.txt, with both. The tags follow the words.
"""

from argparse import Namespace

import args
import robustqa as rq
import util


def parse_flags() -> Namespace:
    parser = args.Parser(__doc__)
    add = parser.group()
    add("source", type=args.path, help="a tagged CoNLL file")
    add("--out-dir", type=args.path, required=True, help="where to write NAME-SHIFT.txt")
    kinds = ["entity", "context", "full"]
    add("--shifts", nargs="+", choices=kinds, default=kinds, help="which to write")
    add("--pool", type=args.path, help="a tagged file to draw the entities from (default: the source)")
    add("--model", default=args.BASE_MODEL, help="the masked language model")
    add("--seed", type=args.seed, default=42, help="the same seed gives the same files")
    args.add_hardware(parser)
    args.add_overwrite(parser)
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    if not flags.source.exists():  # the next line has to wait for torch
        raise rq.UserError(f"{flags.source} does not exist. Check the path.")
    copies = rq.ShiftedCopies(flags.source, flags.pool, flags.seed)
    copies.check(flags.out_dir, flags.shifts)

    shifted = {}
    if "entity" in flags.shifts or "full" in flags.shifts:  # first, as a pool that lacks a type is refused here
        shifted["entity"] = copies.other_entities(copies.original)
    if "context" in flags.shifts or "full" in flags.shifts:
        shifted["context"] = copies.other_context(flags.model, util.hardware(flags))
    if "full" in flags.shifts:
        shifted["full"] = copies.other_entities(shifted["context"])

    for shift in flags.shifts:
        copies.write(flags.out_dir, shift, shifted[shift])


if __name__ == "__main__":
    util.run(main)
