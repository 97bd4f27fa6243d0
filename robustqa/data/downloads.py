"""Fetch a file into the cache, resuming after a broken connection and checking what arrived."""

import hashlib
import http.client
import logging
import urllib.error
import urllib.request
from pathlib import Path
from ssl import SSLError
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential
from tqdm import tqdm

from robustqa import storage
from robustqa.data import limits
from robustqa.errors import UserError, first_line

log = logging.getLogger(__name__)

_BROKEN = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, SSLError)
_TIMEOUT = 30
_CHUNK = 2**16


def mirrored(url: str, mirror: str | None) -> str:
    """A mirror keeps the publisher's paths under its own address."""
    if mirror is None:
        return url
    if not mirror.lower().startswith(("http://", "https://")):
        raise UserError(f"--mirror {mirror} is not a web address. Start it with http:// or https://.")
    return mirror.rstrip("/") + urlsplit(url).path


def fetch(url: str, md5: str | None = None) -> Path:
    """The cached copy of `url`. With a checksum, a download that one address began can be finished by another."""
    folder = storage.cache_dir("downloads")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{md5 or storage.digest(url)}-{url.rpartition('/')[2]}"
    partial = path.with_name(f"{path.name}.partial")
    with FileLock(f"{path}.lock"):
        if path.exists() and _matches(path, md5):
            return path
        log.info(f"Downloading {url}")
        try:
            _append(url, partial)
        except _BROKEN as error:
            cause = first_line(error).removeprefix("<urlopen error ").removesuffix(">")
            raise UserError(
                f"{url} could not be fetched ({cause}). Run the same command to resume, or use --mirror."
            ) from None
        if not _matches(partial, md5):
            partial.unlink()
            raise UserError(f"{url} does not have the published md5, {md5}. Try again, or use another --mirror.")
        storage.commit(partial, path)
    return path


def _matches(path: Path, md5: str | None) -> bool:
    if md5 is None:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5


def _open(url: str, partial: Path, held: int) -> Any:
    """The server's reply from byte `held` on. A fault that another try cannot mend is a UserError."""
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={held}-"} if held else {})
        return urllib.request.urlopen(request, timeout=_TIMEOUT)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 416:  # what we hold is no beginning of the server's file
            partial.unlink(missing_ok=True)
        elif error.code < 500 and error.code not in (408, 429):
            raise UserError(f"{url} is not available (HTTP {error.code}). Name another with --mirror.") from None
        raise
    except (ValueError, http.client.InvalidURL) as error:
        raise UserError(f"{url} is not a valid address ({first_line(error)}). Check --mirror.") from None


@retry(
    retry=retry_if_exception_type(_BROKEN), stop=stop_after_attempt(4), wait=wait_exponential(exp_base=4), reraise=True
)
def _append(url: str, partial: Path) -> None:
    held = partial.stat().st_size if partial.exists() else 0
    with _open(url, partial, held) as response:
        if response.status != 206:  # this server sends only whole files
            held = 0
        total = None if response.length is None else held + response.length
        bar = tqdm(total=total, initial=held, unit="B", unit_scale=True, leave=False, disable=None)
        with bar, partial.open("ab" if held else "wb") as file:
            while chunk := response.read1(_CHUNK):
                held += len(chunk)
                if max(held, total or 0) > limits.MAX_FILE_BYTES:
                    raise UserError(f"{url} is over {limits.gib(limits.MAX_FILE_BYTES)}, the limit. Check --mirror.")
                file.write(chunk)
                bar.update(len(chunk))
    if total is not None and held < total:
        raise ConnectionError(f"the connection ended after {held:,} of {total:,} bytes")
