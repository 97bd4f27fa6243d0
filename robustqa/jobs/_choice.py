"""What step 8 says about the system that it has chosen: its weights, and any other system that scored higher."""

import logging
from collections.abc import Mapping
from pathlib import Path

from robustqa.jobs import summary
from robustqa.jobs.job import Cell
from robustqa.jobs.runner import Progress
from robustqa.results.evaluations import read_header

log = logging.getLogger(__name__)


def log_weights(evaluation: Path) -> None:
    system = read_header(evaluation)["system"]
    names, settings = [Path(source["name"]).name for source in system["sources"]], system["settings"]
    for dataset, shares in settings.get("weights_by_dataset", {"weights": settings.get("weights")}).items():
        if shares:
            team = (f"{share:.2f} {name}" for name, share in zip(names, shares, strict=True) if share)
            log.info(f"  {dataset}: {' + '.join(team)}")


def log_rival(chosen: str, cells: Mapping[str, Cell], progress: Progress) -> str | None:
    """Name the best system that is ahead beyond noise, or else the best that is ahead at all."""
    finished = {name: cell for name, cell in cells.items() if summary.status_of(cell, progress) == "finished"}
    folders = {name: summary.evaluation_of(cell, progress) for name, cell in finished.items()}
    headers = {name: read_header(folder) for name, folder in folders.items()}
    ours = headers[chosen]
    f1 = {
        name: header["scores"]["overall"]["f1"]
        for name, header in headers.items()
        if header["scores"]
        and (header["questions"], header["decoding"]["decoder"]) == (ours["questions"], ours["decoding"]["decoder"])
    }
    if chosen not in f1:
        return None
    if lacking := [name for name in cells if name not in finished]:
        log.info(f"Not compared, because they are out of date or have not run: {', '.join(lacking)}.")
    higher = sorted((name for name in f1 if f1[name] > f1[chosen] + 1e-9), key=lambda name: -f1[name])
    if not higher:
        log.info("No other system has a higher F1 on dev.")
        return None
    leads = {name: summary.lead_of(folders[name], folders[chosen]) for name in higher}
    name = next((name for name, (_, is_clear) in leads.items() if is_clear), higher[0])
    gain, is_clear = leads[name]
    verdict = "scored clearly higher on dev" if is_clear else "is ahead on dev, but that may be noise"
    caveat = " It is transductive." if headers[name]["system"]["transductive"] else ""
    log.info(f"`{name}` {verdict}: F1 {f1[name]:.2f}, a gain of {gain}.{caveat}")
    return name
