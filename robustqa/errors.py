"""The one exception that scripts show without a traceback."""


class UserError(Exception):
    """Something that the user can put right. The message is one line: the place, the cause, the remedy."""


def first_line(error: BaseException) -> str:
    """A library's exception, cut down to fit in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].strip() if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Each of torch's back ends words it differently, mostly in a plain RuntimeError."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
