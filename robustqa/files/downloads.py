"""The public collections: where they are published, how they are fetched, and how they become the course's layout."""

import hashlib
import http.client
import logging
import re
import tempfile
import urllib.error
import urllib.request
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from ssl import SSLError
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential
from tqdm import tqdm

from robustqa import storage
from robustqa.data.layout import INDOMAIN_TRAIN, INDOMAIN_VAL, TARGET_SPLITS
from robustqa.data.records import Example
from robustqa.errors import UserError, first_line
from robustqa.files import archives, limits
from robustqa.files.readers import read_file
from robustqa.files.splitting import by_passage, deal
from robustqa.files.staging import staged
from robustqa.files.writer import write_squad

log = logging.getLogger(__name__)

LEAKAGE = (
    "The course's out-of-domain train, dev and test files are a partition of MRQA's dev files, so this rebuilt split "
    "trains on some of the leaderboard's test questions. It is for people outside the course, not for submissions."
)
IN_DOMAIN_QUESTIONS = 50_000
FEW_SHOT_QUESTIONS = (127, 128)  # train and dev, as in the course; the rest is test


@dataclass(frozen=True)
class MrqaFile:
    split: str
    name: str
    md5: str
    dataset: str  # the course's name for it
    folder: str | None  # None: a target domain, divided over the three out-of-domain folders

    @property
    def url(self) -> str:
        return f"https://s3.us-east-2.amazonaws.com/mrqa/release/v2/{self.split}/{self.name}.jsonl.gz"


MRQA = (
    MrqaFile("dev", "RACE", "ba8063647955bbb3ba63e9b17d82e815", "race", None),
    MrqaFile("dev", "RelationExtraction", "266be75954fcb31b9dbfa9be7a61f088", "relation_extraction", None),
    MrqaFile("dev", "DuoRC.ParaphraseRC", "b325c0ad2fa10e699136561ee70c5ddd", "duorc", None),
    MrqaFile("dev", "SQuAD", "05f3f16c5c31ba8e46ff5fa80647ac46", "squad", INDOMAIN_VAL),
    MrqaFile("dev", "NewsQA", "5c188c92a84ddffe2ab590ac7598bde2", "newsqa", INDOMAIN_VAL),
    MrqaFile("dev", "NaturalQuestionsShort", "c0347eebbca02d10d1b07b9a64efe61d", "nat_questions", INDOMAIN_VAL),
    MrqaFile("train", "SQuAD", "efd6a551d2697c20a694e933210489f8", "squad", INDOMAIN_TRAIN),
    MrqaFile("train", "NewsQA", "182f4e977b849cb1dbfb796030b91444", "newsqa", INDOMAIN_TRAIN),
    MrqaFile("train", "NaturalQuestionsShort", "e27d27bf7c49eb5ead43cef3f41de6be", "nat_questions", INDOMAIN_TRAIN),
)
# Each is a zip file, with the names to take from it. None has a published checksum, but zip checks each file's CRC.
ZIPS = {
    "xquad": ("https://github.com/google-deepmind/xquad/archive/7d30520.zip", r"xquad\.\w+\.json"),
    "noiseqa": ("https://github.com/noiseQA/NoiseQA/archive/25c49ce.zip", r".+\.json"),
    "mlqa": ("https://dl.fbaipublicfiles.com/MLQA/MLQA_V1.zip", r"(dev|test)-context-(\w+)-question-\2\.json"),
}
_TERMS = re.compile(r"licen[cs]e.*|cc-by.*", re.IGNORECASE)
_BROKEN = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, SSLError)
_TIMEOUT = 30
_CHUNK = 2**16


def download(collection: str, folder: str | Path, mirror: str | None, seed: int) -> None:
    """Fetch a collection into `folder`: all of it, or nothing."""
    with staged(Path(folder)) as scratch:
        if collection == "mrqa":
            log.warning(LEAKAGE)
            _build_mrqa(scratch, mirror, seed)
        else:
            url, wanted = ZIPS[collection]
            _take_from_zip(_mirrored(url, mirror), wanted, scratch / collection)


def _build_mrqa(folder: Path, mirror: str | None, seed: int) -> None:
    for source in MRQA:
        path = _fetch(_mirrored(source.url, mirror), source.md5)
        examples = [replace(example, dataset=source.dataset) for example in read_file(path)]
        about = {"source": source.url, "md5": source.md5, "seed": seed, **({} if source.folder else {"note": LEAKAGE})}
        for split, part in _parts(source, examples, seed).items():
            write_squad(folder / split / source.dataset, part, about)


def _parts(source: MrqaFile, examples: list[Example], seed: int) -> dict[str, list[Example]]:
    if source.folder is None:
        sizes = (*FEW_SHOT_QUESTIONS, len(examples) - sum(FEW_SHOT_QUESTIONS))
        return dict(zip(TARGET_SPLITS, deal(by_passage(examples), sizes, seed), strict=True))
    if source.split == "train":
        examples = deal(by_passage(examples), [1], seed)[0][:IN_DOMAIN_QUESTIONS]
    return {source.folder: examples}


def _take_from_zip(url: str, wanted: str, folder: Path) -> None:
    path = _fetch(url)
    with tempfile.TemporaryDirectory(dir=folder.parent) as raw:
        try:
            names = archives.extract(path, Path(raw)) if archives.is_archive(path) else []
            if not any(re.fullmatch(wanted, name.name) for name in names):
                raise UserError(f"{url} is not the expected archive. Try again, or use another --mirror.")
        except UserError as error:
            path.unlink()  # or the next try would find the same bad copy
            raise UserError(str(error).replace(str(path), url)) from None
        names = [name for name in names if re.fullmatch(wanted, name.name) or _TERMS.fullmatch(name.name)]
        uses = Counter(name.name for name in names)
        folder.mkdir()
        for name in names:
            Path(raw, name).rename(folder / (name.name if uses[name.name] == 1 else "-".join(name.parts[1:])))


def _mirrored(url: str, mirror: str | None) -> str:
    """A mirror keeps the publisher's paths under its own address."""
    if mirror is None:
        return url
    if not mirror.lower().startswith(("http://", "https://")):
        raise UserError(f"--mirror {mirror} is not a web address. Start it with http:// or https://.")
    return mirror.rstrip("/") + urlsplit(url).path


def _fetch(url: str, md5: str | None = None) -> Path:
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
