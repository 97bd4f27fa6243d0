"""The most that robustqa reads. Each limit is far above real use, and exists to make a refusal quick."""

MAX_FILE_BYTES = 2 * 2**30  # on disk, and again after decompression
MAX_PASSAGE_CHARS = 1_000_000
MAX_QUESTION_CHARS = 100_000
MAX_NESTING = 200  # always read; deeper JSON is refused at the depth where Python's parser gives up
MAX_TITLE_LINES = 50  # above a table's header
MAX_ARCHIVE_BYTES = 8 * 2**30  # all files together, unpacked
MAX_ARCHIVE_ENTRIES = 10_000


def gib(size: int) -> str:
    return f"{size / 2**30:g} GiB"
