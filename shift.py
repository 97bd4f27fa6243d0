"""Make harder copies of a tagged file, with RockNER's three kinds of shift, to test a tagger's robustness on.

    python shift.py datasets/ner/wikigold.conll.txt --out-dir datasets/ner

It writes NAME-entity.txt, in which each entity is replaced by another of its type; NAME-context.txt, in which a masked
language model has replaced words around the entities; and NAME-full.txt, with both. The tags follow the words.
"""

import args
import util
from robustqa.errors import UserError


def main() -> None:
    flags = args.shift(__doc__)

    from robustqa.data.readers import dataset_name
    from robustqa.ner.conll import conll_text, read_conll
    from robustqa.ner.shifts import swap_context, swap_entities
    from robustqa.storage import write_text

    sentences = read_conll(flags.source)
    pool = read_conll(flags.pool) if flags.pool else sentences
    for path, found in ((flags.source, sentences), (flags.pool, pool)):
        if found[0].tags is None:
            raise UserError(f"{path} has no tags, so its entities are unknown.")

    shifted = {"entity": swap_entities(sentences, pool, flags.seed)} if flags.shifts != ["context"] else {}
    if flags.shifts != ["entity"]:
        from robustqa.models.loading import load_model
        from robustqa.models.sources import find_model

        masked = load_model(find_model(flags.model), head="mlm")
        if masked.fresh:
            raise UserError(f"{flags.model} has no trained MLM head. Name a pretrained encoder in --model.")
        shifted["context"] = swap_context(sentences, masked, util.hardware(flags), flags.seed)
    if "full" in flags.shifts:
        shifted["full"] = swap_entities(shifted["context"], pool, flags.seed)

    for shift in flags.shifts:
        path = flags.out_dir / f"{dataset_name(flags.source)}-{shift}.txt"
        write_text(path, conll_text([item.words, item.tags or ()] for item in shifted[shift]))
        changed = sum(new.words != old.words for new, old in zip(shifted[shift], sentences, strict=True))
        util.log.info(f"Wrote {path}: {changed:,} of {len(sentences):,} sentences changed.")


if __name__ == "__main__":
    util.run(main)
