"""Get data into the course's layout, and audit it: counts, lengths, offsets, repeated ids, overlap between splits.

python prepare.py datasets_50k.tar.gz        unpack the course's archive into datasets/
python prepare.py datasets                   audit a folder or one file; this writes nothing
python prepare.py --download mrqa xquad      without the course's archive
python prepare.py manuals.csv --split        your own questions, as train, dev and test
python prepare.py reviews.xlsx --split --fields context=review,answer=span      with columns of other names

No file is replaced unless you add --overwrite.
"""

import shlex
from argparse import Namespace
from collections.abc import Sequence

import args
import robustqa as rq
import util


def parse_flags(argv: Sequence[str] | None = None) -> Namespace:
    parser = args.Parser(__doc__, argv)
    add = parser.group("source and destination")
    add(
        "source",
        nargs="?",
        type=args.path,
        help="an archive to unpack, or a folder or file to audit (default: --data-dir)",
    )
    add("--data-dir", type=args.path, default="datasets", help="where unpacked, downloaded and split data goes")
    add = parser.group("public data")
    add("--download", nargs="+", choices=["mrqa", "xquad", "noiseqa", "mlqa"], help="collections to fetch")
    add("--mirror", metavar="URL", help="fetch from this address instead of the publishers'")
    add = parser.group("your own data")
    add("--split", action="store_true", help="split the source file into train, dev and test by passage")
    add(
        "--shares",
        type=args.amount,
        nargs=3,
        default=[0.6, 0.2, 0.2],
        metavar=("TRAIN", "DEV", "TEST"),
        help="their sizes",
    )
    add("--name", help="the dataset's name (default: the file's)")
    add("--seed", type=args.seed, default=42, help="the same seed gives the same split")
    args.add_reading(parser)
    args.add_overwrite(parser)
    flags = parser.parse_args()
    if flags.download and (flags.source or flags.split):
        parser.error("--download takes no source and no --split; name its folder with --data-dir")
    if flags.split and not flags.source:
        parser.error("--split needs the file to split")
    if flags.mirror and not flags.download:
        parser.error("--mirror needs --download")
    if not flags.split and (flags.name is not None or flags.shares != parser.get_default("shares")):
        parser.error("--name and --shares need --split")
    return flags


def main() -> None:
    flags = parse_flags()
    source, folder = flags.source, flags.data_dir
    reading = args.settings(flags, rq.ReadSettings)

    if flags.split:
        name = rq.split_file(source, folder, flags.name, flags.shares, flags.seed, reading)
        rq.audit_data(folder, name)
        if all(flags.shares):
            command = ["robustqa", "run", "--profile", "open", "--data-dir", str(folder), "--datasets", name]
            command += ["--num-epochs", "3"]
            util.log.info(f"Next: {shlex.join(command)}")
    elif flags.download:
        for collection in dict.fromkeys(flags.download):
            rq.download(collection, folder, flags.mirror, flags.seed)
        rq.audit_data(folder)
    elif source and rq.is_archive(source):
        count = rq.unpack(source, folder)
        util.log.info(f"Unpacked {count:,} file(s) into {folder}.")
        rq.audit_data(folder, settings=reading)
    else:
        rq.audit_data(source or folder, settings=reading)


if __name__ == "__main__":
    util.run(main)
