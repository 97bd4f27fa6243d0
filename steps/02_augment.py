"""Make variants of each training question, and the corpus for TAPT.

It runs a command like one of these for each table under [augment] in the profile's file, in profiles/:

    python aug.py --method eda --train-dir datasets/oodomain_train --out-dir save/small/data/eda
    python aug_context.py --train-dir datasets/oodomain_train --out-file save/small/data/corpus.txt

127 questions a domain are few, and rewording them costs no labels. This comes before any training, so that a missing
translator shows at once.
Cost: a minute or two; back translation through Google takes about an hour, and resumes. --translator opus
translates on this machine, and --no-backtranslation takes WordNet instead.
"""

from __future__ import annotations

import launcher

import robustqa as rq


def jobs(pipeline: rq.Pipeline) -> None:
    for name, table in pipeline.tables("augment").items():
        pipeline.add(name, table)


if __name__ == "__main__":
    launcher.main(__doc__, jobs)
