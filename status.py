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


def parse_flags() -> Namespace:
    parser = args.Parser(__doc__)
    add = parser.group()
    add("--save-dir", type=args.path, default="save/", help="the folder whose runs and systems to list, at any depth")
    add("--json", action="store_true", help="print one JSON object instead of the table")
    add = parser.group("freeing space")
    add("--free", action="store_true", help="list what nothing needs, and delete it if you then agree")
    add("--yes", action="store_true", help="do not ask")
    flags = parser.parse_args()
    if flags.yes and not flags.free:
        parser.error("--yes needs --free")
    if flags.json and flags.free:
        parser.error("--json only looks, and its object lists what --free would delete: leave out one of them")
    return flags


def free(status: rq.Status, flags: Namespace) -> None:
    unneeded = status.unneeded()
    print(status.describe_unneeded(unneeded), flush=True)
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
    flags = parse_flags()
    status = rq.Status(flags.save_dir)
    if flags.free:
        free(status, flags)
    else:
        print(json.dumps(status.as_json(), indent=2) if flags.json else status)


if __name__ == "__main__":
    util.run(main)
