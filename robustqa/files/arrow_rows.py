"""Rows of Parquet and Arrow files, as they would be read from JSON Lines. pyarrow is imported only for such a file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robustqa.files.json_rows import DECODER
from robustqa.files.text import check_size, damage_explained, read_bytes

# Hugging Face's save_to_disk writes a folder of numbered parts. The first of them stands for all.
FIRST_PART = re.compile(r"data-00000-of-(\d{5})\.arrow")
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0", b"\xff" * 4


def is_arrow(data: bytes) -> bool:
    return data.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def first_part(path: Path) -> Path:
    """The file that stands for a folder from save_to_disk. Any other path stands for itself."""
    return next((part for part in path.glob("*.arrow") if FIRST_PART.fullmatch(part.name)), path)


def arrow_values(path: Path, data: bytes) -> Iterator[tuple[str, Any]]:
    for number, row in enumerate(_rows(path, data), 1):
        yield f"row {number}", row
    if first := FIRST_PART.fullmatch(path.name):
        for index in range(1, int(first[1])):
            part = path.with_name(f"data-{index:05}-of-{first[1]}.arrow")
            yield from ((f"{part.name}, {place}", row) for place, row in arrow_values(part, read_bytes(part)))


def _rows(path: Path, data: bytes) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with damage_explained(path, "Parquet file" if data.startswith(_PARQUET) else "Arrow file"):
        if data.startswith(_PARQUET):
            file = ParquetFile(pyarrow.BufferReader(data))
            check_size(path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
            batches = file.iter_batches(64, use_threads=False)
        else:
            open_arrow = pyarrow.ipc.open_file if data.startswith(_ARROW_FILE) else pyarrow.ipc.open_stream
            table = open_arrow(data).read_all()
            table.validate(full=True)
            batches = table.to_batches(64)
        for batch in batches:
            rows = batch.to_struct_array()
            for row in rows.cast(_in_microseconds(rows.type), safe=False).to_pylist():
                yield DECODER.decode(json.dumps(row, ensure_ascii=False, default=_as_text))


def _in_microseconds(kind: Any) -> Any:
    """pandas writes times in nanoseconds, which Python's own types cannot hold."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([part.with_type(_in_microseconds(part.type)) for part in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_in_microseconds(kind.value_type))
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return {pa.time64("ns"): pa.time64("us"), pa.duration("ns"): pa.duration("us")}.get(kind, kind)


def _as_text(value: object) -> str:
    """Bytes, a decimal or a time. A day is written without its midnight."""
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value).removesuffix(" 00:00:00")
