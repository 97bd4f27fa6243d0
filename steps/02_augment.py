"""Make variants of each training question, and the corpus for TAPT.

127 questions a domain are few, and rewording them costs no labels. This comes before any training, so that a missing
translator shows at once. The methods and their numbers are under [augment] in the profile's file, in profiles/.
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
