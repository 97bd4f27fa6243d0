"""The public collections: where they are published, how they are fetched, and how they become the course's layout."""

import hashlib
import logging
import re
import urllib.error
import urllib.request
from collections import Counter
from dataclasses import dataclass, replace
from http.client import BadStatusLine, HTTPException, IncompleteRead
from pathlib import Path, PurePosixPath
from ssl import SSLError
from urllib.parse import urlsplit

from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential
from tqdm import tqdm

from robustqa import storage
from robustqa.data.layout import INDOMAIN_TRAIN, INDOMAIN_VAL, TARGET_SPLITS
from robustqa.errors import UserError, first_line
from robustqa.files import archives
from robustqa.files.readers import read_file
from robustqa.files.splitting import by_passage, deal
from robustqa.files.text import check_size
from robustqa.files.writer import staged, write_squad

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
_BROKEN = (urllib.error.URLError, IncompleteRead, BadStatusLine, ConnectionError, TimeoutError, SSLError)


def download(collection: str, folder: str | Path, mirror: str | None, seed: int) -> None:
    """Fetch a collection into `folder`: all of it, or nothing."""
    if mirror is not None and not mirror.lower().startswith(("http://", "https://")):
        raise UserError(f"--mirror {mirror} is not a web address. Start it with http:// or https://.")
    with staged(Path(folder)) as scratch:
        if collection == "mrqa":
            log.warning(LEAKAGE)
            for source in MRQA:
                _convert(source, _fetch(source.url, mirror, source.md5), scratch, seed)
        else:
            url, wanted = ZIPS[collection]
            _take_from_zip(_fetch(url, mirror), wanted, scratch / collection)


def _convert(source: MrqaFile, path: Path, folder: Path, seed: int) -> None:
    """Write one of MRQA's files as the course's."""
    examples = [replace(example, dataset=source.dataset) for example in read_file(path)]
    about = {"source": source.url, "md5": source.md5, "seed": seed}
    if source.folder is None:
        sizes = (*FEW_SHOT_QUESTIONS, len(examples) - sum(FEW_SHOT_QUESTIONS))
        for split, part in zip(TARGET_SPLITS, deal(by_passage(examples), sizes, seed), strict=True):
            write_squad(folder / split / source.dataset, part, about | {"note": LEAKAGE})
    else:
        part = deal(by_passage(examples), [1], seed)[0][:IN_DOMAIN_QUESTIONS] if source.split == "train" else examples
        write_squad(folder / source.folder / source.dataset, part, about)


def _take_from_zip(path: Path, wanted: str, folder: Path) -> None:
    def places(names: list[PurePosixPath]) -> archives.Places:
        data = [name for name in names if re.fullmatch(wanted, name.name)]
        taken = data + [name for name in names if data and _TERMS.fullmatch(name.name)]
        uses = Counter(name.name for name in taken)
        return {name: name.name if uses[name.name] == 1 else "-".join(name.parts[1:]) for name in taken}

    try:
        archives.extract(path, folder, places)
    except UserError:
        path.unlink()  # or the next try would find the same bad copy
        raise UserError(
            f"The download of {folder.name} is not the expected archive. Try again, or use --mirror."
        ) from None


def _fetch(url: str, mirror: str | None, md5: str | None = None) -> Path:
    """The cached copy of `url`. With a checksum, a download that one address began can be finished by another."""
    url = mirror.rstrip("/") + urlsplit(url).path if mirror else url  # a mirror keeps the publisher's paths
    path = storage.cache_dir("downloads") / f"{md5 or storage.digest(url)}-{url.rpartition('/')[2]}"
    partial = path.with_name(f"{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists() and _matches(path, md5):
            return path
        log.info(f"Downloading {url}")
        try:
            _append(url, partial)
        except (*_BROKEN, HTTPException, ValueError) as error:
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
    with path.open("rb") as file:
        return not md5 or hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5


@retry(
    retry=retry_if_exception_type(_BROKEN), stop=stop_after_attempt(4), wait=wait_exponential(exp_base=4), reraise=True
)
def _append(url: str, partial: Path) -> None:
    """Add what `partial` still lacks. A fault that another try cannot mend is a UserError."""
    held = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={held}-"} if held else {})
    try:
        response = urllib.request.urlopen(request, timeout=30)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 416:  # what we hold is no beginning of the server's file
            partial.unlink(missing_ok=True)
        elif error.code < 500 and error.code not in (408, 429):
            raise UserError(f"{url} is not available (HTTP {error.code}). Name another with --mirror.") from None
        raise
    held = held if response.status == 206 else 0  # some servers send only whole files
    total = None if response.length is None else held + response.length
    bar = tqdm(total=total, initial=held, unit="B", unit_scale=True, leave=False, disable=None)
    with response, bar, partial.open("ab" if held else "wb") as file:
        while chunk := response.read1(2**16):
            check_size(url, max(held := held + len(chunk), total or 0))
            bar.update(file.write(chunk))
    if total is not None and held < total:
        raise ConnectionError(f"the connection ended after {held:,} of {total:,} bytes")
