"""Get data into the course's layout, and audit it: counts, lengths, offsets, repeated ids, overlap between splits.

python prepare.py datasets_50k.tar.gz        unpack the course's archive into datasets/
python prepare.py datasets                   audit a folder or one file; this writes nothing
python prepare.py --download mrqa xquad      without the course's archive
python prepare.py manuals.csv --split        your own questions, as train, dev and test
python prepare.py reviews.xlsx --split --fields context=review,answer=span      with columns of other names

No file is replaced unless you add --overwrite.
"""

import shlex

import args
import robustqa as rq
import util


def main() -> None:
    flags = args.prepare(__doc__)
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
