"""CPU time and peak memory of reading and windowing as the number of questions grows. For Linux and macOS.

python benchmarks/scaling.py --data-dir DATA

The questions of DATA's training files are repeated up to each size. Every repeat gets passages of its own, so that
passage lengths and questions per passage stay as they are in DATA. With --formats, they are also read as a
table in each of those formats, with a row for each question.
"""

import argparse
import csv
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.errors import UserError
from robustqa.files.readers import inspect_file, read_file, visible_files
from robustqa.files.splitting import by_passage, deal
from robustqa.files.writer import write_squad


def build(data_dir: Path, size: int, path: Path) -> None:
    files = list(chain.from_iterable(visible_files(folder) for folder in sorted(data_dir.glob("*_train/"))))
    if not files:
        raise UserError(f"{data_dir} has no files in indomain_train or oodomain_train. Fill it with prepare.py.")
    # Shuffled by passage, so that a part of the data has the mix of the whole.
    [source] = deal(by_passage([example for file in files for example in read_file(file)]), [1], seed=0)
    repeats = (
        replace(example, id=f"{index:032x}", context=f"{example.context} {index // len(source)}")
        for index, example in enumerate(islice(cycle(source), size))
    )
    write_squad(path, repeats)


def measure(path: Path, tokenizer: str) -> dict[str, float]:
    from transformers import AutoTokenizer

    encoder = PairTokenizer(AutoTokenizer.from_pretrained(tokenizer))
    baseline, started = peak_megabytes(), time.process_time()
    examples = read_file(path)
    read = time.process_time()
    windows = make_windows(examples, encoder, WindowSettings())
    return {
        "passages": len(windows.passages.counts),
        "windows": len(windows),
        "read": read - started,
        "window": time.process_time() - read,
        "baseline": baseline,
        "peak": peak_megabytes(),
    }


def write_table(source: Path, path: Path) -> None:
    """The same questions, in the format that the path's extension names."""
    rows = [
        {"id": item.id, "question": item.question, "context": item.context, "answer": item.answers[0].text}
        for item in read_file(source)
        if item.answers
    ]
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        from openpyxl import Workbook
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

        book = Workbook(write_only=True)
        sheet = book.create_sheet()
        for cells in chain([rows[0]], map(dict.values, rows)):  # without the = that would make a cell a formula
            sheet.append([ILLEGAL_CHARACTERS_RE.sub(" ", cell).lstrip("=") for cell in cells])
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            if path.suffix == ".csv":
                csv.writer(file).writerows(chain([rows[0]], map(dict.values, rows)))
            else:
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def measure_reading(path: Path) -> str:
    started = time.process_time()
    count = len(inspect_file(path).examples)
    seconds, megabytes = time.process_time() - started, path.stat().st_size / 1e6
    return f"| {path.suffix[1:]} | {count:,} | {megabytes:.0f} | {seconds:.2f} | {peak_megabytes():,.0f} |"


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A process's peak memory never falls, so each measurement needs its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True, help="a folder in the course's layout")
    parser.add_argument("--sizes", type=int, nargs="+", default=[15_000, 150_000], help="numbers of questions")
    parser.add_argument("--tokenizer", default="distilbert/distilbert-base-uncased", help="a hub name or folder")
    parser.add_argument("--formats", nargs="+", choices=["jsonl", "csv", "parquet", "xlsx"], default=[], help="to read")
    flags = parser.parse_args()
    if min(flags.sizes) < 1:
        parser.error("--sizes must be above 0")

    print(
        "| Questions | Passages | Windows | File, MB | Read, s | Window, s | From cache, s | Peak, MB | Imports, MB |"
    )
    print("|---:" * 9 + "|")
    readings = []
    for size in flags.sizes:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ROBUSTQA_CACHE"] = folder
            path = Path(folder, "questions.json")
            in_new_process(build, flags.data_dir, size, path)
            cold, cached = (in_new_process(measure, path, flags.tokenizer) for _ in range(2))
            print(
                f"| {size:,} | {cold['passages']:,} | {cold['windows']:,} | {path.stat().st_size / 1e6:.0f} "
                f"| {cold['read']:.2f} | {cold['window']:.2f} | {cached['window']:.2f} "
                f"| {max(cold['peak'], cached['peak']):,.0f} | {cold['baseline']:,.0f} |",
                flush=True,
            )
            for table in (path.with_suffix(f".{name}") for name in flags.formats):
                in_new_process(write_table, path, table)
                readings.append(in_new_process(measure_reading, table))
    print("\nFrom cache: windowing again in a new process, after reading the file. The peak includes the imports.")
    if readings:
        print("\n| Format | Questions | File, MB | Read, s | Peak, MB |", "|---" + "|---:" * 4 + "|", sep="\n")
        print(*readings, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
