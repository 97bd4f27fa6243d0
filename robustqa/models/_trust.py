"""A checkpoint's code runs only if the user has named that very code on this machine, or has allowed it."""

import hashlib
import os
from contextlib import suppress

from robustqa.errors import UserError
from robustqa.plugins import Reference
from robustqa.storage import cache_dir

VARIABLE = "ROBUSTQA_TRUST_CODE"  # --trust-code sets it
_TRUSTED: set[str] = set()


def _key(code: bytes, reference: Reference) -> str:
    """The call counts too, or a run could name anything that a trusted file imports."""
    return hashlib.sha256(hashlib.sha256(code).digest() + ascii(reference.call).encode()).hexdigest()


def remember(code: bytes, reference: Reference) -> None:
    _TRUSTED.add(key := _key(code, reference))
    with suppress(OSError):  # with a cache that cannot be written, the next command asks again
        cache_dir("trusted").mkdir(parents=True, exist_ok=True)
        (cache_dir("trusted") / key).touch()


def require(code: bytes, reference: Reference) -> None:
    key = _key(code, reference)
    if not (key in _TRUSTED or (cache_dir("trusted") / key).exists() or os.environ.get(VARIABLE) == "1"):
        raise UserError(
            f"This model needs the code {reference}, which you have not run on this machine. Read it, and if you "
            f"trust it, add --trust-code or set {VARIABLE}=1."
        )
    remember(code, reference)
