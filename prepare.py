"""Audit data: counts, lengths, mended offsets, repeated ids and overlap between splits.

python prepare.py datasets
"""

import args
import util
from robustqa.data import audit


def main() -> None:
    flags = args.prepare(__doc__)
    audit.report(flags.source or flags.data_dir)


if __name__ == "__main__":
    util.run(main)
