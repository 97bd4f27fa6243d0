"""Say what a save folder holds: what is running, what was interrupted, what is best, and what can be deleted.

    python status.py --save-dir save/small
    python status.py --save-dir save/small --json
    python status.py --save-dir save/small --free

It loads no model. Only --free deletes anything, and only after it has shown the list.
"""

import json
import sys
from argparse import Namespace

import args
import robustqa as rq
import util


def free(status: rq.Status, flags: Namespace) -> None:
    unneeded = status.unneeded(flags.replaced)
    print(status.describe_unneeded(flags.replaced), flush=True)
    if not unneeded:
        return
    if flags.yes or (sys.stdin.isatty() and agrees()):
        print(status.free(unneeded))
    else:
        print("Nothing was deleted. Add --yes to delete them without being asked.")


def agrees() -> bool:
    print("Delete them? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def main() -> None:
    flags = args.status(__doc__)
    status = rq.Status(flags.save_dir)
    if flags.free:
        free(status, flags)
    else:
        print(json.dumps(status.as_json(), indent=2) if flags.json else status)


if __name__ == "__main__":
    util.run(main)
