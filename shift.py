"""Make harder copies of a tagged file, with RockNER's three kinds of shift, to test a tagger's robustness on.

    python shift.py datasets/ner/wikigold.conll.txt --out-dir datasets/ner

It writes NAME-entity.txt, in which each entity is replaced by another of its type; NAME-context.txt, in which a masked
language model has replaced words around the entities; and NAME-full.txt, with both. The tags follow the words.
"""

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.shift(__doc__)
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
